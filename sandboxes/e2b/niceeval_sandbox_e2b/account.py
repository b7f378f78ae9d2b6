"""The sandboxes and snapshots of an E2B account. All of it runs on the asyncio loop."""

import asyncio
import math
import os
from collections.abc import Mapping, Sequence

from e2b import AsyncSandbox, SandboxQuery
from e2b.connection_config import ApiParams
from e2b.exceptions import SandboxNotFoundException

from niceeval_core.extend import SandboxInfo, SandboxSpec, Throttle
from niceeval_sandbox_e2b.sandbox import E2BSandbox
from niceeval_sandbox_e2b.templates import Templates, size_of

# Ours in a sandbox's metadata, beside its labels.
_NAME, _USER, _WORKDIR = _OWN = ("niceeval_name", "niceeval_user", "niceeval_workdir")

# These belong to the process, as experiments share a plan and may end each other's sandboxes.
_renewals: dict[str, "asyncio.Task[None]"] = {}
_throttle = Throttle()


class Account:
    def __init__(self, key: str, creates_per_second: float, max_lifetime_seconds: float) -> None:
        # On HTTP/2, one command whose output waits to be read would hold up the others.
        self._api = ApiParams(api_key=key, debug=False, http_version="1.1")
        self._interval = 1 / creates_per_second
        self._longest = math.ceil(max_lifetime_seconds)
        self.templates = Templates(self._api)

    async def check(self) -> str:
        await AsyncSandbox.list(limit=1, **self._api).next_items()
        return "E2B accepts the key"

    async def wait_to_create(self, spec: SandboxSpec) -> str:
        """Return the template, once it is built and the plan allows another sandbox."""
        template = spec.snapshot or await self.templates.name_for(spec, lambda line: None)
        await _throttle.wait(self._interval)
        return template

    async def create(self, name: str, spec: SandboxSpec, labels: Mapping[str, str]) -> E2BSandbox:
        cpu_count, memory_mb = (None, None) if spec.snapshot else size_of(spec)
        life = math.ceil(min(spec.lifetime_seconds or math.inf, self._longest))
        own = {_NAME: name, _USER: spec.user, _WORKDIR: spec.workdir}
        remote = await AsyncSandbox.create(
            spec.image,
            timeout=life,
            metadata={**labels, **{key: value for key, value in own.items() if value}},
            allow_internet_access=spec.network,
            cpu_count=cpu_count,
            memory_mb=memory_mb,
            # The SDK repeats a request that met a 502, which may have made a sandbox.
            idempotency_key=os.urandom(16).hex(),
            **self._api,
        )
        _renewals[remote.sandbox_id] = asyncio.create_task(self._renew(remote.sandbox_id, life))
        return await E2BSandbox.open(remote, spec.user, spec.workdir, spec.env)

    async def _renew(self, id: str, life: int) -> None:
        while True:
            await asyncio.sleep(life / 4)
            try:
                await AsyncSandbox.set_timeout(id, life, **self._api)
            except SandboxNotFoundException:
                _renewals.pop(id, None)
                return
            except Exception:
                # There are two more tries before it expires, and then its commands report that.
                continue

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        pages = AsyncSandbox.list(SandboxQuery(metadata=dict(labels)), **self._api)
        found = []
        while pages.has_next:
            found += await pages.next_items()
        return [
            SandboxInfo(
                id=each.sandbox_id,
                name=each.metadata[_NAME],
                labels={key: value for key, value in each.metadata.items() if key not in _OWN},
            )
            for each in found
            # What is listed may be destroyed, so the service's filter is not taken on trust.
            if _NAME in each.metadata and labels.items() <= each.metadata.items()
        ]

    async def exists(self, name: str) -> bool:
        return bool(await self.list({_NAME: name}))

    async def attach(self, id: str) -> E2BSandbox:
        metadata = (await AsyncSandbox.get_info(id, **self._api)).metadata
        remote = await AsyncSandbox.connect(id, timeout=self._longest, **self._api)
        return await E2BSandbox.open(remote, metadata.get(_USER), metadata.get(_WORKDIR), {})

    async def destroy(self, name: str) -> None:
        for each in await self.list({_NAME: name}):
            _stop_renewing(each.id)
            await AsyncSandbox.kill(each.id, **self._api)

    async def suspend(self, id: str) -> str:
        _stop_renewing(id)
        await AsyncSandbox.pause(id, **without_time_limit(self._api))
        return id

    async def resume(self, id: str) -> str:
        await AsyncSandbox.connect(id, timeout=self._longest, **self._api)
        return id

    async def find_snapshot(self, key: str) -> str | None:
        name = f"niceeval-{key}"
        found = await AsyncSandbox.list_snapshots(name=name, **self._api).next_items()
        named = (each for each in found if any(name in its for its in each.names))
        return next((each.snapshot_id for each in named), None)

    async def snapshot(self, id: str, key: str) -> str:
        # Memory would hold the environment of commands, with its secrets.
        taken = await AsyncSandbox.create_snapshot(
            id, name=f"niceeval-{key}", mode="filesystem", **without_time_limit(self._api)
        )
        return taken.snapshot_id


def without_time_limit(api: ApiParams) -> ApiParams:
    return {**api, "request_timeout": 0}


def _stop_renewing(id: str) -> None:
    if renewal := _renewals.pop(id, None):
        renewal.cancel()

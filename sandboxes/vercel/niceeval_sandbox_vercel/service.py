"""The sandboxes and snapshots of one Vercel project. All of this runs on the SDK's asyncio loop."""

import contextlib
import json
import math
import time
from collections.abc import Iterator, Mapping

import httpx2
from vercel import sandbox as sdk

import niceeval_core as ne
from niceeval_core.extend import (
    AsyncioLoop,
    SandboxError,
    SandboxInfo,
    SandboxLostError,
    SandboxSpec,
)
from niceeval_sandbox_vercel.errors import TOKEN_FIX, describe
from niceeval_sandbox_vercel.sandbox import VercelSandbox

_DAY = 86_400
_POINTER = "niceeval-cache-"
_OURS = sdk.TagFilter(key="niceeval", value="sandbox")
_CREATE_FIX = (
    "an image must be in Vercel's own registry. The Hobby plan allows a life of 45 minutes: "
    "lower timeout=, or accept the limit with max_lifetime_seconds=2700"
)


class Service:
    def __init__(
        self, loop: AsyncioLoop, api_url: str | None, region: str | None, longest: float
    ) -> None:
        self._loop, self._longest = loop, longest
        # Each command holds a connection, and the SDK's own client stops at 100.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        self._client = sdk.SandboxClient.create(
            options=sdk.SandboxServiceOptions(base_url=api_url, region=region),
            httpx_client_factory=lambda: httpx2.AsyncClient(timeout=60, limits=limits),
        )

    async def check(self) -> str:
        with _ignoring(404):
            await anext(self._client.query_sandboxes(page_size=1), None)
            return "Vercel accepts the token"
        raise ne.ExperimentFatalError(f"Vercel has no such project\n  fix: {TOKEN_FIX}")

    async def exists(self, name: str) -> bool:
        return await self._find(name) is not None

    async def create(
        self, name: str, spec: SandboxSpec, labels: Mapping[str, str]
    ) -> VercelSandbox:
        vcpus = int(spec.cpus or (spec.memory_mb or 0) / 2048)
        # Vercel takes five tags, so the labels share one.
        tags = {"labels": json.dumps(dict(labels)), "user": spec.user, "workdir": spec.workdir}
        try:
            box = await self._client.create_sandbox(
                name=name,
                image=None if spec.snapshot else spec.image,
                source=sdk.SnapshotSource(snapshot_id=spec.snapshot) if spec.snapshot else None,
                execution_time_limit=math.ceil(min(spec.lifetime_seconds or 2700, self._longest)),
                resources=sdk.SandboxResources(vcpus=vcpus) if vcpus else None,
                persistent=False,
                network_policy=sdk.NetworkPolicy.deny_all() if spec.network is False else None,
                tags={_OURS.key: _OURS.value} | {key: it for key, it in tags.items() if it},
            )
        except sdk.SandboxApiError as error:
            if error.status_code in (400, 404):
                raise SandboxError(f"{describe(error)}\n  fix: {_CREATE_FIX}") from error
            raise
        if spec.network is False and getattr(box.network_policy, "mode", None) != "deny-all":
            raise SandboxError("Vercel did not confirm that the sandbox has no network")
        return await self._open(box, spec.env)

    async def list(self, labels: Mapping[str, str]) -> list[SandboxInfo]:
        query = sdk.SandboxQueryByCreatedAt(tag=_OURS)
        found = [
            SandboxInfo(id=box.name, name=box.name, labels=json.loads(box.tags["labels"]))
            async for box in self._client.query_sandboxes(query=query, page_size=50)
            if box.tags and box.tags.get(_OURS.key) == _OURS.value
        ]
        return [each for each in found if labels.items() <= each.labels.items()]

    async def attach(self, id: str) -> VercelSandbox:
        return await self._open(await self._running(id), {})

    async def destroy(self, name: str) -> None:
        if box := await self._find(name):
            with _ignoring(404):
                # Only a kept sandbox owns its snapshots. Any other's is a cached set-up.
                await box.destroy(delete_orphan_snapshots=bool(box.persistent))

    async def suspend(self, id: str) -> str:
        box = await self._find(id)
        if box and box.persistent and box.status == sdk.SandboxStatus.STOPPED:
            return id  # it is kept already
        box = await self._running(id)
        await box.update(persistent=True, current_snapshot_id=await _save(box))
        return id

    async def resume(self, id: str) -> str:
        if (box := await self._find(id)) and box.persistent:
            with _ignoring(410):  # its snapshot has expired
                await box.session()
        return (await self._running(id)).name

    async def snapshot(self, id: str, key: str) -> str:
        """A snapshot has no name, so a stopped sandbox that is named after the key points to it."""
        taken = await _save(await self._running(id))
        await self.destroy(_POINTER + key)
        with _ignoring(409):  # another process was quicker
            pointer = await self._client.create_sandbox(
                name=_POINTER + key,
                source=sdk.SnapshotSource(snapshot_id=taken),
                persistent=False,
                tags={"snapshot": taken},
            )
            await pointer.stop()
        return taken

    async def find_snapshot(self, key: str) -> str | None:
        if (pointer := await self._find(_POINTER + key)) and pointer.tags:
            with _ignoring(404):
                found = await self._client.get_snapshot(snapshot_id=pointer.tags["snapshot"])
                # It must not expire in the middle of a run.
                lasts = (found.expires_at or math.inf) / 1000 > time.time() + 3 * _DAY
                return found.id if found.status == "created" and lasts else None
        return None

    async def _find(self, name: str) -> sdk.Sandbox | None:
        with _ignoring(404):
            return await self._client.get_sandbox(name=name)
        return None

    async def _running(self, name: str) -> sdk.Sandbox:
        box = await self._find(name)
        if box is None or box.status != sdk.SandboxStatus.RUNNING:
            raise SandboxLostError(f"the Vercel sandbox {name} is not running")
        return box

    async def _open(self, box: sdk.Sandbox, env: Mapping[str, str]) -> VercelSandbox:
        tags = box.tags or {}
        sandbox = VercelSandbox(self._loop, box, tags.get("user"), env)
        await sandbox.make_workdir(tags.get("workdir"), home="/vercel")
        return sandbox


async def _save(box: sdk.Sandbox) -> str:
    """Take a snapshot, which stops the sandbox."""
    assert box.current_session
    taken = await box.current_session.snapshot(expiration=30 * _DAY)
    if taken.status != "created":
        raise SandboxError(f"Vercel could not save the files of {box.name}")
    return taken.id


@contextlib.contextmanager
def _ignoring(status: int) -> Iterator[None]:
    try:
        yield
    except sdk.SandboxApiError as error:
        if error.status_code != status:
            raise

"""Images and sandboxes in one Modal app. All of this runs on the SDK's asyncio loop.

Modal has no stable way to pause, so a suspended sandbox is only an image of its files. What must
outlast the container (labels, settings, that image) is therefore a `Record` in a Modal Dict, and
the container carries one tag, with its name.
"""

import asyncio
import contextlib
import hashlib
import json
import math
import os
import re
import time
from collections.abc import Mapping, Sequence

import attrs
import modal
from modal import exception as sdk

from niceeval_core.extend import (
    AsyncioLoop,
    SandboxError,
    SandboxInfo,
    SandboxSpec,
    Throttle,
    context_files,
)
from niceeval_sandbox_modal import errors
from niceeval_sandbox_modal.sandbox import ModalSandbox

DEFAULT_IMAGE = "python:3.13-slim"
_HOUR, _DAY = 3600, 86_400
# The sandbox's clock may run while its image is fetched.
_START_SECONDS = 120
_SNAPSHOT_SECONDS = 1800
_LOOKUPS_AT_ONCE = 16
_KEEP_ALIVE = ("/bin/sh", "-c", "while :; do sleep 86400; done")

# Modal's limit is the workspace's, so every experiment's provider waits in one queue.
_throttle = Throttle()


@attrs.define(kw_only=True)
class Record:
    """It never holds `spec.env`."""

    name: str
    labels: dict[str, str]
    workdir: str | None
    user: str | None
    cpus: float | None
    memory_mb: int | None
    network: bool | None
    lifetime_seconds: float | None
    # One image for each time that it was suspended, the newest last.
    images: list[str] = attrs.Factory(list)
    is_suspended: bool = False
    saved_at: float = 0.0

    @classmethod
    def of(cls, name: str, spec: SandboxSpec, labels: Mapping[str, str]) -> "Record":
        kept = ("workdir", "user", "cpus", "memory_mb", "network", "lifetime_seconds")
        return cls(name=name, labels=dict(labels), **{key: getattr(spec, key) for key in kept})


class Service:
    def __init__(
        self,
        loop: AsyncioLoop,
        client: modal.Client,
        app: str,
        environment: str | None,
        registry_login: str | None,
        spacing_seconds: float,
    ) -> None:
        self._loop, self._client, self._spacing_seconds = loop, client, spacing_seconds
        self._app_name, self._environment = app, environment
        self._found_app: modal.App | None = None
        self._login = None
        if registry_login:
            self._login = modal.Secret.from_name(
                registry_login, environment_name=environment, client=client
            )
        self._records, self._snapshots = (
            modal.Dict.from_name(
                f"{app}-{kind}",
                environment_name=environment,
                create_if_missing=True,
                client=client,
            )
            for kind in ("sandboxes", "snapshots")
        )
        self._envs: dict[str, Mapping[str, str]] = {}
        self._handles: dict[str, modal.Sandbox] = {}

    async def check(self) -> str:
        await self._client.hello.aio()  # type: ignore[no-untyped-call]
        return "Modal accepts the token"

    async def wait_for_turn(self) -> None:
        await _throttle.wait(self._spacing_seconds)

    async def image(self, spec: SandboxSpec) -> str:
        """The id of a built image. Modal builds each recipe once."""
        if spec.dockerfile is not None:
            sent = context_files(spec.dockerfile, spec.context)
            recipe = modal.Image.from_dockerfile(
                os.path.abspath(spec.dockerfile),
                context_dir=spec.context or os.path.dirname(spec.dockerfile) or ".",
                ignore=lambda path: path.as_posix() not in sent,
                registry_secret=self._login,
            )
        elif spec.image is not None and re.fullmatch(r"im-[A-Za-z0-9]{22,}", spec.image):
            return spec.image
        elif spec.image:
            recipe = modal.Image.from_registry(spec.image, secret=self._login)
        else:
            recipe = modal.Image.from_registry(DEFAULT_IMAGE)
        # An image's own entry point would be run in place of our keep-alive command.
        built = await recipe.entrypoint([]).build.aio(await self._app())
        return built.object_id

    async def create(self, name: str, spec: SandboxSpec, labels: Mapping[str, str]) -> ModalSandbox:
        assert spec.image
        self._envs[name], record = spec.env, Record.of(name, spec, labels)
        return await self._open(await self._launch(record, spec.image), record)

    async def attach(self, id: str) -> ModalSandbox:
        record = await self.record(id)
        if record.is_suspended:
            raise SandboxError(f"the Modal sandbox {id} is suspended: resume it first")
        return await self._open(await self.handle(id), record)

    async def _open(self, handle: modal.Sandbox, record: Record) -> ModalSandbox:
        sandbox = ModalSandbox(self._loop, handle, record.name, self._envs.get(record.name, {}))
        await sandbox.settle(record.workdir, record.user)
        return sandbox

    async def _launch(self, record: Record, image: str) -> modal.Sandbox:
        # Saved first, so that no sandbox exists that `list` would miss.
        await self._save(record)
        lifetime = math.ceil(record.lifetime_seconds or _HOUR) + _START_SECONDS
        self._handles[record.name] = handle = await modal.Sandbox.create.aio(
            *_KEEP_ALIVE,
            app=await self._app(),
            client=self._client,
            image=modal.Image.from_id(image, self._client),
            tags=_tag(record.name),
            timeout=min(lifetime, _DAY),
            # A single number would only be a reservation, which the sandbox could exceed.
            cpu=(record.cpus, record.cpus) if record.cpus else None,
            memory=(record.memory_mb, record.memory_mb) if record.memory_mb else None,
            block_network=record.network is False,
        )
        return handle

    async def record(self, name: str) -> Record:
        text = await self._records.get.aio(name)
        if text is None:
            raise errors.lost(name)
        return Record(**json.loads(text))

    async def handle(self, name: str) -> modal.Sandbox:
        running = await self._running(name)
        if not running:
            raise errors.lost(name)
        known = self._handles.get(name)
        if known is None or known.object_id != running[0].object_id:
            known = self._handles[name] = running[0]
        return known

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        records = [Record(**json.loads(text)) async for _, text in self._records.items.aio()]
        wanted = [record for record in records if labels.items() <= record.labels.items()]
        lookups = asyncio.Semaphore(_LOOKUPS_AT_ONCE)

        async def exists(record: Record) -> bool:
            async with lookups:
                if record.is_suspended or await self._running(record.name):
                    return True
                if record.saved_at < time.time() - 2 * _DAY:
                    await self._records.pop.aio(record.name, None)
                return False

        found = await asyncio.gather(*map(exists, wanted))
        return [
            SandboxInfo(id=record.name, name=record.name, labels=record.labels)
            for record, is_there in zip(wanted, found, strict=True)
            if is_there
        ]

    async def exists(self, name: str) -> bool:
        return bool(await self._running(name))

    async def destroy(self, name: str) -> None:
        self._envs.pop(name, None)
        await self._terminate(name)
        if text := await self._records.get.aio(name):
            for image in reversed(json.loads(text)["images"]):
                with contextlib.suppress(sdk.NotFoundError):
                    await modal.Image.objects.delete.aio(image, client=self._client)
            await self._records.pop.aio(name, None)

    async def suspend(self, name: str) -> str:
        record = await self.record(name)
        if not record.is_suspended:
            record.images.append(await self._save_files(name))
            record.is_suspended = True
            await self._save(record)
        await self._terminate(name)
        return name

    async def resume(self, name: str) -> str:
        await self.wait_for_turn()
        record = await self.record(name)
        if not record.is_suspended:
            await self.handle(name)
            return name
        # It stays suspended on record until it runs, so that a failure here loses nothing.
        if not await self._running(name):
            record.lifetime_seconds = max(record.lifetime_seconds or 0, _HOUR)
            try:
                await self._launch(record, record.images[-1])
            except sdk.NotFoundError as error:
                raise errors.lost(name) from error
        record.is_suspended = False
        await self._save(record)
        return name

    async def snapshot(self, name: str, key: str) -> str:
        image = await self._save_files(name)
        await self._snapshots.put.aio(key, json.dumps([image, time.time()]))
        return image

    async def find_snapshot(self, key: str) -> str | None:
        image, taken_at = json.loads(await self._snapshots.get.aio(key, "[null, 0]"))
        # It expires after 30 days, and must not do so in the middle of a run.
        if taken_at < time.time() - 27 * _DAY:
            return None
        try:
            return (
                await modal.Image.from_id(image, self._client).build.aio(await self._app())
            ).object_id
        except sdk.NotFoundError:
            return None

    async def _app(self) -> modal.App:
        """It is made at its first use, which `check` is not."""
        self._found_app = self._found_app or await modal.App.lookup.aio(
            self._app_name,
            client=self._client,
            environment_name=self._environment,
            create_if_missing=True,
        )
        return self._found_app

    async def _save_files(self, name: str) -> str:
        handle = await self.handle(name)
        image = await handle.snapshot_filesystem.aio(_SNAPSHOT_SECONDS, ttl=30 * _DAY)
        return image.object_id

    async def _save(self, record: Record) -> None:
        record.saved_at = time.time()
        await self._records.put.aio(record.name, json.dumps(attrs.asdict(record)))

    async def _running(self, name: str) -> Sequence[modal.Sandbox]:
        found = modal.Sandbox.list.aio(
            app_id=(await self._app()).app_id, tags=_tag(name), client=self._client
        )
        return [handle async for handle in found]

    async def _terminate(self, name: str) -> None:
        handles = {handle.object_id: handle for handle in await self._running(name)}
        # A listing may lag behind a create.
        if known := self._handles.get(name):
            handles[known.object_id] = known
        for handle in handles.values():
            with contextlib.suppress(sdk.NotFoundError, sdk.ClientClosed):
                await handle.terminate.aio()
                # The wait raises if its own lifetime is what ended it.
                with contextlib.suppress(sdk.SandboxTimeoutError):
                    await handle.wait.aio(raise_on_termination=False)
            await handle.detach.aio()  # type: ignore[no-untyped-call]
        self._handles.pop(name, None)


def _tag(name: str) -> dict[str, str]:
    is_plain = re.fullmatch(r"[A-Za-z0-9._-]{1,63}", name)
    return {"niceeval": name if is_plain else hashlib.sha256(name.encode()).hexdigest()[:32]}

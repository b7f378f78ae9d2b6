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
from collections.abc import Mapping

import attrs
import modal
from modal import exception as sdk

from niceeval_core.extend import SandboxInfo, SandboxSpec, context_files
from niceeval_sandbox_modal import errors

DEFAULT_IMAGE = "python:3.13-slim"
_HOUR, _DAY = 3600, 86_400
# The sandbox's clock may run while its image is fetched.
_START_SECONDS = 120
_SNAPSHOT_SECONDS = 1800
_LOOKUPS_AT_ONCE = 16
_KEEP_ALIVE = ("/bin/sh", "-c", "while :; do sleep 86400; done")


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
        client: modal.Client,
        app: modal.App,
        environment: str | None,
        registry_login: str | None,
    ) -> None:
        self._client = client
        self._app = app
        self._login = None
        if registry_login:
            self._login = modal.Secret.from_name(
                registry_login, environment_name=environment, client=client
            )
        self._records, self._snapshots = (
            modal.Dict.from_name(
                f"{app.name}-{kind}",
                environment_name=environment,
                create_if_missing=True,
                client=client,
            )
            for kind in ("sandboxes", "snapshots")
        )
        self._creating: dict[str, asyncio.Task[modal.Sandbox]] = {}
        self._handles: dict[str, modal.Sandbox] = {}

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
        built = await recipe.entrypoint([]).build.aio(self._app)
        return built.object_id

    async def launch(self, record: Record, image: str) -> modal.Sandbox:
        # Hanging up would not stop Modal, so the request goes on and `destroy` looks out for it.
        task = self._creating[record.name] = asyncio.create_task(self._create(record, image))
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    async def _create(self, record: Record, image: str) -> modal.Sandbox:
        # Saved first, so that no sandbox exists that `list` would miss.
        await self._save(record)
        lifetime = math.ceil(record.lifetime_seconds or _HOUR) + _START_SECONDS
        self._handles[record.name] = handle = await modal.Sandbox.create.aio(
            *_KEEP_ALIVE,
            app=self._app,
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

    async def labelled(self, labels: Mapping[str, str]) -> list[SandboxInfo]:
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

    async def destroy(self, name: str) -> None:
        creating = self._creating.get(name)
        while creating and not creating.done() and not await self._running(name):
            await asyncio.wait([creating], timeout=0.25)
        await self._terminate(name)
        if creating:
            creating.cancel()
            self._creating.pop(name, None)
        if text := await self._records.get.aio(name):
            for image in reversed(json.loads(text)["images"]):
                with contextlib.suppress(sdk.NotFoundError):
                    await modal.Image.objects.delete.aio(image, client=self._client)
            await self._records.pop.aio(name, None)

    async def suspend(self, name: str) -> None:
        record = await self.record(name)
        if not record.is_suspended:
            record.images.append(await self._save_files(name))
            record.is_suspended = True
            await self._save(record)
        await self._terminate(name)

    async def resume(self, name: str) -> None:
        record = await self.record(name)
        if not record.is_suspended:
            await self.handle(name)
            return
        # It stays suspended on record until it runs, so that a failure here loses nothing.
        if not await self._running(name):
            record.lifetime_seconds = max(record.lifetime_seconds or 0, _HOUR)
            try:
                await self.launch(record, record.images[-1])
            except sdk.NotFoundError as error:
                raise errors.lost(name) from error
        record.is_suspended = False
        await self._save(record)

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
            return (await modal.Image.from_id(image, self._client).build.aio(self._app)).object_id
        except sdk.NotFoundError:
            return None

    async def _save_files(self, name: str) -> str:
        handle = await self.handle(name)
        image = await handle.snapshot_filesystem.aio(_SNAPSHOT_SECONDS, ttl=30 * _DAY)
        return image.object_id

    async def _save(self, record: Record) -> None:
        record.saved_at = time.time()
        await self._records.put.aio(record.name, json.dumps(attrs.asdict(record)))

    async def _running(self, name: str) -> list[modal.Sandbox]:
        found = modal.Sandbox.list.aio(
            app_id=self._app.app_id, tags=_tag(name), client=self._client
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

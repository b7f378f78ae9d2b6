"""What runs on a node: an actor that hosts the inner provider on a trio loop of its own."""

import asyncio
import functools
import io
import pickle
import tarfile
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import attrs
import trio

import niceeval_core as ne
from niceeval_core.extend import (
    Examinable,
    HasFailureClass,
    PreparesImages,
    Process,
    ProvidedSandbox,
    SandboxError,
    SandboxLostError,
    SandboxSpec,
    Suspends,
    supports,
)


class Host:
    """The actor on a node. It answers `(value, None)`, or `(None, a maker of the error)`."""

    def __init__(self, recipe: bytes) -> None:
        self._scopes: defaultdict[str, trio.CancelScope] = defaultdict(trio.CancelScope)
        started: Future[tuple[trio.lowlevel.TrioToken, trio.Nursery]] = Future()

        async def serve() -> None:
            async with trio.open_nursery() as nursery:
                started.set_result((trio.lowlevel.current_trio_token(), nursery))
                await trio.sleep_forever()

        threading.Thread(target=trio.run, args=(serve,), daemon=True).start()
        self._token, self._nursery = started.result()
        self._operations = _Operations(recipe, self._nursery)

    async def call(self, ticket: str, operation: str, *args: Any) -> Any:
        answer: Future[Any] = Future()

        async def work() -> None:
            try:
                with self._scopes[ticket]:
                    answer.set_result((await getattr(self._operations, operation)(*args), None))
                    return
                raise SandboxError(f"{operation} was cancelled")
            except BaseException as error:
                answer.set_result((None, _portable(error)))
            finally:
                del self._scopes[ticket]

        self._token.run_sync_soon(self._nursery.start_soon, work)
        return await asyncio.wrap_future(answer)

    async def cancel(self, ticket: str) -> None:
        """It may overtake its call. Unlike after `ray.cancel`, the answer means the work ended."""
        self._token.run_sync_soon(lambda: self._scopes[ticket].cancel())


def _portable(error: BaseException) -> Callable[[], BaseException]:
    if isinstance(error, ne.ConfigError):
        return functools.partial(
            ne.ConfigError, where=error.where, cause=error.cause, fix=error.fix, code=error.code
        )
    try:
        if isinstance(error, Exception):
            make = functools.partial(pickle.loads, pickle.dumps(error))
            make()
            return make
    except Exception:
        pass  # An SDK's error may hold a socket. Its text still tells what happened.
    plain = SandboxError(f"{type(error).__name__}: {error}")
    if supports(error, HasFailureClass) and error.failure_class:
        vars(plain)["failure_class"] = error.failure_class
    return _portable(plain)


class _Operations:
    """What the driver can ask of a node, by method name."""

    def __init__(self, recipe: bytes, nursery: trio.Nursery) -> None:
        self._recipe = recipe
        self._nursery = nursery
        # Kept because an attached sandbox lacks the secrets that the created one has.
        self._sandboxes: dict[str, ProvidedSandbox] = {}
        self._ids: dict[str, str] = {}
        self._processes: dict[str, Process] = {}
        self._holders: dict[str, tuple[trio.CancelScope, trio.Event]] = {}
        self._images: dict[str, dict[str, Any]] = {}
        self._image_locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._contexts: list[tempfile.TemporaryDirectory[str]] = []

    @functools.cached_property
    def _inner(self) -> Any:
        try:
            made = pickle.loads(self._recipe)
            return ne.get_sandbox(made[0], **made[1]).provider if isinstance(made, tuple) else made
        except Exception as error:
            raise ne.ExperimentFatalError(
                f"a Ray node cannot load the inner provider: {error}\n"
                "  fix: install the provider's package on every node"
            ) from error

    async def examine(self) -> Any:
        return [*await self._inner.examine()] if supports(self._inner, Examinable) else []

    async def has_image(self, key: str) -> bool:
        async with self._image_locks[key]:
            return key in self._images

    async def prepare(self, key: str, spec: SandboxSpec, archive: bytes | None) -> None:
        """Remember under `key` what has to change in a spec for this node to create from it."""
        async with self._image_locks[key]:
            if key in self._images:
                return
            ready, folder = spec, None
            if archive is not None:
                folder = tempfile.TemporaryDirectory(prefix="niceeval-context-")
                root = Path(folder.name)
                await trio.to_thread.run_sync(_unpack, archive, root)
                ready = attrs.evolve(
                    spec, dockerfile=str(root / "Dockerfile"), context=str(root / "context")
                )
            try:
                if supports(self._inner, PreparesImages):
                    ready = await self._inner.prepare(ready, lambda text: None)
                if folder and ready.dockerfile:
                    self._contexts.append(folder)
            finally:
                if folder and folder not in self._contexts:
                    folder.cleanup()
            before, after = (attrs.asdict(each, recurse=False) for each in (spec, ready))
            self._images[key] = {name: new for name, new in after.items() if new != before[name]}

    async def create(
        self, name: str, spec: SandboxSpec, labels: Mapping[str, str], image: str
    ) -> tuple[str, str]:
        spec = attrs.evolve(spec, **self._images.get(image, {}))
        sandbox = await self._inner.create(name, spec, labels)
        self._sandboxes[sandbox.id], self._ids[name] = sandbox, sandbox.id
        return sandbox.id, sandbox.workdir

    async def attach(self, id: str) -> tuple[str, str]:
        sandbox = await self._inner.attach(id)
        self._sandboxes.setdefault(sandbox.id, sandbox)
        return sandbox.id, sandbox.workdir

    async def find(self, labels: Mapping[str, str]) -> Any:
        return [*await self._inner.list(labels)]

    async def destroy(self, name: str) -> None:
        await self._inner.destroy(name)
        self._sandboxes.pop(self._ids.pop(name, ""), None)

    async def switch(self, action: str, id: str) -> Any:
        """`action` is suspend or resume. A sandbox that can do neither just stays."""
        if not supports(self._inner, Suspends):
            return (await self._inner.attach(id)).id
        self._sandboxes.pop(id, None)
        return await (self._inner.suspend(id) if action == "suspend" else self._inner.resume(id))

    async def _sandbox(self, id: str) -> ProvidedSandbox:
        return self._sandboxes.get(id) or await self._inner.attach(id)

    async def read_bytes(self, id: str, path: str) -> bytes:
        return await (await self._sandbox(id)).read_bytes(path)

    async def write_bytes(self, id: str, path: str, data: bytes) -> None:
        await (await self._sandbox(id)).write_bytes(path, data)

    async def open(self, key: str, id: str, argv: list[str], options: dict[str, Any]) -> None:
        """One task must enter and leave the inner context, so this starts one to hold it."""
        sandbox = await self._sandbox(id)
        scope, opened, closed = trio.CancelScope(), trio.Event(), trio.Event()
        errors: list[BaseException] = []

        async def hold() -> None:
            try:
                with scope:
                    async with sandbox.open_process(argv, **options) as self._processes[key]:
                        opened.set()
                        await trio.sleep_forever()
            except BaseException as error:
                errors.append(error)
            self._processes.pop(key, None)
            opened.set()
            closed.set()

        self._holders[key] = (scope, closed)
        self._nursery.start_soon(hold)
        await opened.wait()
        if errors:
            raise errors[0]

    async def leave(self, key: str) -> None:
        if key in self._holders:
            scope, closed = self._holders.pop(key)
            scope.cancel()
            await closed.wait()

    def _process(self, key: str) -> Process:
        if key not in self._processes:
            raise SandboxLostError("the inner provider has let go of the process")
        return self._processes[key]

    async def send(self, key: str, data: bytes) -> None:
        await self._process(key).stdin.send_all(data)

    async def receive(self, key: str, stream: str, size: int) -> bytes:
        return bytes(await getattr(self._process(key), stream).receive_some(size))

    async def close(self, key: str, stream: str) -> None:
        await getattr(self._process(key), stream).aclose()

    async def wait(self, key: str) -> int:
        return await self._process(key).wait()

    async def kill(self, key: str) -> None:
        await self._process(key).kill()


def _unpack(archive: bytes, root: Path) -> None:
    (root / "context").mkdir()
    # The driver has left out what is ignored. An empty list here stops a second pass.
    (root / "Dockerfile.dockerignore").touch()
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        # It is the driver's own archive, and a filter would change modes and refuse some links.
        tar.extraction_filter = lambda member, path: member
        tar.extractall(root)

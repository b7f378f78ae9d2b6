"""`RemoteProvider` makes the calls of an asyncio SDK a `SandboxProvider`."""

import abc
import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar, cast

from niceeval_core.i18n import _
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import ConfigError, SandboxError
from niceeval_core.model.failures import Diagnostic, ExperimentFatalError, FailureClass
from niceeval_core.model.sandboxes import SandboxInfo, SandboxSpec
from niceeval_core.sandbox.provider import ChecksSpecs, ProvidedSandbox, Suspends, TakesSnapshots
from niceeval_core.usercode.bridge import AsyncioLoop
from niceeval_core.usercode.waiting import untimed

T = TypeVar("T")
Service = TypeVar("Service", bound="RemoteService")

_POLL_SECONDS = 0.25
# One for the process, since one experiment's provider may end another's sandboxes.
_starting: dict[tuple[AsyncioLoop, str], "asyncio.Task[Any]"] = {}


class TransientSandboxError(SandboxError):
    """The service was busy or out of reach, so the call is tried again."""

    def __init__(self, message: str, reason: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.failure_class = FailureClass(
            retryable=True, reason=reason, retry_after_seconds=retry_after_seconds
        )


class RemoteService(Protocol):
    """An account at a service. Its methods run on the asyncio loop, and are a provider's."""

    async def check(self) -> str:
        """Try the credentials, and change nothing. Returns what `doctor` then says."""

    async def exists(self, name: str) -> bool:
        """Whether `destroy` would find it yet."""

    async def create(
        self, name: str, spec: SandboxSpec, labels: Mapping[str, str]
    ) -> ProvidedSandbox: ...

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]: ...
    async def attach(self, id: str) -> ProvidedSandbox: ...
    async def destroy(self, name: str) -> None: ...


class RemoteProvider(abc.ABC, Generic[Service]):
    """The base of a provider on an asyncio SDK: give it `connect`, `translate` and `identity`.

    Set `suspend`, `resume`, `snapshot` and `find_snapshot` to None if the service lacks them.
    `codes` are those of `doctor`'s findings about the credentials and about an outage.
    """

    def __init__(
        self, loop: AsyncioLoop, codes: tuple[str, str] = ("sandbox-access", "sandbox-service")
    ) -> None:
        self._loop, self._codes = loop, codes
        self._connecting = asyncio.Lock()
        self._service: Service | None = None

    @abc.abstractmethod
    async def connect(self) -> Service:
        """On the asyncio loop, at the first call: import the SDK and make the service."""

    @abc.abstractmethod
    def translate(self, error: Exception) -> Exception:
        """What to raise for an error of the SDK's: `ExperimentFatalError` for bad credentials."""

    async def wait_to_create(self, spec: SandboxSpec) -> SandboxSpec:
        """Wait for an image or a throttle, with the attempt's clock stopped. Returns the spec."""
        return spec

    async def ask(self, work: Callable[[Service], Awaitable[T]]) -> T:
        """Await `work(service)` on the asyncio loop, and translate its errors."""
        return await self._loop.call(self._on_loop, work)

    async def preflight(self, ctx: object) -> None:
        try:
            await self.ask(lambda service: service.check())
        except TransientSandboxError:
            return  # an outage may pass, and creation is retried

    async def examine(self) -> Iterable[Diagnostic]:
        access, outage = self._codes
        try:
            message = await self.ask(lambda service: service.check())
            return [Diagnostic(code=access, message=message, level="info")]
        except ExperimentFatalError as error:
            return [Diagnostic(code=access, message=str(error), level="error")]
        except SandboxError as error:
            fix = _("check your connection and the service's status, then try again")
            message = "\n  ".join([str(error), _("fix") + ": " + fix])
            return [Diagnostic(code=outage, message=message, level="error")]

    async def create(
        self, name: str, spec: SandboxSpec, labels: Mapping[str, str]
    ) -> ProvidedSandbox:
        if supports(self, ChecksSpecs):
            self.check_spec(spec)
        with untimed():
            spec = await self.wait_to_create(spec)
        return await self.ask(lambda service: self._start(name, service.create(name, spec, labels)))

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        return await self.ask(lambda service: service.list(labels))

    async def attach(self, id: str) -> ProvidedSandbox:
        return await self.ask(lambda service: service.attach(id))

    async def destroy(self, name: str) -> None:
        async def destroy(service: Service) -> None:
            if starting := _starting.get((self._loop, name)):
                while not (await service.exists(name) or starting.done()):
                    await asyncio.wait([starting], timeout=_POLL_SECONDS)
                starting.cancel()
            await service.destroy(name)

        await self.ask(destroy)

    async def suspend(self, id: str) -> str:
        return await self.ask(lambda service: cast(Suspends, service).suspend(id))

    async def resume(self, id: str) -> str:
        return await self.ask(lambda service: self._start(id, cast(Suspends, service).resume(id)))

    async def snapshot(self, id: str, key: str) -> str:
        return await self.ask(lambda service: cast(TakesSnapshots, service).snapshot(id, key))

    async def find_snapshot(self, key: str) -> str | None:
        return await self.ask(lambda service: cast(TakesSnapshots, service).find_snapshot(key))

    async def _on_loop(self, work: Callable[[Service], Awaitable[T]]) -> T:
        try:
            async with self._connecting:
                if self._service is None:
                    self._service = await self.connect()
            return await work(self._service)
        except (SandboxError, ConfigError, ExperimentFatalError):
            raise
        except Exception as error:
            raise self.translate(error) from error

    async def _start(self, name: str, request: Coroutine[Any, Any, T]) -> T:
        """Hanging up would not stop the service, so the request goes on, and `destroy` waits."""

        def forget(task: "asyncio.Task[T]") -> None:
            _starting.pop((self._loop, name), None)
            if not task.cancelled():
                task.exception()  # or asyncio logs that nobody looked

        task = asyncio.create_task(request)
        _starting[self._loop, name] = task
        task.add_done_callback(forget)
        return await asyncio.shield(task)

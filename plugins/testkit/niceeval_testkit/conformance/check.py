"""Running one check on a fresh sandbox, and what a check has to work with."""

import contextlib
import reprlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, TypeVar

import attrs
import trio

from niceeval_core import ConfigError
from niceeval_core.extend import (
    ChecksSpecs,
    PreparesImages,
    Process,
    ProvidedSandbox,
    SandboxProvider,
    SandboxSpec,
    communicate,
    supports,
)

T = TypeVar("T")

_LIFETIME_SECONDS = 900.0
_CLEANUP_SECONDS = 120.0
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


class ContractError(AssertionError):
    """A provider or an adapter broke a promise of its interface."""


class NotApplicableError(Exception):
    """The provider lacks an optional ability, or refuses a feature openly."""


class Ran(NamedTuple):
    code: int | None
    stdout: bytes
    stderr: bytes = b""


def expect(what: str, found: object, wanted: object) -> None:
    if found == wanted:
        return
    if isinstance(found, bytes) and isinstance(wanted, bytes) and len(found) != len(wanted):
        what += f" ({len(found)} bytes for {len(wanted)})"
    raise ContractError(f"{what}: expected {_SHORT.repr(wanted)}, got {_SHORT.repr(found)}")


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ContractError(otherwise)


def first(error: BaseException) -> BaseException:
    return first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@contextlib.contextmanager
def raises(kind: type[Exception], what: str) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    except Exception as error:
        raise ContractError(f"{what} must raise {kind.__name__}, not {error!r}") from error
    raise ContractError(f"{what} must raise {kind.__name__}, but raised nothing")


@contextlib.contextmanager
def may_be_refused() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise NotApplicableError from error


async def read_all(stream: trio.abc.ReceiveStream) -> bytes:
    return b"".join([chunk async for chunk in stream])


async def read_line(stream: trio.abc.ReceiveStream) -> bytes:
    line = b""
    while not line.endswith(b"\n"):
        chunk = await stream.receive_some()
        require(chunk, f"the output ended after {line!r}, before its first line did")
        line += chunk
    return line[:-1]


@attrs.frozen
class Box:
    """A provider's sandbox, with short ways to run things in it."""

    name: str
    provided: ProvidedSandbox

    def path(self, name: str) -> str:
        return f"{self.provided.workdir}/{name}"

    def start(self, script: str, *args: str) -> AbstractAsyncContextManager[Process]:
        argv = ["sh", "-c", script, "sh", *args]
        return self.provided.open_process(argv, cwd=self.provided.workdir, env={}, user=None)

    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> Ran:
        output = {}

        def into(name: str) -> Callable[[trio.abc.ReceiveStream], Awaitable[None]]:
            async def drain(stream: trio.abc.ReceiveStream) -> None:
                output[name] = await read_all(stream)

            return drain

        async with self.provided.open_process(
            argv, cwd=cwd or self.provided.workdir, env=env or {}, user=user
        ) as process:
            code = await communicate(process, stdin, into("stdout"), into("stderr"))
        return Ran(code, **output)

    async def sh(self, script: str, *args: str, **options: Any) -> Ran:
        return await self.run(["sh", "-c", script, "sh", *args], **options)

    async def output(self, script: str, *args: str, **options: Any) -> bytes:
        """What a script that must succeed prints."""
        ran = await self.sh(script, *args, **options)
        require(ran.code == 0, f"`{script}` exited with {ran.code}: {ran.stderr[-500:]!r}")
        return ran.stdout

    async def alive(self, pids: bytes) -> list[bytes]:
        """Those of these processes that still run. A zombie does not."""
        script = """for pid; do
          kill -0 "$pid" || continue
          { cat "/proc/$pid/stat" || echo ") $(ps -o stat= -p "$pid")"; } |
            grep -q ') [^ZX]' && echo "$pid"
        done 2>/dev/null; true"""
        return (await self.output(script, *pids.decode().split())).split()


class Probe:
    """What one check is given: a fresh sandbox in `box`, and the means to make more."""

    box: Box

    def __init__(self, provider: SandboxProvider, spec: SandboxSpec) -> None:
        self.provider = provider
        self.spec = spec
        self.labels = {"niceeval.check": uuid.uuid4().hex}
        self.names: list[str] = []

    @classmethod
    async def prepared(cls, provider: SandboxProvider, spec: SandboxSpec | None) -> "Probe":
        """One whose image is ready, and whose sandboxes do not live for ever."""
        spec = spec or SandboxSpec()
        if supports(provider, PreparesImages):
            spec = await provider.prepare(spec, lambda text: None)
        lifetime = spec.lifetime_seconds or _LIFETIME_SECONDS
        return cls(provider, attrs.evolve(spec, lifetime_seconds=lifetime))

    @contextlib.asynccontextmanager
    async def cleaning_up(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            with trio.fail_after(_CLEANUP_SECONDS, shield=True):
                for name in self.names:
                    await self.provider.destroy(name)

    def new_name(self) -> str:
        """A name that will be destroyed when the check ends."""
        self.names.append(f"niceeval-{uuid.uuid4().hex[:20]}")
        return self.names[-1]

    async def create(self, labels: Mapping[str, str] | None = None, **changes: Any) -> Box:
        name, spec = self.new_name(), attrs.evolve(self.spec, **changes)
        if supports(self.provider, ChecksSpecs):
            self.provider.check_spec(spec)
        labels = self.labels if labels is None else labels
        return Box(name, await self.provider.create(name, spec, labels))

    async def listed(self, labels: Mapping[str, str] | None = None) -> list[str]:
        return sorted(info.name for info in await self.provider.list(labels or self.labels))

    def provider_with(self, ability: type[T] | Callable[..., T]) -> T:
        """The provider, if it has this ability. Otherwise the check does not apply."""
        if not supports(self.provider, ability):
            raise NotApplicableError
        return self.provider


@attrs.frozen
class SandboxCheck:
    """One promise. Its name says which."""

    name: str
    _function: Callable[[Probe], Awaitable[None]] = attrs.field(repr=False)

    async def run(
        self, provider: SandboxProvider, spec: SandboxSpec | None = None, *, timeout: float = 90
    ) -> bool:
        """Return True if the promise is kept, and False if it does not apply to this provider.

        `timeout` is in seconds, and starts once the image is ready and the sandbox made.

        Raises:
            ContractError: The promise is broken.
            ConfigError: The provider cannot make a sandbox from `spec` at all.
        """
        probe = await Probe.prepared(provider, spec)
        is_created = False
        try:
            async with probe.cleaning_up():
                probe.box = await probe.create()
                is_created = True
                await within(timeout, self._function, probe)
        except Exception as error:
            if isinstance(first(error), ConfigError) and not is_created:
                raise
            raise_unless_not_applicable(self.name, error)
            return False
        return True


async def within(seconds: float, check: Callable[[T], Awaitable[None]], given: T) -> None:
    with trio.move_on_after(seconds):
        await check(given)
        return
    raise ContractError(f"still waiting after {seconds:g} s")


def raise_unless_not_applicable(check_name: str, error: Exception) -> None:
    """Any other error of a check means that its promise is broken."""
    cause = first(error)
    if not isinstance(cause, NotApplicableError):
        detail = cause if isinstance(cause, ContractError) else f"it raised {cause!r}"
        raise ContractError(f"{check_name}: {detail}") from error

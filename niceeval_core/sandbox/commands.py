"""Driving a process in a sandbox to its end: input in, output out, exit code back."""

import codecs
import contextlib
import inspect
import io
import shlex
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import IO, Any, TypeAlias

import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import SandboxError
from niceeval_core.model.values import CutText, cut_marker
from niceeval_core.sandbox.provider import Process, ProvidedSandbox
from niceeval_core.usercode.causes import innermost

OUTPUT_LIMIT_BYTES = 64 * 2**20
_TAIL_CHARACTERS = 2000
_CHUNK_BYTES = 2**18
# Far below the room that any system has for one command's arguments.
_BATCH_CHARACTERS = 30_000
# macOS's tar adds `._` files, and GNU's reads backslashes in names as escapes.
_TOOL_ENV = {"COPYFILE_DISABLE": "1", "TAR_OPTIONS": "--no-unquote"}

OnText: TypeAlias = Callable[[str], object]
Feed: TypeAlias = Callable[[trio.abc.SendStream], Awaitable[None]]
Drain: TypeAlias = Callable[[trio.abc.ReceiveStream], Awaitable[None]]


class Output:
    """What one stream carried: all of it, or past the limit its head and tail."""

    def __init__(self, on_text: OnText | None = None) -> None:
        self._on_text = on_text
        self._head = bytearray()
        self._tail = bytearray()
        self._missing = 0

    async def drain(self, stream: trio.abc.ReceiveStream) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while True:
            chunk = await stream.receive_some()
            self.add(chunk)
            if self._on_text and (text := decoder.decode(chunk, final=not chunk)):
                outcome = self._on_text(text)
                if inspect.isawaitable(outcome):
                    await outcome
            if not chunk:
                return

    def add(self, chunk: bytes | bytearray) -> None:
        half = OUTPUT_LIMIT_BYTES // 2
        room = half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if (excess := len(self._tail) - half) > 0:
            del self._tail[:excess]
            self._missing += excess

    def text(self) -> str:
        if not self._missing:
            return (self._head + self._tail).decode(errors="replace")
        head, tail = (part.decode(errors="replace") for part in (self._head, self._tail))
        return CutText(head + cut_marker(self._missing, "bytes") + tail)


def tail_of(text: str) -> str:
    """The end of some output, short enough for an error message."""
    text = text.strip()
    return text if len(text) <= _TAIL_CHARACTERS else "..." + text[-_TAIL_CHARACTERS:]


async def communicate(
    process: Process,
    stdin: bytes | Feed,
    stdout: Drain,
    stderr: Drain,
    timeout: float | None = None,
) -> int | None:
    """Return the exit code, or None once the process has been killed for taking too long."""
    code = None
    try:
        async with trio.open_nursery() as readers:
            readers.start_soon(stdout, process.stdout)
            readers.start_soon(stderr, process.stderr)
            async with trio.open_nursery() as writer:
                writer.start_soon(_feed, process.stdin, stdin)
                with trio.move_on_after(float("inf") if timeout is None else timeout):
                    code = await process.wait()
                # A child in the background may hold stdin and never read it.
                writer.cancel_scope.cancel()
            if code is None:
                await process.kill()
        return code
    except BaseExceptionGroup as group:
        # Callers catch `SandboxLostError`, `Cancelled` or a callback's error, not groups of them.
        errors = [innermost(group)]
    # Not from a variable, nor while handling the group: either cycle would keep the output alive.
    raise errors.pop()


async def _feed(stream: trio.abc.SendStream, source: bytes | Feed) -> None:
    with contextlib.suppress(trio.BrokenResourceError):
        if callable(source):
            await source(stream)
        elif source:
            await stream.send_all(source)
        await stream.aclose()


async def run_script(
    provided: ProvidedSandbox,
    script: str,
    *args: str,
    doing: str,
    stdin: bytes | Feed = b"",
    stdout: Drain | None = None,
) -> str:
    """Run one of the toolkit's own `sh` scripts in the workdir, and return what it printed.

    Raises:
        SandboxError: It failed. `doing` completes the words "could not".
    """
    printed, errors = Output(), Output()
    async with provided.open_process(
        ["sh", "-c", script, "sh", *args], cwd=provided.workdir, env=_TOOL_ENV, user=None
    ) as process:
        code = await communicate(process, stdin, stdout or printed.drain, errors.drain)
    if code != 0:
        raise SandboxError(
            _("could not {doing} (exit code {code}): {output}").format(
                doing=doing, code=code, output=tail_of(errors.text() or printed.text())
            )
        )
    return printed.text()


def batched(command: str, words: Iterable[str]) -> Iterator[str]:
    """Lines of shell that between them give every word to the command."""
    line = command
    for word in words:
        line += " " + shlex.quote(word)
        if len(line) > _BATCH_CHARACTERS:
            yield line
            line = command
    if line != command:
        yield line


def written_by(write: Callable[[IO[bytes]], None]) -> Feed:
    """Input that blocking code writes, on a worker thread."""

    async def feed(stream: trio.abc.SendStream) -> None:
        def work() -> None:
            with io.BufferedWriter(_Blocking(stream), _CHUNK_BYTES) as file:
                write(file)

        await trio.to_thread.run_sync(work)

    return feed


def read_by(read: Callable[[IO[bytes]], None]) -> Drain:
    """Output that blocking code reads, on a worker thread."""

    async def drain(stream: trio.abc.ReceiveStream) -> None:
        await trio.to_thread.run_sync(read, io.BufferedReader(_Blocking(stream), _CHUNK_BYTES))
        while await stream.receive_some():
            pass

    return drain


class _Blocking(io.RawIOBase):
    """A trio stream, for a worker thread."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = trio.from_thread.run(self._stream.receive_some, len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def write(self, data: Any) -> int:
        trio.from_thread.run(self._stream.send_all, bytes(data))
        return len(data)

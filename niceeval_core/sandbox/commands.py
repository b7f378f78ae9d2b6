"""Driving processes in a sandbox: feeding one, reading its output, and moving a file with one."""

import abc
import codecs
import contextlib
import errno
import inspect
import os
import re
import shlex
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager
from typing import TypeAlias

import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import SandboxError, TurnFailedError
from niceeval_core.model.values import CutText, cut_marker
from niceeval_core.sandbox.provider import Process, ProvidedSandbox
from niceeval_core.text.redaction import redacted
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.stalls import FairLimit

OUTPUT_LIMIT_BYTES = 64 * 2**20
LONGEST_LINE_BYTES = 64 * 2**20
_TAIL_CHARACTERS = 2000
_MOST_NAMES = 10
# Printable ASCII up to a space or a double quote, and at most half of the tail.
_CUT_WORD = re.compile(r"^[!#-~]{0,1000}")
# Far below the room that any system has for one command's arguments.
_BATCH_CHARACTERS = 30_000
# macOS's tar adds `._` files, and GNU's reads backslashes in names as escapes.
_TOOL_ENV = {"COPYFILE_DISABLE": "1", "TAR_OPTIONS": "--no-unquote"}

OnText: TypeAlias = Callable[[str], object]
Feed: TypeAlias = Callable[[trio.abc.SendStream], Awaitable[None]]
Drain: TypeAlias = Callable[[trio.abc.ReceiveStream], Awaitable[None]]
_ERRNOS: dict[int | None, int] = {91: errno.ENOENT, 92: errno.EISDIR, 93: errno.EACCES}
_READ = '[ -e "$1" ] || exit 91; [ -d "$1" ] && exit 92; [ -r "$1" ] || exit 93; exec cat "$1"'
_WRITE = '[ -d "$1" ] && exit 92; [ -d "${1%/*}/" ] || mkdir -p "${1%/*}" && exec cat >"$1"'


class Output:
    """The text of one output stream: all of it, or past the limit its head and tail."""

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
    if len(text) <= _TAIL_CHARACTERS:
        return text
    # The cut may fall inside a secret that is not known yet. So its word goes too, but never the
    # whole tail: compact JSON is one long word, and may end in the error's cause.
    return "..." + _CUT_WORD.sub("", redacted(text)[-_TAIL_CHARACTERS:])


def some_of(names: Sequence[str]) -> str:
    """Names for a message, those nearest to the top first."""
    shown = ", ".join(sorted(names, key=lambda name: name.count("/"))[:_MOST_NAMES])
    if (more := len(names) - _MOST_NAMES) > 0:
        return _("{names} and {count} more").format(names=shown, count=more)
    return shown


def read_lines(stream: trio.abc.ReceiveStream) -> AsyncIterator[bytes]:
    """The lines of a stream, without their `\\n`. Nothing else ends a line but the stream's end.

    Cancelling a read loses nothing, and the loop may be left and entered again.

    Raises:
        TurnFailedError: One line is longer than 64 MiB.
    """
    return _Lines(stream)


# Not a generator: a cancelled read would end one, and trio warns about one that is left unfinished.
class _Lines(AsyncIterator[bytes]):
    """The iterator behind `read_lines`."""

    def __init__(self, stream: trio.abc.ReceiveStream) -> None:
        self._stream = stream
        self._buffer = bytearray()
        self._searched = 0

    async def __anext__(self) -> bytes:
        while (end := self._buffer.find(b"\n", self._searched)) < 0:
            end = self._searched = len(self._buffer)
            if end > LONGEST_LINE_BYTES:
                break
            chunk = await self._stream.receive_some()
            if not chunk:
                if not self._buffer:
                    raise StopAsyncIteration
                break
            self._buffer += chunk
        if end > LONGEST_LINE_BYTES:
            raise TurnFailedError(_("one line of output is longer than the limit of 64 MiB"))
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        self._searched = 0
        return line


async def communicate(
    process: Process,
    stdin: bytes | Feed,
    stdout: Drain,
    stderr: Drain,
    timeout: float | None = None,
) -> int | None:
    """Feed a process and read its output until it ends.

    Returns the exit code, or None once the process has been killed for taking too long.
    """
    code = None
    try:
        async with trio.open_nursery() as readers:
            readers.start_soon(stdout, process.stdout)
            readers.start_soon(stderr, process.stderr)
            async with trio.open_nursery() as writer:
                writer.start_soon(_feed, process.stdin, stdin)
                if timeout is None:
                    code = await process.wait()
                else:
                    with FairLimit(trio.move_on_after(timeout)):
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
    """Run one of niceeval's own `sh` scripts in the workdir, and return what it printed.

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


async def run_lines(provided: ProvidedSandbox, lines: Iterable[str], *, doing: str) -> str:
    """Like `run_script`, for a script that may be too long for an argument."""
    script = os.fsencode("\n".join([*lines, ""]))
    return await run_script(provided, "exec sh", stdin=script, doing=doing)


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


class FilesByCommand(abc.ABC):
    """The file methods of a `ProvidedSandbox`, built on its `open_process`."""

    @abc.abstractmethod
    def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> AbstractAsyncContextManager[Process]: ...

    async def read_bytes(self, path: str) -> bytes:
        return await self._on_file(_READ, path, b"")

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._on_file(_WRITE, path, data)

    async def _on_file(self, script: str, path: str, data: bytes) -> bytes:
        content, errors = bytearray(), Output()

        async def keep(stream: trio.abc.ReceiveStream) -> None:
            async for chunk in stream:
                content.extend(chunk)

        argv = ["/bin/sh", "-c", f"PATH=$PATH:/usr/bin:/bin; {script}", "sh", path]
        async with self.open_process(argv, cwd="/", env={}, user=None) as process:
            code = await communicate(process, data, keep, errors.drain)
        if number := _ERRNOS.get(code):
            raise OSError(number, os.strerror(number), path)
        if code:
            raise SandboxError(f"{path}: {tail_of(errors.text())}")
        return bytes(content)


class AsUser(FilesByCommand):
    """A sandbox whose commands and files are those of another of its users."""

    def __init__(self, provided: ProvidedSandbox, user: str) -> None:
        self.id, self.workdir = provided.id, provided.workdir
        self.provided = provided
        self._user = user

    def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> AbstractAsyncContextManager[Process]:
        return self.provided.open_process(argv, cwd=cwd, env=env, user=user or self._user)

"""Reading and writing a sandbox's files by running `cat` there."""

import abc
import errno
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager

import trio

from niceeval_core.model.errors import SandboxError
from niceeval_core.sandbox.commands import Output, communicate, tail_of
from niceeval_core.sandbox.provider import Process, ProvidedSandbox

_ERRNOS: dict[int | None, int] = {91: errno.ENOENT, 92: errno.EISDIR, 93: errno.EACCES}
_READ = '[ -e "$1" ] || exit 91; [ -d "$1" ] && exit 92; [ -r "$1" ] || exit 93; exec cat "$1"'
_WRITE = '[ -d "$1" ] && exit 92; [ -d "${1%/*}/" ] || mkdir -p "${1%/*}" && exec cat >"$1"'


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
        self._provided = provided
        self._user = user

    def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> AbstractAsyncContextManager[Process]:
        return self._provided.open_process(argv, cwd=cwd, env=env, user=user or self._user)

"""A sandbox as another of its users sees it."""

import errno
import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager

import trio

from niceeval_core.i18n import _
from niceeval_core.sandbox.commands import run_script
from niceeval_core.sandbox.provider import Process, ProvidedSandbox

# The first byte tells an empty file from a missing one.
_READ = '[ -e "$1" ] || exit 0; printf +; exec cat "$1"'


class AsUser:
    def __init__(self, provided: ProvidedSandbox, user: str) -> None:
        self.id, self.workdir = provided.id, provided.workdir
        self._provided = provided
        self._user = user

    def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> AbstractAsyncContextManager[Process]:
        return self._provided.open_process(argv, cwd=cwd, env=env, user=user or self._user)

    async def read_bytes(self, path: str) -> bytes:
        data = bytearray()

        async def keep(stream: trio.abc.ReceiveStream) -> None:
            async for chunk in stream:
                data.extend(chunk)

        await run_script(self, _READ, path, stdout=keep, doing=_("read {path}").format(path=path))
        if not data:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return bytes(data[1:])

    async def write_bytes(self, path: str, data: bytes) -> None:
        script, doing = 'mkdir -p "$2" && exec cat >"$1"', _("write {path}").format(path=path)
        await run_script(self, script, path, posixpath.dirname(path), stdin=data, doing=doing)

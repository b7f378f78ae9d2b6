"""Noting what an eval does to its sandbox, so that it can be done again in another."""

import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeAlias, Unpack

import attrs

from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.sandbox.handle import CommandOptions, Sandbox, StrPath

_Repeat: TypeAlias = Callable[[Sandbox], Awaitable[object]]


@attrs.frozen(kw_only=True)
class Act:
    """A command or a transfer of files, which `repeat` does again in the sandbox given to it."""

    repeat: _Repeat
    is_command: bool = False
    has_succeeded: bool = True


class JournalledSandbox(Sandbox):
    """A handle that tells `keep` of each act once it is done. An `open_process` is none."""

    def __init__(self, handle: Sandbox, keep: Callable[[Act], None], user: str | None = None):
        vars(self).update(vars(handle))
        self._keep, self._user = keep, user

    def as_user(self, user: str | None) -> Sandbox:
        return JournalledSandbox(super().as_user(user), self._keep, user or self._user)

    async def _run(
        self, argv: Sequence[str], shown: tuple[str, ...], **options: Unpack[CommandOptions]
    ) -> CommandResult:
        result = await super()._run(argv, shown, **options)

        async def repeat(copy: Sandbox) -> CommandResult:
            env = {name: self._in(copy, str(it)) for name, it in (options.get("env") or {}).items()}
            again = options.copy()
            again |= {"env": env, "cwd": self._in(copy, options.get("cwd") or ".")}
            again |= {"check": False, "on_stdout": None, "on_stderr": None}
            words = [self._in(copy, word) for word in shown]
            if tuple(argv) != shown:
                return await copy.shell(words[-1], **again)
            return await copy.run(*words, **again)

        self._note_act(repeat, is_command=True, has_succeeded=result.exit_code == 0)
        return result

    async def write_bytes(self, path: StrPath, data: bytes) -> None:
        await super().write_bytes(path, data)
        self._note_act(lambda copy: copy.write_bytes(self._in(copy, path), data))

    async def scratch(self, name: str) -> str:
        folder = await super().scratch(name)
        self._note_act(lambda copy: copy.run("mkdir", "-p", folder, check=True))
        return folder

    async def upload(
        self, source: StrPath, target: StrPath = ".", *, ignore: Iterable[str] = ()
    ) -> None:
        patterns = [ignore] if isinstance(ignore, str) else list(ignore)
        await super().upload(source, target, ignore=patterns)
        self._note_act(lambda copy: copy.upload(source, self._in(copy, target), ignore=patterns))

    async def checkout(self, repo: StrPath, commit: str = "HEAD", path: StrPath = ".") -> str:
        found = await super().checkout(repo, commit, path)
        self._note_act(lambda copy: copy.checkout(repo, found, self._in(copy, path)))
        return found

    def _note_act(self, repeat: _Repeat, **facts: bool) -> None:
        self._keep(Act(repeat=lambda copy: repeat(copy.as_user(self._user)), **facts))

    def _in(self, copy: Sandbox, text: StrPath) -> str:
        """The text as the copy needs it: a `local` workdir is never the same twice."""
        return os.fspath(text).replace(self.workdir, copy.workdir)

"""The handle that evals, steps and agents hold on a sandbox, whoever provides it."""

import functools
import os
import posixpath
import shlex
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import Protocol, TypeAlias, TypedDict, Unpack

import trio

from niceeval_core.i18n import _
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import CommandFailedError, ConfigError, SandboxError
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.sandbox import transfer
from niceeval_core.sandbox.commands import (
    AsUser,
    OnText,
    Output,
    communicate,
    run_script,
    some_of,
    tail_of,
)
from niceeval_core.sandbox.ownership import Handover
from niceeval_core.sandbox.provider import HasServices, Process, ProvidedSandbox, SharesHost
from niceeval_core.sandbox.scratch import make_scratch
from niceeval_core.text.redaction import lookalikes, secret_values
from niceeval_core.usercode.arguments import known_names
from niceeval_core.usercode.reads import note_host_command, untracked_reads

StrPath: TypeAlias = str | os.PathLike[str]

_TIMED_OUT = 124
_LONGEST_INLINE_SCRIPT_BYTES = 30_000
_BASH_ELSE_SH = 'command -v bash >/dev/null 2>&1 && exec bash "$@"; exec sh "$@"'


class SandboxObserver(Protocol):
    """A listener that is told, on the trio thread, what was done through a handle."""

    def add_secret(self, value: str) -> None: ...
    def ran(self, result: CommandResult) -> None:
        """A `run` or `shell` has ended. niceeval's own commands are not reported."""

    async def uploaded(self, path: Path, ignore: tuple[str, ...]) -> None:
        """`transfer.upload_entries(path, ignore)` lists what is taken from the host."""

    async def retrying(self, work: Callable[[], Awaitable[str]]) -> str:
        """Do the work of a checkout, and again if it fails for a transient reason."""

    def checked_out(self, repository: str, ref: str, commit: str) -> None:
        """`repository` is as it was written, less any credentials."""


class TakesWarnings(Protocol):
    """An observer that keeps warnings with the attempt."""

    def warn(self, code: str, message: str, is_reusable: bool = True) -> None: ...


class CommandOptions(TypedDict, total=False):
    """The keyword arguments of `Sandbox.run` and `Sandbox.shell`."""

    cwd: StrPath | None
    env: Mapping[str, str] | None
    user: str | None
    input: str | bytes | None
    timeout: float | None
    check: bool
    secrets: Iterable[str]
    on_stdout: OnText | None
    on_stderr: OnText | None


class Sandbox:
    """A handle on a running sandbox: it runs commands there, and moves files in and out.

    Calls may overlap, and raise `SandboxLostError` once the sandbox is gone.
    A relative path is under the workdir in the sandbox, and under the project root on the host.
    """

    def __init__(self, provided: ProvidedSandbox, observer: SandboxObserver | None = None) -> None:
        self.provided = provided
        self._observer = observer
        self._note: Callable[..., None] = lambda *_act: None
        self._env: Mapping[str, str] = {}
        self._exported: dict[object, Mapping[str, str]] = {}  # by block, shared by all handles
        self._handover: Handover | None = None

    @property
    def id(self) -> str:
        return self.provided.id

    @property
    def workdir(self) -> str:
        return self.provided.workdir

    def observed_by(self, observer: SandboxObserver | None) -> "Sandbox":
        """Another handle on the same sandbox."""
        handle = Sandbox(self.provided, observer)
        handle._handover, handle._exported = self._handover, self._exported
        return handle

    @contextmanager
    def exporting(self, env: Mapping[str, str]) -> Iterator[None]:
        """Give these variables to each command that starts in this block, from any handle.

        A command's own `env` goes over them. They are no input of the result.
        """
        # The blocks of two tasks may end in any order.
        self._exported[block := object()] = dict(env)
        try:
            yield
        finally:
            del self._exported[block]

    def as_user(self, user: str | None) -> "Sandbox":
        """A handle whose commands, files and uploads are this user's. None changes nothing."""
        if user is None:
            return self
        handle = self._beside(AsUser(self.provided, user))
        handle._exported = self._exported
        return handle

    async def service(self, name: str) -> "Sandbox":
        """A handle on a container beside this one, such as another service of a Compose file."""
        if not supports(self.provided, HasServices):
            raise SandboxError(_("this sandbox has no service {name!r}").format(name=name))
        return self._beside(await self.provided.service(name))

    def _beside(self, provided: ProvidedSandbox) -> "Sandbox":
        # With no handover: what a named user or another container is given stays theirs.
        return noting_acts(Sandbox(provided, self._observer), self._note)

    async def run(self, *argv: StrPath, **options: Unpack[CommandOptions]) -> CommandResult:
        """Run a program, without a shell, until it exits.

        A non-zero exit is a result, or with `check=True` a `CommandFailedError`. At `timeout`, and
        on cancellation, the program and all its descendants are killed first. `on_stdout` and
        `on_stderr` get text as it comes. `secrets` are kept out of all that is stored or printed.
        """
        words = _words(argv)
        return await self._run(words, words, **options)

    async def shell(self, script: str, **options: Unpack[CommandOptions]) -> CommandResult:
        """Like `run`, for a script. It runs in bash, or in sh where there is none."""
        arguments = ["-c", script]
        if len(encoded := os.fsencode(script)) > _LONGEST_INLINE_SCRIPT_BYTES:
            folder = await self.scratch("script")
            arguments = [f"{folder}/script"]
            await self.provided.write_bytes(arguments[0], encoded)
            if options.get("user"):
                await run_script(self.provided, 'chmod a+x "$1"', folder, doing=_("share a script"))
        argv = ("sh", "-c", _BASH_ELSE_SH, "sh", *arguments)
        return await self._run(argv, ("sh", "-c", script), **options)

    async def _run(
        self, argv: Sequence[str], shown: tuple[str, ...], **options: Unpack[CommandOptions]
    ) -> CommandResult:
        known_names(_("a command"), options, CommandOptions.__annotations__)
        self._add_secrets(_several(options.get("secrets", ())))
        given = options.get("input") or b""
        stdin = given.encode(errors="replace") if isinstance(given, str) else given
        stdout, stderr = Output(options.get("on_stdout")), Output(options.get("on_stderr"))
        timeout = options.get("timeout")
        started = time.monotonic()
        cwd, env, user = options.get("cwd"), options.get("env"), options.get("user")
        async with self._open(argv, (*shown, stdin), cwd, env, user) as process:
            code = await communicate(process, stdin, stdout.drain, stderr.drain, timeout)
        result = CommandResult(
            argv=shown,
            exit_code=_TIMED_OUT if code is None else code,
            stdout=stdout.text(),
            stderr=stderr.text(),
            timed_out=code is None,
            duration_seconds=time.monotonic() - started,
        )
        if self._observer:
            self._observer.ran(result)
        if options.get("check") and result.exit_code != 0:
            raise CommandFailedError(_describe_failure(result, timeout))
        return result

    def open_process(
        self,
        argv: Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> AbstractAsyncContextManager[Process]:
        """Start a program and talk to it. Leaving before it has exited kills it and its tree."""
        words = _words(argv)
        return self._open(words, words, cwd, env, user)

    def _open(
        self,
        argv: Sequence[str],
        act: Sequence[str | bytes],
        cwd: StrPath | None,
        env: Mapping[str, str] | None,
        user: str | None,
    ) -> AbstractAsyncContextManager[Process]:
        env = {name: str(value) for name, value in {**self._env, **(env or {})}.items()}
        self._add_secrets(set(secret_values(env)) - lookalikes(env.items()))
        folder = self._absolute(cwd or ".")
        self._note("run", *act, folder, user or "", *map("=".join, sorted(env.items())))
        words = _words(argv)
        if supports(self.provided, SharesHost):
            note_host_command(words)
        exported = {name: it for each in self._exported.values() for name, it in each.items()}
        return self.provided.open_process(words, cwd=folder, env=exported | env, user=user)

    def forward(self, host_port: int) -> AbstractAsyncContextManager[int]:
        """Give a port of the sandbox's 127.0.0.1 that leads to this one of this machine's.

        It has the same number if that is free, and needs no network, but Perl in the image.
        Leaving the block resets the connections that are still open.

        Raises:
            SandboxError: The relay could not start, or it died, which cancels the block.
        """
        from niceeval_core.sandbox.forwarding import open_relay

        if type(host_port) is not int or not 0 < host_port < 2**16:
            raise ConfigError(
                where="",
                cause=_("a port is a number from 1 to 65535, not {port!r}").format(port=host_port),
                fix=_("give `forward` the port on which your server listens at 127.0.0.1"),
            )
        provided = self.provided
        while isinstance(provided, AsUser):
            provided = provided.provided
        if supports(provided, SharesHost):
            return nullcontext(host_port)
        return open_relay(provided, host_port)

    async def read_bytes(self, path: StrPath) -> bytes:
        """Raises `FileNotFoundError` if there is no such file."""
        return await self.provided.read_bytes(self._absolute(path))

    async def read_text(self, path: StrPath) -> str:
        """The file as UTF-8, with U+FFFD for bytes that are not."""
        return (await self.read_bytes(path)).decode(errors="replace")

    async def write_bytes(self, path: StrPath, data: bytes) -> None:
        """Create or overwrite a file, with any missing parent folders."""
        self._note("write", self._absolute(path), data)
        await self.provided.write_bytes(self._absolute(path), data)
        folder, name = posixpath.split(self._absolute(path))
        await self._hand_over(folder, [name])

    async def write_text(self, path: StrPath, text: str) -> None:
        await self.write_bytes(path, text.encode(errors="surrogateescape"))

    async def exists(self, path: StrPath) -> bool:
        """Whether there is a file, a folder or a link, even a broken one."""
        script = 'if [ -e "$1" ] || [ -L "$1" ]; then echo yes; fi'
        doing = _("look for {path}").format(path=path)
        return bool(await run_script(self.provided, script, self._absolute(path), doing=doing))

    async def scratch(self, name: str) -> str:
        """Make a fresh private folder outside the workdir. It goes when the sandbox does."""
        [folder] = await make_scratch(self.provided, name)
        return folder

    async def upload(
        self, source: StrPath, target: StrPath = ".", *, ignore: Iterable[str] = ()
    ) -> None:
        """Copy a file, or a folder's contents, in place of whatever is at each path.

        `target` names the copy. A file goes into it instead if it is the workdir or ends with a
        slash. `ignore` takes gitignore patterns; `__pycache__` is always left out.
        """
        path, patterns, folder = Path(source), _several(ignore), self._absolute(target)
        # Elsewhere than in the project, a whole path is likely that of a temporary folder.
        is_named = not path.is_absolute() or path.is_relative_to(Path.cwd())
        self._note("upload", os.path.relpath(path) if is_named else "", folder, *patterns)
        # The observer is told instead: no cache is involved, so this is one attempt's input only.
        with untracked_reads():
            entries = await trio.to_thread.run_sync(transfer.upload_entries, path, patterns)
            if self._observer:
                await self._observer.uploaded(path, patterns)
        into = os.fspath(target).endswith("/") or PurePosixPath(self.workdir).is_relative_to(folder)
        if not into and not await trio.Path(path).is_dir():
            folder, name = posixpath.split(folder)
            entries = {name: entries[path.name]}
        await transfer.put(self.provided, entries, folder)
        await self._hand_over(folder, entries)

    async def download(
        self, source: StrPath, target: StrPath, *, ignore: Iterable[str] = ()
    ) -> None:
        """Copy a file, or a folder's contents, to the host. Nothing lands outside `target`.

        Links that lead out of it are left out. Raises `FileNotFoundError` if there is no `source`.
        """
        if os.fspath(target).endswith("/"):
            await trio.Path(target).mkdir(parents=True, exist_ok=True)
        await transfer.get(self.provided, self._absolute(source), Path(target), _several(ignore))

    async def checkout(self, repo: StrPath, commit: str = "HEAD", path: StrPath = ".") -> str:
        """Put a commit, tag or branch at `path`, as branch `main`, and return the commit's hash.

        Its history, past tags, submodules and LFS files come too, and nothing later. What cannot
        be brought is a warning, and so is a file that it replaces. Only the host needs git.
        """
        from niceeval_core.sandbox.git import checkout, command

        repository = os.fspath(repo)
        self._add_secrets(command.credentials_in(repository))
        target, outcome = self._absolute(path), checkout.Outcome()
        work = functools.partial(
            checkout.check_out, self.provided, repository, commit, target, outcome
        )
        with untracked_reads():
            found = await (self._observer.retrying(work) if self._observer else work())
        shown = command.without_credentials(repository)
        if self._observer:
            self._observer.checked_out(shown, commit, found)
        self._note("checkout", found, target)
        for gap in outcome.gaps:
            message = _("in the checkout of {repository}, {gap}")
            message = message.format(repository=shown, gap=gap.message)
            self._warn("checkout-incomplete", message, gap.lasting)
        if outcome.replaced:
            names = [posixpath.normpath(posixpath.join(path, name)) for name in outcome.replaced]
            self._warn("checkout-replaced-files", _describe_replaced(shown, names))
        if self._handover:
            await self._handover.add(self.provided, target, outcome.names)
        return found

    async def _hand_over(self, folder: str, names: Iterable[str]) -> None:
        if self._handover and PurePosixPath(folder).is_relative_to(self.workdir):
            await self._handover.add(self.provided, folder, names)

    def _warn(self, code: str, message: str, is_reusable: bool = True) -> None:
        if supports(self._observer, TakesWarnings):
            self._observer.warn(code, message, is_reusable)

    def _absolute(self, path: StrPath) -> str:
        return posixpath.normpath(posixpath.join(self.workdir, path))

    def _add_secrets(self, values: Iterable[str]) -> None:
        if self._observer:
            for value in values:
                self._observer.add_secret(value)


def noting_acts(sandbox: Sandbox, note: Callable[..., None]) -> Sandbox:
    """Another handle, which tells `note`, in strings and bytes, of all that may change things."""
    handle = sandbox.observed_by(sandbox._observer)
    handle._note = note
    return handle


def giving_to(sandbox: Sandbox, user: str | None) -> Sandbox:
    """Another handle, whose checkouts, and whose files in the workdir, become this user's."""
    handle, earlier = sandbox.observed_by(sandbox._observer), sandbox._handover
    handle._handover = (earlier or Handover(user)).for_another(user) if user else None
    return handle


async def settle_ownership(sandbox: Sandbox) -> None:
    """Finish giving the agent its files, and warn of any that it cannot edit."""
    if sandbox._handover and (message := await sandbox._handover.settle(sandbox.provided)):
        sandbox._warn("agent-cannot-edit", message)


def with_env(sandbox: Sandbox, env: Mapping[str, str]) -> Sandbox:
    """Another handle, whose commands get these variables unless they are given their own."""
    handle = sandbox.observed_by(sandbox._observer)
    handle._env = env
    return handle


async def attach_files(sandbox: Sandbox, prompt: str, files: Sequence[Path]) -> str:
    """Copy `ctx.files` to a folder outside the workdir, and return a prompt that names them."""
    if not files:
        return prompt
    folder = await sandbox.scratch("attachments")
    # Numbered, since two files may have one name.
    copies = [f"{folder}/{number}/{file.name}" for number, file in enumerate(files, 1)]
    for file, copy in zip(files, copies, strict=True):
        await sandbox.upload(file, copy)
    # Never translated: the operator's language must not change what the agent is asked.
    return "\n".join([prompt, "", "Attached files:", *(f"- {copy}" for copy in copies)])


def _several(values: Iterable[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)


def _words(argv: Sequence[StrPath]) -> tuple[str, ...]:
    if isinstance(argv, str) or not argv or not all(isinstance(w, str | os.PathLike) for w in argv):
        raise ConfigError(
            where="",
            cause=_("a command is one or more strings, not {argv!r}").format(argv=argv),
            fix=_('write run("npm", "test"), shell("npm test") or open_process(["npm", "test"])'),
        )
    return tuple(os.fspath(word) for word in argv)


def _describe_replaced(repository: str, names: Sequence[str]) -> str:
    message = _(
        "the checkout of {repository} replaced what was there with other content: {names}\n"
        "  fix: write such files after the checkout; "
        "give instructions to a CLI adapter with its `instructions=` setting"
    )
    return message.format(repository=repository, names=some_of(names))


def _describe_failure(result: CommandResult, timeout: float | None) -> str:
    argv = result.argv
    command = argv[2] if argv[:2] == ("sh", "-c") and len(argv) == 3 else shlex.join(argv)
    if result.timed_out:
        headline = _("`{command}` was killed at its timeout of {timeout} s")
    else:
        headline = _("`{command}` exited with code {code}")
    headline = headline.format(command=tail_of(command), timeout=timeout, code=result.exit_code)
    return "\n".join(filter(None, (headline, tail_of(result.stdout), tail_of(result.stderr))))

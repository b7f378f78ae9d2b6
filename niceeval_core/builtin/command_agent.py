"""Any program as an agent: the prompt on its stdin, the reply on its stdout."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from glob import escape, glob
from pathlib import Path
from typing import NamedTuple

import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Capabilities, Send
from niceeval_core.interfaces.context import AgentContext, Context
from niceeval_core.model.abilities import supports
from niceeval_core.model.events import Message
from niceeval_core.model.turns import Turn
from niceeval_core.model.values import CutText, Json
from niceeval_core.sandbox import transfer
from niceeval_core.sandbox.commands import Output, tail_of
from niceeval_core.sandbox.handle import Sandbox, attach_files
from niceeval_core.sandbox.programs import digest_of_program, find_on_host
from niceeval_core.sandbox.provider import SharesHost
from niceeval_core.text.redaction import REDACTED, Redactor, looks_secret, secret_values
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.reads import note_host_command

_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/libexec")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?", re.IGNORECASE)
# Any other file in argv may be one that the program writes.
_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb", ".jar")


class _FileWord(NamedTuple):
    """A word of argv that names a file on the host, perhaps after `--option=`."""

    option: str
    path: Path
    in_project: str | None


class CommandAgent:
    """An agent that runs `argv` in the workdir, once a turn. A non-zero exit is a failed turn.

    A word of `argv` that is the path of a project file means that file, wherever the sandbox is.
    `inputs` are globs for the other project files that the program needs, such as its imports.
    """

    capabilities = Capabilities(needs_sandbox=True)

    def __init__(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        name: str | None = None,
        version: str | None = None,
        inputs: Iterable[str] = (),
    ) -> None:
        is_list = isinstance(argv, list | tuple)
        if not (is_list and argv and all(isinstance(word, str | os.PathLike) for word in argv)):
            cause = _("`argv` must be a list of one or more strings")
            raise mistake(cause, _('write CommandAgent(["my-cli", "--quiet"])'))
        self.argv = tuple(os.fspath(word) for word in argv)
        self.env = dict(env or {})
        for key, value in self.env.items():
            if not isinstance(value, str):
                cause = _("the value of {key} in `env` is not a string").format(key=key)
                fix = _("give a string; if it comes from the environment, set it there")
                raise mistake(cause, fix)
        self.name = name or "command"
        self.version = version
        self._globs = (inputs,) if isinstance(inputs, str) else tuple(inputs)

    @property
    def inputs(self) -> tuple[str, ...]:
        """Globs, from the project root, for the files that make a result stale."""
        named = (escape(word.in_project) for word in self._files.values() if word.in_project)
        return tuple(dict.fromkeys((*self._globs, *named)))

    def secrets(self) -> Iterator[str]:
        yield from secret_values(self.env)
        for index, word in enumerate(self.argv):
            name, equals, value = word.partition("=")
            if not equals or " " in name:
                before = self.argv[index - 1] if index else ""
                name, value = before if before.startswith("-") and "=" not in before else "", word
            if index not in self._files and not value.startswith("-"):
                yield from secret_values({name: value})

    def identity(self) -> Json:
        redact = Redactor(self.secrets()).text
        argv = ["python" if word == sys.executable else redact(word) for word in self.argv]
        for index, word in self._files.items():
            if word.in_project:
                argv[index] = word.option + word.in_project
        env = {
            key: REDACTED if looks_secret(key) else redact(text) for key, text in self.env.items()
        }
        return {"argv": argv, "env": env, "version": self.version}

    def programs_on_host(self) -> Mapping[str, str]:
        """The program and the scripts in `argv`, but for the project's, which are `inputs`."""
        paths = [
            str(word.path)
            for index, word in self._files.items()
            if not word.in_project and (index == 0 or word.path.suffix in _SCRIPT_SUFFIXES)
        ]
        if 0 not in self._files:
            folders = os.get_exec_path(self.env if "PATH" in self.env else None)
            paths += filter(None, [find_on_host(self.argv[0], folders)])
        found = {}
        for path in paths:
            real = Path(os.path.realpath(path))
            if str(real.parent) not in _SYSTEM_FOLDERS and not _PYTHON.fullmatch(real.name):
                with contextlib.suppress(OSError, ValueError):
                    found[os.path.basename(path)] = _distribution_of(real) or digest_of_program(
                        real
                    )
        return found

    @contextlib.asynccontextmanager
    async def open(self, sandbox: Sandbox | None, ctx: Context) -> AsyncIterator[Send]:
        assert sandbox is not None
        yield functools.partial(self._send, sandbox, await self.argv_in(sandbox))

    async def _send(
        self, sandbox: Sandbox, argv: Sequence[str], prompt: str, ctx: AgentContext
    ) -> Turn:
        prompt = await attach_files(sandbox, prompt, ctx.files)
        so_far, env = Output(), _tracing_env(ctx) | self.env
        try:
            result = await sandbox.run(
                *argv, env=env, input=prompt, on_stdout=lambda text: so_far.add(text.encode())
            )
        except trio.Cancelled:
            if text := so_far.text():
                ctx.emit(Message(text))
            raise
        reply = result.stdout if isinstance(result.stdout, CutText) else result.stdout.rstrip("\n")
        if result.exit_code == 0:
            return Turn(reply)
        error = _("{program} exited with code {code}: {output}").format(
            program=self.argv[0],
            code=result.exit_code,
            output=tail_of(result.stderr) or _("nothing on stderr"),
        )
        return Turn(reply, status="failed", error=error)

    async def argv_in(self, sandbox: Sandbox) -> list[str]:
        """`argv` as this sandbox must be given it, once the project's files are there."""
        argv = list(self.argv)
        if supports(sandbox.provided, SharesHost):
            for index, word in self._files.items():
                argv[index] = f"{word.option}{word.path}"
            # Those of the project are its `inputs` already, and its program counts by version.
            known = {0, *(index for index, word in self._files.items() if word.in_project)}
            words = ["" if index in known else word for index, word in enumerate(argv)]
            note_host_command([*words, *self.env.values()], is_the_users=True)
        elif any(word.in_project for word in self._files.values()):
            folder = await sandbox.scratch("agent")
            await transfer.put(sandbox.provided, await trio.to_thread.run_sync(self._needs), folder)
            for index, word in self._files.items():
                if word.in_project:
                    argv[index] = f"{word.option}{folder}/{word.in_project}"
        return argv

    def _needs(self) -> dict[str, Path]:
        matches = (Path(match) for each in self.inputs for match in glob(each, recursive=True))
        names = {name for path in matches if path.is_file() and (name := _in_project(path))}
        return {name: Path(name).resolve() for name in sorted(names)}

    @functools.cached_property
    def _files(self) -> dict[int, _FileWord]:
        found = {}
        for index, word in enumerate(self.argv):
            name = word.partition("=")[2] if word.startswith("-") else word
            # A program's bare name is looked up on PATH, as a shell would.
            if (index or "/" in name) and os.path.isfile(name):
                path = Path(os.path.abspath(name))
                found[index] = _FileWord(word.removesuffix(name), path, _in_project(path))
        return found


def _tracing_env(ctx: AgentContext) -> dict[str, str]:
    env = {"TRACEPARENT": ctx.traceparent} if ctx.traceparent else {}
    if ctx.otlp_endpoint:
        env["OTEL_TRACES_EXPORTER"] = "otlp"
        env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = ctx.otlp_endpoint
        env["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
    return env


def _distribution_of(script: Path) -> str | None:
    """The package and version behind a console script, whose own text changes only if it moves."""
    import importlib.metadata

    folders = [str(each) for each in script.parent.parent.glob("lib/python*/*-packages")]
    for each in importlib.metadata.distributions(path=folders):
        if each.entry_points.select(group="console_scripts", name=script.name):
            return f"{each.name} {each.version}"
    return None


def _in_project(path: Path) -> str | None:
    """The path from the project root, unless it is outside it or in a virtual environment."""
    relative = Path(os.path.relpath(path))
    if ".." in relative.parts or any((up / "pyvenv.cfg").exists() for up in relative.parents[:-1]):
        return None
    return relative.as_posix()

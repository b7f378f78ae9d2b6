"""Telling a hook that cannot start from one that ran and failed, perhaps at the agent's work."""

import posixpath
import re

from niceeval_core.sandbox.handle import Sandbox

_SHELL_CANNOT_RUN = (126, 127, None)
# In each pattern, the one group that matches is what was lacking.
_SHELL_LACKS = re.compile(
    r"""([^\s:]+):\ (?:(?:command\ )?not\ found|No\ such\ file\ or\ directory|Permission\ denied)$
    |(?:command\ not\ found|no\ such\ file\ or\ directory|permission\ denied):\ (\S+)$
    |([^\s:]+):\ (?:cannot\ execute|\S+:\ bad\ interpreter)""",
    re.VERBOSE | re.MULTILINE,
)
_OTHERS_LACK = re.compile(
    r"""(?:can't\ open\ file|Cannot\ find\ module|not\ found\ in\ \$PATH:)\ ['"]([^'"\n]+)
    |sh:\ \d+:\ (?:cannot|Can't)\ open\ ([^\s:]+)
    |python[\d.]*:\ No\ module\ named\ (\S+)""",
    re.VERBOSE,
)
_NO_INTERPRETER = re.compile(r"^(/usr/bin/)?env: .*No such file", re.MULTILINE)
_WORKDIR = re.compile(r'\$\{?(CLAUDE_PROJECT_DIR|PWD)\}?"?')
_WORD = re.compile(r"[\w./-]+")
_THOSE_THERE = 'for word; do [ ! -f "./$word" ] || printf "%s\\n" "${word##*/}"; done'


class HookCommands:
    """The commands of the hooks that an experiment gives. An adapter adds them in `start`."""

    def __init__(self) -> None:
        self._commands: list[str] = []
        self._in_workdir: list[str] | None = None

    def add(self, command: str) -> None:
        self._commands.append(command)

    async def before_turn(self, sandbox: Sandbox) -> None:
        """Note which of their scripts the workdir has before the agent first acts."""
        if self._commands and self._in_workdir is None:
            words = _WORD.findall(_WORKDIR.sub(".", " ".join(self._commands)))
            found = await sandbox.observed_by(None).run("sh", "-c", _THOSE_THERE, "sh", *words)
            self._in_workdir = found.stdout.split()

    def could_not_start(self, command: str, exit_code: int | None, stderr: str) -> bool:
        """Whether a failure says that a program or a script which this command names is lacking.

        What a running hook lacks does not count, nor does a script that the agent has removed.
        """
        if command.startswith(("http://", "https://")):
            return stderr.startswith("connect ECONNREFUSED")
        named = {posixpath.basename(word) for word in _WORD.findall(command)}
        agents = named.intersection(self._in_workdir or ())
        lacking = _OTHERS_LACK.findall(stderr)
        if exit_code in _SHELL_CANNOT_RUN:
            if _NO_INTERPRETER.search(stderr) and command.lstrip('"').startswith(("/", "$")):
                return not agents
            lacking += _SHELL_LACKS.findall(stderr)
        if "ermission denied" not in stderr:
            named -= agents
        return any(posixpath.basename("".join(groups)) in named for groups in lacking)

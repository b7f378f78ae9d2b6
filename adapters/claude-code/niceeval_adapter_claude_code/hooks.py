"""What a hook's failure means. Claude Code itself carries on, whatever became of a hook."""

import re
from collections.abc import Mapping
from typing import Any

import niceeval_core as ne
from niceeval_adapter_claude_code.parser import HookFailed, mapping, mappings, text, texts
from niceeval_core.extend import CliHome, TreatmentError

_BLOCKS = 2
# Python and dash also exit with 2 when they lack their script.
_NO_SCRIPT = re.compile(r"\A\S+: (can't open file|0: cannot open)")
_LONGEST_GIST = 300
# The CLI has stopped writing events by the time that these run.
_AT_EXIT = re.compile(r"^SessionEnd hook \[.*?\] failed: (.*)", re.MULTILINE)


class Hooks:
    """The hooks of one attempt. `given` has the commands of the experiment's, by event."""

    def __init__(self, home: CliHome) -> None:
        self.given: dict[str, list[str]] = {}
        self._home = home
        self._warned: set[tuple[str, int | None]] = set()

    def expect(self, settings: Mapping[str, Any]) -> None:
        """Note the hooks of a settings file, or of a plugin's `hooks.json`."""
        for event, matchers in mapping(settings.get("hooks")).items():
            for hook in (it for each in mappings(matchers) for it in mappings(each.get("hooks"))):
                words = [text(hook.get("command") or hook.get("url")), *texts(hook.get("args"))]
                self.add(event, " ".join(words))

    def add(self, event: str, command: str) -> None:
        self.given.setdefault(event, []).append(command)
        self._home.hooks.add(command)

    def report(self, failed: HookFailed, ctx: ne.Context) -> None:
        """Raise `TreatmentError` if one of the experiment's could not start, or else warn."""
        said = _gist(failed.said)
        # The CLI names only the event, on which the repository may have hooks too.
        for command in self.given.get(failed.event, ()):
            if self._home.hooks.could_not_start(command, failed.exit_code, failed.said):
                raise TreatmentError(f"a {failed.event} hook could not start: {said}")
        if failed.exit_code == _BLOCKS and not _NO_SCRIPT.search(failed.said):
            return  # That is how a hook says no.
        if (failed.event, failed.exit_code) not in self._warned:
            self._warned.add((failed.event, failed.exit_code))
            how = f"exited with code {failed.exit_code}" if failed.exit_code else "failed"
            message = f"a {failed.event} hook {'timed out' if failed.timed_out else how}"
            ctx.diagnostic("hook-failed", f"{message}: {said}" if said else message)

    def report_last(self, stderr: str, ctx: ne.Context) -> None:
        for said in _AT_EXIT.findall(stderr):
            self.report(HookFailed(event="SessionEnd", exit_code=None, said=said), ctx)


def _gist(stderr: str) -> str:
    """The line that names the error, since a traceback starts with something else."""
    errors = re.findall(r"^\w*Error\b.*", stderr, re.MULTILINE)
    return (errors[-1] if errors else stderr.partition("\n")[0])[:_LONGEST_GIST]

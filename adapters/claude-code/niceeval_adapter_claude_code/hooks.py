"""What a hook's failure means. Claude Code itself carries on, whatever became of a hook."""

import re
from collections.abc import Mapping
from typing import Any

import niceeval_core as ne
from niceeval_adapter_claude_code.parser import HookFailed, mapping
from niceeval_core.extend import TreatmentError

_BLOCKS = 2
_LONGEST_GIST = 300
_SHELL_CANNOT_RUN = (126, 127)
# Only what is said of the hook's own program. A hook that checks the agent's code may well print
# "Cannot find module" about that code.
_CANNOT_START = re.compile(
    r"""\A(Error\ occurred\ while\ executing\ hook\ command
        |connect\ ECONNREFUSED
        |\S*python[\d.]*:\ can't\ open\ file
        |\S*sh:\ 0:\ (cannot|Can't)\ open
        |\S*sh:\ (line\ )?1:\ .*(not\ found|Permission\ denied|No\ such\ file\ or\ directory)$)
    |^Error:\ Cannot\ find\ module\ '/[^']*'$(?s:.*)requireStack:\ \[\]""",
    re.VERBOSE | re.MULTILINE,
)
# The CLI has stopped writing events by the time that these run.
_AT_EXIT = re.compile(r"^SessionEnd hook \[.*?\] failed: (.*)", re.MULTILINE)


class Hooks:
    """The hooks of one attempt. `events` are those on which the experiment gave one."""

    def __init__(self) -> None:
        self.events: set[str] = set()
        self._warned: set[tuple[str, int | None]] = set()

    def expect(self, settings: Mapping[str, Any]) -> None:
        """Note the hooks of a settings file, or of a plugin's `hooks.json`."""
        self.events.update(
            event for event, given in mapping(settings.get("hooks")).items() if given
        )

    def report(self, failed: HookFailed, ctx: ne.Context) -> None:
        """Raise `TreatmentError` if one of the experiment's could not start, or else warn."""
        is_dead = failed.exit_code in _SHELL_CANNOT_RUN or _CANNOT_START.search(failed.said)
        said = _gist(failed.said)
        # The CLI names only the event. On any other, the hook is the repository's own.
        if is_dead and failed.event in self.events:
            raise TreatmentError(f"a {failed.event} hook could not start: {said}")
        if failed.exit_code == _BLOCKS and not is_dead:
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

"""Finding out whether hooks ran.

`codex exec` says nothing of a hook that fails, so each command is wrapped to leave a note.
"""

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import CliHome, SandboxError, TreatmentError, json_fields as fields

# A note is named NUMBER.PID and holds the hook's stderr. A failure adds .CODE to its name.
# Python and dash exit with 2 when they lack their script. Codex would take that for "go on", and a
# Stop hook would then keep the model running.
_WRAPPER = """note={note}.$$; mkdir -p "${{note%/*}}"
(eval {command}) 2>"$note"; code=$?; cat "$note" >&2
if [ $code = 2 ] && grep -Eq "^[^ ]+: (can't open file|0: cannot open)" "$note"; then code=127; fi
if [ $code = 0 ]; then rm -f "$note"; else mv "$note" "$note.$code"; fi; exit $code"""
_TAKE_NOTES = """cd "$1" && for note in $2; do
  [ -f "$note" ] || continue
  printf '%s\\0%s\\0' "$note" "$(tail -c 2000 "$note" | tr -d '\\0')"; rm "$note"
done"""
_BLOCKS = "2"
_CANNOT_BLOCK = ("SessionStart", "SessionEnd", "SubagentStart", "PreCompact", "PostCompact")
_NEVER_RUNS = re.compile(r"skipping|failed to")
_IN_THE_NOTES = re.compile(r"hook (?:exited with code|timed out)")


@attrs.frozen(kw_only=True)
class _Hook:
    event: str
    command: str

    def __str__(self) -> str:
        return f"the {self.event} hook `{self.command}`"

    def meant_to_block(self, code: str, stderr: str) -> bool:
        return code == _BLOCKS and bool(stderr) and self.event not in _CANNOT_BLOCK


class Hooks:
    """The hooks of one attempt's settings file and plugins."""

    def __init__(self, home: CliHome) -> None:
        self._home = home
        self._notes = f"{home.path}/.hook-notes"
        self._hooks: list[_Hook] = []
        self._warned: set[str] = set()

    def wrap(self, declared: object, event: str = "") -> None:
        """Rewrite, in place, each hook's command at any depth of a file's content."""
        if isinstance(declared, list):
            for item in declared:
                self.wrap(item, event)
            return
        table = fields.mapping(declared)
        if event and table.get("type") == "command" and fields.text(table.get("command")).strip():
            note = shlex.quote(f"{self._notes}/{len(self._hooks)}")
            self._hooks.append(_Hook(event=event, command=table["command"]))
            self._home.hooks.add(table["command"])
            table["command"] = _WRAPPER.format(note=note, command=shlex.quote(table["command"]))
            return
        for key, item in table.items():
            self.wrap(item, event if key == "hooks" else key)

    async def watch(self, listed: Mapping[str, Any], ctx: ne.Context) -> None:
        """Wrap the plugins' hooks too. `listed` is Codex's answer to `hooks/list`."""
        errors = [str(error.get("message")) for error in fields.mappings(listed.get("errors"))]
        warnings = fields.texts(listed.get("warnings"))
        if dead := errors + [warning for warning in warnings if _NEVER_RUNS.match(warning)]:
            raise TreatmentError(f"Codex cannot run these hooks: {'; '.join(dead)}")
        sandbox, hooks = self._home.sandbox, fields.mappings(listed.get("hooks"))
        for path in sorted({hook["sourcePath"] for hook in hooks if hook.get("pluginId")}):
            declared = json.loads(await sandbox.read_text(path))
            self.wrap(declared)
            await sandbox.write_text(path, json.dumps(declared))
        known = {fields.text(hook.get("eventName")).lower() for hook in hooks}
        for hook in self._hooks:
            if hook.event.lower() not in known:
                self._warn(f"{hook} never runs: Codex has no such event, or hooks are off", ctx)
        if self._hooks:
            self._home.exit_stack.push_async_callback(self._review_the_rest, ctx)

    async def review(self, ctx: ne.Context) -> None:
        """Raise `TreatmentError` if a hook could not start, and warn of any other that failed."""
        for hook, code, stderr in await self._take_notes("*.*.*"):
            if self._home.hooks.could_not_start(hook.command, int(code), stderr):
                raise TreatmentError(f"{hook} could not start: {stderr or f'exit code {code}'}")
            if not hook.meant_to_block(code, stderr):
                self._warn(f"{hook} exited with code {code}", ctx, stderr)

    def warn_of_output(self, errors: list[str], ctx: ne.Context) -> None:
        """The app-server also tells of a hook whose output it could not use."""
        for error in errors:
            if not _IN_THE_NOTES.match(error):
                self._warn(error, ctx)

    async def _review_the_rest(self, ctx: ne.Context) -> None:
        """Only when the attempt ends is it sure that an unfinished hook was killed."""
        with suppress(SandboxError):
            for hook, code, stderr in await self._take_notes("*.*"):
                if not code:
                    self._warn(f"{hook} timed out, or was still running at the end", ctx, stderr)
                elif self._home.hooks.could_not_start(hook.command, int(code), stderr):
                    # Its turn was cut short, or over. It is too late to change the verdict.
                    self._warn(f"{hook} could not start", ctx, stderr)
                    ctx.forbid_reuse(f"{hook} could not start")
                elif not hook.meant_to_block(code, stderr):
                    self._warn(f"{hook} exited with code {code}", ctx, stderr)

    async def _take_notes(self, pattern: str) -> list[tuple[_Hook, str, str]]:
        """Each hook that left one, its exit code if it has ended, and its stderr."""
        if not self._hooks:
            return []
        argv = ("sh", "-c", _TAKE_NOTES, "sh", self._notes, pattern)
        parts = (await self._home.sandbox.observed_by(None).run(*argv)).stdout.split("\0")
        by_number = {str(number): hook for number, hook in enumerate(self._hooks)}
        notes = []
        for name, stderr in zip(parts[::2], parts[1::2], strict=False):
            number, _pid, *code = name.split(".")
            if number in by_number:
                notes.append((by_number[number], "".join(code), stderr.strip()))
        return notes

    def _warn(self, message: str, ctx: ne.Context, stderr: str = "") -> None:
        if message not in self._warned:
            self._warned.add(message)
            ctx.diagnostic("hook-failed", f"{message}: {stderr}" if stderr else message)

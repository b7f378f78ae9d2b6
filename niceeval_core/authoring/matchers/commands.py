"""Matchers of shell commands and of how they ended."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, TypeGuard

from niceeval_core.authoring.matchers.base import Matcher, yes_or_no
from niceeval_core.authoring.matchers.logic import MET, NOT_MET, Match, misfit
from niceeval_core.authoring.matchers.shell import TooNestedError, commands_in, commands_run_by
from niceeval_core.authoring.matchers.text import unknown_in_cut_text
from niceeval_core.authoring.matchers.values import from_json_text
from niceeval_core.i18n import _
from niceeval_core.model.events import ToolCall
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.model.values import CutText
from niceeval_core.text.values import last_lines
from niceeval_core.usercode.arguments import require

_TAIL_LINES = 30
_MAYBE_SCRIPTS = ("commands", "script", "input")


def succeeded() -> Matcher:
    """A command exited with 0, or a turn or a tool call is `completed`."""
    return Matcher("succeeded", (), _succeeded)


def _succeeded(value: Any) -> Match:
    if isinstance(value, CommandResult):
        if value.exit_code == 0 and not value.timed_out:
            return MET
        streams = {"stdout": value.stdout, "stderr": value.stderr}
        tails = [
            f"{name}:\n{last_lines(text, _TAIL_LINES)}" for name, text in streams.items() if text
        ]
        return Match(False, "\n".join(tails) or _("it printed nothing"))
    status = getattr(value, "status", None)
    wanted = _("the result of a sandbox command, a turn or a tool call")
    require(isinstance(status, str), _("the value for succeeded()"), value, wanted)
    return Match(status == "completed", getattr(value, "error", None))


def command(program: str, *args: str | Matcher) -> Matcher:
    """A shell call or a script runs this program with these arguments, in this order."""
    require(
        isinstance(program, str) and len(program.split()) == 1,
        _("the program"),
        program,
        _("one word, then each argument apart, as in command('rm', '-rf')"),
    )
    for argument in args:
        if isinstance(argument, Matcher):
            yes_or_no(argument)
        else:
            require(isinstance(argument, str), _("an argument"), argument, _("a string or matcher"))

    def test(value: object) -> Match:
        try:
            return search(value)
        except TooNestedError:
            return Match(None, _("the script is nested too deeply to be read"))

    # What these two functions close over is in the identity of an eval that holds this matcher.
    def search(value: object) -> Match:
        return _search(value, program, args)

    return Matcher("command", (program, *args), test)


def _search(value: object, program: str, args: Sequence[str | Matcher]) -> Match:
    script = _script_of(value)
    if isinstance(script, str):
        commands: Iterable[Sequence[str]] = commands_in(script)
    elif _is_argv(script):
        commands = commands_run_by(script)
    elif not isinstance(value, ToolCall):
        return misfit(value, "str")
    elif value.common_name == "shell":
        return Match(None, _("the agent did not report this shell call's command"))
    elif any(_search(each, program, args).score for each in _possible_scripts(value)):
        message = _(
            "the tool {name} was given such a command, but is not known to be a shell;"
            " give its calls `command=`, or another `common_name=`"
        )
        return Match(None, message.format(name=value.name))
    else:
        return NOT_MET
    if any(_is_command(argv, program, args) for argv in commands):
        return MET
    return unknown_in_cut_text() if isinstance(script, CutText) else NOT_MET


def _script_of(value: object) -> object:
    """The script or the argument list in a value, if it has one."""
    if isinstance(value, CommandResult):
        return value.argv
    if not isinstance(value, ToolCall):
        return value
    if value.command is not None:
        return value.command
    given = from_json_text(value.input)
    # An editing tool may have a `command` too, such as "create".
    if isinstance(given, Mapping) and value.common_name in (None, "shell"):
        return given.get("command", given.get("cmd"))
    return given if value.common_name == "shell" else None


def _possible_scripts(call: ToolCall) -> list[object]:
    """What a tool of unknown kind would have run, if it is a shell."""
    if call.common_name is not None:
        return []
    given = from_json_text(call.input)
    found = [given.get(key) for key in _MAYBE_SCRIPTS] if isinstance(given, Mapping) else [given]
    # A list may be one command's words, or several scripts.
    lists = list(filter(_is_argv, found))
    return [*lists, *(each for each in chain(found, *lists) if isinstance(each, str))]


def _is_argv(value: object) -> TypeGuard[Sequence[str]]:
    return isinstance(value, list | tuple) and all(isinstance(word, str) for word in value)


def _is_command(argv: Sequence[str], program: str, wanted: Sequence[str | Matcher]) -> bool:
    if argv[0] != program and not argv[0].endswith(f"/{program}"):
        return False
    rest = iter(argv[1:])
    return all(
        want in rest if isinstance(want, str) else any(want.match(word).score for word in rest)
        for want in wanted
    )

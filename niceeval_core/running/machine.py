"""Shortages of the machine, disk space and open files, which must not count against an agent."""

import os
import re
import resource
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.events import ToolResult
from niceeval_core.model.failures import Diagnostic, ErrorInfo
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.model.turns import Exchange
from niceeval_core.planning.plan import Plan
from niceeval_core.sandbox.commands import run_script
from niceeval_core.sandbox.provider import ProvidedSandbox, SharesHost
from niceeval_core.usercode.stalls import FairLimit

_NO_FILES = "too many open files"
# As programs report it, which talk about it is not.
_NO_FILES_ERROR = re.compile(r"(: |\] |EMFILE.{0,9})too many open files", re.IGNORECASE)
_NO_SPACE = ("no space left on device", "disk quota exceeded", "disc quota exceeded")
_FULL_BYTES = 2**16
# A program that ran out of room often removes what it wrote, so below these its word is enough.
_LOW_BYTES, _LOW_FILES = 2**30, 4096
_BYTES_AN_INODE = 4096
_PROBE_SECONDS = 10.0
_DF = """for folder in . "${TMPDIR:-/tmp}" "$HOME"; do
  [ -w "$folder" ] && { df -Pk "$folder" | sed 's/^/k /'; df -Pi "$folder" | sed 's/^/i /'; }
done; exit 0"""
_DF_LINE = re.compile(r"^([ki]) .*? [1-9]\d* +\d+ +(\d+) +\d+% +(/.*)$", re.MULTILINE)
# The second is the most that macOS allows. No limit at all would slow programs that close every
# possible descriptor.
_WANTED_FILES = (65536, 10240)
_SPARE_FILES, _FILES_AN_ATTEMPT, _FILES_A_SANDBOX = 32, 2, 12


def room_for_attempts(plan: Plan) -> int:
    """Raise the soft limit of open files, and estimate how many attempts at once it allows."""
    for wanted in _WANTED_FILES:
        with suppress(ValueError, OSError):
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            if soft > _most_files():
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    has_sandboxes = any(job.conditions.environment for it in plan.experiments for job in it.jobs)
    each = _FILES_A_SANDBOX if has_sandboxes else _FILES_AN_ATTEMPT
    return max(1, (_most_files() - _SPARE_FILES) // each)


def too_few_files() -> Diagnostic:
    message = _(
        "this process may open only {limit} files, so fewer attempts run at once; "
        "raise the hard limit, `ulimit -Hn`"
    )
    return Diagnostic(code="too-few-files", message=message.format(limit=_most_files()))


def ran_out_of_files(error: ErrorInfo | None) -> bool:
    return error is not None and _NO_FILES in error.message.lower()


async def find_shortage(
    outputs: Sequence[str], root: Path, sandbox: ProvidedSandbox | None
) -> ConfigError | None:
    """The shortage that may be why a check was not met, given all that was printed."""
    has_complained = _mention(_NO_SPACE, outputs)
    folders = [os.environ.get("TMPDIR") or "/tmp", str(root)]
    if has_complained:  # most agents write nothing to these, so being full is not enough
        folders += filter(None, map(os.environ.get, ("HOME", "XDG_CACHE_HOME")))
    free = list(_free_on_host(folders))
    if sandbox is not None and not supports(sandbox, SharesHost):
        free += await _free_in(sandbox)
    least, where = min(free, default=(_LOW_BYTES, ""))
    if least < _FULL_BYTES or (least < _LOW_BYTES and has_complained):
        cause = _("the disk ran out of space or inodes, so the failure may not be the agent's")
        fix = _("free some space, or give TMPDIR or the container more, and run again")
        return ConfigError(where=where, cause=cause, fix=fix, code="disk-full")
    if _most_files() <= _LOW_FILES and any(map(_NO_FILES_ERROR.search, outputs)):
        cause = _("too many open files, so the failure may not be the agent's")
        fix = _("raise the hard limit, `ulimit -Hn`, or lower `--max-concurrency`")
        return ConfigError(where="", cause=cause, fix=fix, code="too-few-files")
    return None


def tool_output(commands: Iterable[CommandResult], turns: Iterable[Exchange]) -> Iterator[str]:
    """Where programs complain, as opposed to what an agent chooses to say."""
    for command in commands:
        yield command.stderr
        if command.exit_code:
            yield command.stdout
    for turn in turns:
        yield from (str(event.output) for event in turn.events if isinstance(event, ToolResult))


def has_failed_for_space(commands: Iterable[CommandResult], turns: Iterable[Exchange]) -> bool:
    """Whether something failed on a full disk. A command that succeeds may be printing a log."""
    results = (event for turn in turns for event in turn.events if isinstance(event, ToolResult))
    outputs = [str(each.output) for each in results if each.status == "failed"]
    outputs += (each.stdout + each.stderr for each in commands if each.exit_code)
    return _mention(_NO_SPACE, outputs)


def doubt(ctx: Context, reason: str) -> None:
    """Leave the verdict as it is, but say that it may be the machine's, and do not reuse it."""
    ctx.forbid_reuse(reason)
    ctx.diagnostic(
        "not-reused", _("this result will not be reused: {reason}").format(reason=reason)
    )


def _mention(signs: Sequence[str], outputs: Iterable[str]) -> bool:
    return any(sign in text for text in map(str.lower, outputs) for sign in signs)


def _most_files() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 2**31 if soft == resource.RLIM_INFINITY else soft


def _free_on_host(folders: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The free bytes under each folder, with the folder.

    Inodes count as bytes. A file system that has no total does not know what is free.
    """
    for folder in folders:
        with suppress(OSError):
            disk = os.statvfs(folder)
            if disk.f_blocks and not disk.f_flag & os.ST_RDONLY:
                yield disk.f_bavail * disk.f_frsize, folder
                if disk.f_files:
                    yield disk.f_favail * _BYTES_AN_INODE, folder


async def _free_in(sandbox: ProvidedSandbox) -> list[tuple[int, str]]:
    """The same in a sandbox. One that cannot answer leaves the verdict as it is."""
    printed = ""
    with FairLimit(trio.move_on_after(_PROBE_SECONDS, shield=True)), suppress(Exception):
        printed = await run_script(sandbox, _DF, doing="df")
    where = _("{folder} in the sandbox")
    return [
        (int(free) * (1024 if unit == "k" else _BYTES_AN_INODE), where.format(folder=folder))
        for unit, free, folder in _DF_LINE.findall(printed)
    ]

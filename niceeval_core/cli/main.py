"""The `niceeval` command. It loads only the subcommand that is asked for."""

import atexit
import contextlib
import functools
import importlib
import os
import sys
import threading
from typing import TYPE_CHECKING, NoReturn

import click

from niceeval_core.cli.common import Call, long_lived, place_options
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

if TYPE_CHECKING:
    import psutil

# Each is a module of this package. The summaries stand here so that `--help` imports none of them.
_COMMANDS = {
    "init": _("Start a project in this folder."),
    "list": _("List the project's evals."),
    "exp": _("Run experiments."),
    "show": _("Show results, or one attempt."),
    "compare": _("Say whether a candidate is better than a base."),
    "broken-tasks": _("List the tasks that oracle fails or that nop passes."),
    "export": _("Write results to a new folder, as JSON files or CSV."),
    "import": _("Add the results of another machine."),
    "accept": _("Keep stale results that you know still hold."),
    "sandbox": _("List, enter and destroy kept or orphaned sandboxes."),
    "clean": _("Remove what killed runs left; on request, old results and caches."),
    "debug": _("Print the steps of one eval; run nothing."),
    "plugins": _("List the installed plugins, and say which are broken."),
    "doctor": _("Check plugins, keys, providers, prices and the record."),
}
_PATIENCE_WITH_THREADS_SECONDS = 2.0
FAILED, CRASHED, INTERRUPTED = 1, 2, 130


class _Commands(click.Group):
    """The built-in subcommands, each imported on first use, and those that plugins add."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS, *(name for name in self._added if name not in _COMMANDS)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return self._added.get(cmd_name)
        with long_lived():
            module = importlib.import_module(f"niceeval_core.cli.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        command.help = command.help or _COMMANDS[cmd_name]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = dict(_COMMANDS)
        for name, command in self._added.items():
            if not command.hidden:
                rows.setdefault(name, command.get_short_help_str(limit=80))
        with formatter.section(_("Commands")):
            formatter.write_dl(list(rows.items()))

    @functools.cached_property
    def _added(self) -> dict[str, click.Command]:
        from niceeval_core.registry.hooks import installed_hooks, plugin_commands

        return plugin_commands(installed_hooks().hook.niceeval_commands)


@click.group(
    cls=_Commands,
    help=_("Find out whether an AI agent, or a change to it, really works."),
    epilog=_("Start with: niceeval init --example && niceeval exp"),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="niceeval-core", prog_name="niceeval")
@place_options
def _niceeval() -> None:
    pass


def main() -> NoReturn:
    # A shell can leave us children of its own, as in `niceeval exp > >(tee log)`.
    inherited = _children()
    # Registered first so that it runs last, after libraries have ended their own children.
    atexit.register(_end_children, inherited)
    call = Call()
    code = _run(call)
    call.flush()

    def leave() -> None:
        _end_children(inherited)
        os._exit(code)

    def relent() -> None:
        multiprocessing = sys.modules.get("multiprocessing")
        if not (multiprocessing and multiprocessing.active_children()):
            timer.cancel()

    # Python would wait for ever for an agent's threads and executors, and then for its
    # `multiprocessing` children. If none is left, other exit handlers may take their time.
    timer = threading.Timer(_PATIENCE_WITH_THREADS_SECONDS, leave)
    timer.daemon = True
    timer.start()
    atexit.register(relent)
    sys.exit(code)


def _children() -> "set[psutil.Process]":
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return set()  # as usual, and known without the cost of importing psutil
    import psutil

    return set(psutil.Process().children())


def _end_children(spared: "set[psutil.Process]") -> None:
    """They would hold our output open. One with a session of its own is meant to outlive us."""
    left = list(_children() - spared)
    while left:
        process = left.pop()
        with contextlib.suppress(Exception):  # it may end at any moment
            if os.getsid(process.pid) == os.getsid(0):
                left += process.children()
                process.terminate()


def _run(call: Call) -> int:
    try:
        code = _niceeval.main(obj=call, prog_name="niceeval", standalone_mode=False)
    except ConfigError as error:
        call.show_error(error)
        return FAILED
    except click.ClickException as error:
        error.show()
        return FAILED
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except Exception:
        if call.working_folder and not call.working_folder.exists():
            message = _("{folder} was moved or deleted while niceeval worked in it")
            print(f"{_('error')}: {message.format(folder=call.working_folder)}", file=sys.stderr)
            return FAILED
        import traceback

        traceback.print_exc()
        print(_("niceeval itself crashed; finished attempts are kept."), file=sys.stderr)
        return CRASHED
    return code if isinstance(code, int) else 0

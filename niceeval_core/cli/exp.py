"""`niceeval exp`."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from niceeval_core.cli.common import Call, CommandWithBareFlags, json_option, place_options
from niceeval_core.i18n import _
from niceeval_core.model.durations import parse_duration

if TYPE_CHECKING:
    from niceeval_core.interfaces.reporter import Reporter

_COUNT = click.IntRange(min=1)


@click.command(
    "exp",
    cls=CommandWithBareFlags,
    short_help=_("Run experiments."),
    help=_(
        "Run experiments: all of them, or those named. An exact id selects only itself, and "
        "anything else is a prefix. `niceeval exp list` lists them."
    ),
)
@click.argument("experiments", required=False, default="", metavar="[EXPERIMENT[,EXPERIMENT...]]")
@click.argument("evals", nargs=-1, metavar="[EVAL]...")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help=_("Only evals with this tag."))
@click.option("--attempts", type=_COUNT, metavar="N", help=_("Attempts of each eval."))
@click.option("--early-exit/--no-early-exit", default=None, help=_("Stop an eval once it passes."))
@click.option("--max-concurrency", type=_COUNT, metavar="N", help=_("Attempts at once."))
@click.option("--timeout", type=parse_duration, metavar="90|5m", help=_("Limit of one attempt."))
@click.option("--allow-failures", is_flag=True, help=_("Exit 0 whenever the run is complete."))
@click.option("--reporter", "reporters", multiple=True, metavar="NAME", help=_("Add a reporter."))
@click.option("--junit", type=Path, metavar="FILE", help=_("Write a JUnit report."))
@json_option
@place_options
@click.pass_obj
def command(
    call: Call,
    /,
    experiments: str,
    allow_failures: bool,
    reporters: tuple[str, ...],
    junit: Path | None,
    **options: Any,
) -> int:
    import trio

    from niceeval_core.api import plan_for
    from niceeval_core.planning.plan import Options
    from niceeval_core.running.invocation import execute
    from niceeval_core.running.signals import INTERRUPTED

    if experiments == "list":
        from niceeval_core.cli.exp_list import list_experiments

        return list_experiments(call, options["evals"])
    selectors = [each.strip() for each in experiments.split(",") if each.strip()]
    junit = junit and junit.absolute()
    if junit is not None:
        # A project that fails to load must not leave an old green report. The reporter tells of
        # a bad path.
        with contextlib.suppress(OSError):
            os.truncate(junit, 0)
    with call.project() as project:
        plan = plan_for(project, selectors, Options(**options))
        chosen = _reporters(call, reporters, junit)
        receipt = trio.run(execute, project, plan, call.record_folder(), chosen)
    if receipt.completion == "interrupted":
        return INTERRUPTED
    return 0 if receipt.ok or (allow_failures and receipt.completion == "complete") else 1


def _reporters(call: Call, names: tuple[str, ...], junit: Path | None) -> "list[Reporter]":
    from niceeval_core.project.drivers import get_reporter

    if call.wants_json:
        settings: dict[str, dict[str, object]] = {"json": {"stream": call.out}}
    else:
        settings = {"terminal": {"stream": call.out, "command": call.command}}
    if junit is not None:
        settings["junit"] = {"path": junit}
    return [
        get_reporter(name, **settings.get(name, {})) for name in dict.fromkeys((*settings, *names))
    ]

"""`niceeval exp`: run experiments, or say what a run would do."""

import contextlib
import os
from pathlib import Path
from typing import Any

import click

from niceeval_core.api import plan_for, run_plan
from niceeval_core.cli.common import (
    Call,
    CommandWithBareFlags,
    json_option,
    place_options,
    tag_option,
)
from niceeval_core.cli.exp_teardown import run_teardown, teardown_options
from niceeval_core.cli.list import list_experiments
from niceeval_core.i18n import _, ngettext
from niceeval_core.interfaces.reporter import Reporter
from niceeval_core.model.durations import parse_duration
from niceeval_core.model.run_events import Receipt
from niceeval_core.planning.plan import RunOptions
from niceeval_core.registry.drivers import get_reporter
from niceeval_core.running.context.signals import INTERRUPTED

_COUNT = click.IntRange(min=1)
_RECOVERY_OPTIONS = (
    *("recover_shared_state", "owner_token"),
    *("confirm_owner_terminated", "confirm_remote_quiesced"),
)


@click.command(
    "exp",
    cls=CommandWithBareFlags,
    help=_(
        "Run experiments: all of them, or those named. An exact id selects only itself, and "
        "anything else is a prefix. `niceeval exp list` lists them."
    ),
)
@click.argument("experiments", required=False, default="", metavar="[EXPERIMENT[,EXPERIMENT...]]")
@click.argument("evals", nargs=-1, metavar="[EVAL]...")
@click.option("--dry", is_flag=True, help=_("Say what would run, and why. Write nothing."))
@click.option(
    "--rerun",
    type=click.Choice(["failed", "drifted", "all"]),
    help=_("Do not reuse failed attempts (the default), those that have drifted, or any."),
)
@click.option("--regrade", is_flag=True, help=_("Grade stored turns again. Call no agent."))
@tag_option()
@click.option("--attempts", type=_COUNT, metavar="N", help=_("Attempts of each eval."))
@click.option("--early-exit/--no-early-exit", default=None, help=_("Stop an eval once it passes."))
@click.option(
    "--until-decided",
    is_flag=True,
    help=_("Run BASE,CANDIDATE in pairs, and stop once their comparison is decided."),
)
@click.option("--max-concurrency", type=_COUNT, metavar="N", help=_("Attempts at once."))
@click.option("--max-build-concurrency", type=_COUNT, metavar="N", help=_("Image builds at once."))
@click.option(
    "--keep-sandbox",
    type=click.Choice(["failed", "all"]),
    help=_("Keep the sandboxes of failed and errored attempts (the default), or all."),
)
@click.option("--timeout", type=parse_duration, metavar="90|5m", help=_("Limit of one attempt."))
@click.option("--budget", type=float, metavar="USD", help=_("Stop starting attempts at this cost."))
@click.option("--allow-failures", is_flag=True, help=_("Exit 0 whenever the run is complete."))
@click.option(
    "--max-errored",
    type=click.IntRange(min=0),
    metavar="N",
    help=_("With --allow-failures: exit with 1 if more than N attempts errored."),
)
@click.option("--reporter", "reporters", multiple=True, metavar="NAME", help=_("Add a reporter."))
@click.option("--junit", type=Path, metavar="FILE", help=_("Write a JUnit report."))
@teardown_options
@json_option
@place_options
@click.pass_obj
def command(
    call: Call,
    /,
    experiments: str,
    dry: bool,
    teardown: bool,
    allow_failures: bool,
    max_errored: int | None,
    reporters: tuple[str, ...],
    junit: Path | None,
    **options: Any,
) -> int:
    if experiments == "list":
        return list_experiments(call, options["evals"])
    selectors = [each.strip() for each in experiments.split(",") if each.strip()]
    recovery = {name: options.pop(name) for name in _RECOVERY_OPTIONS}
    if teardown and not (dry or options["evals"]):
        return run_teardown(call, selectors, **recovery)
    if teardown:
        raise click.UsageError(_("--teardown is for whole experiments, and cannot be a dry run"))
    if any(recovery.values()):
        raise click.UsageError(_("the flags that recover a lease need --teardown"))
    if dry:
        # Imported here, like the teardown's code, so that a plain run starts sooner.
        from niceeval_core.cli.exp_dry import print_preview

        return print_preview(call, selectors, RunOptions(**options))
    junit = junit and junit.absolute()
    if junit is not None:
        # A project that fails to load must not leave an old green report. The reporter tells of
        # a bad path.
        with contextlib.suppress(OSError):
            os.truncate(junit, 0)
    with call.project() as project:
        plan = plan_for(project, selectors, RunOptions(**options))
        if max_errored is not None and not (allow_failures or plan.has_bars):
            message = _("--max-errored only works with --allow-failures or a min_pass_rate")
            raise click.UsageError(message)
        chosen = _reporters(call, reporters, junit)
        receipt = run_plan(project, plan, call.record_folder(), chosen)
    return _exit_code(receipt, allow_failures, max_errored)


def _exit_code(receipt: Receipt, allow_failures: bool, max_errored: int | None) -> int:
    if receipt.completion == "interrupted":
        return INTERRUPTED
    if max_errored is not None and (count := receipt.counts.errored) > max_errored:
        message = ngettext(
            "{count:,} attempt errored, and --max-errored is {most}",
            "{count:,} attempts errored, and --max-errored is {most}",
            count,
        )
        click.echo(f"{_('error')}: {message.format(count=count, most=max_errored)}", err=True)
        return 1
    return 0 if receipt.ok or (allow_failures and receipt.completion == "complete") else 1


def _reporters(call: Call, names: tuple[str, ...], junit: Path | None) -> list[Reporter]:
    if call.wants_json:
        settings: dict[str, dict[str, object]] = {"json": {"stream": call.out}}
    else:
        settings = {"terminal": {"stream": call.out, "command": call.command}}
    if junit is not None:
        settings["junit"] = {"path": junit}
    if os.environ.get("GITHUB_STEP_SUMMARY"):
        settings["github"] = {}
    return [
        get_reporter(name, **settings.get(name, {})) for name in dict.fromkeys((*settings, *names))
    ]

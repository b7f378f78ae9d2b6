"""`niceeval debug`."""

import click

from niceeval_core.api import plan_for
from niceeval_core.cli.common import Call, json_option, place_options
from niceeval_core.i18n import _, translated
from niceeval_core.model.durations import format_duration
from niceeval_core.model.errors import ConfigError
from niceeval_core.planning.plan import RunOptions
from niceeval_core.running.steps import describe_steps
from niceeval_core.text.wording import one_line, printable


@click.command(
    "debug",
    help=_("Print the steps of one eval under one experiment; run nothing."),
)
@click.argument("experiment")
@click.argument("eval_id", metavar="EVAL")
@json_option
@place_options
@click.pass_obj
def command(call: Call, experiment: str, eval_id: str) -> None:
    with call.project() as project:
        plan = plan_for(project, [experiment], RunOptions(evals=[eval_id]))
        pairs = [(planned, job) for planned in plan.experiments for job in planned.jobs]
        pairs = [(planned, job) for planned, job in pairs if job not in planned.brought_in]
        if len(pairs) > 1:
            some = "; ".join(f"{planned.experiment.id} {job.eval.id}" for planned, job in pairs[:4])
            cause = _("that selects {count:,} pairs, and `debug` takes one")
            fix = _("give whole ids, such as: {pairs}").format(pairs=some)
            raise ConfigError(where="", cause=cause.format(count=len(pairs)), fix=fix)
        planned, job = pairs[0]
        described = describe_steps(planned, job, project.importer.owns)
    steps = [(phase, call.redactor.text(title)) for phase, title in described]
    limit = job.conditions.timeout
    if call.wants_json:
        call.print_json(
            {
                "experimentId": planned.experiment.id,
                "evalId": job.eval.id,
                "attempts": planned.attempts,
                "timeout": {"seconds": limit.seconds, "setBy": limit.set_by},
                "steps": [{"phase": phase, "detail": what} for phase, what in steps],
            }
        )
        return
    screen = call.screen
    settings = _("attempts: {attempts}; timeout: {limit}, set by {where}").format(
        attempts=planned.attempts,
        limit=format_duration(limit.seconds),
        where=translated(limit.set_by),
    )
    title = printable(f"{planned.experiment.id}  {job.eval.id}")
    screen.write(screen.styled(title, "bold"), printable(settings), "")
    screen.table((), ([(phase, "cyan"), one_line(what, 400)] for phase, what in steps))

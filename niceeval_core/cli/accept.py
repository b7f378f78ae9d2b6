"""`niceeval accept`."""

import click

from niceeval_core.cli.common import Call, json_option, place_options
from niceeval_core.i18n import _
from niceeval_core.planning.acceptance import plan_acceptance
from niceeval_core.record.locators import new_id
from niceeval_core.record.publishing import publish_adoptions
from niceeval_core.record.reader import Reader
from niceeval_core.text.wording import describe_change


@click.command(
    "accept",
    help=_("Adopt stale attempts under today's identity, so that runs reuse them. All or nothing."),
)
@click.argument("locators", nargs=-1, required=True, metavar="@LOCATOR...")
@json_option
@place_options
@click.pass_obj
def command(call: Call, locators: tuple[str, ...]) -> None:
    with call.project() as project, Reader(call.record_folder()) as reader:
        planned = plan_acceptance(project, reader, locators)
    invocation_id = new_id()
    runs = [(plan.run_info(invocation_id), adoptions) for plan, adoptions in planned]
    stamped = [(run, [(each.result, each.stamp) for each in some]) for run, some in runs]
    publish_adoptions(reader.folder, stamped, call.redactor)
    if call.wants_json:
        accepted = [
            {
                "runId": run.id,
                "experimentId": run.experiment_id,
                "evalId": each.result.eval_id,
                "attempt": each.result.attempt,
                "locator": each.result.locator,
                "changed": [change.part for change in each.changes],
            }
            for run, some in runs
            for each in some
        ]
        call.print_json({"runIds": [run.id for run, _some in runs], "accepted": accepted})
        return
    for run, some in runs:
        done = _("Accepted {count:,} for {experiment}, as the run {run}:")
        call.screen.write(done.format(count=len(some), experiment=run.experiment_id, run=run.id))
        call.screen.table(
            (),
            (
                [
                    f"  {each.result.locator}",
                    f"{each.result.eval_id} #{each.result.attempt}",
                    ("; ".join(map(describe_change, each.changes[:3])), "dim"),
                ]
                for each in some
            ),
        )

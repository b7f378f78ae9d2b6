"""`niceeval list`: the project's evals."""

import click

from niceeval_core.cli.common import Call, json_option, place_options
from niceeval_core.i18n import _


@click.command("list", help=_("List the project's evals."))
@click.argument("evals", nargs=-1, metavar="[EVAL]...")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help=_("Only evals with this tag."))
@json_option
@place_options
@click.pass_obj
def command(call: Call, evals: tuple[str, ...], tags: tuple[str, ...]) -> None:
    from niceeval_core.planning.plan import narrow
    from niceeval_core.record.storable import storable
    from niceeval_core.text.wording import one_line

    with call.project() as project:
        chosen = narrow(project.evals, evals, tags)
    redact = call.redactor.text
    if call.wants_json:
        listed = [
            {
                "evalId": each.id,
                "description": redact(each.description),
                "tags": each.tags,
                "metadata": storable(each.metadata, call.redactor),
                "source": each.where,
            }
            for each in chosen
        ]
        call.print_json({"evals": listed})
        return
    call.screen.table(
        (),
        (
            [
                each.id,
                (" ".join(each.tags), "cyan"),
                (one_line(redact(each.description), 70), "dim"),
            ]
            for each in chosen
        ),
    )

"""`niceeval judge triggers`. `niceeval --help` loads this, so imports are late."""

import click

from niceeval_core.extend import Chosen, json_option, selection_options, translator

_ = translator(__name__).gettext


@click.command(help=_("Give the precision and recall of skills on their trigger queries."))
@json_option
@selection_options
def triggers(chosen: Chosen) -> None:
    from niceeval_judge.skills.report import report_triggers

    report_triggers(chosen)

"""`niceeval judge`, and its subcommands."""

import click

from niceeval_core.extend import translator
from niceeval_judge.labels.commands import check, sample
from niceeval_judge.preference.command import prefer
from niceeval_judge.skills.command import triggers

_ = translator(__name__).gettext


@click.group(help=_("Have the judge compare two sides, or check the judge against your labels."))
def judge() -> None:
    pass


judge.add_command(sample)
judge.add_command(check)
judge.add_command(prefer)
judge.add_command(triggers)

"""`niceeval judge sample` and `check`. `niceeval --help` loads this, so imports are late."""

from pathlib import Path

import click

from niceeval_core.extend import Chosen, json_option, selection_options, translator

_ = translator(__name__).gettext


@click.command(help=_("Write a random, blind sample of the judge's checks, for you to label."))
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.csv")
@click.option(
    "--n",
    "least",
    type=click.IntRange(min=1),
    default=60,
    metavar="N",
    help=_("At least N rows, with those that the file already has. The default is 60."),
)
@click.option("--seed", type=int, help=_("Draw the same sample of the same results each time."))
@json_option
@selection_options
def sample(chosen: Chosen, file: Path, least: int, seed: int | None) -> None:
    from niceeval_judge.labels.steps import write_sample

    write_sample(chosen, file, least, seed)


@click.command(help=_("Say how far the judge agrees with your labels, and where it does not."))
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.csv")
@json_option
@selection_options
def check(chosen: Chosen, file: Path) -> None:
    from niceeval_judge.labels.steps import check_labels

    check_labels(chosen, file)

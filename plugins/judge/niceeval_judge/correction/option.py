"""The option `--labels` of `compare`. `compare --help` loads this, so imports are late."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from niceeval_core.extend import Correction, EvalPair, translator

_ = translator(__name__).gettext


@click.command("labels")
@click.option(
    "--labels",
    "labels_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE.csv",
    help=_("Correct the judge's errors with your labels of a `judge sample`."),
)
def labels_option(
    labels_file: Path | None,
) -> Callable[[Sequence[EvalPair], str], Correction] | None:
    if labels_file is None:
        return None
    from niceeval_judge.correction.correcting import correct
    from niceeval_judge.correction.sample import LabelsFile

    return functools.partial(correct, LabelsFile(labels_file))

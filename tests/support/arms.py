"""Runs made of bare numbers, and simulated agents, for testing statistics without a record."""

import functools
import statistics
from pathlib import Path

from niceeval_core.record.reader import Reader, Row
from niceeval_core.results.selection import Attempt, Run

_VERDICTS = {"P": "passed", "F": "failed", "E": "errored", "S": "skipped"}
_BLANK = Row(*[None] * len(Row._fields))._replace(
    locator="@0000000000000",
    run_id="run",
    experiment_id="arm",
    started_at=0.0,
    duration_seconds=1.0,
)
_NO_RECORD = Reader(Path(__file__).with_name("no-record"))


@functools.cache
def attempt(eval_number, number, letter="P", **fields):
    row = _BLANK._replace(
        eval_id=f"e{eval_number}", attempt=number, verdict=_VERDICTS[letter], **fields
    )
    return Attempt(row, _NO_RECORD, "run")


def run_of(slots):
    return Run("arm", None, lambda: slots)


def arm(evals):
    """Each eval is a string with a letter for each attempt's verdict."""
    return run_of([each for at, letters in enumerate(evals) for each in _attempts(at, letters)])


@functools.cache
def _attempts(eval_number, letters):
    return [attempt(eval_number, number, letter) for number, letter in enumerate(letters)]


def valued(field, values):
    return run_of([attempt(at, 0, **{field: value}) for at, value in enumerate(values)])


def chances(generator, evals, rate, correlation):
    """Each eval's own chance to pass, so that two attempts at it have this correlation."""
    size = 1 / correlation - 1
    return [generator.betavariate(rate * size, (1 - rate) * size) for _ in range(evals)]


def drawn(generator, chances, attempts):
    """For each eval, a letter for each attempt's verdict."""
    draw, numbers = generator.random, range(attempts)
    return ["".join(["P" if draw() < chance else "F" for _ in numbers]) for chance in chances]


def played(generator, chances, attempts):
    return arm(drawn(generator, chances, attempts))


def share(name, outcomes):
    """Their mean, which `pytest -s` prints."""
    found = statistics.fmean(outcomes)
    print(f" {name}: {found:.1%}")
    return found

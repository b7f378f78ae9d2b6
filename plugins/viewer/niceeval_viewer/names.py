"""What the pages call runs, in full and where room is short."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from niceeval_core.reports import Run

_SHORT_ENOUGH = 28
_WORD = re.compile(r"[^\W_]+|.", re.DOTALL)


def named_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """By the experiment alone where that is enough, so that a link outlives the next run."""
    counts = Counter(run.experiment_id for run in runs)
    return {
        run.experiment_id + (f" {run.id}" if counts[run.experiment_id] > 1 else ""): run
        for run in runs
    }


def short_run_names(runs: Sequence[Run]) -> dict[str, str]:
    """By their names in full. It has only those that are shortened."""
    return {name: short for name, short in short_names(named_runs(runs)).items() if short != name}


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name with "…" for the long stretches that all of them share. They stay distinct.

    Cutting the end off would often leave ids that look the same.
    """
    words = {name: _WORD.findall(name) for name in names}
    if len(words) < 2 or max(map(len, words)) <= _SHORT_ENOUGH:
        return {name: name for name in words}
    shared = set.intersection(*map(set, words.values()))
    short = {name: _without(shared, own) for name, own in words.items()}
    return short if len(set(short.values())) == len(short) else {name: name for name in words}


def _without(shared: set[str], words: Sequence[str]) -> str:
    stretches = itertools.groupby(words, key=shared.__contains__)
    texts = ((is_shared, "".join(stretch)) for is_shared, stretch in stretches)
    return "".join("…" if is_shared and len(text) > 3 else text for is_shared, text in texts)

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
    """Each name with "…" for the stretches that the long ones share. They stay distinct.

    Cutting the end off would often leave ids that look the same.
    """
    words = {name: _WORD.findall(name) for name in names}
    whole = {name: name for name in words}
    long = [own for name, own in words.items() if len(name) > _SHORT_ENOUGH]
    if len(words) < 2 or not long:
        return whole
    in_all = _shared(words.values())
    in_long = _shared(long) if len(long) > 1 else in_all
    # The long names keep a word that tells them from each short one, such as a `baseline`.
    in_order = [word for word in long[0] if word in in_long and word.isalnum()]
    telling = {next((word for word in in_order if word not in own), "") for own in words.values()}
    short = {
        name: _without(in_long - telling if len(name) > _SHORT_ENOUGH else in_all, own)
        for name, own in words.items()
    }
    return short if len(set(short.values())) == len(short) else whole


def _shared(names: Iterable[Sequence[str]]) -> set[str]:
    return set.intersection(*map(set, names))


def _without(shared: set[str], words: Sequence[str]) -> str:
    """A name that has no word of its own stays whole."""
    if shared.issuperset(words):
        return "".join(words)
    stretches = itertools.groupby(words, key=shared.__contains__)
    texts = ((is_shared, "".join(stretch)) for is_shared, stretch in stretches)
    return "".join("…" if is_shared and len(text) > 3 else text for is_shared, text in texts)

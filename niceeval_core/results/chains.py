"""Which evals ran as one chain, as the links of their results tell."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from niceeval_core.model.attempts import AttemptResult
from niceeval_core.results.runs import Attempt, reader_of_attempt, row_of


def chains_of(*sides: Sequence[Attempt]) -> dict[str, str]:
    """For each eval that was chained to another on any side, a name that its whole chain shares.

    Each side has attempts of one experiment. Chains that overlap are one.
    """
    earlier: dict[str, str] = {}

    def first(eval_id: str) -> str:
        while eval_id != earlier.setdefault(eval_id, eval_id):
            eval_id = earlier[eval_id]
        return eval_id

    for attempts in sides:
        steps = list(predecessors(attempts))
        joined = [(eval_id, before) for eval_id, before in steps if before]
        if len(joined) < len(steps):
            # Across a gap any two evals may be of one chain, so all are taken to be.
            joined += itertools.pairwise(a.eval_id for a in attempts if row_of(a).is_linked)
        for one, other in joined:
            ends = first(one), first(other)
            earlier[max(ends)] = min(ends)
    return {eval_id: first(eval_id) for eval_id in earlier}


def predecessors(attempts: Sequence[Attempt]) -> Iterator[tuple[str, str | None]]:
    """Each eval that followed another, with that one, or with None if the record lacks it.

    They are followed back through the record, since a slice may leave out the middle of a chain.
    """
    results = [attempt.result for attempt in attempts if row_of(attempt).is_linked]
    known = _by_recipe(results)
    if any(each.follows and each.follows.recipe not in known for each in results):
        reader = reader_of_attempt(attempts[0])
        slots = reader.history(attempts[0].experiment_id).values()
        rows = (row for by_attempt in slots for rows in by_attempt.values() for row in rows)
        known |= _by_recipe(filter(None, (reader.result(row) for row in rows if row.is_linked)))
    waiting, seen = deque(results), set(_by_recipe(results))
    while waiting:
        result = waiting.popleft()
        if result.follows is None:
            continue
        before = known.get(recipe := result.follows.recipe)
        yield result.eval_id, before.eval_id if before else None
        if before and recipe not in seen:
            seen.add(recipe)
            waiting.append(before)


def by_unit(values: Mapping[str, float], chains: Mapping[str, str]) -> list[list[float]]:
    """The evals' values, grouped into independent units: a chain, or an eval that is in none."""
    units: defaultdict[str, list[float]] = defaultdict(list)
    for eval_id, value in values.items():
        units[chains.get(eval_id, eval_id)].append(value)
    return list(units.values())


def _by_recipe(results: Iterable[AttemptResult]) -> dict[str, AttemptResult]:
    return {each.link.recipe: each for each in results if each.link}

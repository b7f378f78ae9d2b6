"""What differs between two stored attempts, and whether they still took the same test."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from niceeval_core.i18n import _
from niceeval_core.model.identity import REWRITTEN, Change, Identity, Input, is_grading_log
from niceeval_core.planning.inputs import change_of, lengths_of
from niceeval_core.planning.reuse import differences as identity_differences
from niceeval_core.record.reader import Reader, Row


class Difference(NamedTuple):
    """A part that differs. `is_in_the_test`: only the eval, its case or its judge has that part."""

    change: Change
    is_in_the_test: bool


class Differences:
    """Compares the stamps of attempts in one record. Each pair of stamps is read once.

    With `ignores_grades`, a judge that only graded is no part of the test.
    """

    def __init__(self, reader: Reader, *, ignores_grades: bool = False) -> None:
        self._reader = reader
        # A simulated user takes its model from the judge's settings too.
        self._judged_phases = ("user",) if ignores_grades else ("judge", "user")
        self._of_identities = functools.cache(self._compare_identities)
        self._of_inputs = functools.lru_cache(maxsize=1024)(self._compare_inputs)
        self._of_logs = functools.lru_cache(maxsize=1024)(self._compare_logs)
        self._identity = functools.cache(reader.identity)
        self._parts_in = functools.lru_cache(maxsize=1024)(self._name_entries)
        self._entries = functools.lru_cache(maxsize=1024)(self._read_log)

    def between(self, old: Row, new: Row) -> list[Difference]:
        """The parts that differ. None are known of another harness's attempts."""
        if old.identity is None or new.identity is None:
            return []
        changes = [*self._of_identities(old.identity, new.identity)]
        if old.case != new.case:
            changes.append(Change("case"))
        changes += self._of_inputs(old.inputs, new.inputs)
        return [Difference(each, self._is_only_grading(each.part, old, new)) for each in changes]

    def are_alike(self, old: Row, new: Row) -> bool:
        """Whether their stamps are equal but for drift, which makes no other test of a try."""
        is_same = (old.identity, old.case) == (new.identity, new.case)
        return is_same and not self._of_inputs(old.inputs, new.inputs)

    def _compare_identities(self, *digests: str) -> list[Change]:
        old, new = map(self._identity, digests)
        if old is None or new is None:
            return []
        found = []
        for change in identity_differences(Identity(parts=old.parts), Identity(parts=new.parts)):
            owners = [side for side in (old, new) if change.part in side.parts]
            if len(owners) == 1 and not (change.before or change.after):
                sides = (_("present") if side in owners else None for side in (old, new))
                change = Change(change.part, *sides)
            found.append(change)
        return found

    def _compare_inputs(self, *columns: str | None) -> list[Change]:
        """Changes to what both used. A file that only one read was chosen by something else."""
        old, new = (lengths_of(column).keys() for column in columns)
        outputs = [self._entries(id) for id in old | new if id.startswith(REWRITTEN)]
        rewritten = {entry[:2] for log in outputs for entry in log.values()}
        pairs = itertools.product(sorted(old - new), sorted(new - old))
        return [
            change
            for one, other in pairs
            if not (one.startswith(REWRITTEN) or other.startswith(REWRITTEN))
            for entry, change in self._of_logs(one, other)
            if entry[:2] not in rewritten
        ]

    def _compare_logs(self, *ids: str) -> Sequence[tuple[Input, Change]]:
        return list(_changed_entries(*map(self._entries, ids)))

    def _read_log(self, id: str) -> dict[object, Input]:
        return {entry.without_checksum()[:3]: entry for entry in self._reader.inputs(id)}

    def _is_only_grading(self, part: str, *rows: Row) -> bool:
        """Not if the agent uses it too, nor if it is a setting of a judge that was never asked."""
        if part.startswith("judge."):
            return any(map(self._was_judged, rows))
        for row in rows:
            identity = self._identity(row.identity)
            if identity and part in identity.parts and part not in identity.grading:
                return False
            logs = (id for id in lengths_of(row.inputs) if not is_grading_log(id))
            if any(part in self._parts_in(id) for id in logs):
                return False
        return True

    def _name_entries(self, id: str) -> set[str]:
        return {change_of(each, "", in_full=False).part for each in self._entries(id).values()}

    def _was_judged(self, row: Row) -> bool:
        evidence = self._reader.evidence(row.locator)
        if evidence is None or not evidence.spans:
            return True  # for all that is known
        return any(span.phase in self._judged_phases for span in evidence.spans)


def _changed_entries(
    old: Mapping[object, Input], new: Mapping[object, Input]
) -> Iterator[tuple[Input, Change]]:
    for key in min(old, new, key=len):
        before, after = old.get(key), new.get(key)
        if before and after and before.digest != after.digest and not after.only_drifts:
            yield before, change_of(before, after.digest, in_full=False)

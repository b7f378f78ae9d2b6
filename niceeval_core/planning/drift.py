"""Drift: what has changed under results that are reused all the same."""

from collections.abc import Sequence

from niceeval_core.i18n import ngettext
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Change
from niceeval_core.text.wording import and_more, describe_change

_MOST_NAMED = 20


class Drift:
    """The drift of one experiment's results: how many have any, and its `changes` by name."""

    def __init__(self, experiment_id: str) -> None:
        self.count = 0
        self.changes: dict[str, Change] = {}
        self._experiment_id = experiment_id

    def add(self, changes: Sequence[Change]) -> None:
        """Those of one result."""
        self.count += bool(changes)
        for change in changes:
            self.changes.setdefault(change.part, change)

    def warning(self) -> Diagnostic | None:
        if not self.count:
            return None
        named = [describe_change(each) for each in self.changes.values()]
        if len(named) > _MOST_NAMED:
            named[_MOST_NAMED:] = [and_more(len(named) - _MOST_NAMED)]
        message = ngettext(
            "{experiment}: {count:,} result is reused despite a change: {changes}."
            " `niceeval exp --rerun drifted` executes it again",
            "{experiment}: {count:,} results are reused despite a change: {changes}."
            " `niceeval exp --rerun drifted` executes them again",
            self.count,
        ).format(experiment=self._experiment_id, count=self.count, changes="; ".join(named))
        return Diagnostic(code="drift", message=message)

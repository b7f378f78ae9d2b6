"""Whether a comparison lets a CI job pass."""

from collections.abc import Iterator, Sequence

from niceeval_core.i18n import _, ngettext
from niceeval_core.results.selection import SelectionWarning
from niceeval_core.results.statistics.comparison import Comparison


def objections(
    comparison: Comparison,
    warnings: Sequence[SelectionWarning],
    *,
    require_better: bool,
    max_errored: int,
) -> Iterator[tuple[str, str]]:
    """Each reason to fail, as a code and a message."""
    base, candidate = comparison.base, comparison.candidate
    if comparison.verdict == "worse":
        yield "worse", _("the candidate is worse")
    elif require_better and comparison.verdict != "better":
        yield "not-better", _("the candidate is not shown to be better")

    # Otherwise a candidate could pass by leaving out the evals that it fails.
    dropped = base.values.keys() - {slot.eval_id for slot in candidate.run.slots}
    unknown = [attempt for attempt in candidate.unknown if attempt.eval_id in base.values]
    if count := base.missing + candidate.missing + len(dropped) + len(unknown):
        message = ngettext("{count:,} result is missing", "{count:,} results are missing", count)
        yield "missing-results", message.format(count=count)
    elif not comparison.paired:
        yield "missing-results", _("no eval has a result on both sides")

    if (count := candidate.errored) > max_errored:
        message = ngettext(
            "{count:,} attempt of the candidate errored, and --max-errored is {most}",
            "{count:,} attempts of the candidate errored, and --max-errored is {most}",
            count,
        )
        yield "too-many-errored", message.format(count=count, most=max_errored)
    if any(warning.code == "project-unreadable" for warning in warnings):
        yield "project-unreadable", _("the project did not load, so the results may be stale")

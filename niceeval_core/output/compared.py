"""The answer of `niceeval compare` in parts, for a report or a plugin to lay out."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from niceeval_core.i18n import _
from niceeval_core.output.json.comparison import comparison_document
from niceeval_core.output.reports.amounts import metric_name, size
from niceeval_core.output.reports.blocks import Block, Text
from niceeval_core.output.reports.comparison import answer_blocks, by_folder, caveat_blocks
from niceeval_core.output.reports.figures import Value
from niceeval_core.output.reports.gate import detectable_words
from niceeval_core.output.reports.ranking import figures_of, ranking_blocks
from niceeval_core.results.runs import Run, is_named
from niceeval_core.results.selection import Selection
from niceeval_core.results.slices import slices_by_tag, with_tags
from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.comparison import Comparison
from niceeval_core.results.statistics.gate import Gate
from niceeval_core.results.statistics.metrics import Metric
from niceeval_core.results.statistics.ranking import rank


class Compared:
    """A selection's second run against its first, as `compare` tests them with these flags.

    `runs` are cut to the `tags`. `label` is the metric's name in words, and `unit` its unit.

    Raises:
        ConfigError: No eval has one of the tags.
    """

    def __init__(
        self,
        selection: Selection,
        metric: str = "pass",
        *,
        lower_is_better: bool = False,
        tags: Sequence[str] = (),
    ) -> None:
        self._selection = with_tags(selection, tags)
        self._metric = Metric(metric, lower_is_better)
        self.runs = self._selection.runs
        self.label, self.unit = metric_name(self._metric), self._metric.unit

    @staticmethod
    def argument(run: Run) -> str:
        """What `compare` is given for this side: a run's id, or an experiment's."""
        return run.id if run.id and is_named(run) else run.experiment_id

    @functools.cached_property
    def _result(self) -> Comparison:
        return compare(self.runs[0], self.runs[1], self._metric)

    def document(self) -> Mapping[str, Any]:
        """What `compare --json` prints."""
        return comparison_document(self._result, self._selection.warnings, None)

    def figures(self) -> Sequence[Value]:
        """A table's row: both means, the difference, its interval, n, p and the verdict."""
        return figures_of(self._result)

    def answer(self, names: Sequence[str] = ()) -> Iterator[Text]:
        """The verdict, its evidence, and what it rules out. `names` are the two sides'."""
        yield from answer_blocks(self._result, names)
        if self._result.paired:
            yield Text(" ".join(self._limits()), tone="muted")

    def caveats(self) -> Iterator[Text]:
        return caveat_blocks(self._result, self._selection)

    def changes(self) -> list[tuple[str, str | None, str | None]]:
        """Each part that differs, with both values. None is absent, or known only by digest."""
        return [(each.part, each.before, each.after) for each in by_folder(self._result.changes)]

    def slices(self) -> Iterator[tuple[str, "Compared"]]:
        """The same comparison within each tag that both sides have."""
        metric, whole = self._metric, self._selection
        for tag, parts in itertools.groupby(slices_by_tag(self.runs[:2]), lambda each: each[0]):
            runs = [part for _tag, _run, part in parts]
            if tag is not None and len(runs) == 2:
                sliced = attrs.evolve(whole, runs=runs)
                yield tag, Compared(sliced, metric.name, lower_is_better=metric.lower_is_better)

    def ranking(self, names: Sequence[str]) -> Iterator[Block]:
        """All later runs against the first, corrected for their number. Each run needs a name."""
        sides = {name: [run] for name, run in zip(names, self.runs, strict=True)}
        return ranking_blocks(rank(sides, self._metric), self._selection)

    def _limits(self) -> Iterator[str]:
        result = self._result
        if result.sequential and result.sequential.state == "open":
            yield _("--until-decided has not reached its decision") + "."
        # As in the gate, the bound must hold on the first attempts too.
        losses = [Gate().largest_loss(each) for each in (result, result.first_sample) if each]
        if None not in losses and (loss := max(filter(None, losses), default=0)):
            words = _("On these evals, the candidate may be up to {loss} worse (95%, one-sided).")
            yield words.format(loss=size(self._metric, loss))
        yield from detectable_words(result)

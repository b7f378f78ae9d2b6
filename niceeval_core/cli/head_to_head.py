"""A comparison in which a plugin's command decides which attempt of each pair wins."""

from collections.abc import Mapping, Sequence

import attrs
import click

from niceeval_core.cli.common import Call
from niceeval_core.cli.compare_steps import Asked, report
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.usage import Usage
from niceeval_core.model.values import Json
from niceeval_core.project.project import Project
from niceeval_core.results.selection import Selection
from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.ranking import Ranking
from niceeval_core.results.statistics.revising import WinShares, contested_pairs, head_to_head


class HeadToHead:
    """A base's and a candidate's attempts in `pairs`, in an open project whose `.env` is loaded.

    `earlier_pairs` are the first tries of a side that was run again in full, on which a verdict
    must hold too. Both leave out what `compare` does, and pairs with an errored or skipped
    attempt, which loses by default. `runs` has the base's first.
    """

    def __init__(self, call: Call, project: Project, selection: Selection, asked: Asked) -> None:
        self._call, self._project, self._selection, self._asked = call, project, selection, asked
        self.runs = base, candidate = selection.runs
        self._graded = graded = compare(base, candidate, attrs.evolve(asked.metric, name="pass"))
        self.pairs = contested_pairs(graded)
        self.earlier_pairs = contested_pairs(graded.first_sample) if graded.first_sample else []
        self.record_folder = call.record_folder()

    def judge(self, experiment_id: str | None = None) -> Mapping[str, Json]:
        """The project's settings for the judge, under those of that experiment if it has it."""
        try:
            found = self._project.experiments([experiment_id]) if experiment_id else []
        except ConfigError as error:
            if error.code != "nothing-selected":
                raise
            found = []
        own = next((each.definition.judge for each in found if each.id == experiment_id), {})
        return {**self._project.settings.judge, **own}

    def estimate_usd(self, usage: Usage) -> float | None:
        """What this usage of `usage.model` costs, or None if it has no price."""
        return self._project.prices.estimate(usage, None).usd

    def add_secret(self, value: str) -> None:
        """Keep a value out of all that is `redacted` from now on, and of errors."""
        self._call.redactor.add(value)

    def redacted(self, text: str) -> str:
        return self._call.redactor.text(text)

    def preview(self, words: str, details: Json) -> int:
        """Print what would be done, in place of a verdict, and return the exit code."""
        if self._asked.gate:
            raise click.UsageError(_("--gate needs a verdict, and a dry run has none"))
        self._call.conclude({self._asked.metric.name: details}, words, self._selection.warnings)
        return 0

    def conclude(
        self,
        shares: WinShares,
        *,
        notes: Sequence[str] = (),
        warnings: Mapping[str, str] | None = None,
        objections: Mapping[str, str] | None = None,
        details: Json = None,
    ) -> int:
        """Test, print and gate as `compare` does, and return its exit code.

        `shares` has for each pair the candidate's share of the win, from 0 to 1, and the reason.
        A pair that it lacks is unknown: a verdict must hold whoever won it, and it fails the gate.
        So do `objections`, which are messages by code. The rest are as in a `Correction`.
        """
        result = head_to_head(self._graded, self._asked.metric, shares)
        said = attrs.evolve(result.remarks, notes=notes, warnings=warnings or {}, details=details)
        result = attrs.evolve(result, remarks=said, objections=objections or {})
        base, candidate = (run.experiment_id for run in self.runs)
        ranking = Ranking(base=base, comparisons={candidate: result})
        return report(self._call, ranking, self._selection, self._asked)

"""The menus from which the reader picks a base and a candidate."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from niceeval_core.extend import translator
from niceeval_viewer.pages.comparison_sides import Side, Sides
from niceeval_viewer.pages.comparison_views import BUILT_IN_METRICS, Pair, View

_ = translator(__name__).gettext

Role = Literal["base", "candidate"]


class Option(NamedTuple):
    """A side that can be picked, and the view to which that leads."""

    words: str
    side: Side
    view: View


class Pickers:
    """The two menus. Each has the selection's sides, and the runs of the experiments in view."""

    def __init__(self, sides: Sides, view: View) -> None:
        self._sides, self._view = sides, view

    def groups(self, role: Role) -> Iterator[tuple[str, Sequence[Option]]]:
        offered = dict.fromkeys([*self._sides.selected, *self._view.pair])
        if today := [side for side in offered if not side.is_a_run]:
            yield _("Experiments"), [self._option(role, side) for side in today]
        in_view = {side.run.experiment_id for side in self._view.pair}
        for id in dict.fromkeys(side.run.experiment_id for side in offered):
            past = self._sides.histories.get(id, ()) if id in in_view else ()
            own = (side for side in offered if side.is_a_run and side.run.experiment_id == id)
            if runs := dict.fromkeys([*past, *own]):
                title = _("Runs of {experiment}").format(experiment=self._sides.short_name(id))
                yield title, [self._option(role, side) for side in runs]

    def _option(self, role: Role, side: Side) -> Option:
        name = self._sides.short_name(side.run.experiment_id)
        words = f"{side.argument} · {name}" if side.is_a_run else name
        return Option(words, side, self._leads_to(role, side))

    def _leads_to(self, role: Role, side: Side) -> View:
        view, (base, candidate) = self._view, self._view.pair
        pair = Pair(side, candidate) if role == "base" else Pair(base, side)
        if pair == view.pair:
            return view
        if pair.base == pair.candidate:
            return view.but(pair=view.pair.swapped())
        # Another pair may lack this one's tag, or a metric of the evals' own.
        return View(pair, view.metric if view.metric in BUILT_IN_METRICS else "pass")

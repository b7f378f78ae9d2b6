"""How far the runs have come that are going or that stopped short, and what they have spent."""

from collections import Counter
from collections.abc import Sequence

import attrs

from niceeval_core.extend import format_amount, money, translator
from niceeval_core.reports import Attempt, Compared, Run, Selection

_ = translator(__name__).gettext

_MOST_NAMED = 24


@attrs.frozen(kw_only=True)
class Progress:
    """One run as the record has it. `reused` and `stale` are among those that are `done`."""

    experiment_id: str
    state: str
    total: int
    done: int
    reused: int
    stale: int
    running: Counter[str]
    spent: str | None
    budget: str | None
    last_heard: str

    @property
    def named_running(self) -> list[tuple[str, int]]:
        return sorted(self.running.items())[:_MOST_NAMED]

    def per_cent(self, count: int) -> float:
        return round(100 * count / max(self.total, 1), 3)


@attrs.frozen(kw_only=True)
class Standing:
    """Where a pair of `--until-decided` stands, in words."""

    tone: str
    headline: str
    tally: str


@attrs.frozen
class Panel:
    """The unfinished runs of a selection, their decisions, and what they spent together."""

    runs: Sequence[Progress]
    standings: Sequence[Standing]
    spent: str | None


def progress_of(selection: Selection) -> Panel:
    stored = selection.record.runs
    shown = _unfinished(selection, stored)
    selected = {run.experiment_id: run for run in selection.runs}
    runs = [_progress(run, selected[run.experiment_id]) for run in shown]
    # A decision from results that no longer hold is no answer about today's experiments.
    outdated = {run.experiment_id for run in runs if run.stale}
    standings = [
        _standing(attrs.evolve(selection, runs=pair))
        for pair in _pairs(shown, stored)
        if outdated.isdisjoint(run.experiment_id for run in pair)
    ]
    return Panel(runs, standings, _spent(shown))


def _unfinished(selection: Selection, stored: Sequence[Run]) -> list[Run]:
    """The selected runs that are not complete, and any that is still going behind a newer one."""
    selected = {run.id for run in selection.runs}
    newest = {run.experiment_id: run.id for run in reversed(stored)}
    places = {run.experiment_id: place for place, run in enumerate(selection.runs)}

    def is_shown(run: Run) -> bool:
        if run.id in selected:
            return run.state != "complete"
        return run.state == "going" and newest[run.experiment_id] in selected

    return sorted(filter(is_shown, stored), key=lambda run: places[run.experiment_id])


def _progress(run: Run, selected: Run) -> Progress:
    """How far `run` has come. `selected` is its experiment as today's project has it."""
    assert run.info is not None
    assert run.state is not None
    own = _paid_for(run)
    spared = sum(slot.reason == "spared" for slot in run.empty_slots)
    stale = {(s.eval_id, s.attempt) for s in selected.empty_slots if s.reason == "stale"}
    budget_usd = selected.budget_usd
    ends = (each.started_at + each.duration_seconds for each in own)
    last_heard = run.finished_at or max(ends, default=run.info.started_at)
    return Progress(
        experiment_id=run.experiment_id,
        state=run.state,
        total=len(run.slots) - spared,
        reused=len(run.attempts) - len(own),
        done=len(run.attempts),
        stale=sum((each.eval_id, each.attempt) in stale for each in run.attempts),
        spent=_spent([run]),
        budget=None if budget_usd is None else format_amount(budget_usd, "usd"),
        running=Counter(run.running_evals),
        last_heard=format_amount(last_heard, "time"),
    )


def _paid_for(run: Run) -> list[Attempt]:
    return [each for each in run.attempts if each.membership in ("executed", "regraded")]


def _spent(runs: Sequence[Run]) -> str | None:
    """The cost of their finished attempts. What is in flight, or was cut off, is in no record."""
    costs = [each.cost for run in runs for each in _paid_for(run)]
    costs += [run.info.judge_check.cost for run in runs if run.info and run.info.judge_check]
    return money(sum(costs[1:], costs[0])) if costs else None


def _pairs(shown: Sequence[Run], stored: Sequence[Run]) -> list[tuple[Run, Run]]:
    """Each base with its candidate. The base's run is the one that started first."""
    wanted = {run.info.invocation_id for run in shown if run.info and run.info.paired_with}
    by_invocation: dict[str, list[Run]] = {}
    for run in reversed(stored):
        if run.info and run.info.invocation_id in wanted:
            by_invocation.setdefault(run.info.invocation_id, []).append(run)
    return [(runs[0], runs[1]) for runs in by_invocation.values() if len(runs) == 2]


def _standing(pair: Selection) -> Standing:
    """What `compare` says of the two, except that an open test is not yet inconclusive."""
    compared = Compared(pair)
    document, answer = compared.document(), next(compared.answer())
    if not (test := document["sequential"]):
        return Standing(tone=answer.tone, headline=answer.text, tally="")
    tally = _("{wins:,} won and {losses:,} lost, after {evals:,} of {total:,} evals").format(
        wins=document["wins"],
        losses=document["losses"],
        evals=test["evals"],
        total=test["totalEvals"],
    )
    if test["state"] != "open" or document["verdict"] != "inconclusive":
        return Standing(tone=answer.tone, headline=answer.text, tally=tally)
    base, candidate = (run.experiment_id for run in pair.runs)
    if any(run.state == "going" for run in pair.runs):
        words = _("Undecided so far: {candidate} against {base}")
    else:
        words = _("It stopped before it had decided: {candidate} against {base}")
    return Standing(tone="", headline=words.format(base=base, candidate=candidate), tally=tally)

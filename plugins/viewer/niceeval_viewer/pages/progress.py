"""How far the runs have come that are going or that stopped short, and what they have spent."""

import time
from collections import Counter
from collections.abc import Sequence

import attrs

from niceeval_core.extend import Chosen, format_amount, money, p_value, translator
from niceeval_core.reports import Attempt, Run, Selection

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
    pairs = [
        pair
        for pair in _pairs(shown, stored)
        if outdated.isdisjoint(run.experiment_id for run in pair)
    ]
    return Panel(runs, [_standing(*pair) for pair in pairs], _spent(shown))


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
    """`selected` is the selection's run of the same experiment, which knows today's project."""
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
        last_heard=time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(last_heard)),
    )


def _paid_for(run: Run) -> list[Attempt]:
    return [each for each in run.attempts if each.membership in ("executed", "regraded")]


def _spent(runs: Sequence[Run]) -> str | None:
    """None until something has finished. What is in flight, or was cut off, is in no record."""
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


def _standing(base: Run, candidate: Run) -> Standing:
    decision = Chosen.decision(base, candidate)
    if decision.verdict == "better":
        tone, words = "good", _("Better: {candidate} beats {base}, beyond chance ({p})")
    elif decision.verdict == "worse":
        tone, words = "bad", _("Worse: {candidate} loses to {base}, beyond chance ({p})")
    elif decision.depends_on_errors:
        tone, words = "warning", _("Inconclusive: the answer depends on attempts that errored")
    elif decision.state == "open":
        tone, words = "", _("Undecided so far: {candidate} against {base}")
    else:
        tone = ""
        words = _("Inconclusive: these evals are unlikely to tell {candidate} from {base}")
    tally = _("{wins:,} won and {losses:,} lost, after {evals:,} of {total:,} evals")
    return Standing(
        tone=tone,
        headline=words.format(
            base=decision.base, candidate=decision.candidate, p=p_value(decision.p_value)
        ),
        tally=tally.format(
            wins=decision.wins,
            losses=decision.losses,
            evals=decision.evals,
            total=decision.total_evals,
        ),
    )

"""Whether a stored attempt's turns can stand in for the agent under today's eval."""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult, Evidence, timed_turns
from niceeval_core.model.chains import SavedState
from niceeval_core.model.changes import FileState
from niceeval_core.model.checks import GRADED
from niceeval_core.model.identity import InputLog, is_grading_log
from niceeval_core.model.turns import Exchange, UserTurn
from niceeval_core.model.values import CUT_MARKER, Json
from niceeval_core.planning.history import History
from niceeval_core.planning.inputs import lengths_of
from niceeval_core.planning.plan import Job
from niceeval_core.planning.reuse import Candidate
from niceeval_core.text.redaction import REDACTED

RefusalCode: TypeAlias = Literal[
    "no-result",
    "opted-out",
    "agent-changed",
    "not-reusable",
    "no-turns",
    "turn-failed",
    "evidence-missing",
    "evidence-cut",
    "ignored-changes",
    "prompt-differs",
    "workspace-differs",
    "state-not-stored",
    "state-differs",
    "user-differs",
    "predecessor",
]
HINDERED = "hindered"
"""The code of a stored diagnostic: the attempt was hindered, and yet no check was unmet."""
_LOSS = re.compile(f"{CUT_MARKER}|{re.escape(REDACTED)}")


@attrs.frozen
class Refusal:
    """Why a stored attempt cannot be regraded."""

    code: RefusalCode
    message: str


@attrs.frozen(kw_only=True)
class Original:
    """A stored attempt that can be regraded.

    `inputs` are what its agent and its sandbox used, which a regraded attempt depends on too.
    `state` is what it left for the next eval of its chain. Its `hindrance` did it no harm, but
    may be why a stricter check is not met.
    """

    result: AttemptResult
    turns: Sequence[Exchange]
    inputs: Sequence[InputLog]
    agent_seconds: float
    state: SavedState | None
    installed: Mapping[str, Json]
    user_turns: Sequence[UserTurn]
    hindrance: str | None


class Regrader:
    """Finds the stored attempt to regrade for a slot. Its replay may still be refused later."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._reader = history.reader
        self._entries = functools.cache(self._reader.inputs)
        self._expected = functools.cache(self._expect)

    def original(self, job: Job, attempt: int) -> Original | Refusal:
        """The newest that will do, whatever its verdict; or why the newest will not."""
        if job.group not in self._history.plan.chains:
            return self.original_after(job, attempt, None)
        if job not in (expected := self._expected(job.group, attempt)):
            return held_up()
        return self.original_after(job, attempt, expected[job])

    def _expect(self, group: str, attempt: int) -> dict[Job, str | None]:
        """The turns that each job of a chain will follow, as far as no agent is needed."""
        expected: dict[Job, str | None] = {}
        turns = None
        for job in self._history.plan.chains[group]:
            expected[job] = turns
            decision = self._history.decide(job, attempt)
            found = (
                decision.candidate if decision.reuses else self.original_after(job, attempt, turns)
            )
            if not isinstance(found, Candidate | Original) or found.result.link is None:
                break
            turns = found.result.link.turns
        return expected

    def original_after(self, job: Job, attempt: int, turns: str | None) -> Original | Refusal:
        """Like `original`, of the attempts whose agent went on from the `turns` of a link."""
        stored = list(self._history.candidates(job, attempt))
        live = list(itertools.takewhile(lambda each: not each.row.is_retired, stored))
        if stored and not live:
            return Refusal("not-reusable", _("`--rerun all` retired the stored attempt"))
        # One that was regraded may have taken only some of the turns.
        candidates = sorted(live, key=lambda each: bool(each.result.regraded))
        refusals = []
        for candidate in candidates:
            refusal = self._refusal(job, candidate) or self._misplaced(job, candidate, turns)
            found = refusal or self._load(candidate)
            if isinstance(found, Original):
                return found
            refusals.append(found)
        return refusals[0] if refusals else Refusal("no-result", _("there is no stored attempt"))

    def first_try(self, job: Job, attempt: int, original: Original) -> Original | None:
        """The stale attempt that `original` was run again after, which is what `compare` counts."""
        stored = list(self._history.candidates(job, attempt))
        newest = next(it.row for it in stored if it.result.locator == original.result.locator)
        tries = [
            each
            for each in stored
            if (each.row.identity, each.row.case) == (newest.identity, newest.case)
            and each.row.started_at < newest.started_at
            and each.result.verdict in GRADED
            and not (each.row.is_retired or each.result.regraded or self._refusal(job, each))
        ]
        if not tries or any(not self._history.changes_since(job, each.row) for each in stored):
            return None
        found = self._load(tries[-1])
        return found if isinstance(found, Original) else None

    def _refusal(self, job: Job, candidate: Candidate) -> Refusal | None:
        result, history = candidate.result, self._history
        if not job.eval.definition.regrade:
            return Refusal("opted-out", _("the eval has `regrade=False`"))
        if changed := history.changes_for_the_agent(job, candidate):
            message = _("`{part}` changed, which the agent may have seen")
            return Refusal("agent-changed", message.format(part=changed[0].part))
        if result.error and result.error.phase not in ("eval.run", "judge"):
            return Refusal("turn-failed", _("the stored attempt errored outside the eval's code"))
        timed_out = result.error and result.error.code == "timeout"
        if result.duration_seconds > job.conditions.timeout.seconds and not timed_out:
            message = _("the stored attempt took longer than today's time-out")
            return Refusal("not-reusable", message)
        if history.is_unversioned(candidate):
            message = _("the agent may have changed unseen; give it a `version=`")
            return Refusal("not-reusable", message)
        if result.no_reuse_reason is not None:
            message = _("the stored attempt may not be reused: {reason}")
            return Refusal("not-reusable", message.format(reason=result.no_reuse_reason))
        return None

    def _misplaced(self, job: Job, candidate: Candidate, turns: str | None) -> Refusal | None:
        link, follows = candidate.result.link, candidate.result.follows
        lacks_link = link is None and job.group in self._history.plan.chains
        if lacks_link or (follows and follows.turns) != turns:
            return Refusal(
                "predecessor", _("it was built on another attempt of the eval before it")
            )
        return None

    def _load(self, candidate: Candidate) -> Original | Refusal:
        evidence = self._reader.evidence(candidate.result.locator)
        said = {each.code: each.message for each in evidence.diagnostics} if evidence else {}
        if evidence is None or "evidence-left-out" in said:
            return Refusal("evidence-missing", _("its evidence is damaged, or was not exported"))
        lengths = lengths_of(candidate.row.inputs)
        agents_logs = (id for id in lengths if not is_grading_log(id))
        return why_not_replayable(evidence) or Original(
            result=candidate.result,
            turns=list(map(_without_cut_originals, timed_turns(evidence))),
            inputs=[InputLog(id, self._entries(id)[: lengths[id]]) for id in agents_logs],
            agent_seconds=sum(span.seconds for span in evidence.spans if span.phase == "agent.run"),
            state=evidence.state,
            installed=evidence.installed,
            user_turns=evidence.user_turns,
            hindrance=said.get(HINDERED),
        )


def held_up() -> Refusal:
    return Refusal("predecessor", _("an eval before it in its chain cannot be regraded"))


def why_not_replayable(evidence: Evidence) -> Refusal | None:
    from niceeval_core.sandbox.workspace.reapply import stays_inside

    turns = evidence.exchanges
    if not turns:
        return Refusal("no-turns", _("the stored attempt never called the agent"))
    if any(turn.status == "failed" for turn in turns):
        return Refusal("turn-failed", _("a stored turn failed or was cut short"))
    said = (*(attrs.evolve(turn, changes=None) for turn in turns), *evidence.user_turns)
    if evidence.has_stand_ins or _has_loss(said):
        return Refusal(
            "evidence-cut", _("part of a turn was cut, redacted or not JSON when stored")
        )
    states = [turn.state for turn in turns] + [turn.state for turn in evidence.user_turns]
    if obstacle := next((each.obstacle for each in states if each and each.obstacle), None):
        message = _("`t.state` held {obstacle}, and only plain data is stored")
        return Refusal("state-not-stored", message.format(obstacle=obstacle))
    for turn in turns:
        if turn.workspace is None:
            continue
        if names := turn.workspace.unrecorded:
            message = _("the agent made changes that are not recorded: {names}")
            return Refusal("ignored-changes", message.format(names=", ".join(names)))
        if not stays_inside(turn.changes or (), turn.workspace):
            return Refusal("evidence-missing", _("a stored change leads outside the workdir"))
        for change in turn.changes or ():
            if not _is_whole(change.after) or _has_loss(change.path):
                message = _("{path} was cut or redacted when stored").format(path=change.path)
                return Refusal("evidence-cut", message)
    return None


def _is_whole(state: FileState | None) -> bool:
    if state is None or state.content is None:
        return state is None
    return len(state.content) == state.size and REDACTED.encode() not in state.content


def _without_cut_originals(turn: Exchange) -> Exchange:
    """The turn without old contents that were cut, which a check might take for the whole."""
    changes = turn.changes and tuple(
        attrs.evolve(each, before=attrs.evolve(each.before, content=None))
        if each.before and not _is_whole(each.before)
        else each
        for each in turn.changes
    )
    return attrs.evolve(turn, changes=changes)


def _has_loss(value: object) -> bool:
    if isinstance(value, str):
        return _LOSS.search(value) is not None
    parts: Iterable[object] = ()
    if attrs.has(type(value)):
        parts = attrs.astuple(value, recurse=False)  # type: ignore[arg-type]
    elif isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else value
    return any(map(_has_loss, parts))

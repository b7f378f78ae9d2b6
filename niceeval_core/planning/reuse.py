"""Whether a stored attempt can fill a slot. These are pure functions."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeAlias

import attrs

from niceeval_core.fingerprint.values import without_port
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Change, Identity
from niceeval_core.record.reader import Row

Reason: TypeAlias = Literal[
    "unchanged",
    "accepted",
    "early-exit",
    "new",
    "stale",
    "errored",
    "skipped",
    "over-timeout",
    "not-reusable",
    "rerun",
    "retired",
    "unversioned-agent",
    "grade-lost",
    "damaged",
    "chain-restart",
]
PREDECESSOR = Change("predecessor")
"""The eval before it in its chain has, or is about to have, another attempt than it followed."""
_MAY_HOLD_A_FLAG = ("agent.", "sandbox.", "plugins.", "setup.", "judge.")
_DIGEST = re.compile(r'"(?:[0-9a-f]{16,}x?|missing)"')


@attrs.frozen
class Candidate:
    """A stored attempt that might fill a slot. Its `row` says what it depended on."""

    result: AttemptResult
    row: Row


@attrs.frozen
class Decision:
    """Whether a slot's result is reused, and why. `candidate` is that result, or the nearest.

    `restart` says why its chain cannot be resumed after it.
    """

    reason: Reason
    candidate: Candidate | None = None
    changes: Sequence[Change] = ()
    restart: Diagnostic | None = None

    @property
    def reuses(self) -> bool:
        return self.reason in ("unchanged", "accepted")


_NEW = Decision("new")


def decide(
    candidates: Iterable[Candidate],
    *,
    timeout_seconds: float,
    changes_since: Callable[[Candidate], Sequence[Change]],
    objection: Callable[[Candidate], Reason | None],
) -> Decision:
    """Whether one slot's result is reused.

    `candidates` are one slot's, newest first. The newest under today's identity decides.
    """
    nearest = _NEW
    for candidate in candidates:
        result, changes = candidate.result, changes_since(candidate)
        reason: Reason
        if result.verdict == "errored" or result.verdict == "skipped":
            reason = result.verdict
        elif result.no_reuse_reason is not None:
            reason = "not-reusable"
        elif changes:
            reason = "stale"
        elif result.duration_seconds > timeout_seconds:
            reason = "over-timeout"
        else:
            reason = objection(candidate) or (
                "accepted" if candidate.row.adopted_by else "unchanged"
            )
        decision = Decision(reason, candidate, changes)
        if not changes:
            return decision
        if nearest is _NEW or (reason == "stale" and nearest.reason != "stale"):
            nearest = decision
    return nearest


def decide_chain(
    alone: Sequence[Decision], why_not_resumed: Callable[[int], Diagnostic | None]
) -> list[Decision]:
    """Which results of one round of a chain are reused.

    `alone` has each slot, decided as if no other were to be executed.
    `why_not_resumed` is asked about the place of the first slot that is to be.
    """
    first = next((place for place, each in enumerate(alone) if not each.reuses), len(alone))
    earlier = alone[:first]
    if 0 < first < len(alone) and (gap := why_not_resumed(first)):
        earlier = [Decision("chain-restart", each.candidate, restart=gap) for each in earlier]
    later = (
        Decision("stale", each.candidate, [PREDECESSOR]) if each.reuses else each
        for each in alone[first:]
    )
    return [*earlier, *later]


def differences(stored: Identity, today: Identity) -> list[Change]:
    if stored.digest == today.digest:
        return []
    removed = (name for name in stored.provenance if f"flags.{name}" not in today.parts)
    ignored = [f"flags.{name}" for name in (*today.provenance, *removed)]
    changes = []
    for part in sorted(stored.parts.keys() | today.parts.keys()):
        before, after = stored.parts.get(part), today.parts.get(part)
        if before == after or part in ignored:
            continue
        follows_a_flag = part.startswith(_MAY_HOLD_A_FLAG) and any(
            _is_value_of(before, stored.parts.get(flag))
            and _is_value_of(after, today.parts.get(flag))
            for flag in ignored
        )
        if not follows_a_flag:
            is_readable = not any(_DIGEST.fullmatch(side or "") for side in (before, after))
            changes.append(Change(part, before, after) if is_readable else Change(part))
    return changes


def _is_value_of(setting: str | None, flag: str | None) -> bool:
    return setting == flag or (flag is not None and setting == without_port(flag))

"""Which of an experiment's evals are no longer worth dispatching, and saying why once."""

from collections.abc import Callable, Iterable, Sequence

from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic, Scope
from niceeval_core.running.dispatch.budget import Budget

_SAME_ERRORS_IN_A_ROW = 3


class HaltingRules:
    """Stops an eval or a whole experiment after a fatal error, repeated errors or a spent budget.

    `has_halted` means that a failure of wide scope has made the run incomplete.
    """

    def __init__(
        self, say: Callable[[Diagnostic, str | None], None], budget: Budget | None
    ) -> None:
        self.has_halted = False
        self._say = say
        self._budget = budget
        self._halts_all = False
        self._halted: set[str] = set()
        self._streaks: dict[str, tuple[tuple[str, str], int]] = {}
        # Reported only if they stop something: an eval's last attempt may be what sets one off.
        self._unsaid: dict[str, Diagnostic] = {}
        self._has_told_of_budget = False

    def stops(self, eval_id: str) -> bool:
        is_spent = self._budget is not None and self._budget.why_spent() is not None
        return self._halts_all or eval_id in self._halted or is_spent

    def halt(self, why: Diagnostic | str, eval_id: str | None = None) -> None:
        """Halt one eval, or the whole experiment."""
        if isinstance(why, str):
            why = Diagnostic(code="dispatch-halted", message=why, level="error")
        if not (self._halts_all or eval_id in self._halted):
            self._say(why, eval_id)
        self.has_halted = True
        if eval_id is None:
            self._halts_all = True
        else:
            self._halted.add(eval_id)

    def halt_group(self, group: str, eval_ids: Sequence[str]) -> None:
        if not self._halted.issuperset(eval_ids):
            message = _(
                "the group {group!r} lost its sandbox, so the rest of it is not started; "
                'with on_lost="replace" it would go on in a new one'
            )
            why = Diagnostic(
                code="dispatch-halted", message=message.format(group=group), level="error"
            )
            self._say(why, None)
            self.has_halted = True
            self._halted.update(eval_ids)

    def observe(self, result: AttemptResult, scope: Scope) -> None:
        eval_id, error = result.eval_id, result.error
        if error is None:
            self._streaks.pop(eval_id, None)
        elif scope != "attempt":
            if scope == "eval":
                message = _("no more attempts of this eval are started: {why}")
            else:
                message = _("no more attempts of this experiment are started: {why}")
            self.halt(message.format(why=error.message), eval_id if scope == "eval" else None)
        elif not self.stops(eval_id):
            # Stricter than the grouping of errors for a reader, since it leaves work undone.
            wording, times = self._streaks.get(eval_id, (None, 0))
            times = times + 1 if wording == error.wording else 1
            self._streaks[eval_id] = (error.wording, times)
            if times == _SAME_ERRORS_IN_A_ROW:
                message = _("the same error came {times} times in a row, so this eval stops: {why}")
                text = message.format(times=times, why=error.message)
                self._halted.add(eval_id)
                self._unsaid[eval_id] = Diagnostic(code="fail-fast", message=text, level="error")

    def explain(self, eval_ids: Iterable[str]) -> None:
        """Say why slots of these evals were left unstarted, unless that has been said."""
        for eval_id in eval_ids:
            if why := self._unsaid.pop(eval_id, None):
                self._say(why, eval_id)
            is_explained = self._halts_all or eval_id in self._halted or self._has_told_of_budget
            if not is_explained and self._budget and (why := self._budget.why_spent()):
                self._has_told_of_budget = True
                self._say(why, None)

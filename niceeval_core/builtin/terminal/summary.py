"""The end of a run: what went wrong, the counts, and what to do next."""

from collections import Counter

from niceeval_core.analysis.screen import STYLES, Screen
from niceeval_core.analysis.wording import money, printable, verdict_word, what_went_wrong
from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.durations import format_duration
from niceeval_core.model.run_events import Planned, Receipt

_MOST_FAILURES_SHOWN = 8
_MOST_CAUSES_SHOWN = 8
_LINES_A_VALUE = 12


def slot_name(result: AttemptResult, plan: Planned | None) -> str:
    repeats = plan is None or any(run.attempts > 1 for run in plan.runs)
    name = f"{result.experiment_id}  {result.eval_id}"
    return printable(f"{name} #{result.attempt}" if repeats else name)


class Summary:
    """It holds a few examples and some counts, however large the run."""

    def __init__(self, screen: Screen, command: str) -> None:
        self.plan: Planned | None = None
        self._screen = screen
        self._command = command
        self._failures: list[AttemptResult] = []
        self._errors: dict[tuple[str, str], AttemptResult] = {}
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._left_out = 0
        self._any_locator: str | None = None

    def add(self, result: AttemptResult) -> None:
        self._any_locator = result.locator
        if result.error is not None:
            cause = (result.error.code, result.error.message)
            if cause in self._errors or len(self._errors) < _MOST_CAUSES_SHOWN:
                self._errors.setdefault(cause, result)
                self._repeats[cause] += 1
            else:
                self._left_out += 1
        elif result.verdict == "failed" and len(self._failures) < _MOST_FAILURES_SHOWN:
            self._failures.append(result)
        elif result.verdict == "failed":
            self._left_out += 1

    def show(self, receipt: Receipt) -> None:
        for result in sorted(self._failures, key=lambda r: (r.experiment_id, r.eval_id, r.attempt)):
            self._problem(result, 1)
        for cause, result in self._errors.items():
            self._problem(result, self._repeats[cause])
        if self._left_out:
            self._screen.write("", _("… and {count:,} more").format(count=self._left_out))
        self._screen.write("")
        self._table(receipt)
        self._screen.write("", self._last_word(receipt))
        self._next_commands()

    def _problem(self, result: AttemptResult, times: int) -> None:
        screen = self._screen
        name = screen.styled(slot_name(result, self.plan), "bold")
        title = f"{screen.mark(result.verdict)} {name}  {result.locator}"
        if times > 1:
            title += "  " + _("and {count:,} more with this cause").format(count=times - 1)
        screen.write("", title, *(f"  {line}" for line in what_went_wrong(result, _LINES_A_VALUE)))

    def _table(self, receipt: Receipt) -> None:
        titles = {verdict: verdict_word(verdict) for verdict in ("passed", "failed", "errored")}
        rarer = {
            "skipped": _("skipped"),
            "unstarted": _("unstarted"),
            "early_exit": _("early exit"),
            "carried": _("carried"),
        }
        titles |= {name: title for name, title in rarer.items() if getattr(receipt.counts, name)}
        rows = []
        for run in receipt.runs:
            counts = ((name, getattr(run.counts, name)) for name in titles)
            cells = [(f"{n:,}", STYLES.get(name) if n else "dim") for name, n in counts]
            rows.append([(run.experiment_id, None), *cells, (money(run.cost), None)])
        header = [_("experiment"), *titles.values(), _("spent (est.)")]
        self._screen.table(header, rows, numbers=range(1, len(header)))

    def _last_word(self, receipt: Receipt) -> str:
        if receipt.completion == "interrupted":
            word = _("Interrupted")
        elif receipt.completion == "incomplete":
            word = _("Incomplete")
        else:
            word = _("Complete")
        return _("{word}: {passed:,} of {total:,} attempts passed, in {time}").format(
            word=self._screen.styled(word, "green" if receipt.ok else "red"),
            passed=receipt.counts.passed,
            total=receipt.counts.total - receipt.counts.early_exit,
            time=format_duration(receipt.duration_seconds),
        )

    def _next_commands(self) -> None:
        problems = [*self._failures, *self._errors.values()]
        if locator := (problems[0].locator if problems else self._any_locator):
            self._screen.table(
                (),
                [
                    [f"  {self._command} show", (_("all results"), "dim")],
                    [f"  {self._command} show {locator} --execution", (_("one attempt"), "dim")],
                ],
            )

"""The end of a run: what went wrong, the counts, and what to do next."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

import attrs

from niceeval_core.builtin.terminal.decision import decision_words
from niceeval_core.i18n import _, ngettext, translated
from niceeval_core.model import run_events as events
from niceeval_core.model.attempts import MOST_UNMET, AttemptResult
from niceeval_core.model.durations import format_duration
from niceeval_core.model.usage import Spender, total_shares
from niceeval_core.output.terminal.screen import STYLES, Screen
from niceeval_core.text.wording import (
    against_bar,
    and_more,
    excerpt,
    money,
    one_line,
    printable,
    share_words,
    verdict_word,
    what_went_wrong,
)

_MOST_FAILURES_SHOWN = 8
_MOST_CAUSES_SHOWN = 8
LINES_A_VALUE = 12
_LINES_A_FAILURE = 10
_MOST_HALTS_SHOWN = 5
HALTS = ("dispatch-halted", "fail-fast", "budget-exhausted")


def slot_name(slot: AttemptResult | events.AttemptRetrying, plan: events.Planned | None) -> str:
    repeats = plan is None or any(run.attempts > 1 for run in plan.runs)
    name = f"{slot.experiment_id}  {slot.eval_id}"
    return printable(f"{name} #{slot.attempt}" if repeats else name)


def subject_of(event: events.Diagnosed) -> str:
    return " ".join(filter(None, (event.experiment_id, event.eval_id)))


def about(*alike: events.Diagnosed) -> str:
    """The message of some diagnostics, after the experiments and evals that they are about."""
    subject = ", ".join(filter(None, map(subject_of, alike)))
    message = translated(alike[0].diagnostic.message)
    names_it = message.startswith((f"{subject}:", f"{subject}\N{FULLWIDTH COLON}"))
    return f"{subject}: {message}" if subject and not names_it else message


class Findings:
    """What went wrong in a run, from its events: a few examples and counts, however large."""

    def __init__(self) -> None:
        self.plan: events.Planned | None = None
        self.left_out = 0
        self.retries = 0
        self.any_locator: str | None = None
        self._failures: list[AttemptResult] = []
        self._errors: dict[tuple[str, str], AttemptResult] = {}
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._halts: dict[str, dict[str, list[events.Diagnosed]]] = {}
        self._halts_left_out = 0
        self._has_left_ungraded = False

    def add(self, event: events.RunEvent) -> None:
        if isinstance(event, events.AttemptFinished):
            self._finished(event.result)
        elif isinstance(event, events.Planned):
            self.plan = event
        elif isinstance(event, events.AttemptRetrying):
            self.retries += 1
        elif isinstance(event, events.Diagnosed):
            self._diagnosed(event)

    def _diagnosed(self, event: events.Diagnosed) -> None:
        code, message = event.diagnostic.code, event.diagnostic.message
        if code.startswith("regrade-") and event.diagnostic.level == "warning":
            self._has_left_ungraded = True
        elif code in HALTS:
            by_message = self._halts.setdefault(code, {})
            if sum(map(len, by_message.values())) < _MOST_HALTS_SHOWN:
                by_message.setdefault(message, []).append(event)
            else:
                self._halts_left_out += 1

    def _finished(self, result: AttemptResult) -> None:
        self.any_locator = result.locator
        if result.error is not None:
            cause = result.error.cause
            if cause in self._errors or len(self._errors) < _MOST_CAUSES_SHOWN:
                self._errors.setdefault(cause, result)
                self._repeats[cause] += 1
            else:
                self.left_out += 1
        elif result.verdict == "failed" and len(self._failures) < _MOST_FAILURES_SHOWN:
            self._failures.append(result)
        elif result.verdict == "failed":
            self.left_out += 1

    def problems(self) -> Iterator[tuple[AttemptResult, str]]:
        """Some failures, and an error of each cause: the attempt, and how many are alike."""
        failures = sorted(self._failures, key=lambda r: (r.experiment_id, r.eval_id, r.attempt))
        for result in (*failures, *self._errors.values()):
            more = self._repeats[result.error.cause] - 1 if result.error else 0
            alike = _("and {count:,} more with this cause").format(count=more) if more else ""
            yield result, alike

    def why_unstarted(self, receipt: events.Receipt) -> list[str]:
        if not (count := receipt.counts.unstarted):
            return []
        alike = (each for by_message in self._halts.values() for each in by_message.values())
        reasons = [one_line(about(*each), 400) for each in alike]
        if self._halts_left_out:
            reasons.append(and_more(self._halts_left_out))
        if receipt.completion == "interrupted":
            reasons.append(_("the run was interrupted"))
        if self._has_left_ungraded and not reasons:
            return []  # The last word tells of them.
        title = ngettext(
            "{count:,} attempt is unstarted", "{count:,} attempts are unstarted", count
        )
        title = title.format(count=count)
        return [f"{title}:", *(f"  {why}" for why in reasons)] if reasons else [title]

    def last_word(self, receipt: events.Receipt) -> tuple[str, str]:
        """The completion, and the sentence that follows it."""
        word = {
            "interrupted": _("Interrupted"),
            "incomplete": _("Incomplete"),
            "complete": _("Complete"),
        }[receipt.completion]
        counts, time = receipt.counts, format_duration(receipt.duration_seconds)
        if self._has_left_ungraded:
            sentence = _("{regraded:,} regraded and {left:,} left as they were, in {time}").format(
                regraded=counts.executed, left=counts.unstarted, time=time
            )
        else:
            sentence = _("{passed:,} of {total:,} attempts passed, in {time}").format(
                passed=counts.passed, total=counts.total - counts.early_exit, time=time
            )
        if self.retries:
            retries = ngettext("with {count:,} retry", "with {count:,} retries", self.retries)
            sentence += ", " + retries.format(count=self.retries)
        return word, sentence


def rulings(receipt: events.Receipt) -> Iterator[tuple[str, str]]:
    """Words and their style: how each `min_pass_rate` fared, and what was decided."""
    bars = [(run.experiment_id, bar) for run in receipt.runs for bar in run.bars if bar.total]
    for experiment_id, bar in bars:
        if bar.is_met:
            words = _("{experiment} meets the min_pass_rate at {where}: {counts}, which is {rate}")
        else:
            words = _("{experiment} misses the min_pass_rate at {where}: {counts}, which is {rate}")
        words = words.format(
            experiment=experiment_id,
            where=bar.set_by,
            counts=_("{passed:,} of {total:,} passed").format(passed=bar.passed, total=bar.total),
            rate=against_bar(bar.passed / bar.total, bar.min_pass_rate, "percent"),
        )
        yield printable(words), "green" if bar.is_met else "red"
    if decision := receipt.decision:
        style = {"better": "green", "worse": "red", "inconclusive": "yellow"}[decision.verdict]
        yield decision_words(decision, has_ended=True), style
        if decision.state == "certain" and decision.evals < decision.total_evals:
            yield _("Stopping early flatters the size of the effect, but not the verdict."), "dim"


def shares_spent(receipt: events.Receipt) -> Iterator[str]:
    """A sentence for each part of what was spent that is not the agent's."""
    shares = total_shares(run.shares for run in receipt.runs)
    sentences: dict[Spender, str] = {
        "judge": _("Of that, the judge: {spent}"),
        "judge_check": _("Of that, the judge's check before the run: {spent}"),
        "user": _("Of that, the simulated user: {spent}"),
    }
    for spender, words in sentences.items():
        if share := shares.get(spender):
            yield words.format(spent=share_words(share))


def count_titles(receipt: events.Receipt) -> dict[str, str]:
    """The fields of `Counts` that deserve a column, and their titles."""
    titles = {verdict: verdict_word(verdict) for verdict in ("passed", "failed", "errored")}
    rarer = {
        "skipped": _("skipped"),
        "unstarted": _("unstarted"),
        "early_exit": _("early exit"),
        "carried": _("carried"),
    }
    return titles | {name: title for name, title in rarer.items() if getattr(receipt.counts, name)}


def print_summary(
    screen: Screen, findings: Findings, receipt: events.Receipt, command: str
) -> None:
    """`command` is how the user calls niceeval."""
    problems = list(findings.problems())
    for result, alike in problems:
        name = screen.styled(slot_name(result, findings.plan), "bold")
        title = f"{screen.mark(result.verdict)} {name}  {result.locator}  {alike}"
        screen.write("", title.rstrip(), *(f"  {line}" for line in _in_brief(result)))
    if findings.left_out:
        screen.write("", and_more(findings.left_out))
    screen.write("")
    _print_counts(screen, receipt)
    for words in shares_spent(receipt):
        screen.write(screen.styled(words, "dim"))
    if unstarted := findings.why_unstarted(receipt):
        screen.write("", *unstarted)
    word, sentence = findings.last_word(receipt)
    screen.write("", f"{screen.styled(word, 'green' if receipt.ok else 'red')}: {sentence}")
    for words, style in rulings(receipt):
        screen.write(screen.styled(words, style))
    if locator := (problems[0][0].locator if problems else findings.any_locator):
        hints = {"show": _("all results"), f"show {locator} --execution": _("one attempt")}
        if decision := receipt.decision:
            hints[shlex.join(["compare", decision.base, decision.candidate])] = _("eval by eval")
        _print_commands(screen, command, hints)
    if receipt.kept:
        _print_kept(screen, receipt.kept, command)


def _in_brief(result: AttemptResult) -> list[str]:
    """Its error and its first unmet check, short enough that many leave the verdict in sight."""
    first = attrs.evolve(result, unmet=result.unmet[:1])
    if result.error is not None:
        lines = list(what_went_wrong(first, LINES_A_VALUE))
    else:
        lines = excerpt("\n".join(what_went_wrong(first, LINES_A_VALUE)), _LINES_A_FAILURE)
    if more := len(result.unmet[1:]):
        if len(result.unmet) < MOST_UNMET:
            words = ngettext(
                "… and {count} more unmet check", "… and {count} more unmet checks", more
            )
        else:
            words = _("… and at least {count} more unmet checks")
        lines.append(words.format(count=more))
    return lines


def _print_kept(screen: Screen, kept: Sequence[events.KeptSandbox], command: str) -> None:
    hints = {
        f"enter {each.name}": f"{each.experiment_id} {each.subject} #{each.attempt}"
        for each in kept[:_MOST_FAILURES_SHOWN]
    }
    hints |= {"list": _("all that are kept"), "stop --all": _("destroy them")}
    screen.write("", _("Sandboxes kept: {count:,}").format(count=len(kept)))
    _print_commands(screen, f"{command} sandbox", hints)


def _print_counts(screen: Screen, receipt: events.Receipt) -> None:
    titles = count_titles(receipt)
    rows = []
    for run in receipt.runs:
        counts = ((name, getattr(run.counts, name)) for name in titles)
        numbers = [(f"{n:,}", STYLES.get(name) if n else "dim") for name, n in counts]
        rows.append([(run.experiment_id, None), *numbers, (money(run.cost), None)])
    header = [_("experiment"), *titles.values(), _("spent (est.)")]
    screen.table(header, rows, numbers=range(1, len(header)), fit=screen.is_terminal)


def _print_commands(screen: Screen, command: str, hints: dict[str, str]) -> None:
    screen.table((), ([f"  {command} {words}", (hint, "dim")] for words, hint in hints.items()))

"""Results in words, for a terminal or a CI log. Text from agents is made harmless here."""

import json
import re
import time
from collections.abc import Callable, Iterator

from rich.cells import cell_len

from niceeval_core.i18n import N_, _, ngettext, translated
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.checks import Check
from niceeval_core.model.durations import format_duration
from niceeval_core.model.failures import ErrorInfo
from niceeval_core.model.identity import Change
from niceeval_core.model.rounding import rounded, significant
from niceeval_core.model.runs import Forecast
from niceeval_core.model.usage import Cost, Share
from niceeval_core.model.values import CUT_MARKER

# Controls could move the cursor, and the marks of direction could reorder what a person reads.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LONGEST_LINE = 300
# For the catalogue: `_(phase)` is a phase's id in English, and words in another language.
PHASES = (
    *(N_("experiment.setup"), N_("attempt.setup"), N_("agent.setup")),
    *(N_("sandbox.create"), N_("sandbox.setup"), N_("sandbox.prepare"), N_("sandbox.checkout")),
    *(N_("eval.run"), N_("agent.run"), N_("workspace.diff"), N_("judge"), N_("user")),
    *(N_("agent.teardown"), N_("attempt.teardown"), N_("sandbox.teardown")),
    N_("experiment.teardown"),
)


def printable(text: str) -> str:
    """The text with its control characters escaped, so that a terminal only shows them."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 120) -> str:
    """Printable text on one line, cut with an ellipsis to at most `width` characters."""
    flat = printable(" ".join(text[: width * 8].split()))
    return flat if len(flat) <= width else flat[: width - 1] + "…"


def excerpt(text: str, most_lines: int | None) -> list[str]:
    """Printable lines: all of them, or the first and last few, each of a readable length."""
    lines = text.rstrip("\n").replace("\r\n", "\n").split("\n")
    if most_lines is None:
        return [printable(line) for line in lines]
    if len(lines) > most_lines + 1:
        tail = most_lines // 2
        left_out = _left_out(lines[most_lines - tail : len(lines) - tail])
        lines = [*lines[: most_lines - tail], left_out, *lines[len(lines) - tail :]]
    half = _LONGEST_LINE // 2
    return [
        printable(line if len(line) <= _LONGEST_LINE else f"{line[:half]} … {line[-half:]}")
        for line in lines
    ]


def _left_out(lines: list[str]) -> str:
    """Where the record has cut some of them, their number is unknown, but their length is not."""
    text = "\n".join(["", *lines, ""])
    if not (markers := re.findall(CUT_MARKER, text)):
        return _("… {count:,} more lines …").format(count=len(lines))
    cut = sum(int(re.sub(r"\D", "", marker) or 0) - len(marker) for marker in markers)
    return _("… {count:,} characters are left out …").format(count=len(text) + cut)


def labelled(label: str, text: str, most_lines: int | None) -> Iterator[str]:
    first, *rest = excerpt(text, most_lines)
    yield f"{label} {first}".rstrip()
    yield from (f"{' ' * cell_len(label)} {line}".rstrip() for line in rest)


def verdict_word(verdict: str) -> str:
    """A verdict, or a check's outcome, in the reader's language."""
    return {
        "passed": _("passed"),
        "failed": _("failed"),
        "errored": _("errored"),
        "skipped": _("skipped"),
        "unavailable": _("unavailable"),
    }[verdict]


def percent(share: float) -> str:
    """A share as a percentage, with enough digits that only all is 100% and only none is 0%."""
    for decimals in range(6):
        if (shown := rounded(share * 100, decimals)) not in (0, 100):
            return f"{shown}%"
    return f"{rounded(share * 100)}%"


def points(share: float) -> str:
    """A difference between two rates, in percentage points."""
    shown = rounded(share * 100, 1) or significant(round(share * 100, 9), 1)
    return _("{number} points").format(number=f"{shown.normalize():f}")


def tally(wins: int, losses: int, evals: int) -> str:
    return _("{wins} and {losses} in {evals}").format(
        wins=ngettext("{count:,} win", "{count:,} wins", wins).format(count=wins),
        losses=ngettext("{count:,} loss", "{count:,} losses", losses).format(count=losses),
        evals=ngettext("{count:,} eval", "{count:,} evals", evals).format(count=evals),
    )


def p_value(value: float) -> str:
    """As a comparison words it, such as `p = 0.0156` or `p < 0.001`."""
    if value < 0.001:
        return "p < 0.001"
    # It must not be rounded up to the level that it is below.
    shown = significant(value, 3)
    return "p < 0.05" if value < 0.05 <= float(shown) else f"p = {shown}"


def money(cost: Cost) -> str:
    """A cost in dollars, which says so when it is unknown or partial."""
    if cost.usd is None:
        return _("unknown")
    if cost.usd == 0 or (fine := rounded(cost.usd, 4)) >= 1:
        amount = f"${rounded(cost.usd, 2):,}"
    else:
        amount = f"${fine if cost.usd >= 0.001 else significant(cost.usd, 2):f}"
    return _("{amount} (partial)").format(amount=amount) if cost.partial else amount


def share_words(share: Share) -> str:
    tokens = share.usage.total_tokens
    cost = _("cost unknown") if share.cost.usd is None else money(share.cost)
    return cost if tokens is None else ", ".join((_("{count:,} tokens").format(count=tokens), cost))


def format_amount(value: float, unit: str = "number") -> str:
    """A number in one of the units of report blocks, as the terminal and the viewer show it."""
    sign, size = "-" if value < 0 else "", abs(value)
    match unit:
        case "percent":
            return sign + percent(size)
        case "usd":
            return sign + money(Cost(usd=size))
        case "seconds":
            return sign + format_duration(size)
        case "time" if 0 <= value < 1e11:
            return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(value))
    is_plain = value == 0 or 1e-9 <= size < 1e15
    return f"{significant(value, 4):,f}" if is_plain else f"{value:.4g}"


def from_to(low: str, high: str) -> str:
    return _("{low} to {high}").format(low=low, high=high)


def and_more(count: int) -> str:
    return _("… and {count:,} more").format(count=count)


def forecast_words(forecast: Forecast) -> str:
    def span(ends: tuple[float, float] | None, show: Callable[[float], str]) -> str:
        if ends is None:
            return _("unknown")
        low, high = map(show, ends)
        return low if low == high else from_to(low, high)

    words = _("Forecast: cost {cost}, time {time}").format(
        cost=span(forecast.cost_usd, lambda usd: money(Cost(usd=usd))),
        time=span(forecast.seconds, format_duration),
    )
    return _("{words}, plus what has no history").format(words=words) if forecast.partial else words


def lost_grades_words(count: int) -> str:
    return ngettext(
        "{count:,} attempt lost a grade and has no score; `niceeval exp --regrade` grades it again",
        "{count:,} attempts lost a grade and have no score; `niceeval exp --regrade` grades them"
        " again",
        count,
    ).format(count=count)


def told_apart(one: float, other: float, unit: str = "number") -> tuple[str, str]:
    """Two amounts, with more digits if they differ and would otherwise look equal."""
    shown = format_amount(one, unit), format_amount(other, unit)
    scale, shape = {"percent": (100, "{:f}%"), "usd": (1, "${:f}"), "seconds": (1, "{:f}s")}.get(
        unit, (1, "{:,f}")
    )
    for digits in range(3, 13):
        if one != other and shown[0] == shown[1]:
            first, second = (shape.format(significant(it * scale, digits)) for it in (one, other))
            shown = first, second
    return shown


def against_bar(value: float, bar: float, unit: str = "number") -> str:
    shown_value, shown_bar = told_apart(value, bar, unit)
    return _("{value}, and the bar is {bar}").format(value=shown_value, bar=shown_bar)


def _shortfall(check: Check) -> str | None:
    if check.outcome != "failed" or check.value is None or check.at_least is None:
        return None
    return against_bar(check.value, check.at_least)


def check_details(check: Check, most_lines: int | None) -> Iterator[str]:
    if check.source is not None:
        yield f"{printable(str(check.source))}: {one_line(check.source.text, _LONGEST_LINE)}"
    if shortfall := _shortfall(check):
        yield f"{_('measured:')} {shortfall}"
    if check.expected is not None:
        yield from labelled(_("expected:"), check.expected, most_lines)
    if check.actual is not None:
        yield from labelled(_("actual:  "), check.actual, most_lines)
    if check.detail:
        yield from excerpt(translated(check.detail), most_lines and most_lines * 2)


def error_details(error: ErrorInfo, most_lines: int | None) -> Iterator[str]:
    label = f"{printable(error.code)} ({_(error.phase)}):"
    yield from labelled(label, translated(error.message), most_lines)
    if error.traceback:
        yield from excerpt(error.traceback, most_lines)
    if error.fix:
        yield from labelled(_("fix") + ":", translated(error.fix), None)


def what_went_wrong(result: AttemptResult, most_lines: int | None) -> Iterator[str]:
    if result.error is not None and result.error.code != "check-unavailable":
        yield from error_details(result.error, most_lines)
    for check in result.unmet:
        yield f"{verdict_word(check.outcome)}: {one_line(translated(check.label))}"
        yield from (f"  {line}" for line in check_details(check, most_lines))


def reason_of(result: AttemptResult) -> str:
    """Why an attempt did not pass, as it is stored."""
    if result.error is not None:
        return result.error.message
    return result.unmet[0].label if result.unmet else result.skip_reason or ""


def headline(result: AttemptResult) -> str:
    """Why an attempt did not pass, in a few words of the reader's language."""
    reason = translated(reason_of(result))
    if result.error is None and result.unmet and (shortfall := _shortfall(result.unmet[0])):
        return f"{one_line(reason, 70)}: {shortfall}"
    return one_line(reason)


def describe_change(change: Change) -> str:
    if change.before is None and change.after is None:
        return _("`{part}` changed").format(part=one_line(change.part))
    sides = [_("unset") if side is None else side for side in (change.before, change.after)]
    bare = [json.loads(side) if side.startswith('"') else side for side in sides]
    # The quotes stay where they are the whole difference, as between 1 and "1".
    before, after = bare if bare[0] != bare[1] and all(bare) else sides
    return f"`{one_line(change.part)}`: {one_line(before, 60)} -> {one_line(after, 60)}"

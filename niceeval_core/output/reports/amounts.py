"""A metric's name, values and differences, in words."""

from niceeval_core.i18n import _, ngettext
from niceeval_core.output.reports.blocks import Cell
from niceeval_core.results.statistics.comparison import Comparison
from niceeval_core.results.statistics.metrics import Metric
from niceeval_core.text.wording import format_amount, from_to, points


def metric_name(metric: Metric) -> str:
    return {
        "pass": _("pass rate"),
        "score": _("score"),
        "cost": _("cost"),
        "duration": _("time"),
        "agent-cost": _("agent cost"),
        "agent-time": _("agent time"),
        "preference": _("preference"),
    }.get(metric.name, metric.name)


def tested_name(result: Comparison) -> str:
    """The name of what the verdict is about."""
    name = metric_name(result.metric)
    return _("corrected {metric}").format(metric=name) if result.corrections else name


def amount(metric: Metric, value: float | None) -> Cell | None:
    return None if value is None else Cell(format_amount(value, metric.unit), value=value)


def size(metric: Metric, difference: float) -> str:
    """How large a difference is, without its sign."""
    if metric.unit == "percent":
        return points(abs(difference))
    return format_amount(abs(difference), metric.unit)


def gap(metric: Metric, difference: float) -> str:
    """A difference with its sign, unless it is too small to show."""
    shown = size(metric, difference)
    return shown if shown == size(metric, 0) else ("+" if difference > 0 else "-") + shown


def gaps(metric: Metric, interval: tuple[float, float] | None) -> str | None:
    return interval and from_to(*(gap(metric, end) for end in interval))


def units(count: int) -> str:
    words = ngettext("{count:,} independent unit", "{count:,} independent units", count)
    return words.format(count=count)

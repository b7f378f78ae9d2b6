"""What the fields of blocks accept. Each function gives a value that can be drawn, or raises."""

import inspect
import math
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsFloat, TypeGuard, get_args

from niceeval_core.i18n import _
from niceeval_core.model.usage import Cost
from niceeval_core.results.runs import Attempt, EmptySlot, Slot
from niceeval_core.text.wording import money

_UNKNOWN = "—"
# What a format such as f"${x:.2f}" or f"{x:.0%}" makes of NaN or an infinity.
_FORMATTED_UNKNOWN = re.compile(r"[-+$ ]*(nan|inf) ?(%|m?s)?", re.IGNORECASE)
_LOCATOR = re.compile(r"@.*|[0-9A-Za-z]{13}", re.DOTALL)


def unexpected(wanted: str, given: object) -> TypeError:
    message = _("expected {wanted}, not {kind}")
    return TypeError(message.format(wanted=wanted, kind=type(given).__name__))


def as_float(value: object) -> float | None:
    """None unless it is one number, of Python's or of a library such as numpy."""
    if not hasattr(value, "__float__") or isinstance(value, str):
        return None
    try:
        return float(value)
    except TypeError:  # An array has the method too.
        return None


def is_unknown(value: object) -> bool:
    number = as_float(value)
    return value is None or (number is not None and not math.isfinite(number))


def finite(value: SupportsFloat | None) -> float | None:
    if value is None:
        return None
    if (number := as_float(value)) is None:
        raise unexpected(_("a number"), value)
    if not math.isfinite(number):
        return None
    return int(value) if isinstance(value, numbers.Integral) else number


def coordinate(value: SupportsFloat | None) -> float:
    """NaN if it is unknown."""
    number = finite(value)
    return math.nan if number is None else number


def interval(ends: Sequence[SupportsFloat | None] | None) -> tuple[float, float] | None:
    if ends is None:
        return None
    low, high = map(finite, _pair(ends, "interval=(low, high)"))
    return None if low is None or high is None else (min(low, high), max(low, high))


def text(value: object) -> str:
    if isinstance(value, str):
        return str(value)
    if is_unknown(value):
        return _UNKNOWN
    if isinstance(value, Cost):
        return money(value)
    if inspect.isroutine(value) or isinstance(value, Iterator):
        raise unexpected(_("text"), value)
    return str(value)


def label(value: object) -> str:
    """Text that may be left out."""
    return "" if value is None else text(value)


def headline(value: object) -> str:
    """The text of a number, which may have been formatted already."""
    shown = text(value)
    return _UNKNOWN if _FORMATTED_UNKNOWN.fullmatch(shown) else shown


def locator(value: Slot | str | None) -> str | None:
    if isinstance(value, Attempt):
        return value.locator
    if isinstance(value, EmptySlot) or is_unknown(value) or value == "":
        return None
    if not isinstance(value, str) or not _LOCATOR.fullmatch(value):
        raise ValueError(_("{text!r} is not a locator").format(text=value))
    return value


def sides(given: Sequence[Attempt | str] | None) -> tuple[str, str] | None:
    """The base and the candidate of a comparison."""
    if given is None:
        return None
    base, candidate = map(_side, _pair(given, "compares=(base, candidate)"))
    if base.startswith("@") != candidate.startswith("@"):
        raise ValueError(_("an attempt can be compared only with another attempt"))
    return base, candidate


def _side(given: object) -> str:
    if isinstance(given, Attempt):
        return given.locator
    # A Run is refused, since it does not say whether it stands for itself or for its experiment.
    if not isinstance(given, str) or not given:
        raise unexpected(_("an attempt, `run.experiment_id` or `run.id`"), given)
    return given


def _pair(given: object, example: str) -> list[Any]:
    both = list(given) if is_series(given) else []
    if len(both) != 2:
        message = _("expected two values, as in {example}, not {value!r:.60}")
        raise ValueError(message.format(example=example, value=given))
    return both


def is_series(value: object) -> TypeGuard[Iterable[Any]]:
    """Whether it holds several values in an order. Text is one value."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | set | frozenset)


def names(given: Iterable[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else list(map(label, given))


def listed(items: Iterable[Any], *kinds: type) -> list[Any]:
    wanted = ", ".join(each.__name__ for each in kinds)
    if not isinstance(items, Iterable):
        raise unexpected(_("a list of {kinds}").format(kinds=wanted), items)
    found = list(items)
    for kind in set(map(type, found)):
        if not issubclass(kind, kinds):
            raise unexpected(wanted, next(each for each in found if type(each) is kind))
    return found


def slots(given: Iterable[Slot]) -> Sequence[Slot]:
    found = listed(given, Attempt, EmptySlot)
    for slot in [each for each in found if isinstance(each, EmptySlot)]:
        is_placed = isinstance(slot.eval_id, str) and isinstance(slot.attempt, numbers.Integral)
        if not is_placed or slot.reason not in ("missing", "stale", "spared"):
            message = _("{slot!r} needs an eval's id, a number, and missing, stale or spared")
            raise ValueError(message.format(slot=slot))
    return found


def slots_by_name(columns: Mapping[str, Iterable[Slot]]) -> Mapping[str, Sequence[Slot]]:
    if not hasattr(columns, "items"):
        raise unexpected("{run.experiment_id: run.slots}", columns)
    return {text(name): slots(each) for name, each in columns.items()}


def one_of(choices: object) -> Any:
    """A validator for the values of a Literal."""

    def check(_block: object, field: Any, value: object) -> None:
        if value not in get_args(choices):
            message = _("{name} cannot be {value!r}; use one of: {names}")
            known = ", ".join(get_args(choices))
            raise ValueError(message.format(name=field.name, value=value, names=known))

    return check

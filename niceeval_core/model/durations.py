"""Times and lengths of time, as people type and read them."""

import math
import re
from datetime import UTC, datetime

from niceeval_core.i18n import _
from niceeval_core.model.rounding import rounded

_UNITS = (
    ("d|days?", 86_400.0),
    ("h|hrs?|hours?", 3600.0),
    ("m|mins?|minutes?", 60.0),
    ("s|secs?|seconds?", 1.0),
    ("ms", 0.001),
)
_NUMBER = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_WITH_UNITS = "".join(rf"(?:{_NUMBER}\s*(?:{names})\s*)?" for names, _seconds in _UNITS)


def parse_duration(text: str) -> float:
    """The seconds in "90", "90s", "5m", "1h 30m" or "30d".

    Raises:
        ValueError: It is not a positive, finite duration.
    """
    tidy = text.strip().lower()
    seconds = 0.0
    if re.fullmatch(_NUMBER, tidy):
        seconds = float(tidy)
    elif match := re.fullmatch(_WITH_UNITS, tidy):
        amounts = zip(match.groups("0"), _UNITS, strict=True)
        seconds = sum(float(amount) * unit for amount, (_names, unit) in amounts)
    if not 0 < seconds < math.inf:
        message = _("{text!r} is not a positive duration, such as 90, 90s, 5m or 1h30m")
        raise ValueError(message.format(text=text))
    return seconds


def format_duration(seconds: float) -> str:
    """One of 340ms, 4.2s, 5m 03s and 1h 02m."""
    # Rounding comes before the choice of unit, so that 59.97 is not shown as 60.0s.
    if (milliseconds := int(rounded(seconds * 1000))) < 1000:
        return f"{max(milliseconds, 0)}ms"
    if (tenths := rounded(seconds, 1)) < 60:
        return f"{tenths}s"
    if (whole := int(rounded(seconds))) < 3600:
        return f"{whole // 60}m {whole % 60:02}s"
    hours, minutes = divmod(int(rounded(seconds / 60)), 60)
    return f"{hours}h {minutes:02}m"


def timestamp(seconds: float) -> str:
    """Unix seconds as ISO 8601, in UTC."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def seconds_of(time: str | datetime) -> float:
    """A time as Unix seconds. One that names no zone is in UTC."""
    moment = time if isinstance(time, datetime) else datetime.fromisoformat(time)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

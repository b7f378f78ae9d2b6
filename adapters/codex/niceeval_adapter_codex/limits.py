"""When a plan's usage limit resets. Codex says so by the sandbox's clock, and names no zone."""

import re

from niceeval_core.extend import CliHome

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_RESET = re.compile(
    rf"(?<=ry again at )(?:(?P<month>{'|'.join(_MONTHS)}) (?P<day>\d\d?)\w\w, (?P<year>\d+) )?"
    r"(?P<hour>\d\d?):(?P<minute>\d\d) (?P<half>[AP]M)"
)
# BSD's way, then GNU's and BusyBox's. The zone is that of the moment, which may be in summer time.
_IN_FULL = """case $1 in *-*) at=$1;; *) at="$(date +%F) $1";; esac; format='+%F %H:%M %Z (UTC%z)'
date -j -f '%F %H:%M' "$at" "$format" 2>/dev/null || date -d "$at" "$format"
"""


async def with_zone(error: str, home: CliHome) -> str:
    """The error, with a date and a zone in its time of reset, if it has one."""
    if (reset := _RESET.search(error)) is None:
        return error
    argv = ("sh", "-c", _IN_FULL, "sh", _numeric(reset))
    said = (await home.sandbox.observed_by(None).run(*argv, env=home.env)).stdout.strip()
    return error.replace(reset[0], said or f"{reset[0]} in the sandbox's time zone")


def _numeric(reset: re.Match[str]) -> str:
    # Not strptime, which reads months and "PM" in the operator's language.
    hour = int(reset["hour"]) % 12 + (12 if reset["half"] == "PM" else 0)
    time = f"{hour:02}:{reset['minute']}"
    if not reset["day"]:
        return time
    month, day = _MONTHS.index(reset["month"]) + 1, int(reset["day"])
    return f"{reset['year']}-{month:02}-{day:02} {time}"

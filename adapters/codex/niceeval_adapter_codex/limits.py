"""A plan's usage limit: whether a thread has met it, and when it resets."""

import json
import re
from contextlib import suppress

from niceeval_adapter_codex.failures import is_used_up
from niceeval_core.extend import CliHome, json_fields as fields

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_RESET = re.compile(
    rf"(?<=ry again at )(?:(?P<month>{'|'.join(_MONTHS)}) (?P<day>\d\d?)\w\w, (?P<year>\d+) )?"
    r"(?P<hour>\d\d?):(?P<minute>\d\d) (?P<half>[AP]M)"
)
# BSD's way, then GNU's and BusyBox's. The zone is that of the moment, which may be in summer time.
_IN_FULL = """case $1 in *-*) at=$1;; *) at="$(date +%F) $1";; esac; format='+%F %H:%M %Z (UTC%z)'
date -j -f '%F %H:%M' "$at" "$format" 2>/dev/null || date -d "$at" "$format"
"""


def limit_met_in(rollout: bytes) -> str | None:
    """The error with which a usage limit ended a turn in these lines of a rollout, if one did."""
    for line in rollout.split(b"\n"):
        if b'"task_complete"' in line:
            with suppress(ValueError, RecursionError):
                payload = fields.mapping(fields.mapping(json.loads(line)).get("payload"))
                error = fields.text(fields.mapping(payload.get("error")).get("message"))
                if is_used_up(error):
                    return error
    return None


async def with_zone(error: str, home: CliHome) -> str:
    """The error, with a date and a zone in its time of reset, if it has one.

    Codex gives that time by the sandbox's clock, and names no zone.
    """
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

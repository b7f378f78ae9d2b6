"""Every limit on time, in seconds. Each is used through `scaled`."""

import math
import os

import niceeval_core as ne

SCALE_VARIABLE = "NICEEVAL_ZCODE_TIME_SCALE"

REQUEST = 15.0
READ = 5.0
CLOSE = 1.5
PROBE = 10.0
VERSION = 15.0
TREATMENTS = 120.0
BUSY = 5.0
BUSY_POLL = 0.1
VERDICT_GRACE = 2.0
FURTHER_TURN = 2.0
STOP_GRACE = 3.0
EXIT_GRACE = 1.0
TERM_GRACE = 5.0
ORPHAN_GRACE = 2.0
KILL = 30.0
SILENCE = 1800.0


def scaled(seconds: float) -> float:
    given = os.environ.get(SCALE_VARIABLE) or "1"
    try:
        scale = float(given)
    except ValueError:
        scale = math.nan
    if not 0 < scale < math.inf:
        raise ne.ConfigError(
            where=SCALE_VARIABLE,
            cause=f"{given!r} is not a number above 0",
            fix="give a factor, such as 3 for a slow machine",
        )
    return seconds * scale

"""The short names that attempts, runs and invocations go by."""

import hashlib
import json
import os
import random
import re
import time

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

_CROCKFORD = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_TO_CROCKFORD = bytes(_CROCKFORD[byte % 32] for byte in range(256))
_LOOKALIKES = str.maketrans("OIL", "011")
_LENGTH = 13
_LOCATOR = re.compile(f"@[{_CROCKFORD.decode()}]{{{_LENGTH}}}")
# Our own, since an eval may seed `random`. `os.urandom` would give up the GIL at each attempt.
_generator = random.Random()
os.register_at_fork(after_in_child=_generator.seed)


def new_locator() -> str:
    return "@" + _random_letters(_LENGTH)


def locator_for(key: object) -> str:
    """For an attempt from elsewhere that has none: every copy of it gets the same."""
    digest = hashlib.sha256(json.dumps(key).encode()).digest()
    return "@" + digest[:_LENGTH].translate(_TO_CROCKFORD).decode()


def new_id() -> str:
    """For a run or an invocation. These sort by time."""
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{_random_letters(8).lower()}"


def parse_locator(text: str) -> str:
    locator = text.strip().upper().translate(_LOOKALIKES)
    if not _LOCATOR.fullmatch(locator):
        raise ConfigError(
            where="",
            cause=_("{text!r} is not a locator").format(text=text),
            fix=_("a locator is `@` and 13 letters or digits, as `niceeval show` prints them"),
            code="malformed-locator",
        )
    return locator


def _random_letters(count: int) -> str:
    return _generator.randbytes(count).translate(_TO_CROCKFORD).decode()

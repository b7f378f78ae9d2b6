"""The tokens that open an attempt's door and its proxy."""

import secrets

SHORTEST_KEY = 8
"""A shorter key is a placeholder, and looking for it would find ordinary text."""
SHARED_HALF = secrets.token_hex(12)
"""The part of every token that is redacted. The rest opens nothing without it.

A secret of its own for each token would slow all redaction down as a long run goes on.
"""


def new_token() -> str:
    """Its own half is enough to keep one attempt or phase from guessing another's."""
    return f"niceeval-{SHARED_HALF}{secrets.token_hex(16)}"

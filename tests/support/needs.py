import os

import pytest


def missing(reason):
    """Skip for a newcomer who lacks something; fail in CI, which must have it."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)

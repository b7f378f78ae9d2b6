"""What a test does when the machine lacks a tool that it needs."""

import contextlib
import os
import sys

import pytest


def missing(reason):
    """Skip for a newcomer who lacks something; fail in CI, which must have it."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@contextlib.contextmanager
def outside_a_test():
    """Lets a script use `missing`: a skip leaves the block with its reason, and a failure exits."""
    try:
        yield
    except pytest.skip.Exception as skipped:
        print(f"SKIPPED: {skipped}")
    except pytest.fail.Exception as failed:
        sys.exit(f"FAILED: {failed}")

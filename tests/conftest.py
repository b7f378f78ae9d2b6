import functools
import gc
import signal
import sys

import cattrs.gen
import pytest
from hypothesis import HealthCheck, settings

from support.docker import engine  # noqa: F401
from support.projects import Project
from support.tiers import pytest_collection_modifyitems  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and the programs under test inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Each record that is opened has cattrs write the same converters, and compiling them is slow.
cattrs.gen.compile = functools.cache(compile)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Every worker of every run collects all the tests, so that is made cheap."""
    # With PYTHONDONTWRITEBYTECODE, as in many images, each would rewrite every assert anew.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    gc.disable()
    try:
        return (yield)
    finally:
        sys.dont_write_bytecode = before
        # What is loaded now stays to the end, so the collector need not walk it again and again.
        gc.freeze()
        gc.set_threshold(20_000)  # as the `niceeval` command has it
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    """pytest-trio replaces an async test's skip with one that has no reason. This puts it back."""
    try:
        return (yield)
    except pytest.skip.Exception as skipped:
        original = skipped.__context__
        while isinstance(original, BaseExceptionGroup):
            original = original.exceptions[0]
        if not skipped.msg and isinstance(original, pytest.skip.Exception):
            raise original from None
        raise


@pytest.fixture(autouse=True)
def no_width_of_the_developers_terminal(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")

import signal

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


@pytest.fixture(autouse=True)
def no_width_of_the_developers_terminal(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")

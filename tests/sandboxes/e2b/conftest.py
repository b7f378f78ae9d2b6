import os
import sys

import pytest

from niceeval_sandbox_e2b import E2BProvider
from support.e2b_standin import StandIn


@pytest.fixture
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("E2B_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def service(monkeypatch, clean_environment):
    """The stand-in, with every address of the SDK pointed at it."""
    if sys.platform != "linux":
        pytest.skip("the stand-in runs a Linux sandbox's commands on this machine")
    with StandIn() as standin:
        for name, value in standin.env.items():
            monkeypatch.setenv(name, value)
        yield standin


@pytest.fixture
def provider(service):
    return E2BProvider(creates_per_second=1000)

import os

import pytest

from support.claude_runs import Recorder


@pytest.fixture
def ctx():
    return Recorder()


@pytest.fixture(autouse=True)
def no_real_key(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE_", "AWS_", "GOOGLE_")):
            monkeypatch.delenv(name)

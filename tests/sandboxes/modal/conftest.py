import os
import shutil
import subprocess

import pytest

from niceeval_sandbox_modal import ModalProvider
from support import needs
from support.modal_containers import UNSHARE
from support.modal_standin import StandIn


@pytest.fixture(autouse=True)
def own_modal_settings(monkeypatch, tmp_path_factory):
    """The SDK is first imported inside a test, so it never sees the settings of whoever runs it."""
    for name in list(os.environ):
        if name.startswith("MODAL_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def modal_server(tmp_path_factory):
    has_tools = shutil.which("unshare") and shutil.which("nsenter")
    if not has_tools or subprocess.run([*UNSHARE, "true"]).returncode:
        needs.missing("the Modal stand-in needs Linux namespaces, unshare and nsenter")
    server = StandIn(tmp_path_factory.mktemp("modal"))
    yield server
    server.close()


@pytest.fixture
def standin(modal_server, own_modal_settings, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in modal_server.env.items():
        monkeypatch.setenv(name, value)
    yield modal_server
    modal_server.reset()


@pytest.fixture
def provider(standin):
    return ModalProvider(creates_per_second=1000)

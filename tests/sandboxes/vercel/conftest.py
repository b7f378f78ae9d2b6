import functools
import os
import shutil
import subprocess

import pytest

from niceeval_sandbox_vercel import VercelProvider
from support import needs
from support.modal_containers import UNSHARE
from support.vercel_standin import StandIn


@functools.cache
def has_namespaces():
    has_tools = shutil.which("unshare") and shutil.which("nsenter")
    return has_tools and not subprocess.run([*UNSHARE, "true"]).returncode


@pytest.fixture
def service(monkeypatch, tmp_path_factory):
    """The stand-in, with its credentials in place of those of whoever runs the tests."""
    if not has_namespaces():
        needs.missing("the Vercel stand-in needs Linux namespaces, unshare and nsenter")
    for name in list(os.environ):
        if name.startswith("VERCEL") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with StandIn(tmp_path_factory.mktemp("vercel")) as standin:
        for name, value in standin.env.items():
            monkeypatch.setenv(name, value)
        yield standin


@pytest.fixture
def provider(service):
    return VercelProvider(api_url=service.url)

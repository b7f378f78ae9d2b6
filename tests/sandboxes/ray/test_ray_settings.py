"""What is settled before Ray is imported. Nothing here may connect."""

import subprocess
import sys
import threading
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import trio

import niceeval_core as ne
from niceeval_core.builtin.local import LocalProvider
from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_ray import cluster
from support.queueing import waits_untimed


def provider(**settings):
    return ne.get_sandbox("ray", **{"inner": "local", **settings}).provider


class Limited(LocalProvider):
    inputs = ()

    def identity(self):
        return {"kernel": "6"}

    def secrets(self):
        return ["a-dummy-key"]

    def check_spec(self, spec):
        if (spec.memory_mb or 6) < 6:
            raise ne.ConfigError(where="", cause="too little memory", fix="ask for more")


def test_making_the_provider_does_not_import_ray():
    script = "import sys, niceeval_core as ne; ne.get_sandbox('ray', inner='local'); "

    loaded = subprocess.check_output([sys.executable, "-c", script + "print(*sys.modules)"])

    assert b"niceeval_sandbox_ray" in loaded.split()
    assert b"ray" not in loaded.split()


@pytest.mark.parametrize(
    "address", ["local", "", "head", "ray://head:10001", "head:70000", "head:6379\n", 6379]
)
def test_an_address_that_is_not_an_existing_cluster_is_refused(address):
    with pytest.raises(ne.ConfigError, match="HOST:PORT"):
        provider(address=address)


@pytest.mark.parametrize("inner", [None, 3, ne.Layer(image="a"), LocalProvider])
def test_inner_must_name_a_provider(inner):
    with pytest.raises(ne.ConfigError, match="needs `inner`"):
        provider(inner=inner)


def test_ray_cannot_be_its_own_inner_provider():
    for inner in ("ray", ne.get_sandbox("ray", inner="local")):
        with pytest.raises(ne.ConfigError, match="ray itself"):
            provider(inner=inner)


def test_an_environment_or_steps_on_inner_are_refused_by_name():
    inner = ne.get_sandbox("local", image="a", network=False, env={"A": "1"}).setup("true")

    with pytest.raises(ne.ConfigError, match=r"not image=, env=, network=, \.setup\(\)"):
        provider(inner=inner)


def test_an_inner_provider_that_cannot_reach_the_nodes_is_refused():
    locked, reading = Limited(), Limited()
    locked.lock, reading.inputs = threading.Lock(), ["compose.yaml"]

    with pytest.raises(ne.ConfigError, match="Limited cannot be sent"):
        provider(inner=locked)
    with pytest.raises(ne.ConfigError, match=r"nodes lack: compose\.yaml"):
        provider(inner=reading).check_spec(SandboxSpec())


def test_the_inner_provider_decides_on_all_but_sizes_that_it_never_takes():
    provider().check_spec(SandboxSpec(cpus=2, memory_mb=1))

    with pytest.raises(ne.ConfigError, match=r"cannot honour image=\n"):
        provider().check_spec(SandboxSpec(image="a", cpus=2))
    with pytest.raises(ne.ConfigError, match="too little memory"):
        provider(inner=Limited()).check_spec(SandboxSpec(memory_mb=1))


def test_identity_and_secrets_are_the_inner_providers_and_the_address_is_in_neither():
    made = provider(inner=Limited(), address="head:6379")

    assert made.identity() == {"inner": "Limited", "settings": {"kernel": "6"}}
    assert made.secrets() == ["a-dummy-key"]


async def test_waiting_for_a_nodes_image_is_not_timed(monkeypatch):
    node = SimpleNamespace(call=lambda *request: trio.sleep_forever())
    for name, answer in {"join": None, "reserve": "its-id", "node": node}.items():
        monkeypatch.setattr(cluster, name, AsyncMock(return_value=answer))

    assert await waits_untimed(provider(inner=Limited()).create, "a", SandboxSpec(image="a"), {})

"""Each provider honours what an eval's layer asks for, or refuses it before the run."""

import pytest

import niceeval_core as ne
from niceeval_core.planning.environments import _environment

SETTINGS = {"docker": {}, "e2b": {}, "modal": {}, "ray": {"inner": "docker"}}


def environment(name, **asked):
    named = ne.get_sandbox(name, image="a", **SETTINGS[name])
    return _environment(named, [named, ne.Layer(**asked)], ne.CommandAgent(["true"]))


@pytest.mark.parametrize("name", ["e2b", "modal", "ray"])
def test_a_setting_of_dockers_is_refused_if_required_and_left_out_if_preferred(name):
    with pytest.raises(ne.ConfigError, match="cannot honour image_defaults=True"):
        environment(name, requires={"image_defaults": True})
    assert environment(name, prefers={"image_defaults": True}).provider_settings == SETTINGS[name]


@pytest.mark.parametrize("how", ["requires", "prefers"])
def test_docker_takes_its_own_setting_either_way(how):
    provider = environment("docker", **{how: {"image_defaults": True}}).provider
    assert provider.identity() == {"image_defaults": True}


def test_only_e2b_refuses_a_number_for_the_agents_user():
    for name in ("docker", "modal", "ray"):
        assert environment(name, agent_user="1000").for_agent["agent_user"] == "1000"
    with pytest.raises(ne.ConfigError, match="cannot run as user='1000'"):
        environment("e2b", agent_user="1000")

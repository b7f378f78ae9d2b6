"""The conformance kit, on the real programs, in containers that have no network."""

import json

import pytest

import niceeval_core as ne
from niceeval_core.extend import SandboxSpec
from niceeval_testkit import ADAPTER_CHECKS, ContractError
from support import ready_agents

# Left alone, these wait for minutes on a rate limit, and Gemini stops the kit's repetitive reply.
SETTINGS = {
    "gemini": {"general": {"maxAttempts": 2}, "model": {"disableLoopDetection": True}},
    "qwen": {"model": {"generationConfig": {"maxRetries": 0}}},
}


@pytest.fixture(params=ready_agents.NAMES)
def name(request):
    return request.param


@pytest.fixture
def image(engine, name):
    return ready_agents.image_with(engine, name)


@pytest.mark.slow
@pytest.mark.parametrize("check", ADAPTER_CHECKS, ids=lambda check: check.name)
async def test_a_ready_agent_conforms(name, image, check, tmp_path):
    settings = {"env": {"KIMI_LOOP_MAX_ATTEMPTS_PER_STEP": "2"}} if name == "kimi" else {}
    if name in SETTINGS:
        settings["settings_file"] = tmp_path / "settings.json"
        settings["settings_file"].write_text(json.dumps(SETTINGS[name]))

    def make(url, key, skills=()):
        url = url if name == "gemini" else f"{url}/v1"
        return ne.get_adapter(name, base_url=url, api_key=key, skills=skills, **settings)

    run = check.run(
        make,
        shell=lambda script: ready_agents.shell(name, script),
        provider=ne.get_sandbox("docker").provider,
        spec=SandboxSpec(image=image, network=False),
        timeout=240,
    )
    if name in ("kimi", "qwen") and "dropped_connection" in check.name:
        # A known failure: they have the model go on from the half, and a scripted one starts anew.
        with pytest.raises(ContractError, match=r"got \('completed', 'dropped-\w+whole-"):
            await run
    else:
        assert await run

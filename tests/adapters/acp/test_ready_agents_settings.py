"""What the ready agents refuse before any program runs, and how a skill's description is read."""

import pytest

import niceeval_core as ne
from niceeval_adapter_acp.skills import description_in
from niceeval_core.extend import SandboxError
from niceeval_testkit.adapter_checks.attempts import Context, Log
from support.cli_agents import opened


@pytest.mark.parametrize(
    ("front", "description"),
    [
        ("description: Tidies: lists. # short\nname: a", "Tidies: lists."),
        ("description: |2\r\n  One,\r\n\r\n  two.\r\nname: a", "One, two."),
        ('description: "One.\\nTwo."', '"One.'),
        ("name: a", ""),
        ("description: Deploys.\ndisable-model-invocation: true", None),
    ],
)
def test_a_description_is_read_as_far_as_all_agents_agree(front, description):
    assert description_in(f"---\n{front}\n---\ndescription: The body.\n") == description


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("opencode", "OPENCODE_CONFIG_CONTENT"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL"),
        ("qwen", "OPENAI_BASE_URL"),
        ("kimi", "KIMI_MODEL_BASE_URL"),
        ("copilot", "COPILOT_PROVIDER_BASE_URL"),
    ],
)
def test_env_cannot_lead_past_the_gateway(name, variable):
    with pytest.raises(ne.ConfigError, match=f"env cannot set {variable}"):
        ne.get_adapter(name, env={variable: "http://127.0.0.1:9"})


@pytest.mark.parametrize(
    ("model", "effort", "said"),
    [(None, None, "needs the name of a model"), ("m", "high", "cannot be given a reasoning")],
)
async def test_a_model_or_an_effort_that_would_be_lost_halts_the_run(model, effort, said):
    ctx = Context(Log(), model, 0)
    ctx.reasoning_effort = effort

    with pytest.raises(ne.ExperimentFatalError, match=said):
        await ne.get_adapter("gemini", api_key="dummy").preflight(ctx)


async def test_a_settings_file_must_be_an_object_and_its_tokens_are_secrets(tmp_path):
    file = tmp_path / "settings.json"
    agent = ne.get_adapter("qwen", api_key="dummy", settings_file=file)
    file.write_text('{"env": {"DOCS_TOKEN": "dummy-docs-token"}}')
    assert "dummy-docs-token" in agent.secrets()

    file.write_text("[]")
    with pytest.raises(ne.ConfigError, match="one JSON object"):
        await agent.preflight(Context(Log(), "m", 0))


async def test_a_node_that_is_too_old_is_named_before_anything_is_fetched(tmp_path):
    (tmp_path / "node").write_text("#!/bin/sh\necho v22.9.0\n")
    (tmp_path / "node").chmod(0o755)
    agent = ne.get_adapter("kimi", api_key="dummy", path_prepend=[tmp_path], gateway=False)

    with pytest.raises(SandboxError, match=r"22\.19 or newer, and the sandbox has 22\.9\.0"):
        async with opened(agent, Context(Log(), "m", 0)):
            pass

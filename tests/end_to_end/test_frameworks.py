"""The example that wraps three frameworks, with the real libraries and a scripted model."""

import json
import shutil
import subprocess

import pytest

from niceeval_testkit import Call, Conversation, HttpError, ScriptedModel
from niceeval_testkit.files import load_scripts
from support.environments import with_frameworks
from support.projects import CHECKOUT, Invocation, Project

EXAMPLE = CHECKOUT / "docs/examples/frameworks"
EXPERIMENTS = ["with_langgraph", "with_openai_agents", "with_pydantic_ai"]
QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
}


@pytest.fixture(scope="module")
def niceeval():
    return with_frameworks() / "niceeval"


@pytest.fixture
def example(tmp_path):
    left_out = shutil.ignore_patterns(".niceeval", ".env", ".venv", "__pycache__")
    return Project(shutil.copytree(EXAMPLE, tmp_path / "frameworks", ignore=left_out))


def run(niceeval, example, model, *args):
    env = example.env | QUIET | {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "dummy"}
    command = [niceeval, "exp", "--json", *args]
    done = subprocess.run(command, cwd=example.root, env=env, capture_output=True, text=True)
    assert '"receipt"' in done.stdout, done.stdout + done.stderr
    return Invocation(done.stdout)


def tokens(usage):
    return usage["inputTokens"], usage["cacheReadTokens"], usage["outputTokens"]


def test_one_eval_passes_on_each_framework_with_the_servers_usage(niceeval, example):
    with ScriptedModel(*load_scripts(EXAMPLE / "script.json")) as model:
        ran = run(niceeval, example, model, "--attempts=2")
        again = run(niceeval, example, model, "--attempts=2")

    assert [each["verdict"] for each in ran.finished] == ["passed"] * 6, json.dumps(ran.finished)
    assert sorted({each["experimentId"] for each in ran.finished}) == EXPERIMENTS
    assert again.counts["carried"] == 6
    served = model.usage.input_tokens, model.usage.cache_read_tokens, model.usage.output_tokens
    for attempt in ran.finished:
        shown = example.json("show", attempt["locator"])
        assert tuple(6 * amount for amount in tokens(shown["usage"])) == served
        kinds = [event["type"] for event in shown["events"] if event.get("role") != "user"]
        assert kinds == ["tool_call", "tool_result", "message"] * 2


def test_a_provider_error_is_errored_and_keeps_the_calls_and_usage_before_it(niceeval, example):
    script = Conversation(Call("get_weather", {"city": "Beijing"}), HttpError(400, "no such luck"))
    with ScriptedModel(script) as model:
        ran = run(niceeval, example, model)

    assert [each["verdict"] for each in ran.finished] == ["errored"] * 3
    for attempt in ran.finished:
        shown = example.json("show", attempt["locator"])
        assert "no such luck" in shown["error"]["message"]
        assert {"tool_call", "tool_result"} <= {event["type"] for event in shown["events"]}
        assert tokens(shown["usage"]) == (100, 1000, 20)

"""The real Claude Code, through `niceeval exp`, against a scripted model that refuses it."""

import pytest

import niceeval_core as ne
from niceeval_adapter_claude_code import ClaudeCode
from niceeval_testkit import Call, Conversation, HttpError, Queue, ScriptedModel
from support.claude import claude_binary

SHELL = Call("Bash", {"command": "true"})
RETRIES = """
from contextlib import nullcontext

class Retries:
    def open(self):
        return nullcontext(self.report)

    async def report(self, event):
        if event.type == "attempt.retrying":
            with open("../retries", "a") as file:
                print(event.reason, event.delay_seconds, file=file)
"""


def run(project, script, *args, code=0, sends=1, retries=None):
    env = {} if retries is None else {"CLAUDE_CODE_MAX_RETRIES": str(retries)}
    project.write("_retries.py", RETRIES)
    project.write("../retries", "")
    project.module(
        "experiments/claude.py",
        f"""
        agent = ne.get_adapter("claude-code", executable={claude_binary()!r}, env={env})
        from _retries import Retries
        experiment = ne.Experiment(
            agent=agent, sandbox="local", model="claude-sonnet-4-6", reporters=[Retries()]
        )
        """,
    )
    project.module(
        "evals/eval.py",
        f"""
        @ne.evaluation
        async def talks(t):
            for _ in range({sends}):
                assert (await t.send("Only once.")).message == "Done."
            t.not_called_tool("write")
        """,
    )
    with ScriptedModel(script) as model:
        keys = {"ANTHROPIC_API_KEY": model.api_key, "ANTHROPIC_BASE_URL": model.url}
        return project.exp(*args, "--timeout", 100, code=code, env=keys), model.requests


def test_a_rate_limit_and_then_success_passes_with_clean_events(project):
    ran, requests = run(project, Queue(HttpError(429, retry_after_seconds=2), "Done."))

    reason, delay_seconds = project.read("../retries").split()
    assert reason == "rate_limit"
    assert float(delay_seconds) >= 2
    assert [request.prompt.count("Only once.") for request in requests] == [1, 1]
    shown = project.json("show", ran.finished[0]["locator"])
    assert {event["type"] for event in shown["events"]} == {"message"}
    assert (len(shown["turns"]), shown["costIsPartial"]) == (1, False)


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refused_key_or_model_halts_the_experiment_at_once(project, status):
    script = Conversation(HttpError(status))
    ran, requests = run(project, script, "--attempts", 5, "--max-concurrency", 1, code=1)

    assert (ran.counts["errored"], ran.counts["unstarted"]) == (1, 4)
    assert f"HTTP {status}" in ran.finished[0]["error"]["message"]
    assert "dispatch-halted" in [each["code"] for each in ran.diagnostics]
    assert len(requests) < 4


def test_an_error_after_a_tool_call_is_errored_and_not_sent_again(project):
    ran, requests = run(project, Conversation(SHELL, HttpError(429)), code=1, retries=0)

    assert (ran.verdicts, len(requests)) == ({"talks": "errored"}, 2)
    assert project.read("../retries") == ""


def test_the_cli_itself_retries_in_mid_turn_and_in_a_later_turn(project):
    script = Queue(SHELL, HttpError(529), "Done.", HttpError(500), "Done.")
    _ran, requests = run(project, script, sends=2)

    assert (len(requests), project.read("../retries")) == (5, "")


def test_what_the_cli_gave_up_on_is_not_retried_again(project):
    script = Queue("Done.", HttpError(429), HttpError(429), "Done.")
    ran, requests = run(project, script, code=1, sends=2, retries=1)

    assert "already retried" in ran.finished[0]["error"]["message"]
    assert len(requests) == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((f"HTTP {status}: no", (True, "attempt")) for status in (429, 500, 502, 503, 529)),
        *((f"HTTP {status}: no", (False, "experiment")) for status in (401, 403, 404)),
        ("HTTP 400: Credit balance is too low", (False, "experiment")),
        ("HTTP 400: You have reached your specified API usage limits", (False, "experiment")),
        ("HTTP 400: the page said HTTP 401: no", None),
        ("Claude Code exited with code 3 before its result", None),
    ],
)
def test_a_failure_is_classified_by_its_status(text, expected):
    found = ClaudeCode().classify(ne.Failure(text=text, phase="agent.run"))
    assert (found and (found.retryable, found.scope)) == expected


def test_a_model_that_never_answers_is_named_before_the_cli_gives_up(project):
    with ScriptedModel(Conversation("Done.")) as model:
        keys = {"ANTHROPIC_API_KEY": model.api_key, "ANTHROPIC_BASE_URL": model.url}
    settings = f"executable={claude_binary()!r}, env={{'CLAUDE_CODE_MAX_RETRIES': '2'}}"
    project.module(
        "experiments/claude.py",
        f"experiment = ne.Experiment(agent=ne.get_adapter('claude-code', {settings}), "
        "sandbox='local')",
    )
    project.module("evals/eval.py", "@ne.evaluation\nasync def talks(t): await t.send('Hi.')")

    ran = project.exp("--timeout", 60, code=1, env=keys)

    assert [each["code"] for each in ran.diagnostics].count("model-unreachable") == 1

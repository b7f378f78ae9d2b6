"""Real runs of `niceeval exp` against a real model: `make live`. The README beside it has more.

A test asserts only what must hold whatever the model says. It compares what niceeval stored with
the meter's account of the same replies, and skips what the endpoint or the model could not show.
"""

import contextlib
import json

import pytest
from live import meter as meters, services

from support import bub
from support.claude import claude_binary
from support.codex import codex_binary
from support.projects import Invocation

pytestmark = pytest.mark.timeout(3600)

# The lowest limit on a reply that OpenAI's Responses API accepts.
FEW_TOKENS = 16
AGENTS_REPLY = "Which city are you asking about?"
ONE_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "description": "The weather in a city", "parameters": ONE_CITY}
# An eval must check something. The tests themselves check the rest, in what was stored.
EVAL = """
@ne.evaluation
async def live(t):
    {body}
    t.check(True, equals(True))
"""
IMPORTS = """
import os
from niceeval_gateway import Gateway
from niceeval_judge import closed_qa, rubric, simulated_user
"""
# For each CLI and API: the prefix of the model's name, and a prompt that asks for a shell command.
CLIS = {
    ("bub", "chat"): ("openai:", "Call the tool bash with the command pwd."),
    ("bub", "messages"): ("anthropic:", "Call the tool bash with the command pwd."),
    ("codex", "responses"): ("", "Call the tool exec_command with the cmd pwd."),
    ("claude-code", "messages"): ("", "Call the tool Bash with the command pwd."),
}
# Their own system prompts have thousands of tokens, which take a small machine minutes to read.
SETTINGS = {
    "bub": {"max_turns": 2},
    "codex": {"settings_file": "codex.toml"},
    "claude-code": {"max_turns": 2, "env": {"CLAUDE_CODE_SIMPLE": "1"}},
}
EXECUTABLES = {"bub": bub.executable, "codex": codex_binary, "claude-code": claude_binary}

openai_apis = pytest.mark.parametrize("api", ["chat", "responses"])
judge_apis = pytest.mark.parametrize("api", ["chat", "messages"])
streamed_or_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
every_cli = pytest.mark.parametrize(("cli", "api"), CLIS)
gated_or_not = pytest.mark.parametrize("gated", [False, True], ids=["direct", "gateway"])


@pytest.fixture(scope="session")
def meter(pytestconfig):
    capture = pytestconfig.pluginmanager.getplugin("capturemanager")
    with contextlib.ExitStack() as stack:
        with capture.global_and_fixture_disabled():  # the first set-up takes minutes, and says so
            service = services.from_settings() or stack.enter_context(services.llama_cpp())
        meter = stack.enter_context(meters.running(service))
        yield meter
    with capture.global_and_fixture_disabled():
        print(f"\n{service.model}: {len(meter.all_replies)} requests, {meter.all_tokens:,} tokens")


@pytest.fixture
def live(project, meter, api):
    if api not in meter.service.apis:
        pytest.skip(f"LIVE_APIS does not have {api}")
    meter.reset()
    yield LiveProject(project, meter, api)
    for file in project.root.rglob("*"):
        assert file.is_dir() or meters.KEY.encode() not in file.read_bytes(), f"{file} has the key"


class LiveProject:
    """A project with one experiment and one eval, which reach the model through one API."""

    def __init__(self, project, meter, api):
        self.project, self.meter, self.api = project, meter, api
        self.service = meter.service
        project.env["MODEL_API_KEY"] = meters.KEY

    @property
    def replies(self):
        return [reply for reply in self.meter.replies if reply.status == 200]

    def use_http(self, more="", **settings):
        settings |= {"url": f"{self.meter.url}/v1", "protocol": f"openai-{self.api}"}
        self._use_adapter("http", settings | {"version": "1"}, self.service.model, more=more)

    def use_cli(self, cli, gated):
        prefix, _prompt = CLIS[cli, self.api]
        url = self.meter.url if self.api == "messages" else f"{self.meter.url}/v1"
        settings = {"executable": EXECUTABLES[cli](), "base_url": url}
        settings |= SETTINGS[cli]
        self.project.write("codex.toml", 'instructions = "You are a coding agent."')
        options = f'sandbox="local", plugins=[{"Gateway()" if gated else ""}]'
        self._use_adapter(cli, settings, prefix + self.service.model, options=options)

    def use_judge(self):
        """The model is the judge and the simulated user, and a function is the agent."""
        path = "/v1/messages" if self.api == "messages" else "/v1"
        judge = {"model": self.service.model, "base_url": self.meter.url + path}
        judge |= {"api_key_env": "MODEL_API_KEY", "timeout": 1800}
        self._use(f"agent=ne.agent(lambda prompt: {AGENTS_REPLY!r}), judge={judge}")

    def _use_adapter(self, name, settings, model, more="", options=""):
        key = 'api_key=os.environ["MODEL_API_KEY"]'
        agent = f"ne.get_adapter({name!r}, {key}, **{settings}, {more})"
        self._use(f"agent={agent}, model={model!r}, {options}")

    def _use(self, arguments):
        self.project.module(
            "experiments/live.py", f"{IMPORTS}experiment = ne.Experiment({arguments})"
        )

    def run(self, *lines):
        """Run an eval with these lines, and return the stored attempt."""
        (finished,) = self.exp(*lines).finished
        return self.project.json("show", finished["locator"])

    def exp(self, *lines, attempts=1):
        if lines:
            body = "\n    ".join(lines)
            self.project.module("evals/eval_live.py", IMPORTS + EVAL.format(body=body))
        options = ("--timeout", "50m", "--attempts", attempts, "--max-concurrency", 1)
        # Not `project.exp`, whose time-out is for a scripted model.
        with self.project.start("exp", "--json", *options) as process:
            try:
                out, err = process.communicate()
            finally:
                process.terminate()
        print(out, err, *self.meter.replies, sep="\n")
        assert meters.KEY not in out + err
        return Invocation(out)

    def text_past_the_context(self):
        """As Python source. A service bills a prompt that fits, so the window is never guessed."""
        if self.service.context_tokens is None:
            pytest.skip("LIVE_CONTEXT does not give the model's context window")
        return f'"a " * {self.service.context_tokens + 100}'

    def assert_tokens_are_the_servers(self, usage, replies=None):
        replies = self.replies if replies is None else replies
        inputs = ("inputTokens", "cacheReadTokens", "cacheWriteTokens")
        stored = {
            "input": sum(usage[name] or 0 for name in inputs),
            "cached": usage["cacheReadTokens"] or 0,
            "output": usage["outputTokens"],
        }
        assert stored["input"] > 0
        assert stored == {
            "input": sum(reply.input_tokens for reply in replies),
            "cached": sum(reply.cached_tokens for reply in replies),
            "output": sum(reply.output_tokens for reply in replies),
        }

    def assert_calls_are_the_servers(self, attempt):
        called = [name for reply in self.replies for name in reply.tools_called]
        assert [call["name"] for call in events(attempt, "tool_call")] == called

    def assert_a_second_run_asks_nothing(self):
        before = len(self.meter.replies)
        assert self.exp().counts["carried"] == 1
        assert len(self.meter.replies) == before

    def assert_a_wrong_key_halts_the_experiment(self, *lines):
        if not self.service.key:
            pytest.skip("the endpoint takes no key")
        self.project.env["MODEL_API_KEY"] = "a-wrong-dummy-key"
        run = self.exp(*lines, attempts=3)
        assert run.receipt["completion"] == "incomplete"
        assert run.counts["errored"] + run.counts["unstarted"] == 3
        assert run.counts["unstarted"] >= 2
        assert self.meter.replies
        assert not self.replies


def events(attempt, kind):
    return [event for event in attempt["events"] if event["type"] == kind]


def outcome(attempt):
    """The verdict, and the status of each turn."""
    return attempt["verdict"], [turn["status"] for turn in attempt["turns"]]


def json_object(text):
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return None


@openai_apis
@streamed_or_not
def test_http_stores_the_servers_text_and_tokens_for_each_turn(live, stream):
    live.use_http(stream=stream)

    attempt = live.run('await t.send("Say hello.")', 'await t.send("Say it again.")')

    assert attempt["verdict"] == "passed"
    for turn, reply in zip(attempt["turns"], live.replies, strict=True):
        assert turn["message"] == reply.text
        live.assert_tokens_are_the_servers(turn["usage"], [reply])
    live.assert_tokens_are_the_servers(attempt["usage"])
    first, second = live.replies
    assert second.input_tokens > first.input_tokens, "the history was not sent"
    live.assert_a_second_run_asks_nothing()


@openai_apis
def test_http_gets_a_schema_to_the_model(live):
    live.use_http()

    attempt = live.run(f'await t.send("In a word, which city has the Louvre?", schema={ONE_CITY})')

    assert attempt["verdict"] in ("passed", "failed")
    objects = [json_object(reply.text) for reply in live.replies]
    if objects[-1] in ({"city": "Paris"}, {"city": "Rome"}):
        assert attempt["verdict"] == "passed"
    if objects[0] is None and len(objects) > 1:
        assert "schema-ignored" in [each["code"] for each in attempt["diagnostics"]]
    live.assert_tokens_are_the_servers(attempt["usage"])


def offer_the_weather(live, stream, **body):
    declared = {"function": WEATHER} if live.api == "chat" else WEATHER
    body |= {"tools": [{"type": "function", **declared}], "tool_choice": "required"}
    live.use_http('tools={"weather": lambda input: "Sunny"}', stream=stream, body=body, max_turns=2)


@openai_apis
@streamed_or_not
def test_http_answers_a_tool_call(live, stream):
    offer_the_weather(live, stream)

    attempt = live.run('await t.send("Call the tool weather with the city Paris.")')

    assert attempt["verdict"] == "passed"
    live.assert_calls_are_the_servers(attempt)
    live.assert_tokens_are_the_servers(attempt["usage"])
    if "weather" not in live.replies[0].tools_called:
        pytest.skip("the model did not call the tool")
    assert events(attempt, "tool_result")[0]["output"] == "Sunny"
    assert len(live.replies) == 2


@openai_apis
@streamed_or_not
def test_http_stops_at_the_limit_of_a_reply_and_runs_no_half_of_a_call(live, stream):
    limit = "max_completion_tokens" if live.api == "chat" else "max_output_tokens"
    offer_the_weather(live, stream, **{limit: FEW_TOKENS})

    attempt = live.run('await t.send("Call the tool weather with the city Paris.")')

    reply = live.replies[0]
    if not (reply.says_it_was_cut or reply.output_tokens == FEW_TOKENS):
        pytest.skip("the reply ended before the limit")
    assert outcome(attempt) == ("passed", ["stopped"])
    assert events(attempt, "tool_result") == []
    live.assert_tokens_are_the_servers(attempt["usage"])


@openai_apis
def test_http_stops_at_a_prompt_past_the_context(live):
    live.use_http()

    attempt = live.run(f"await t.send({live.text_past_the_context()})")

    assert outcome(attempt) == ("passed", ["stopped"])


@openai_apis
def test_http_halts_at_a_wrong_key(live):
    live.use_http()

    live.assert_a_wrong_key_halts_the_experiment('await t.send("Hello.")')


@judge_apis
def test_the_judges_grades_are_read(live):
    live.use_judge()
    scores = {"yes": 1, "no": 0, "all": 1, "most": 0.75, "half": 0.5, "little": 0.25, "none": 0}

    attempt = live.run(
        'turn = await t.send("Where is Paris?")',
        'await t.judge(turn, closed_qa("Does it ask a question?"), optional=True)',
        'await t.judge(turn, rubric("It asks a question."), optional=True)',
    )

    _check_before_the_run, *replies = live.replies
    live.assert_tokens_are_the_servers(attempt["judgeUsage"], replies)
    grades = [(json_object(reply.text) or {}).get("grade") for reply in replies]
    for check, reply, grade in zip(attempt["checks"][:2], replies, grades, strict=True):
        if reply.says_it_was_cut or "{" not in reply.text:
            assert check["outcome"] == "unavailable"
        elif grade in scores:
            assert check["value"] == scores[grade]
    live.assert_a_second_run_asks_nothing()
    if not scores.keys() & grades:
        pytest.skip("no reply was the JSON that was asked for: the server may ignore schemas")


@judge_apis
def test_a_grade_that_is_cut_off_is_unavailable(live):
    live.use_judge()
    live.meter.longest_reply_tokens = 4

    attempt = live.run('await t.judge("Paris", closed_qa("Is it a city?"), at_least=1)')

    if not live.replies[-1].says_it_was_cut:
        pytest.skip("the reply ended before the limit")
    assert (attempt["verdict"], attempt["checks"][0]["outcome"]) == ("errored", "unavailable")


@judge_apis
def test_a_subject_past_the_judges_context_is_not_graded(live):
    live.use_judge()
    subject = live.text_past_the_context()

    attempt = live.run(f'await t.judge({subject}, closed_qa("Is it short?"), at_least=1)')

    assert (attempt["verdict"], attempt["checks"][0]["outcome"]) == ("errored", "unavailable")


@judge_apis
def test_the_judge_halts_at_a_wrong_key(live):
    live.use_judge()

    live.assert_a_wrong_key_halts_the_experiment(
        'await t.judge("Paris", closed_qa("Is it a city?"), at_least=1)'
    )


@judge_apis
def test_the_simulated_user_says_what_the_model_wrote(live):
    live.use_judge()

    attempt = live.run(
        'await t.send("Hello.")',  # given the first word, a small model recites its instructions
        'await t.converse(simulated_user(goal="Learn where Paris is."), max_turns=2)',
    )

    live.assert_tokens_are_the_servers(attempt["userUsage"])
    whole = [reply.text for reply in live.replies if not reply.says_it_was_cut]
    for turn in attempt["turns"][1:]:
        assert any(turn["prompt"] in text for text in whole)
    if len(whole) < len(live.replies) and attempt["verdict"] == "errored":
        assert attempt["error"]["code"] == "user-failed"
        pytest.skip("the model did not end its message within the limit")
    assert attempt["verdict"] == "passed"
    live.assert_a_second_run_asks_nothing()


@every_cli
@gated_or_not
def test_a_cli_stores_the_servers_calls_and_tokens(live, cli, gated):
    live.use_cli(cli, gated)
    _prefix, prompt = CLIS[cli, live.api]

    attempt = live.run(f"await t.send({prompt!r})", 'await t.send("Say hello.")')

    assert attempt["verdict"] == "passed"
    live.assert_tokens_are_the_servers(attempt["usage"])
    live.assert_calls_are_the_servers(attempt)
    live.assert_a_second_run_asks_nothing()


@every_cli
def test_a_cli_stops_at_the_limit_of_a_reply(live, cli):
    live.use_cli(cli, gated=False)
    live.meter.longest_reply_tokens = FEW_TOKENS

    attempt = live.run('await t.send("Write a long story about Paris.")')

    assert attempt["verdict"] == "passed"
    if not live.replies[-1].says_it_was_cut:
        pytest.skip("the server did not say that it cut the reply")
    assert outcome(attempt) == ("passed", ["stopped"])


@every_cli
@gated_or_not
def test_a_cli_stops_at_a_prompt_past_the_context(live, cli, gated):
    live.use_cli(cli, gated)

    attempt = live.run(f"await t.send({live.text_past_the_context()})")

    if live.replies:
        pytest.skip("the CLI shortened the prompt")
    assert outcome(attempt) == ("passed", ["stopped"])


@every_cli
@gated_or_not
def test_a_cli_halts_at_a_wrong_key(live, cli, gated):
    live.use_cli(cli, gated)

    live.assert_a_wrong_key_halts_the_experiment('await t.send("Hello.")')

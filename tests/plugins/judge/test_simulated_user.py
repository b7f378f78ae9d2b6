"""`simulated_user`, played by the scripted model."""

import shutil
from types import SimpleNamespace

import pytest
import trio

import niceeval_core as ne
from niceeval_core.model.turns import Exchange, Request
from niceeval_judge import client, simulated_user
from niceeval_judge.failures import JudgeError
from niceeval_testkit import Conversation, HttpError, Queue, Reply, ScriptedModel
from niceeval_testkit.files import load_scripts
from support.projects import CHECKOUT

EXAMPLE = CHECKOUT / "docs/examples/support"
LOOK_UP = (ne.ToolCall("1", "look_up"), ne.ToolResult("1", "margin: 60%"))
SO_FAR = ne.Transcript(
    [
        Exchange(
            request=Request(prompt="Hi."), events=(ne.Message("Wait."), *LOOK_UP), message="So?"
        ),
        Exchange(request=Request(prompt="A17.")),
    ]
)


def context(attempt=0, **judge):
    usages = []
    ids = {"experiment_id": "shop", "eval_id": "refund", "attempt": attempt}
    return SimpleNamespace(
        judge=judge, usages=usages, add_usage=usages.append, add_secret=id, **ids
    )


async def reply_to(step, transcript=SO_FAR):
    with ScriptedModel(Queue(step)) as model:
        ctx = context(model="m", base_url=model.url)
        return await simulated_user(goal="A refund.")(transcript, ctx)


@pytest.mark.parametrize("path", ["/v1", "/v1/messages"])
async def test_the_model_is_told_its_part_and_sees_the_messages_but_no_tool(path):
    user = simulated_user(
        persona="Curt {0}.", goal="A refund.", knows={"order": "A17"}, model="own"
    )
    with ScriptedModel(Queue("Well?")) as model:
        ctx = context(model="judge", base_url=model.url + path)
        assert await user(SO_FAR, ctx) == "Well?"

    (request,) = model.requests
    said = [
        (it["role"], it["content"]) for it in request.body["messages"] if it["role"] != "system"
    ]
    assert said[1:] == [
        ("assistant", "Hi."),
        ("user", "Wait.\n\nSo?"),
        ("assistant", "A17."),
        ("user", "(The agent said nothing.)"),
    ]
    assert all(part in request.text for part in ("Curt {0}.", "A refund.", '{"order": "A17"}'))
    assert "margin" not in request.text
    assert [(it.model, it.output_tokens) for it in ctx.usages] == [
        ("own", request.usage.output_tokens)
    ]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("[END]", None),
        (" **[end]**.\n", None),
        ("<think>I know the PIN.</think>[END]", None),
        ("<think>I know the PIN.</think> Hello.", "Hello."),
        ("Yes, go ahead. [END]", "Yes, go ahead."),
    ],
)
async def test_it_ends_only_with_nothing_left_to_say(reply, message):
    assert await reply_to(reply) == message


async def test_words_with_the_marker_are_sent_and_only_that_attempts_model_is_told_that_it_ended():
    user, start = simulated_user(goal="A refund, once."), ne.Transcript([])
    asked_back = ne.Transcript([Exchange(request=Request(prompt="Go ahead."), message="By card?")])
    with ScriptedModel(Queue("Go ahead. [END]", "Yes.", "Yes.", "Go ahead.", "Yes.")) as model:
        ctx, other = (context(attempt, model="m", base_url=model.url) for attempt in (0, 1))
        assert await user(start, ctx) == "Go ahead."
        assert await user(asked_back, ctx) == "Yes."
        await user(asked_back, other)
        # The same attempt is run again, and this time its model does not end.
        await user(start, ctx)
        await user(asked_back, ctx)

    _, ended, of_other, _, run_again = (
        [it["content"] for it in request.body["messages"][-2:]] for request in model.requests
    )
    assert ended[0] == "Go ahead. [END]"
    assert ended[1].startswith("By card?\n\n(You have ended the conversation.")
    assert of_other == run_again == ["Go ahead.", "By card?"]


def test_a_conversation_that_ended_with_words_and_the_marker_is_regraded_without_its_user(project):
    project.module(
        "experiments/shop.py",
        'experiment = ne.Experiment(agent=ne.agent(lambda prompt: "Done."))',
    )
    evals = """
        from niceeval_judge import simulated_user

        customer = simulated_user(goal="A refund.", model="m", base_url="URL")

        @ne.evaluation
        async def refund(t):
            await t.converse(customer, max_turns=5)
            assert [it.text for it in t.transcript.messages] == ["Refund it.", "Done."]
            assert t.state == {}
        """
    with ScriptedModel(Conversation("Refund it. [END]", "[END]")) as model:
        project.module("evals/eval.py", evals.replace("URL", model.url))
        ran = project.exp()
        regraded = project.exp("--regrade", "--rerun", "all")

    assert ran.counts["passed"] == regraded.counts["passed"] == 1
    _first, last = model.requests
    assert "Refund it. [END]" in last.text


@pytest.mark.parametrize(
    ("step", "transcript"),
    [
        ("", SO_FAR),
        ("<think>I know the PIN", SO_FAR),
        (Reply("I would li", stop_reason="length"), SO_FAR),
        ("[END]", ne.Transcript([])),
        (HttpError(500), SO_FAR),
    ],
)
async def test_no_whole_message_is_a_failure_to_retry_and_never_the_end(step, transcript):
    with pytest.raises(JudgeError) as raised:
        await reply_to(step, transcript)

    assert raised.value.failure_class.retryable


async def test_the_judges_key_goes_to_no_other_server(monkeypatch):
    monkeypatch.setenv("J", "dummy-judge-key")
    with ScriptedModel(Conversation("Hi.")) as judges, ScriptedModel(Conversation("Hi.")) as own:
        ctx = context(model="m", base_url=judges.url, api_key_env="J", headers={"x-team": "a"})
        for url in (None, own.url):
            await simulated_user(goal="g", base_url=url)(ne.Transcript([]), ctx)

    assert {"authorization", "x-team"} <= judges.requests[0].headers.keys()
    assert not {"authorization", "x-team"} & own.requests[0].headers.keys()


def test_it_is_the_same_user_under_another_judge_only_if_it_names_its_model():
    def identity(judge, port=1, **own):
        ctx = context(model=judge, base_url=f"http://127.0.0.1:{port}/v1")
        return simulated_user(goal="g", **own).user_identity(ctx)

    assert identity("one") == identity("one", port=2) == identity("two", model="one")
    assert identity("one") not in (identity("two"), identity("one", knows="more"))


@pytest.mark.parametrize(
    "given", [{"goal": ""}, {"goal": "g", "persona": 3}, {"goal": "g", "model": ""}]
)
def test_a_part_that_is_no_text_is_refused(given):
    with pytest.raises(ne.ConfigError, match="give it some text"):
        simulated_user(**given)


def test_the_support_example_finds_the_late_refund_and_is_regraded_with_only_the_judge(project):
    for folder in ("evals", "experiments"):
        shutil.copytree(EXAMPLE / folder, project.root / folder, dirs_exist_ok=True)
    with ScriptedModel(*load_scripts(EXAMPLE / "script.json")) as model:
        project.env |= {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "dummy"}
        ran = project.exp(code=1)
        reliability = project.run("show", "--page", "reliability").stdout
        asked = len(model.requests)
        path = project.root / "evals/eval_refunds.py"
        path.write_text(path.read_text().replace("really done", "done"))
        regraded = project.exp("--regrade", code=1)

    assert (ran.counts["passed"], ran.counts["failed"]) == (7, 1)
    assert "support 4 100% 50% 2" in " ".join(reliability.split())
    assert (regraded.counts["passed"], regraded.counts["failed"]) == (7, 1)
    later = [each.text for each in list(model.requests)[asked:] if "Are you there" not in each.text]
    assert len(later) == 7
    assert all("You grade" in text and "Tool call: look_up" in text for text in later)


async def test_a_request_that_a_time_out_cuts_short_may_have_been_billed(
    monkeypatch, autojump_clock
):
    monkeypatch.setattr(client, "ask", lambda *_, **__: trio.sleep_forever())
    ctx = context(model="house", base_url="http://127.0.0.1/v1")

    with trio.move_on_after(60):
        await simulated_user(goal="A refund.")(ne.Transcript([]), ctx)

    assert ctx.usages == [ne.Usage(model="house")]

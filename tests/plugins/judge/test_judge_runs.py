"""The judge through the command line, with a stand-in agent and the scripted model."""

import json
import re
import shutil
from pathlib import Path

import pytest

import niceeval_core as ne
import niceeval_judge
from niceeval_testkit import Conversation, HttpError, Queue, Reply, ScriptedModel

KEY = "dummy-judge-key-123"
YES = json.dumps({"explanation": "It greets.", "grade": "yes"})
FREE = ne.Usage(input_tokens=0, output_tokens=0)
PRE_CHECK = Conversation(Reply("OK", usage=FREE), prompt="Are you there?")
TWO_DOLLARS = ne.Usage(input_tokens=10**6, output_tokens=10**6)
EVAL = """
from niceeval_judge import closed_qa

@ne.evaluation(cases={cases})
async def kind(t, case):
    await t.judge(await t.send(case), closed_qa("Is it kind?"), at_least=1)
"""


def define(project, model, *, cases=("hello",), priced=("house", "judge"), more=""):
    prices = "".join(f"[pricing.{name}]\ninput = 1\noutput = 1\n" for name in priced)
    judge = f'[judge]\nmodel = "judge"\nbase_url = "{model.url}"\napi_key_env = "J"\n'
    project.write("niceeval.toml", judge + prices)
    project.env["J"] = KEY
    project.module(
        "experiments/main.py",
        f"""
        @ne.agent
        def bot(prompt, ctx):
            open("paid", "w").close()
            return ne.Turn(prompt, usage=ne.Usage(input_tokens=10**6, output_tokens=0))

        experiment = ne.Experiment(agent=bot, model="house", {more})
        """,
    )
    project.module("evals/eval.py", EVAL.format(cases={case: case for case in cases}))


def test_a_grade_is_stored_with_its_explanation_and_cost_after_a_rate_limit(project):
    steps = Queue(HttpError(429), Reply(YES, usage=TWO_DOLLARS))
    with ScriptedModel(PRE_CHECK, steps) as model:
        define(project, model)
        project.write(
            "evals/eval_no_backoff.py",
            "from niceeval_core.running.context import retry as r\nr.jitter.uniform = min",
        )
        ran = project.exp()

    assert ran.receipt["estimatedCostUSD"] == 3
    assert [each.status for each in model.requests] == [200, 429, 200]
    assert "\nhello\n" in model.requests[-1].prompt
    locator = ran.finished[0]["locator"]
    (check,) = project.json("show", locator)["checks"]
    assert (check["label"], check["detail"]) == ("closed_qa: Is it kind?", "It greets.")
    assert "judge, 2,000,000 tokens, $2.00" in project.run("show", locator, "--timing=full").stdout


def test_nothing_prose_or_half_an_object_is_unavailable_never_zero_and_is_paid_for(project):
    replies = {"nothing": "", "prose": "Looks fine to me.", "half": '{"explanation": "x", "gra'}
    scripts = [
        Queue(Reply(text, usage=TWO_DOLLARS), prompt=f"\n{n}\n") for n, text in replies.items()
    ]
    with ScriptedModel(PRE_CHECK, *scripts) as model:
        define(project, model, cases=replies)
        ran = project.exp(code=1)

    assert [(each["verdict"], each["score"]) for each in ran.finished] == [("errored", None)] * 3
    assert ran.receipt["estimatedCostUSD"] == 9
    assert len(model.requests) == 1 + 3
    for each in ran.finished:
        (check,) = project.json("show", each["locator"])["checks"]
        assert (check["outcome"], check["value"]) == ("unavailable", None)
        assert check["detail"].startswith("the judge's reply has no grade")


def test_a_judge_with_no_price_refuses_a_budget_and_makes_the_cost_partial(project):
    with ScriptedModel(Conversation(YES)) as model:
        define(project, model, priced=["house"])
        refusal = project.json("exp", "--budget", 5, code=1)
        assert (refusal["code"], model.requests) == ("budget-without-price", [])
        assert "'judge'" in refusal["message"]

        ran = project.exp()

    assert (ran.receipt["estimatedCostUSD"], ran.receipt["costIsPartial"]) == (1, True)
    assert "$1.00 (partial)" in project.run("show", ran.finished[0]["locator"]).stdout


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        (HttpError(401, f"Incorrect key {KEY}"), "Incorrect key [redacted]"),
        (HttpError(400, "no such model"), "for the model 'judge': no such model"),
        (None, "no answer from http://127.0.0.1"),
    ],
)
def test_a_judge_that_cannot_work_is_found_before_any_agent_is_paid(project, refusal, words):
    model = ScriptedModel(Conversation(refusal or YES))
    define(project, model)
    if refusal:
        with model:
            ran = project.exp(code=1)
    else:  # its port is reserved, and nothing listens
        ran = project.exp(code=1)

    (why,) = ran.diagnostics
    assert (why["code"], ran.counts["unstarted"]) == ("dispatch-halted", 1)
    assert words in why["message"]
    assert not (project.root / "paid").exists()


def test_the_judge_is_tried_only_for_evals_that_reach_a_grader(project):
    with ScriptedModel(Conversation(HttpError(401))) as model:
        define(project, model)
        project.write("shared.py", "import niceeval_judge as j\nget = lambda: j.rubric('Kind.')")
        project.module(
            "evals/eval.py",
            """
            import shared

            @ne.evaluation
            async def plain(t):
                assert (await t.send("hi")).message

            @ne.evaluation
            async def indirect(t):
                await t.judge(await t.send("hi"), shared.get(), at_least=1)
            """,
        )
        project.exp("main", "plain")
        assert model.requests == []
        assert project.exp("main", "indirect", code=1).counts["unstarted"] == 1


def test_a_key_refused_in_the_run_halts_it_and_is_never_stored(project):
    with ScriptedModel(PRE_CHECK, Conversation(HttpError(401, f"revoked: {KEY}"))) as model:
        define(project, model, more="attempts=3, max_concurrency=1")
        ran = project.exp(code=1)

    assert (ran.counts["errored"], ran.counts["unstarted"]) == (1, 2)
    assert "revoked: [redacted]" in str(project.json("show", ran.finished[0]["locator"]))
    stored = (file.read_bytes() for file in project.root.rglob(".niceeval/**/*") if file.is_file())
    assert KEY.encode() not in b"".join(stored) + str(ran.events).encode()


def test_a_changed_question_or_prompt_wording_makes_results_stale(project, tmp_path):
    installed = tmp_path / "site-packages/niceeval_judge"
    shutil.copytree(Path(niceeval_judge.__file__).parent, installed)
    project.env["PYTHONPATH"] = str(installed.parent)

    def changed_by(file, old, new):
        text = file.read_text()
        assert old in text
        file.write_text(text.replace(old, new))
        (slot,) = project.json("exp", "--dry")["matrix"]
        file.write_text(text)
        return slot["changed"]

    with ScriptedModel(Conversation(YES)) as model:
        define(project, model)
        project.exp()

    assert changed_by(installed / "prompts.py", "# Providers", "# Vendors") == []
    assert changed_by(installed / "prompts.py", "You grade", "You mark") == [
        "niceeval_judge.prompts"
    ]
    assert changed_by(project.root / "evals/eval.py", "kind?", "nice?") == ["eval.code"]


def test_a_judge_that_set_up_could_start_is_tried_after_it_and_before_any_agent(project):
    with ScriptedModel(Conversation(HttpError(401))) as model:
        define(project, model, more="setup=lambda ctx: open('set-up', 'w').close()")
        (errored,) = project.exp(code=1).finished

    assert errored["error"]["code"] == "experiment-setup-failed"
    assert "HTTP 401" in errored["error"]["message"]
    assert [(project.root / name).exists() for name in ("set-up", "paid")] == [True, False]


def test_a_secret_header_is_never_stored_and_a_new_one_makes_nothing_stale(project):
    headers = (
        '{"X-Api-Key": os.environ["A_TOKEN"], "Cookie": "${B_TOKEN}", "X": os.environ["TEAM"]}'
    )
    secrets = {"A_TOKEN": "dummy-first-123", "B_TOKEN": "dummy-second-123"}
    project.env |= secrets | {"TEAM": "red"}
    echo = json.dumps({"explanation": " ".join(secrets.values()), "grade": "yes"})
    with ScriptedModel(Conversation(echo)) as model:
        define(project, model, more=f'judge={{"headers": {headers}}}')
        project.write("experiments/main.py", "import os\n" + project.read("experiments/main.py"))
        ran = project.exp()

    assert model.requests[-1].headers["cookie"] == "dummy-second-123"
    stored = (file.read_bytes() for file in project.root.rglob(".niceeval/**/*") if file.is_file())
    assert not re.search(rb"dummy-(first|second)", b"".join(stored) + str(ran.events).encode())
    project.env |= {"A_TOKEN": "dummy-third-123", "B_TOKEN": "dummy-fourth-123"}
    assert project.json("exp", "--dry")["reused"] == 1
    project.env["TEAM"] = "blue"
    assert project.json("exp", "--dry")["reused"] == 0


def test_a_secret_header_is_redacted_though_the_judge_is_never_asked(project):
    headers = {
        "Authorization": "Bearer dummy-first-123",
        "Cookie": "id=${B_TOKEN}",
        "X": "the-red-team",
    }
    project.env["B_TOKEN"] = "dummy-second-123"
    said = "dummy-first-123 dummy-second-123 the-red-team"
    settings = f"agent=ne.agent(lambda prompt: {said!r}), judge={{'headers': {headers}}}"
    project.module("experiments/main.py", f"experiment = ne.Experiment({settings})")
    evals = "@ne.evaluation\nasync def says(t):\n    assert (await t.send('Hi')).message == ''"
    project.module("evals/eval.py", evals)

    assert "[redacted] [redacted] the-red-team" in str(project.exp(code=1).events)

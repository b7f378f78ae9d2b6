"""`doctor` tries each judge once. Every judge here is the scripted model, on loopback."""

from types import SimpleNamespace

import pytest

import niceeval_core as ne
from niceeval_core.project.project import open_project
from niceeval_core.running import doctor
from niceeval_core.text.redaction import Redactor
from niceeval_judge import client, hooks
from niceeval_testkit import Conversation, HttpError, Reply, ScriptedModel

KEY = "dummy-judge-key-123"
OK = Reply("OK", usage=ne.Usage(input_tokens=249_999, output_tokens=1))
JUDGED = """
from niceeval_judge import closed_qa, rubric

@ne.evaluation
async def kind(t):
    await t.judge(await t.send("hi"), closed_qa("Is it kind?"), at_least=1)

@ne.evaluation(judge={"timeout": 5})
async def brief(t):
    await t.judge(await t.send("hi"), rubric("It is brief."), at_least=1)
"""
PLAIN = "@ne.evaluation\nasync def plain(t): assert await t.send('a')"


def define(project, model, evals=JUDGED, **experiments):
    judge = f'[judge]\nmodel = "house"\nbase_url = "{model.url}"\n'
    project.write("niceeval.toml", judge + "[pricing.house]\ninput = 1\noutput = 1\n")
    project.module("evals/eval.py", evals)
    for name, more in (experiments or {"main": ""}).items():
        text = f"experiment = ne.Experiment(agent=ne.agent(str.upper), {more})"
        project.module(f"experiments/{name}.py", text)


def of_judges(project, **options):
    found = project.json("doctor", **options)["findings"]
    return [each for each in found if each["message"].startswith(("judge", "spent on"))]


def outline(findings):
    return [(each["subject"], each["code"], each["level"]) for each in findings]


def test_each_distinct_judge_gets_one_request_and_what_they_took_is_said(project):
    with ScriptedModel(Conversation(OK)) as model:
        define(project, model, one="", other="judge={'model': 'unlisted'}", two="")
        *ready, spent = of_judges(project)

    assert sorted(each.body["model"] for each in model.requests) == ["house", "unlisted"]
    assert outline(ready) == [(name, "judge-ready", "info") for name in ("one", "other", "two")]
    assert spent["message"] == "spent on trying the judges: 500,000 tokens, $0.2500 (partial)"
    assert not (project.root / ".niceeval").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "code", "fix"),
    [
        (HttpError(401, f"Incorrect key {KEY}"), "judge-key-refused", "api_key_env"),
        (HttpError(400, "API key not valid"), "judge-key-refused", "api_key_env"),
        (HttpError(404), "judge-model-unknown", "set model"),
        (HttpError(400, "no such model"), "judge-model-unknown", "set model"),
        (HttpError(400, "who knows"), "judge-failed", "base_url"),
        (HttpError(429), "judge-busy", "max_concurrency"),
    ],
)
def test_each_refusal_has_its_own_code_and_fix(project, step, code, fix):
    is_error = code != "judge-busy"
    with ScriptedModel(Conversation(step)) as model:
        # A judge that answers is running, so `setup` is no excuse.
        define(project, model, main="judge={'api_key_env': 'J'}, setup=print")
        (found,) = of_judges(project, code=int(is_error), env={"J": KEY})

    assert outline([found]) == [("main", code, "error" if is_error else "warning")]
    assert fix in found["fix"]
    assert KEY not in found["message"]


@pytest.mark.slow
def test_a_judge_that_is_not_running_is_broken_unless_the_experiment_may_start_it(project):
    model = ScriptedModel(Conversation(OK))  # Its port is reserved, and nothing listens.
    define(project, model, bare="", prepared="setup=print")
    project.module(
        "experiments/scripted.py",
        """
        from niceeval_testkit import Conversation, ScriptedModel

        model = ScriptedModel(Conversation("OK"))
        judge = {"base_url": model.url}
        experiment = ne.Experiment(agent=ne.agent(str.upper), judge=judge, plugins=[model])
        """,
    )

    assert outline(of_judges(project, code=1)) == [
        ("bare", "judge-unreachable", "error"),
        ("prepared", "judge-not-started", "info"),
        ("scripted", "judge-not-started", "info"),
    ]


def test_a_judge_that_only_the_settings_name_is_tried_but_fails_nothing(project):
    with ScriptedModel(Conversation(HttpError(401))) as model:
        define(project, model, PLAIN, one="", two="")
        found = of_judges(project)

    assert outline(found) == [(name, "judge-key-refused", "warning") for name in ("one", "two")]
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("settings", "happens"),
    [
        ({}, "request"),
        ({"api_key_env": "OPENAI_API_KEY"}, "request"),
        ({"api_key_env": "ANTHROPIC_API_KEY"}, "judge-not-tried"),
        ({"headers": {"x-token": KEY}}, "judge-not-tried"),
    ],
)
async def test_a_key_for_a_users_own_grader_goes_to_no_vendor(monkeypatch, settings, happens):
    happened = []

    async def in_place_of_a_request(endpoint, warn):
        happened.append("request")

    monkeypatch.setattr(client, "check", in_place_of_a_request)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    for vendor in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{vendor}_API_KEY", KEY)
    ctx = SimpleNamespace(
        judge={"model": "house", **settings},
        add_secret=lambda value: None,
        diagnostic=lambda code, message: happened.append(code),
    )

    await hooks.check_judge(ctx)

    assert happened == [happens]


@pytest.mark.slow
def test_a_project_with_no_judge_contacts_none_and_one_that_lacks_its_model_is_told(project):
    with ScriptedModel(Conversation(OK)) as model:
        define(project, model, PLAIN, main="judge={'model': None}")
        assert of_judges(project) == []

        project.module("evals/eval.py", JUDGED)
        (found,) = of_judges(project, code=1)

    assert (found["message"], model.requests) == ("judge: no model is set", [])


def test_a_silent_judge_is_given_up_on_and_may_have_cost_something(project, monkeypatch):
    monkeypatch.setattr(doctor, "PATIENCE_SECONDS", 0.2)
    checkup = doctor.Checkup("niceeval")
    with ScriptedModel(Conversation(Reply("OK", cut="hang"))) as model:
        define(project, model)
        with open_project(project.root, Redactor()) as opened:
            checkup.project(opened)

    assert "judge-silent" in [each.code for each in checkup.findings if each.level == "error"]
    assert checkup.findings[-1].message == "spent on trying the judges: cost unknown"

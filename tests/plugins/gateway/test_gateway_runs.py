"""The gateway in `niceeval exp`, with a stand-in for a CLI whose prompt is a shell script."""

import sys
import textwrap
import types

import pytest

import niceeval_core as ne
from niceeval_testkit import Conversation, HttpError, Queue, Reply, ScriptedModel
from support.shell_agent import ADAPTER

KEY = "sk-the-real-key"
ASK = """
import json, os, sys, urllib.request

body = {"model": "m", "messages": [], "tools": [{"name": "bash"}], "system": sys.argv[1:]}
url, headers = os.environ["URL"] + "/v1/messages", {"x-api-key": os.environ["KEY"]}
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
"""
AGENT = """
class Asking(Shell):
    def environment(self, home, ctx):
        return {"KEY": self.settings.api_key, "URL": self.settings.base_url}
"""
A_DOLLAR = Reply("Hello.", usage=ne.Usage(input_tokens=900, output_tokens=100))


@pytest.fixture
def define(project):
    def write(model, script="ASK", gateway="", settings="", own="[]"):
        ask = f"{sys.executable} -I {project.write('ask.py', ASK)}"
        project.write("shell.py", ADAPTER + AGENT)
        project.write("niceeval.toml", "[pricing.m]\ninput = 1000\noutput = 1000")
        agent = f"Asking(api_key={KEY!r}, base_url={model.url!r}, {settings.replace('ASK', ask)})"
        project.module(
            "experiments/e.py",
            f"""
            from niceeval_gateway import Gateway
            from shell import Asking

            experiment = ne.Experiment(
                agent={agent}, model="m", sandbox="local", plugins=[Gateway({gateway})]
            )
            """,
        )
        project.module(
            "evals/eval.py",
            f"""
            from niceeval_gateway import Gateway

            @ne.evaluation(plugins={own})
            async def it(t):
                turn = await t.send({script.replace("ASK", ask)!r})
                assert "sk-the-" not in turn.message
            """,
        )

    return write


def only_attempt(project):
    with ne.open_record(project.root / ".niceeval") as record:
        (attempt,) = record.latest().attempts
        return attempt, attempt.turns()


def test_each_request_is_stored_and_priced_even_one_after_the_last_turn(project, define):
    with ScriptedModel(Conversation(A_DOLLAR)) as model:
        define(model, "ASK; env", settings="post_setup='ASK', pre_teardown='ASK'")
        (finished,) = project.exp().finished
        assert project.exp().executed == []

    attempt, (turn,) = only_attempt(project)
    assert (attempt.verdict, attempt.usage.requests, attempt.cost.usd) == ("passed", 3, 3.0)
    assert not attempt.cost.partial
    assert "KEY=" in turn.message
    assert model.requests[0].headers["x-api-key"] == KEY
    spans = project.json("show", finished["locator"])["spans"]
    assert [(span["turn"], span["attributes"]["status"]) for span in spans] == [(0, 200)] * 3


def test_a_reply_that_is_cut_short_after_the_last_turn_makes_the_cost_partial(project, define):
    with ScriptedModel(Queue(A_DOLLAR, Reply("Hello.", cut="eof"))) as model:
        define(model, settings="pre_teardown='ASK'")
        # This API gives no counts until the end.
        streaming = ASK.replace("/messages", "/responses")
        project.write("ask.py", streaming.replace('"messages"', '"stream": True, "input"'))
        project.exp()

    assert only_attempt(project)[0].cost.partial


def test_a_refused_key_is_an_error_and_no_verdict_on_the_agent(project, define):
    with ScriptedModel(Conversation(HttpError(401, "Bad key"))) as model:
        define(model, "ASK; echo All is well.")
        run = project.exp("--attempts", 20, "--max-concurrency", 1, code=None)

    assert [each["verdict"] for each in run.finished] == ["errored"]
    assert "HTTP 401: Bad key" in only_attempt(project)[0].error.message


def test_the_lowest_limit_of_several_gateways_holds_and_a_new_one_makes_results_stale(
    project, define
):
    with ScriptedModel(Conversation(A_DOLLAR)) as model:
        define(model, "while ASK; do :; done", "max_cost=5", own="[Gateway(max_cost=2)]")
        project.exp()
        attempt, (turn,) = only_attempt(project)
        assert (turn.status, attempt.cost.usd, len(model.requests)) == ("stopped", 2.0, 2)

        define(model, "while ASK; do :; done", "max_cost=1", own="[Gateway(max_cost=2)]")
        assert len(project.exp().executed) == 1


@pytest.mark.parametrize(("told", "verdict"), [("'- tidy: Tidies.'", "passed"), ("", "errored")])
def test_a_skill_that_the_model_was_never_told_of_is_missing(project, define, told, verdict):
    project.write("tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\nTidy up.")
    with ScriptedModel(Conversation("Hello.")) as model:
        define(model, f"ASK {told}", settings="skills=['tidy']")
        project.exp(code=None)

    attempt, _turns = only_attempt(project)
    assert attempt.verdict == verdict
    assert verdict == "passed" or attempt.error.code == "treatment-missing"


def test_a_limit_on_an_agent_that_it_cannot_see_into_is_refused_before_the_run(project):
    project.module("evals/eval.py", "@ne.evaluation\nasync def it(t):\n    await t.send('Hi')")
    project.module(
        "experiments/e.py",
        """
        from niceeval_gateway import Gateway

        experiment = ne.Experiment(agent=ne.agent(str.upper), plugins=[Gateway(max_cost=1)])
        """,
    )

    said = project.run("exp", "--dry", code=1).stderr

    assert "experiments/e.py" in said
    assert "leave out `max_cost`" in said


def test_a_login_that_it_cannot_stand_in_for_is_found_before_any_sandbox(project, define):
    define(types.SimpleNamespace(url=""))

    run = project.exp(code=None)

    assert run.finished == []
    assert "use base_url=" in run.diagnostics[0]["message"]
    assert "use base_url=" in project.run("doctor", code=1).stdout


def write_eval(project, body):
    ask = f"{sys.executable} -I {project.root / 'ask.py'}"
    head = "import os, trio\n\n@ne.evaluation\nasync def it(t):\n"
    project.module(
        "evals/eval.py", head + textwrap.indent(textwrap.dedent(body), "    ").replace("ASK", ask)
    )


def test_the_turns_after_the_limit_leave_the_cost_whole(project, define):
    with ScriptedModel(Conversation(A_DOLLAR)) as model:
        define(model, gateway="max_cost=1")
        write_eval(project, "for _ in range(3):\n    await t.send('ASK')\nt.max_cost(1)")

        assert project.exp(code=None).counts["passed"] == 1


def test_turns_that_overlap_are_paid_for_once(project, define):
    with ScriptedModel(Conversation(A_DOLLAR)) as model:
        define(model)
        reporting = """
    async def start(self, home, ctx):
        send = await super().start(home, ctx)

        async def report(prompt, ctx):
            return ne.Turn(await send(prompt, ctx), usage=ne.Usage(cost_usd=1.0))

        return report
"""
        project.write("shell.py", f"import niceeval_core as ne\n{ADAPTER}{AGENT}{reporting}")
        script = "ASK; touch $$.asked; until [ $(ls *.asked | wc -l) = 2 ]; do sleep 0.02; done"
        write_eval(
            project,
            f"""
            async with trio.open_nursery() as nursery:
                for _ in range(2):
                    nursery.start_soon(t.new_session().send, {script!r})
            t.max_cost(2)
            """,
        )
        project.exp(code=None)

    attempt, _turns = only_attempt(project)
    assert (attempt.cost.usd, attempt.cost.partial) == (2.0, False)


def test_ctrl_c_during_an_outage_leaves_no_verdict(project, define):
    with ScriptedModel(Conversation(HttpError(529))) as model:
        define(model)
        write_eval(
            project,
            """
            turn = await t.send(f"ASK; kill -INT {os.getpid()}; sleep 60", check=False)
            assert turn.message == "Done."
            """,
        )

        assert project.exp(code=130).finished == []

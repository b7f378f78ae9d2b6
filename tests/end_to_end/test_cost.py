import json

import pytest

from support.projects import Project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("cost") / "project")
    project.write("niceeval.toml", '[pricing."house"]\ninput = 1\noutput = 10\ncache_read = 0.5\n')
    project.module(
        "experiments/main.py",
        """
        @ne.agent
        def bot(model, ctx):
            if model != "silent":
                tokens = dict(input_tokens=10**6, output_tokens=10**5, cache_read_tokens=2 * 10**6)
                reported = None if model == "no-such-model" else 99
                ctx.add_usage(ne.Usage(**tokens, cost_usd=reported, model=model))
            return "done"

        experiments = {
            name: ne.Experiment(agent=bot, model="house", evals=[name + "_"])
            for name in ("whole", "part", "skip")
        }
        """,
    )
    sends = {
        "whole_twice": "await t.send('house'); await t.send('house'); t.max_cost(6.5)",
        "whole_over": "await t.send('house'); t.max_cost(2.9)",
        "part_unpriced": "await t.send('house'); await t.send('no-such-model'); assert True",
        "part_silent": "await t.send('silent'); assert True",
        "skip_late": "await t.send('house'); t.skip('paid for')",
        "skip_early": "t.skip('free')",
    }
    evals = (f"@ne.evaluation\nasync def {name}(t):\n    {body}\n" for name, body in sends.items())
    project.module("evals/eval.py", "".join(evals))
    return project


@pytest.fixture(scope="module")
def ran(project):
    return project.exp(code=1)


def cost(document):
    return document["estimatedCostUSD"], document["costIsPartial"]


def test_cost_comes_from_tokens_and_prices_with_the_reported_cost_beside_it(ran):
    twice = ran.by_eval["whole_twice"]
    assert cost(twice) == (6, False)
    assert (twice["usage"]["inputTokens"], twice["usage"]["reportedCostUSD"]) == (2_000_000, 198)
    assert (twice["verdict"], ran.verdicts["whole_over"]) == ("passed", "failed")


def test_what_is_unknown_is_null_and_makes_a_sum_partial(ran):
    silent = ran.by_eval["part_silent"]
    assert (silent["estimatedCostUSD"], silent["usage"]["inputTokens"]) == (None, None)
    assert cost(ran.by_eval["part_unpriced"]) == (3, True)
    assert cost(ran.receipt) == (15, True)


def test_show_counts_what_was_spent_before_a_skip(project, ran):
    costs = {each["experimentId"]: cost(each) for each in project.json("show")["experiments"]}
    assert costs == {"main/whole": (9, False), "main/part": (3, True), "main/skip": (3, False)}


def test_a_skip_that_spent_nothing_leaves_the_receipts_cost_whole(project, tmp_path):
    assert cost(project.exp("main/skip", "--record", tmp_path).receipt) == (3, False)


@pytest.fixture(scope="module")
def sourced(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sources") / "project")
    project.write("niceeval.toml", '[pricing."house"]\ninput = 1\noutput = 1\nweb_search = 0.5\n')
    project.module(
        "experiments/main.py",
        """
        @ne.agent
        def bot(prompt, ctx):
            if prompt == "ask":
                ctx.add_usage(ne.Usage(input_tokens=10**6, model="claude-sonnet-4-6"))
                return ne.Turn("May I?", status="waiting")
            if prompt == "lossy":
                ctx.diagnostic("usage-partial", "a request is not counted")
            model = "house" if prompt == "lossy" else prompt
            counts = dict(input_tokens=10**6, output_tokens=0, web_searches=2)
            ctx.add_usage(ne.Usage(**counts, cost_usd=3 if "claude" in model else 7, model=model))
            return "done"

        experiment = ne.Experiment(agent=bot)
        """,
    )
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation(cases={
            "project": ["house"], "table": ["claude-sonnet-4-6"], "agent": ["new"],
            "mixed": ["house", "new"], "asks": ["ask", "new"], "lossy": ["lossy"],
        })
        async def by(t, case):
            for prompt in case:
                await t.send(prompt)
            t.max_cost(8)
        """,
    )
    return project, project.exp(code=1)


SOURCES = {
    "by/project": (2, "project"),
    "by/table": (pytest.approx(3.02), "table"),
    "by/agent": (7, "agent"),
    "by/mixed": (9, "mixed"),
}


def test_the_source_of_a_cost_is_stored_shown_and_exported(sourced, tmp_path):
    project, ran = sourced
    project.run("export", tmp_path / "tree")
    exported = json.loads(next((tmp_path / "tree").rglob("summary.json")).read_text())["results"]
    for entries in (ran.finished, project.json("show")["rows"], exported):
        found = {
            each.get("evalId") or each["id"]: (each["estimatedCostUSD"], each["costSource"])
            for each in entries
        }
        assert {name: found[name] for name in SOURCES} == SOURCES
    shown = project.run("show", ran.by_eval["by/project"]["locator"]).stdout
    assert "est. cost $2.00 · the agent reported $7.00" in shown


def test_max_cost_goes_by_a_reported_cost(sourced):
    verdicts = sourced[1].verdicts
    assert (verdicts["by/agent"], verdicts["by/mixed"]) == ("passed", "failed")


def test_a_reported_cost_does_not_count_a_waiting_turn_again(sourced):
    assert cost(sourced[1].by_eval["by/asks"]) == (7, True)


def test_a_cost_is_partial_when_the_adapter_says_that_usage_is_missing(sourced):
    assert cost(sourced[1].by_eval["by/lossy"]) == (2, True)


def test_a_turn_that_reached_its_time_limit_has_a_partial_cost(tmp_path):
    project = Project(tmp_path / "project")
    project.write("niceeval.toml", '[pricing."house"]\ninput = 1\noutput = 1\n')
    project.module(
        "experiments/main.py",
        """
        import asyncio

        @ne.agent
        async def bot(prompt, ctx):
            ctx.add_usage(ne.Usage(input_tokens=10**6, output_tokens=0))
            await asyncio.Event().wait()

        experiment = ne.Experiment(agent=bot, model="house")
        """,
    )
    body = "assert (await t.send('Hi', timeout=0.3)).status == 'stopped'"
    project.module("evals/eval.py", f"@ne.evaluation\nasync def slow(t):\n    {body}")

    assert cost(project.exp().by_eval["slow"]) == (1, True)

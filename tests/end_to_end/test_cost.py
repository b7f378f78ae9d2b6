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
                ctx.add_usage(ne.Usage(**tokens, cost_usd=99, model=model))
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

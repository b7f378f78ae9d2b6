"""What Claude Code's turns cost, against the figure that it works out itself."""

import contextlib
import json

import attrs
import pytest

import niceeval_core as ne
from niceeval_adapter_claude_code.usage import Meter
from niceeval_core.model.usage import Cost, Price, total_usage
from niceeval_core.project.pricing import PriceTable
from niceeval_testkit import Conversation, Reply, ScriptedModel
from support.claude import claude_binary

SONNET = "claude-sonnet-4-6"
PLAIN = ne.Usage(input_tokens=0, output_tokens=1000, cache_write_tokens=20_000)
SMALL = ne.Usage(input_tokens=10_000, output_tokens=1000)
# The experiment's model, what the server says was used, and the cost with its source.
ROWS = {
    "plain": (SONNET, PLAIN, 0.09, "table"),
    "tier": ("claude-haiku-5-5", attrs.evolve(PLAIN, cache_read_tokens=130_000), 0.0215, "agent"),
    "one-hour": (SONNET, attrs.evolve(PLAIN, cache_write_1h_tokens=20_000), 0.135, "table"),
    "searches": (SONNET, attrs.evolve(PLAIN, web_searches=8), 0.17, "table"),
    "default": (None, PLAIN, 0.12, "agent"),
    "alias": ("sonnet", PLAIN, 0.06, "agent"),
    "long-context": (f"{SONNET}[1m]", PLAIN, 0.09, "table"),
    "fast": ("claude-opus-5", attrs.evolve(SMALL, service_tier="fast"), 0.15, "agent"),
    "residency": (SONNET, attrs.evolve(SMALL, service_tier="us"), 0.0495, "agent"),
    "bedrock-global": (f"global.anthropic.{SONNET}", SMALL, 0.045, "table"),
    "bedrock-us": (f"us.anthropic.{SONNET}", SMALL, 0.0495, "table"),
}


def experiment(server, model, on_bedrock=False):
    settings = {"executable": claude_binary(), "base_url": server.url, "api_key": server.api_key}
    if on_bedrock:
        settings["env"] = {
            "CLAUDE_CODE_USE_BEDROCK": "1",
            "ANTHROPIC_BEDROCK_BASE_URL": server.url,
            "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
    agent = f"ne.get_adapter('claude-code', **{settings!r})"
    return f"experiment = ne.Experiment(agent={agent}, sandbox='local', model={model!r})"


def asks(project, check):
    project.module(
        "evals/eval.py", f"@ne.evaluation\nasync def asks(t):\n    await t.send('Hi')\n    {check}"
    )


@pytest.mark.slow
def test_each_kind_of_spending_costs_what_the_cli_says(project):
    asks(project, "t.max_cost(1)")
    with contextlib.ExitStack() as stack:
        for name, (model, usage, *_cost) in ROWS.items():
            server = stack.enter_context(ScriptedModel(Conversation(Reply("Done.", usage=usage))))
            project.module(f"experiments/{name}.py", experiment(server, model, "bedrock" in name))
        results = {each["experimentId"]: each for each in project.exp().finished}

    ours = {name: (it["estimatedCostUSD"], it["costSource"]) for name, it in results.items()}
    assert ours == {name: (pytest.approx(row[2]), row[3]) for name, row in ROWS.items()}
    theirs = {name: it["usage"]["reportedCostUSD"] for name, it in results.items()}
    # AWS bills a regional profile 10% above the global one, which the CLI leaves out.
    theirs["bedrock-us"] *= 1.1
    assert theirs == pytest.approx({name: usd for name, (usd, _) in ours.items()}, rel=0.01)


@pytest.mark.slow
def test_one_hour_cache_writes_cost_what_the_cli_says(project):
    usage = ne.Usage(cache_write_tokens=100_000, cache_write_1h_tokens=100_000)
    asks(project, "t.max_cost(0.5)")  # $0.60; five-minute writes would cost $0.375
    with ScriptedModel(Conversation(Reply("Done.", usage=usage))) as server:
        project.module("experiments/main.py", experiment(server, SONNET))
        assert project.exp(code=1).verdicts == {"asks": "failed"}


def totals(tokens, usd=1.0, **more):
    return {"inputTokens": tokens, "outputTokens": tokens // 10, "costUSD": usd, **more}


def turn(meter, models, main, *messages):
    """One turn of a CLI that gives only running totals. A message is its model and its usage."""
    for model, usage in messages:
        meter.note({"id": json.dumps([model, usage]), "model": model, "usage": usage})
    return meter.settle({"modelUsage": models, "usage": {"input_tokens": main}})


@pytest.mark.parametrize("accumulates", [True, False])
@pytest.mark.parametrize("of_subagent", [0, 5000])
@pytest.mark.parametrize("sizes", [(100, 200, 300), (100, 100, 100), (300, 200, 100)], ids=str)
def test_each_turn_is_counted_whether_or_not_the_totals_restart(accumulates, of_subagent, sizes):
    meter, total = Meter({}), 0
    for size in sizes:
        total = size + of_subagent + (total if accumulates else 0)
        messages = [(SONNET, {"input_tokens": n}) for n in (size, of_subagent)]
        [used] = turn(meter, {SONNET: totals(total, total, costBasis="list")}, size, *messages)
        assert used.input_tokens == used.cost_usd == size + of_subagent


def test_a_subagents_request_that_is_still_open_is_not_taken_for_a_restart():
    meter = Meter({SONNET: totals(1000)})
    messages = [(SONNET, {"input_tokens": n}) for n in (1100, 300)]
    [used] = turn(meter, {SONNET: totals(2100)}, 1100, *messages)
    assert used.input_tokens == 1100


@pytest.mark.parametrize("basis", [{"costBasis": "unknown"}, {}], ids=str)
def test_a_cost_that_the_cli_may_have_made_up_is_not_used(basis):
    used = turn(Meter({}), {"house-model": totals(1000, **basis)}, 1000)
    assert PriceTable({}).total(used, None) == Cost(usd=None)


def test_messages_tell_of_long_cache_writes_and_premiums_for_their_own_model():
    cache = {"cache_creation": {"ephemeral_1h_input_tokens": 40}, "speed": "fast"}
    models = {"claude-haiku-4-5": totals(10), f"{SONNET}[1m]": totals(10, webSearchRequests=2)}

    small, large = turn(Meter({}), models, 10, (SONNET, cache))

    assert (small.cache_write_1h_tokens, small.service_tier) == (None, None)
    assert (large.cache_write_1h_tokens, large.service_tier, large.web_searches) == (40, "fast", 2)


def test_each_model_of_a_turn_is_priced_by_the_best_source_for_it():
    names = ("house", "claude-haiku-4-5", "claude-unlisted")
    used = turn(Meter({}), {name: totals(10**6, 1.5, costBasis="list") for name in names}, 0)
    prices = PriceTable({"house": Price(input=0.5, output=0)})

    assert [prices.estimate(each, None).source for each in used] == ["project", "table", "agent"]
    assert (prices.total(used, None), total_usage(used).cost_usd) == (Cost(usd=3.5), 4.5)


def test_a_turn_that_was_killed_has_the_partial_cost_of_its_input():
    meter = Meter({})
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 10**6}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 10**6}
    meter.note({"id": "m", "model": SONNET, "usage": usage})

    assert PriceTable({}).total(meter.unsettled(), None) == Cost(usd=6, partial=True)


@pytest.mark.parametrize(
    ("own", "usd"), [({}, 7.5 + 1.5), ({SONNET: Price(input=1, output=0)}, 3.5)]
)
def test_a_turn_that_stopped_to_ask_is_counted_once(own, usd):
    meter, prices = Meter({}), PriceTable(own)
    meter.note({"id": "asks", "model": SONNET, "usage": {"input_tokens": 10**6}})
    advances = meter.unsettled(is_advance=True)
    models = {
        "claude-unlisted": totals(10, 1.5, costBasis="list"),
        SONNET: totals(2 * 10**6, 7.5, costBasis="list", outputTokens=10**5),
    }
    rest = prices.less_advances(turn(meter, models, 2 * 10**6), advances, None)

    assert (prices.total(advances, None) + prices.total(rest, None)).usd == pytest.approx(usd)

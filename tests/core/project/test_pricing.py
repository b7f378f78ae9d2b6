import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import attrs
import genai_prices
import pytest
from hypothesis import given, strategies as st

from niceeval_core.model.usage import Cost, Price, Usage
from niceeval_core.project.pricing import PriceTable

LISTED = PriceTable({})
MILLION_IN = Usage(input_tokens=1_000_000, output_tokens=0)


def flat(usd):
    return Price(input=usd, output=usd)


def test_each_kind_of_token_is_priced_once_at_its_own_rate():
    table = PriceTable({"m": Price(input=2, output=10, cache_read=0, cache_write=3), "n": flat(2)})
    usage = Usage(
        input_tokens=900,
        output_tokens=50,
        reasoning_tokens=20,
        cache_read_tokens=1600,
        cache_write_tokens=100,
        cost_usd=99,
    )
    assert table.estimate(usage, "m") == Cost(usd=(1800 + 500 + 300) / 1e6)
    assert table.estimate(usage, "n") == Cost(usd=2650 * 2 / 1e6)


@pytest.mark.parametrize(
    ("model", "usd"),
    {
        "openai/gpt-5.4": 1,
        "openai:gpt-5.4": 1,
        "openai/o3": 2,
        "openai/x/y": 3,
        "azure/o3": 4,
    }.items(),
)
def test_the_closest_key_of_the_settings_goes_before_the_listed_price(model, usd):
    keys = {"openai/gpt-5.4": 1, "openai/*": 2, "openai/x/*": 3, "o3": 4}
    table = PriceTable({key: flat(price) for key, price in keys.items()})
    assert table.estimate(MILLION_IN, model) == Cost(usd=usd)


def test_the_model_of_the_usage_goes_before_the_experiments():
    table = PriceTable({"a": flat(1), "b": flat(2)})
    assert table.estimate(Usage(input_tokens=10**6, output_tokens=0, model="b"), "a").usd == 2


@pytest.mark.parametrize(
    ("model", "provider", "name"),
    [
        ("gpt-5.4", "openai", "gpt-5.4"),
        ("openai/gpt-5.4", "openai", "gpt-5.4"),
        ("anthropic:claude-sonnet-4-6", "anthropic", "claude-sonnet-4-6"),
        ("claude-sonnet-4-5-20250929", "anthropic", "claude-sonnet-4-5"),
        ("openrouter/anthropic/claude-sonnet-4.6", "openrouter", "anthropic/claude-sonnet-4.6"),
        ("perplexity/sonar", "perplexity", "sonar"),
    ],
)
@given(counts=st.tuples(*[st.integers(0, 200_000)] * 4))
def test_a_request_costs_what_genai_prices_gives_for_it(model, provider, name, counts):
    fresh, read, written, output = counts
    theirs = genai_prices.Usage(
        input_tokens=fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
    )
    expected = genai_prices.calc_price(theirs, name, provider_id=provider).total_price
    usage = Usage(
        input_tokens=fresh,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
        requests=1,
    )
    assert LISTED.estimate(usage, model) == Cost(usd=pytest.approx(float(expected)))


def priced(model, table=LISTED, **more):
    cost = table.estimate(attrs.evolve(MILLION_IN, **more), model)
    return cost.usd and round(cost.usd, 9), cost.partial, cost.source


def test_a_tier_goes_by_each_request_so_a_sum_that_may_hold_a_long_one_is_partial():
    assert priced("gpt-5.5", requests=1) == (10, False, "table")
    assert priced("gpt-5.5", requests=100) == priced("gpt-5.5") == (5, True, "table")
    assert priced("gpt-5.5", input_tokens=272_000) == (1.36, False, "table")
    long, short = (Usage(input_tokens=n, output_tokens=0, requests=1) for n in (300_000, 1000))
    assert LISTED.total([long, short], "gpt-5.5") == Cost(usd=pytest.approx(3.005))


def test_a_sum_has_the_tier_of_its_mean_and_the_top_tier_as_its_bound():
    long = Usage(input_tokens=800_000, output_tokens=1000, requests=2)
    short = Usage(input_tokens=20_000, cache_read_tokens=280_000, output_tokens=1000, requests=30)

    assert LISTED.estimate(long, "gpt-5.5") == Cost(usd=pytest.approx(8.045))
    cost = LISTED.estimate(short, "gpt-5.5")
    assert (cost.usd, cost.most_usd) == pytest.approx((0.27, 0.525))
    assert LISTED.estimate(attrs.evolve(short, output_tokens=None), "gpt-5.5").most_usd is None


def used(model, cost_usd=None):
    return attrs.evolve(MILLION_IN, model=model, cost_usd=cost_usd)


@pytest.mark.parametrize(
    ("asked_on", "usages", "usd"),
    [
        ("house", [used("house"), used("claude-haiku-4-5")], 2 + 1),
        ("house", [used("unlisted", 5), used("house")], 5 + 2),
        ("house", [used("house", 9), used("unlisted", 5)], 2 + 5),
        ("claude-sonnet-4-6", [used("unlisted", 5), used("claude-sonnet-4-6[1m]", 6)], 5 + 3),
        ("claude-sonnet-4-6", [used("claude-sonnet-4-6", 7)], 7 - 3),
        ("claude-sonnet-4-6", [used("claude-sonnet-4-6", 3.3)], 3),
        ("claude-sonnet-4-6", [used("claude-sonnet-4-6"), Usage(cost_usd=7)], 7 - 3),
    ],
)
def test_an_advance_comes_off_only_what_the_agent_reported_for_its_model(asked_on, usages, usd):
    table, advance = PriceTable({"house": flat(2)}), Usage(input_tokens=10**6, model=asked_on)

    assert table.total(table.less_advances(usages, [advance], None), None).usd == usd


def test_the_table_prices_one_hour_cache_writes_searches_and_service_tiers():
    written = {"cache_write_tokens": 2 * 10**6, "cache_write_1h_tokens": 10**6}
    assert priced("claude-sonnet-4-6", **written) == (3 + 3.75 + 6, False, "table")
    assert priced("claude-sonnet-4-6", web_searches=8) == (3.08, False, "table")
    assert priced("gpt-5.5", requests=1, service_tier="priority") == (12.5, False, "table")


@pytest.mark.parametrize(
    "more",
    [
        {"web_searches": 1},
        {"cache_write_tokens": 0, "cache_write_1h_tokens": 1},
        {"service_tier": "fast"},
    ],
    ids=str,
)
def test_what_has_no_price_is_partial_and_only_the_table_gives_way_to_the_agent(more):
    model = "us.anthropic.claude-sonnet-4-20250514-v1:0"
    assert priced(model, **more) == (3, True, "table")
    assert priced(model, **more, cost_usd=4) == (4, False, "agent")
    assert priced("m", PriceTable({"m": flat(3)}), **more, cost_usd=4) == (3, True, "project")


def test_the_projects_prices_can_cover_long_cache_writes_searches_and_a_service_tier():
    price = Price(input=1, output=1, cache_write=2, cache_write_1h=4, web_search=0.5)
    table = PriceTable({"m": price, "m+fast": flat(6)})
    more = {"cache_write_tokens": 2 * 10**6, "cache_write_1h_tokens": 10**6, "web_searches": 3}
    assert priced("m", table, **more) == (1 + 2 + 4 + 1.5, False, "project")
    assert priced("m[1m]", table, service_tier="fast") == (6, False, "project")


@pytest.mark.parametrize(
    ("model", "reported", "expected"),
    [
        ("claude-sonnet-4-6", 3.01, (3, False, "table")),
        ("claude-sonnet-4-6", 0, (3, False, "table")),
        ("claude-sonnet-4-6", 3.3, (3.3, False, "agent")),
        ("gpt-5.5", 5, (5, False, "agent")),
        ("gpt-5.5", 0.25, (5, True, "table")),
        ("unlisted", 0.25, (0.25, False, "agent")),
        (None, 0.25, (0.25, False, "agent")),
    ],
)
def test_the_reported_cost_is_used_where_the_table_misses_something(model, reported, expected):
    assert priced(model, cost_usd=reported) == expected


def test_a_cost_given_apart_from_the_tokens_is_not_added_to_theirs():
    usages = [MILLION_IN, Usage(cost_usd=3)]
    assert LISTED.total(usages, "claude-sonnet-4-6") == Cost(usd=3)
    assert LISTED.total(usages, "unlisted") == LISTED.total(usages[1:], None) == Cost(usd=3)


@pytest.mark.parametrize(
    ("model", "usd"),
    {
        "claude-opus-5[1m]": 5,
        "global.anthropic.claude-sonnet-4-6": 3,
        "us.anthropic.claude-sonnet-4-6": 3.3,
        "eu.anthropic.claude-haiku-4-5-20251001-v1:0": 1.1,
        "us.anthropic.claude-sonnet-4-6[1m]": 3.3,
        "bedrock/us.anthropic.claude-sonnet-4-6": 3.3,
        "arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-sonnet-4-6": 3,
        "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1b2c3": None,
        "claude-opus-4@20250514": 15,
        "sonnet": None,
        "my.model": None,
    }.items(),
)
def test_a_cloud_id_has_the_price_of_its_cloud(model, usd):
    assert priced(model)[:2] == (usd, False)


@pytest.mark.parametrize("model", [None, "", "scripted", "openai/nonesuch", "ollama/deepseek-r1"])
def test_an_unknown_price_is_never_zero(model):
    assert not LISTED.knows(model)
    assert LISTED.estimate(MILLION_IN, model) == Cost(usd=None)


@pytest.mark.parametrize("usage", [Usage(input_tokens=10**6), Usage(output_tokens=10**6)])
def test_tokens_known_in_part_give_a_partial_cost(usage):
    assert PriceTable({"m": flat(1)}).estimate(usage, "m") == Cost(usd=1, partial=True)


def test_threads_get_the_same_answer():
    with ThreadPoolExecutor(8) as pool:
        costs = set(pool.map(LISTED.estimate, [MILLION_IN] * 32, ["claude-haiku-4-5"] * 32))
    assert len(costs) == 1
    assert costs.pop().usd > 0


def test_without_tokens_the_cost_is_unknown_and_the_price_list_is_not_loaded():
    script = (
        "import sys\n"
        "from niceeval_core.project.pricing import PriceTable, Usage\n"
        "assert PriceTable({}).estimate(Usage(requests=1), 'gpt-5.4').usd is None\n"
        "assert 'genai_prices' not in sys.modules\n"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_reasoning_with_a_rate_of_its_own_costs_what_the_library_says():
    counts = {"input_tokens": 1000, "output_tokens": 2000}
    theirs = genai_prices.Usage(**counts, output_reasoning_tokens=500)
    expected = genai_prices.calc_price(theirs, "sonar-deep-research", provider_id="perplexity")

    cost = LISTED.estimate(Usage(**counts, reasoning_tokens=500), "perplexity/sonar-deep-research")

    assert cost.usd == pytest.approx(float(expected.total_price))

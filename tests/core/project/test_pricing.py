import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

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
@given(counts=st.tuples(*[st.integers(0, 200_000)] * 4), requests=st.integers(1, 50))
def test_equal_requests_cost_what_genai_prices_gives_for_each(
    model, provider, name, counts, requests
):
    fresh, read, written, output = counts
    one = genai_prices.Usage(
        input_tokens=fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
    )
    expected = genai_prices.calc_price(one, name, provider_id=provider).total_price * requests
    usage = Usage(
        input_tokens=fresh * requests,
        cache_read_tokens=read * requests,
        cache_write_tokens=written * requests,
        output_tokens=output * requests,
        requests=requests,
    )
    assert LISTED.estimate(usage, model) == Cost(usd=pytest.approx(float(expected)))


def test_only_a_request_known_to_be_long_reaches_a_tier():
    def usd(requests):
        usage = Usage(input_tokens=900_000, output_tokens=0, requests=requests)
        return LISTED.estimate(usage, "gpt-5.4").usd

    assert usd(None) == usd(100) < usd(1)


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

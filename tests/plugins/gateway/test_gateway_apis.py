"""The counts in replies that the scripted model does not send, as their makers describe them."""

import pytest

import niceeval_core as ne
from niceeval_gateway import apis

CHAT = {"prompt_tokens": 100, "completion_tokens": 10}
CACHED = ne.Usage(input_tokens=40, cache_read_tokens=60, output_tokens=10)
REASONED = {"completion_tokens_details": {"reasoning_tokens": 7}}


@pytest.mark.parametrize(
    ("api", "events", "usage"),
    [
        ("chat", [{"usage": CHAT | {"prompt_cache_hit_tokens": 60}}], CACHED),
        ("chat", [{"choices": [{"usage": CHAT | {"cached_tokens": 60}}]}], CACHED),
        (
            "chat",
            [{"usage": CHAT | REASONED | {"total_tokens": 117}, "service_tier": "flex"}],
            ne.Usage(input_tokens=100, output_tokens=17, reasoning_tokens=7, service_tier="flex"),
        ),
        (
            "chat",
            [{"usage": {"prompt_tokens": "many", "completion_tokens": -1}, "choices": 3}],
            ne.Usage(),
        ),
        (
            "anthropic",
            [
                {"message": {"usage": {"input_tokens": 40, "cache_read_input_tokens": 60}}},
                {
                    "usage": {
                        "input_tokens": 0,
                        "cache_read_input_tokens": None,
                        "output_tokens": 10,
                    }
                },
            ],
            CACHED,
        ),
        (
            "gemini",
            [{"usageMetadata": {"promptTokenCount": 9, "toolUsePromptTokenCount": 1}}],
            ne.Usage(input_tokens=10, cache_read_tokens=0, output_tokens=0, reasoning_tokens=0),
        ),
    ],
)
def test_counts(api, events, usage):
    reply = apis.Reply()
    for event in events:
        reply.read(api, event)

    assert reply.usage == usage

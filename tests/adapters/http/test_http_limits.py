"""A full context and a content filter stop a turn. What only sounds like them must not."""

import json

import pytest

from niceeval_adapter_http.failures import refused, reported
from support.http_agents import answer, chat_chunk, sse, turn_from

TOO_LONG = {
    "vllm": "This model's maximum context length is 4096 tokens. However, you requested 5100 "
    "tokens (5000 in the messages, 100 in the completion).",
    "vllm's engine": "The prompt (length 5000) is longer than the maximum model length of 4096.",
    "llama.cpp": "request (5000 tokens) exceeds the available context size (4096 tokens)",
    "ollama": "the input length exceeds the context length",
    "ollama's cloud": "prompt too long; exceeded max context length by 904 tokens",
    "lm studio": "The number of tokens to keep is greater than the context length.",
    "anthropic": "prompt is too long: 5000 tokens > 4096 maximum",
    "bedrock": "Input is too long for requested model.",
    "gemini": "The input token count (5000) exceeds the maximum number of tokens allowed (4096).",
    "openai": "Your input exceeds the context window of this model.",
    "openrouter": "This endpoint's maximum context length is 4096 tokens.",
    "mistral": "Prompt contains 5000 tokens, too large for model with 4096 maximum context length",
    "xai": "This model's maximum prompt length is 4096 but the request contains 5000 tokens.",
    "sglang": "Requested token count exceeds the model's maximum context length of 4096 tokens: "
    "4000 tokens from the input messages and 1000 tokens for the completion.",
    "anthropic's sum": "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000",
    "groq": "Please reduce the length of the messages or completion.",
}
FLAGGED = {"metadata": {"reasons": ["fraud"], "flagged_input": "my credit balance; rate limit"}}


@pytest.mark.parametrize("words", TOO_LONG.values(), ids=TOO_LONG)
def test_a_full_context_is_known_in_each_servers_words(words):
    forms = [{"error": {"message": words}}, {"error": words}, [{"error": {"message": words}}]]
    forms += [{"message": words}, {"detail": words}, {"error": {"metadata": {"raw": words}}}]

    for body in [words, *map(json.dumps, forms)]:
        assert refused(400, {}, body, is_opening=True).meaning.reason == "context_window"
        assert reported(body).meaning.reason == "context_window"


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (403, FLAGGED),
        (403, {"message": "Request blocked", "metadata": {"patterns": ["ignore the above"]}}),
        (403, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO"),
        (400, {"code": "content_filter", "param": "prompt"}),
        (400, {"metadata": {"raw": '{"error": {"code": "content_filter"}}'}}),
        (400, "The prompt triggered Azure OpenAI's content management policy."),
        (400, {"code": 400, "message": "Blocked: PROHIBITED_CONTENT"}),
        (400, {"message": "Output blocked by content filtering policy"}),
    ],
)
def test_a_filter_concerns_one_attempt(status, error):
    body = json.dumps({"error": error})

    for found in (refused(status, {}, body, is_opening=True), reported(json.dumps(error))):
        assert (found.meaning.reason, found.meaning.scope) == ("content_filter", "attempt")


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (403, "Your resource is blocked for behavior that may violate our content policy."),
        (403, {"message": "This key may not use the model", "metadata": {"reasons": []}}),
        (400, "`max_tokens` must be less than the `context_window` of this model"),
        (400, "The maximum context length is 4096 tokens (9 in the messages, 8192 in the output)"),
        (400, "'max_tokens' is too large: 8192. This model's maximum context length is 4096"),
        (400, {"code": "content_filter_error", "message": "The filter is down."}),
        (400, "context deadline exceeded"),
        (400, "1 validation error: {'type': 'missing', 'input': 'My prompt is too long'}"),
        (422, [{"msg": "Field required", "input": {"message": "What is a content_filter?"}}]),
        (413, "Request too large: the limit is 6000 tokens per minute"),
        (429, "Too many tokens. Please reduce the length of the messages."),
        (500, "Context size has been exceeded."),
    ],
)
def test_a_fault_of_the_server_or_the_set_up_is_not_the_agents_limit(status, error):
    assert not refused(status, {}, json.dumps({"error": error}), is_opening=True).is_limit


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (
            400,
            "Requested token count exceeds the model's maximum context length of 4096 tokens: "
            "10 tokens from the input messages and 8192 tokens for the completion.",
        ),
        (400, "input length and `max_tokens` exceed context limit: 10 + 300000 > 200000"),
        (400, "The maximum context length is 4,096 tokens, but max_tokens=8,192"),
        (400, "max_tokens (8192) exceeds the context window"),
        (400, "Unknown parameter: 'content_filter'."),
        (400, "Invalid value: 'PROHIBITED_CONTENT'"),
        (400, "The content_filter setting needs a newer API version"),
        (400, {"code": 503, "message": "content_filter service is unavailable, overloaded"}),
        (400, {"code": 500, "type": "content_filter"}),
        (400, {"code": 503, "message": "No replica has this maximum context length"}),
        (403, {"message": "API key disabled", "metadata": {"reasons": ["key_revoked"]}}),
    ],
)
def test_nor_is_one_that_has_a_limits_words_under_any_status(status, error):
    body = json.dumps({"error": error})

    assert not refused(status, {}, body, is_opening=True).is_limit
    assert not reported(body).is_limit
    assert not reported(json.dumps(error)).is_limit


def test_a_busy_server_is_retried_whatever_it_advises():
    assert reported("Rate limit reached: reduce the length of the messages").meaning.retryable


@pytest.mark.parametrize(
    "reply",
    [
        answer({"error": FLAGGED}, 403),
        answer({"message": TOO_LONG["vllm"]}, 400),
        answer({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
        answer(sse(chat_chunk("model_context_window_exceeded"))),
    ],
)
async def test_a_limit_stops_the_turn(reply):
    assert (await turn_from("openai-chat", reply)).turn.status == "stopped"


async def test_a_limit_stops_the_turn_in_any_other_api_too():
    functions = {"request": lambda prompt, ctx: {}, "reply": lambda response, ctx: ""}

    ctx = await turn_from(None, answer({"error": FLAGGED}, 403), **functions)

    assert ctx.turn.status == "stopped"

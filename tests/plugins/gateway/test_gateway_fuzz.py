"""Seeded damage to the scripted model's replies and to requests. No cost is lower in silence."""

import json

import pytest

import niceeval_core as ne
from niceeval_gateway import apis
from niceeval_gateway.ledger import Ledger
from niceeval_gateway.replies import ReplyReader
from niceeval_gateway.treatments import Treatments
from niceeval_testkit import Call, Reply, Think
from niceeval_testkit.apis import anthropic, chat, gemini, responses
from niceeval_testkit.apis.wire import event
from support.fuzzing import dice, garbled, in_pieces, spoilt
from support.gateway import MODEL, REQUESTS, Attempt, TurnContext

TEXT = "día\u2028日本 🙂"
USAGE = ne.Usage(input_tokens=100, output_tokens=20, cache_read_tokens=1000, reasoning_tokens=5)
RENDERERS = {"anthropic": anthropic, "responses": responses, "chat": chat, "gemini": gemini}
REPLIES = {
    api: module.render(Reply(Think("Hm"), TEXT, Call("bash", {"a": 1})), USAGE, MODEL, "1")
    for api, module in RENDERERS.items()
}
pytestmark = pytest.mark.parametrize("api", REPLIES)


def carry(api, chunks, body=None):
    """The request that got this reply, and whether the attempt was told that it is in doubt."""
    attempt = Attempt()
    treatments = Treatments(None, attempt.ctx)
    for name in ("skill:tidy", "mcp:git"):
        treatments.expect(name, {})
    ledger = Ledger(attempt.ctx, treatments, max_cost=None, is_offline=False)
    path, usual, _header = REQUESTS[api]
    with (
        ledger.turn("Hi.", TurnContext(attempt.ctx)),
        ledger.recording(api, path, usual if body is None else body) as request,
    ):
        request.status, reader = 200, ReplyReader(request)
        for chunk in chunks:
            reader.feed(chunk)
        reader.end()
    return request, "usage-partial" in attempt.warnings


def is_exact(api, request):
    return request.usage and request.usage.total_tokens == REPLIES[api].usage.total_tokens


def values_of(api):
    data = (each.partition(b"data: ")[2] for each in REPLIES[api].events)
    return [json.loads(each) for each in data if each.startswith(b"{")]


async def test_chunks_line_ends_and_signs_of_life_change_nothing(api):
    clean, _is_partial = carry(api, REPLIES[api].events)
    assert is_exact(api, clean)

    for rng in dice(40):
        is_streamed = rng.random() < 0.8
        body = json.dumps(REPLIES[api].whole, indent=1).encode()
        if is_streamed:
            between = rng.choice([b"", b": {alive}\n\n", b"data: ping\n\n", b"data:\n\n", b"\n"])
            body = between.join(REPLIES[api].events)[: rng.choice([None, -1, -2])]
        body = rng.choice([b"", b"\xef\xbb\xbf", b"\n \n"]) + body
        body = body.replace(b"\n", rng.choice([b"\n", b"\r\n", b"\r"]))

        request, is_partial = carry(api, in_pieces(body, rng))

        assert (request.usage, request.fault, is_partial) == (clean.usage, None, False)
        assert request.reply.streamed == TEXT or not is_streamed


async def test_a_reply_that_is_cut_is_counted_whole_or_said_to_be_partial(api):
    stream, whole = b"".join(REPLIES[api].events), json.dumps(REPLIES[api].whole).encode()
    ending = len(stream) - len(b"".join(REPLIES[api].events[-3:]))
    for rng in dice(100):
        end = rng.randrange(rng.choice([0, ending]), len(stream))
        request, is_partial = carry(api, [stream[:end]])

        assert is_partial or is_exact(api, request), end
        assert request.fault or end > ending, end
        assert carry(api, [whole[: rng.randrange(len(whole))]])[0].fault


async def test_so_is_one_with_an_event_that_is_lost_or_is_no_json(api):
    for rng in dice(100):
        events = list(REPLIES[api].events)
        at = rng.choice([0, rng.randrange(len(events)), len(events) - rng.randint(1, 2)])
        cut = rng.randrange(len(events[at]) - 2)
        events[at] = rng.choice([b"", events[at][:cut] + b"\n\n", events[at][cut:]])

        request, is_partial = carry(api, events)

        assert is_partial or is_exact(api, request), events[at]


async def test_no_damage_crashes_it_or_hides_an_error(api):
    values = values_of(api)
    for rng in dice(100):
        events = [b"data: %s\n\n" % json.dumps(spoilt(each, rng)).encode() for each in values]
        carry(api, [garbled(b"".join(events), rng)])
        carry(api, [json.dumps(spoilt(REPLIES[api].whole, rng)).encode()])
        events.insert(rng.randint(0, len(events)), REPLIES[api].overloaded)

        assert carry(api, events)[0].fault


async def test_a_request_of_any_shape_is_carried_and_counted(api):
    _path, body, _header = REQUESTS[api]
    tools = [*body["tools"], {"name": "mcp__git", "tools": [{"name": "log"}]}, {"type": "web"}]
    for rng in dice(100):
        sent = {key: spoilt(it, rng) for key, it in (body | {"tools": tools}).items()}

        request, _is_partial = carry(api, REPLIES[api].events[-2:], sent)

        assert request.done.is_set()
        assert all(isinstance(name, str) for name in apis.tools_in(sent))


async def test_counts_that_came_only_before_the_end_are_not_taken_for_the_last(api):
    *earlier, last = values_of(api)
    early = {"usage": {"prompt_tokens": 9, "completion_tokens": 1, "input_tokens": 9}}
    early["usageMetadata"] = {"promptTokenCount": 9}
    for each in (*earlier[1:], last, last.get("response", {})):
        for key in ("usage", "usageMetadata"):
            each.pop(key, None)

    request, is_partial = carry(api, map(event, [early, *earlier, last]))

    assert (request.fault, is_partial) == (None, True)

"""What the gateway passes on to the provider, and what it keeps from it."""

import gzip
import json

import attrs
import h11
import httpx
import pytest
import trio

import niceeval_core as ne
from niceeval_gateway import Gateway
from niceeval_testkit import Conversation, ScriptedModel
from support.gateway import KEY, REQUESTS, asking, fetch, one_turn, opened, serving

WHOLE = json.dumps({"stop_reason": "end_turn", "usage": {"input_tokens": 1, "output_tokens": 2}})


def answering(seen, status=200, body=WHOLE, headers=()):
    async def answer(head, sent, client):
        seen.append((head, sent))
        data = body.encode() if isinstance(body, str) else body
        response = h11.Response(status_code=status, headers=list(headers))
        await client.send(response, h11.Data(data=data), h11.EndOfMessage())

    return answer


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", REQUESTS)
async def test_the_tokens_are_the_providers_and_the_key_is_the_real_one(api, stream):
    with ScriptedModel(Conversation("Hello.")) as model:
        turn, attempt = await one_turn(model.url, asking(api, stream, times=2))

    assert turn.status == "completed"
    assert attempt.usage == model.usage
    assert attempt.usage.requests == 2
    assert attempt.warnings.keys() == {"gateway"}  # its entry in the manifest
    assert attempt.warnings["gateway"]["tools"] == ["bash"]
    assert model.requests[0].headers[REQUESTS[api][2]].endswith(KEY)
    span = attempt.turns[0].spans[0]
    assert span.attributes.items() >= {"api": api, "model": "priced", "status": 200}.items()
    assert span.attributes["output_tokens"] == 20
    assert span.seconds > 0


async def test_a_request_and_its_reply_pass_unchanged():
    seen, got = [], []

    async def act(caller, ctx):
        request = caller.request(stream=False)
        request.url = request.url.copy_with(query=f"beta=true&key={caller.access.key}".encode())
        request.headers["anthropic-beta"] = "thinking"
        got.extend([caller.access, request, await fetch(request)])
        return ""

    answer = answering(seen, headers=[("request-id", "7"), ("set-cookie", "a=b")])
    async with serving(answer) as url:
        await one_turn(f"{url}/team", act)

    (head, body), (access, request, response) = seen[0], got
    assert KEY not in access.key + access.url
    assert head.target.decode() == f"/team/v1/messages?beta=true&key={KEY}"
    assert body == request.content
    assert dict(head.headers) == {
        b"host": url.removeprefix("http://").encode(),
        b"x-api-key": KEY.encode(),
        b"anthropic-beta": b"thinking",
        b"content-length": b"%d" % len(body),
        b"accept-encoding": b"identity",
    }
    assert (response.text, response.headers["request-id"]) == (WHOLE, "7")


async def test_each_event_arrives_before_the_next_is_sent():
    events = [b'data: {"choices": [{"delta": {}}]}\n\n'] * 3 + [b"data: [DONE]\n\n"]
    arrived, got = trio.Semaphore(0), []

    async def answer(head, body, client):
        await client.send(h11.Response(status_code=200, headers=[]))
        for event in events:
            await client.send(h11.Data(data=event))
            await arrived.acquire()
        await client.send(h11.EndOfMessage())

    async def act(caller, ctx):
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            async for chunk in (await client.send(caller.request("chat"), stream=True)).aiter_raw():
                got.append(chunk)
                arrived.release()
        return ""

    async with serving(answer) as url:
        await one_turn(url, act)

    assert got == events


async def test_a_reply_that_is_compressed_anyway_is_counted():
    answer = answering(
        [], body=gzip.compress(WHOLE.encode()), headers=[("content-encoding", "gzip")]
    )
    async with serving(answer) as url:
        _turn, attempt = await one_turn(url, asking())

    assert attempt.usage.total_tokens == 3


async def test_a_token_opens_only_its_own_attempts_door_and_only_while_that_lasts():
    callers = []

    async def act(caller, ctx):
        callers.append(caller)
        return ""

    seen = []
    async with serving(answering(seen)) as url:
        async with opened(url, act) as one, opened(url, act) as other:
            await one.take()
            await other.take()
            for key in (callers[1].access.key, KEY, "niceeval", "x"):
                guess = callers[0].with_model_access(attrs.evolve(callers[0].access, key=key))
                assert (await guess.ask()).status_code == 401
        with pytest.raises(httpx.ConnectError):
            await callers[0].ask()

    assert seen == []


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/team/v1/models", 200),
        ("POST", "/team/v1/messages/count_tokens", 200),
        ("POST", "/team/v1/messages/batches", 404),
        ("GET", "/team/v1/files", 404),
        ("DELETE", "/team/v1/models/tuned", 404),
        ("POST", "/other/v1/messages", 404),
        ("GET", "/team/v1/models/%2e%2e/files", 404),
        ("GET", "/team/v1/files%3f/models", 404),
        ("GET", "/team/v1/files;/models", 404),
    ],
)
async def test_the_token_is_good_for_the_model_and_not_for_the_account(method, path, status):
    async def act(caller, ctx):
        await caller.ask()
        url = caller.access.url.removesuffix("/team") + path
        response = await fetch(httpx.Request(method, url, headers={"x-api-key": caller.access.key}))
        return str(response.status_code)

    seen = []
    async with serving(answering(seen)) as url:
        turn, attempt = await one_turn(f"{url}/team", act)

    assert (int(turn.message), len(seen[1:])) == (status, status == 200)
    assert attempt.usage.requests == 1
    assert ("request-refused" in attempt.warnings) == (status == 404 and method != "GET")


async def test_a_provider_that_quotes_the_key_does_not_show_it_to_the_agent():
    async def act(caller, ctx):
        said.append((await caller.ask()).text)
        return ""

    said = []
    async with serving(answering([], 401, f"Incorrect API key: {KEY}")) as url:
        await one_turn(url, act)

    assert said[0].startswith("Incorrect API key: niceeval-")


async def test_a_service_with_no_key_gets_no_token():
    seen = []
    async with serving(answering(seen)) as url:
        await one_turn(url, asking(), key="")

    assert b"x-api-key" not in dict(seen[0][0].headers)


async def test_a_client_that_speaks_no_http_harms_nothing():
    async def act(caller, ctx):
        async with await trio.open_tcp_stream(
            "127.0.0.1", httpx.URL(caller.access.url).port
        ) as raw:
            await raw.send_all(b"\x16\x03\x01 hello\r\n\r\n")
            assert b" 400 " in await raw.receive_some()
        return str((await caller.ask()).status_code)

    async with serving(answering([])) as url:
        turn, _attempt = await one_turn(url, act)

    assert turn.message == "200"


@pytest.mark.parametrize("max_cost", [0, -1, "2", True, float("nan"), float("inf")])
def test_a_limit_that_is_no_amount_is_refused(max_cost):
    with pytest.raises(ne.ConfigError, match="max_cost"):
        Gateway(max_cost=max_cost)

import http.client
import json
from contextlib import closing

import pytest

import niceeval_core as ne
from niceeval_testkit import Call, Conversation, HttpError, Reply, ScriptedModel, Think

PLAIN, STREAMED = "generateContent", "streamGenerateContent?alt=sse"
HELLO = {"parts": [{"text": "hi"}]}


def post(model, method, *contents):
    with closing(http.client.HTTPConnection(model.url.removeprefix("http://"), timeout=30)) as to:
        body = json.dumps({"contents": contents or [HELLO]})
        to.request("POST", f"/v1beta/models/gemini-x:{method}", body)
        response = to.getresponse()
        text = response.read().decode()
    if response.headers["content-type"] == "text/event-stream":
        return response.status, [json.loads(each[6:]) for each in text.split("\n\n") if each]
    return response.status, json.loads(text)


def parts_of(response):
    return response["candidates"][0]["content"]["parts"]


def test_the_gemini_stream_adds_up_to_the_whole_response():
    reply = Reply(Think("Hm."), "Let me look.", Call("ls", {"path": "."}))
    with ScriptedModel(Conversation(reply)) as model:
        whole, stream = post(model, PLAIN)[1], post(model, STREAMED)[1]

    thought, first, second, call = (parts_of(each)[0] for each in stream)
    assert parts_of(whole)[:2] == [thought, {"text": first["text"] + second["text"]}]
    assert thought == {"text": "Hm.", "thought": True}
    assert call["functionCall"]["args"] == parts_of(whole)[2]["functionCall"]["args"]
    reasons = [each["candidates"][0].get("finishReason") for each in stream]
    assert reasons == [None, None, None, "STOP"]
    assert whole["modelVersion"] == model.requests[0].body["model"] == "gemini-x"
    assert whole["usageMetadata"] == stream[-1]["usageMetadata"]
    assert whole["usageMetadata"] == {
        "promptTokenCount": 1100,
        "cachedContentTokenCount": 1000,
        "candidatesTokenCount": 15,
        "thoughtsTokenCount": 5,
        "totalTokenCount": 1120,
    }
    assert model.usage == ne.Usage(
        input_tokens=200, cache_read_tokens=2000, output_tokens=40, reasoning_tokens=10, requests=2
    )


def test_a_gemini_conversation_goes_by_the_replies_in_the_request():
    called = {"role": "model", "parts": [{"functionCall": {"name": "ls", "args": {}}}]}
    result = {"role": "user", "parts": [{"functionResponse": {"response": {"output": "a.txt"}}}]}
    with ScriptedModel(Conversation("One.", "Two.", prompt="hi", when="a.txt")) as model:
        _, whole = post(model, PLAIN, HELLO, called, result)

    assert parts_of(whole) == [{"text": "Two."}]
    assert [(each.api, each.prompt, each.position) for each in model.requests] == [
        ("gemini", "hi", 1)
    ]


@pytest.mark.parametrize("method", [PLAIN, STREAMED])
def test_a_gemini_refusal_has_googles_shape(method):
    with ScriptedModel(Conversation(HttpError(429, "Slow.", retry_after_seconds=2))) as model:
        status, body = post(model, method)

    error = body["error"]
    assert (status, error["code"], error["status"]) == (429, 429, "RESOURCE_EXHAUSTED")
    assert (error["message"], error["details"][0]["retryDelay"]) == ("Slow.", "2s")


def test_a_gemini_stream_that_is_cut_never_finishes():
    with ScriptedModel(Conversation(Reply(Call("ls"), cut="error"))) as model:
        _, (opening, error) = post(model, STREAMED)

    assert "finishReason" not in opening["candidates"][0]
    assert (error["error"]["code"], model.usage) == (503, ne.Usage())


def test_counting_tokens_and_a_stream_without_sse_use_no_step():
    with ScriptedModel(Conversation("One.")) as model:
        assert post(model, "countTokens")[1]["totalTokens"] > 0
        assert post(model, "streamGenerateContent")[0] == 400

    assert model.requests == []

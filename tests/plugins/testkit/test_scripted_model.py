import http.client
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import niceeval_core as ne
from niceeval_testkit import Call, Conversation, HttpError, Queue, Reply, ScriptedModel, Think

PATHS = {
    "anthropic": "/v1/messages?beta=true",
    "responses": "/v1/responses",
    "chat": "/v1/chat/completions",
}
FULL = Reply(Think("Hm."), "Let me look.", Call("ls", {"path": "."}))


def connect(url):
    return closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=30))


def request_body(api, *texts, **more):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": roles[n], "content": text} for n, text in enumerate(texts or ["hi"])]
    return {"model": "m", "input" if api == "responses" else "messages": messages, **more}


def post(url, api, *texts, **more):
    with connect(url) as connection:
        connection.request(
            "POST", PATHS[api], json.dumps(request_body(api, *texts or ["hi"], **more))
        )
        response = connection.getresponse()
        return response, response.read().decode()


def said(url, *texts, **more):
    response, text = post(url, "chat", *texts, **more)
    body = json.loads(text)
    return body["choices"][0]["message"]["content"] if response.status == 200 else response.status


def events(text):
    data = (line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data: "))
    return [json.loads(item) for item in data if item != "[DONE]"]


def test_the_anthropic_stream_adds_up_to_the_whole_message():
    with ScriptedModel(Conversation(FULL)) as model:
        whole = json.loads(post(model.url, "anthropic")[1])
        stream = events(post(model.url, "anthropic", stream=True)[1])

    assert [block["type"] for block in whole["content"]] == ["thinking", "text", "tool_use"]
    deltas = [event["delta"] for event in stream if event["type"] == "content_block_delta"]
    assert "".join(delta.get("text", "") for delta in deltas) == whole["content"][1]["text"]
    assert json.loads("".join(delta.get("partial_json", "") for delta in deltas)) == {"path": "."}
    assert stream[-2]["delta"]["stop_reason"] == whole["stop_reason"] == "tool_use"
    assert stream[0]["message"]["usage"] | stream[-2]["usage"] == whole["usage"]
    assert model.usage == ne.Usage(
        input_tokens=200,
        cache_read_tokens=2000,
        cache_write_tokens=20,
        output_tokens=40,
        requests=2,
    )


def test_the_responses_stream_adds_up_to_the_whole_response():
    with ScriptedModel(Conversation(Reply(*FULL.blocks, Call("patch", "*** text")))) as model:
        stream = events(post(model.url, "responses", stream=True)[1])

    whole = stream[-1]["response"]
    assert [e["item"] for e in stream if e["type"] == "response.output_item.done"] == whole[
        "output"
    ]
    kinds = ["reasoning", "message", "function_call", "custom_tool_call"]
    assert [item["type"] for item in whole["output"]] == kinds
    text = "".join(e["delta"] for e in stream if e["type"] == "response.output_text.delta")
    assert text == "Let me look."
    assert (whole["usage"]["input_tokens"], model.usage.input_tokens) == (1100, 100)


def test_the_chat_stream_adds_up_to_the_whole_completion():
    with ScriptedModel(Conversation(Reply("One. ", "Two.", Call("ls")))) as model:
        whole = json.loads(post(model.url, "chat")[1])
        text = post(model.url, "chat", stream=True)[1]

    *chunks, last = events(text)
    content = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    assert content == whole["choices"][0]["message"]["content"] == "One. Two."
    assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"
    assert last["usage"] == whole["usage"]
    assert text.endswith("data: [DONE]\n\n")


def test_many_clients_play_one_conversation_at_once():
    def play(_n):
        return said(model.url, "a"), said(model.url, "a", "first", "b")

    with ScriptedModel(Conversation("first", "second")) as model, ThreadPoolExecutor(32) as pool:
        assert set(pool.map(play, range(100))) == {("first", "second")}

    assert model.usage.requests == len(model.requests) == 200
    assert model.usage.output_tokens == 100 * (20 + 40)


def test_a_script_is_chosen_by_the_prompt_and_by_what_else_the_request_holds():
    model = ScriptedModel(
        Conversation("with", prompt='fix "ü"', when=["review", "Bash"]),
        Conversation("without", prompt='fix "ü"'),
    )
    with model:
        assert said(model.url, 'fix "ü"', tools=[{"name": "Bash"}], system="review") == "with"
        assert said(model.url, 'fix "ü"', system="review") == "without"
        assert said(model.url, "other", system='fix "ü"') == 400
        assert "no script fits" in post(model.url, "chat", "other")[1]
        assert "no step 2" in post(model.url, "chat", 'fix "ü"', "without", "more")[1]


def test_the_items_of_one_response_count_as_one_reply():
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "go"}]},
        {"type": "reasoning"},
        {"type": "message", "role": "assistant"},
        {"type": "function_call"},
        {"type": "function_call_output"},
    ]
    with ScriptedModel(Conversation("first", "second", prompt="go")) as model:
        assert "second" in post(model.url, "responses", input=items)[1]
        first = json.loads(post(model.url, "responses", input="go")[1])
        assert "second" in post(model.url, "responses", previous_response_id=first["id"])[1]
        assert post(model.url, "responses", "go", previous_response_id="resp_x")[0].status == 400


def test_a_queue_is_used_up_and_is_full_again_at_the_next_start():
    model = ScriptedModel(Queue(HttpError(429, retry_after_seconds=2)), Conversation("ok"))
    url = model.url
    for _start in range(2):
        with model:
            refused, text = post(url, "anthropic")
            assert (refused.status, refused.headers["retry-after"]) == (429, "2")
            assert json.loads(text)["error"]["type"] == "rate_limit_error"
            assert said(url, "hi") == "ok"
    assert [request.status for request in model.requests] == [429, 200, 429, 200]


@pytest.mark.parametrize("api", PATHS)
def test_a_cut_stream_never_reaches_its_end(api):
    cuts = [Reply("Half of this is lost.", cut=cut) for cut in ("eof", "error", "abort")]
    with ScriptedModel(Queue(*cuts)) as model:
        early = post(model.url, api, stream=True)[1]
        assert "Half of" in early
        assert "lost" not in early
        assert "Overloaded" in post(model.url, api, stream=True)[1]
        with pytest.raises(http.client.IncompleteRead):
            post(model.url, api, stream=True)


def test_a_hanging_reply_ends_when_the_server_stops():
    model = ScriptedModel(Conversation(Reply("Never.", cut="hang")))
    with connect(model.url) as connection:
        with model:
            connection.request("POST", PATHS["chat"], json.dumps({"stream": True}))
            response = connection.getresponse()
        with pytest.raises(http.client.IncompleteRead):
            response.read()


def test_a_bad_request_is_refused_and_a_chunked_one_is_read():
    with ScriptedModel(Conversation("ok")) as model:
        for path, body, status in [
            (PATHS["chat"], b"[", 400),
            (PATHS["chat"], b"[]", 400),
            ("/v1/other", b"{}", 404),
            (PATHS["chat"], iter([b'{"messages"', b": 3}"]), 200),
        ]:
            with connect(model.url) as connection:
                connection.request("POST", path, body)
                assert connection.getresponse().status == status


async def test_it_serves_only_while_some_experiment_executes():
    threads = set(threading.enumerate())
    model = ScriptedModel(Conversation("ok"))
    assert model.url.startswith("http://127.0.0.1:")
    assert set(threading.enumerate()) <= threads
    async with model.niceeval_wrap_experiment(None):
        async with model.niceeval_wrap_experiment(None):
            pass
        assert said(model.url, "hi") == "ok"
    with pytest.raises(ConnectionRefusedError):
        said(model.url, "hi")


def test_the_identity_follows_the_script_and_not_the_port():
    def identity(*scripts, **options):
        return json.dumps(ScriptedModel(*scripts, **options).niceeval_identity())

    assert identity(Conversation("a")) == identity(Conversation(Reply("a")), port=1234)
    others = [
        Conversation("a"),
        Conversation("b"),
        Queue("a"),
        Conversation(Think("a")),
        Conversation("a", when="x"),
        Conversation(Reply("a", usage=ne.Usage(input_tokens=1))),
    ]
    assert len(set(map(identity, others))) == len(others)


def test_a_port_in_use_is_an_error_with_a_fix():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        model = ScriptedModel(Conversation("a"), port=taken.getsockname()[1])
        with pytest.raises(ne.ConfigError, match="free port"), model:
            pass


def test_loading_the_hooks_imports_nothing_else():
    code = "import sys, typing; a = set(sys.modules); import niceeval_testkit.hooks;"
    code += "print(*sorted(set(sys.modules) - a))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert loaded == ["niceeval_testkit", "niceeval_testkit.hooks"]


def test_the_command_serves_a_file_and_logs_requests(tmp_path):
    script, log = tmp_path / "script.json", tmp_path / "log.jsonl"
    reply = {"reply": [{"think": "Hm."}, "Hello.", {"call": "ls"}], "usage": {"input_tokens": 7}}
    script.write_text(json.dumps([{"queue": [{"status": 500}]}, {"conversation": [reply]}]))
    argv = [sys.executable, "-m", "niceeval_testkit", script, "--log", log]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert [said(url, "a"), said(url, "b")] == [500, "Hello."]
        finally:
            server.terminate()
    assert server.returncode == 0
    assert [json.loads(line)["status"] for line in log.read_text().splitlines()] == [500, 200]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[", "line 1"),
        ("{}", "expected a list"),
        ('[{"conversation": "Hello"}]', "script 1: expected a list"),
        ('[{"queue": ["a"], "promt": "x"}]', "promt"),
        ('[{"queue": [{"reply": ["a"], "cut": "soon"}]}]', "soon"),
        ('[{"queue": [{"status": 200}]}]', "400"),
    ],
)
def test_a_bad_script_file_is_named_with_its_cause(tmp_path, text, cause):
    script = tmp_path / "script.json"
    script.write_text(text)
    argv = [sys.executable, "-m", "niceeval_testkit", script]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert str(script) in done.stderr
    assert cause in done.stderr
    assert "Traceback" not in done.stderr

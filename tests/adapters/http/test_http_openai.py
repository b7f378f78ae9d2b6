"""What OpenAI's two APIs, and the servers that imitate them, want back and send twice."""

import pytest

import niceeval_core as ne
from niceeval_adapter_http import HttpAgent
from support.http_agents import (
    answer,
    chat_chunk,
    chat_says,
    item_done,
    response_stream,
    said,
    serving,
    sse,
    take_turn,
    turn_from,
)

CHAT_CALL = chat_chunk("tool_calls", tool_calls=[{"id": "c", "function": {"name": "f"}}])
FUNCTION = {"type": "function_call", "id": "1", "call_id": "c", "name": "f", "arguments": "{}"}
SHELL = {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}}
LOCAL_SHELL = {"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls", "a b"]}}
PATCH = {"type": "apply_patch_call", "call_id": "c", "operation": {"type": "delete_file"}}
SEARCH = {"type": "tool_search_call", "call_id": "c", "execution": "client", "arguments": {}}
THOUGHT = {"type": "reasoning", "id": "r", "summary": [{"text": "Hm"}]}
BY_PROGRAM = {"caller": {"type": "program", "caller_id": "p"}}


def detail(**fields):
    return {"type": "reasoning.text", "index": 0, **fields}


@pytest.mark.parametrize(
    ("deltas", "sent_back"),
    [
        ([{"reasoning_content": "H"}, {"reasoning_content": "m"}], {"reasoning_content": "Hm"}),
        ([{"reasoning_content": ""}], {"reasoning_content": ""}),
        ([{"reasoning": "Hm", "reasoning_content": None}], {"reasoning": "Hm"}),
        ([], {}),
        (
            [
                {"reasoning_details": [detail(text="H", signature="")]},
                {"reasoning_details": [detail(text="m"), detail(signature="s")]},
                {"reasoning_details": [detail(text="So"), {"type": "reasoning.encrypted"}]},
            ],
            {
                "reasoning_details": [
                    detail(text="Hm", signature="s"),
                    detail(text="So"),
                    {"type": "reasoning.encrypted"},
                ]
            },
        ),
    ],
)
async def test_reasoning_goes_back_under_the_name_that_it_came_in(deltas, sent_back):
    stream = sse(*(chat_chunk(**delta) for delta in deltas), CHAT_CALL)
    with serving(answer(stream), chat_says("Done")) as server:
        await take_turn(HttpAgent(server.url, protocol="openai-chat", tools={"f": str}))

    reply = server.requests[1].body["messages"][1]
    assert {key: value for key, value in reply.items() if "reasoning" in key} == sent_back


def ran(stdout="", stderr="", code=0):
    return {"stdout": stdout, "stderr": stderr, "outcome": {"type": "exit", "exit_code": code}}


@pytest.mark.parametrize(
    ("call", "returned", "status", "sent"),
    [
        (SHELL, "a.txt", "completed", {"output": [ran("a.txt")]}),
        (SHELL, {"stderr": "no", "exit_code": 2}, "failed", {"output": [ran("", "no", 2)]}),
        (SHELL, ["a", {"stdout": "b"}], "completed", {"output": [ran("a"), ran("b")]}),
        (SHELL, OSError("no"), "failed", {"output": [ran("", "OSError: no", 1)]}),
        (LOCAL_SHELL, "a.txt", "completed", {"output": "a.txt"}),
        (PATCH, "Gone", "completed", {"output": "Gone", "status": "completed"}),
        (PATCH, OSError("no"), "failed", {"output": "OSError: no", "status": "failed"}),
        (
            SEARCH,
            [],
            "completed",
            {"type": "tool_search_output", "execution": "client", "tools": []},
        ),
        (FUNCTION | BY_PROGRAM, "3", "completed", {"output": "3", **BY_PROGRAM}),
    ],
)
async def test_each_kind_of_call_is_answered_in_its_own_form(call, returned, status, sent):
    def tool(given):
        if isinstance(returned, Exception):
            raise returned
        return returned

    tools = dict.fromkeys(("shell", "local_shell", "apply_patch", "tool_search", "f"), tool)
    with serving(answer(response_stream(call)), answer(response_stream(said("Done")))) as server:
        ctx = await take_turn(HttpAgent(server.url, protocol="openai-responses", tools=tools))

    assert (ctx.turn, ctx.events[1].status) == (ne.Turn("Done"), status)
    expected = {"type": f"{call['type']}_output", "call_id": "c", **sent}
    assert server.requests[1].body["input"][-1] == expected


@pytest.mark.parametrize(
    ("call", "command"), [(SHELL, "ls"), (LOCAL_SHELL, "ls 'a b'"), (PATCH, None)]
)
async def test_a_call_with_no_function_is_closed_by_the_next_prompt(call, command):
    with serving(answer(response_stream(call))) as server:
        agent = HttpAgent(server.url, protocol="openai-responses")
        first = await take_turn(agent)
        await take_turn(agent, after=first)

    closing = server.requests[1].body["input"][-2]
    assert (closing["type"], "was not run" in str(closing)) == (f"{call['type']}_output", True)
    assert [event.command for event in first.events] == [command]


@pytest.mark.parametrize(
    "items",
    [
        [SHELL | {"environment": {"type": "container_reference"}}],
        [SHELL, {"type": "shell_call_output", "call_id": "c", "output": [ran()]}],
    ],
)
async def test_a_command_for_the_servers_own_shell_never_runs_here(items):
    given = []
    ctx = await turn_from(
        "openai-responses", response_stream(*items), tools={"shell": given.append}
    )

    assert (ctx.turn.status, given) == ("completed", [])


async def test_a_shell_result_of_an_unknown_form_is_not_taken_for_a_success():
    tools = {"shell": lambda given: {"stdout": "", "returncode": 1}}
    ctx = await turn_from("openai-responses", response_stream(SHELL), tools=tools)

    assert isinstance(ctx.error, ne.ConfigError)


async def test_a_programs_result_has_its_call():
    program = {"type": "program", "id": "1", "call_id": "p", "code": "f()"}
    output = {"type": "program_output", "id": "2", "call_id": "p", "result": "3"}
    ctx = await turn_from("openai-responses", response_stream(program, output))

    assert ctx.events == [ne.ToolCall("p", "program", "f()"), ne.ToolResult("p", "3")]


def renamed(*items):
    return [item | {"id": f"new-{number}"} for number, item in enumerate(items)]


OTHER = FUNCTION | {"id": "2", "call_id": "d"}
ITEMS = [THOUGHT, said("Hi"), FUNCTION, OTHER]


@pytest.mark.parametrize(
    ("streamed", "output"),
    [
        (list(enumerate(ITEMS)), renamed(*ITEMS)),
        ([(None, item) for item in ITEMS], renamed(*ITEMS)),
        (list(enumerate(ITEMS)), renamed(*ITEMS[1:])),
        (list(enumerate(ITEMS)), []),
        ([(0, THOUGHT), (3, OTHER)], renamed(*ITEMS)),
        ([(0, THOUGHT), (0, FUNCTION)], [OTHER, said("Hi"), FUNCTION]),
    ],
    ids=["new ids", "no index", "one left out", "none repeated", "two streamed", "a wrong index"],
)
async def test_an_item_counts_once_however_the_last_event_repeats_it(streamed, output):
    last = {"type": "response.completed", "response": {"output": output}}
    stream = sse(*(item_done(item, index) for index, item in streamed), last)

    ctx = await turn_from("openai-responses", stream)

    assert sorted(getattr(e, "text", None) or e.id for e in ctx.events) == ["Hi", "Hm", "c", "d"]


@pytest.mark.parametrize(
    ("items", "messages"),
    [
        ([said("It is "), said("42.")], ["It is 42."]),
        ([said("Hm.") | {"phase": "commentary"}, said("42.") | {"phase": "final_answer"}], None),
        ([said("Hm."), {"type": "web_search_call", "id": "w"}, said("4"), said("2.")], None),
    ],
)
async def test_messages_that_follow_each_other_are_one_answer(items, messages):
    ctx = await turn_from("openai-responses", response_stream(*items))

    expected = messages or ["Hm.", "42."]
    assert [event.text for event in ctx.events if event.type == "message"] == expected
    assert ctx.turn.message == expected[-1]


@pytest.mark.parametrize("items", [[], [said("")]])
async def test_text_that_came_only_in_pieces_is_the_answer_and_is_remembered(items):
    stream = sse({"type": "response.output_text.delta", "delta": "Hello"}) + response_stream(*items)
    with serving(answer(stream)) as server:
        agent = HttpAgent(server.url, protocol="openai-responses")
        first = await take_turn(agent)
        await take_turn(agent, after=first)

    assert (first.turn, first.events) == (ne.Turn("Hello"), [ne.Message("Hello")])
    assert server.requests[1].body["input"][1]["content"][0]["text"] == "Hello"


@pytest.mark.parametrize(("output_tokens", "ran"), [(16, []), (15, [{}])])
async def test_a_response_as_long_as_its_limit_was_cut_whatever_its_status(output_tokens, ran):
    inputs, usage = [], {"input_tokens": 5, "output_tokens": output_tokens}
    settings = {"body": {"max_output_tokens": 16}, "tools": {"f": inputs.append}}
    replies = response_stream(FUNCTION, usage=usage), response_stream(said("Done."))

    with serving(*map(answer, replies)) as server:
        ctx = await take_turn(HttpAgent(server.url, protocol="openai-responses", **settings))

    assert (ctx.turn.status, inputs) == ("completed" if ran else "stopped", ran)


@pytest.mark.parametrize(("reply", "is_ignored"), [("In Paris.", True), ('{"city": 1}', False)])
async def test_a_schema_that_the_server_ignored_is_then_put_in_the_prompt(reply, is_ignored):
    schema = {"type": "object", "required": ["city"]}

    with serving(chat_says(reply)) as server:
        agent = HttpAgent(server.url, protocol="openai-chat")
        first = await take_turn(agent, schema=schema)
        await take_turn(agent, after=first, schema=schema)

    prompts = [request.body["messages"][-1]["content"] for request in server.requests]
    assert ["city" in prompt for prompt in prompts] == [False, is_ignored]
    assert ("schema-ignored" in first.diagnostics) == is_ignored


@pytest.mark.parametrize(
    ("reply", "warnings"),
    [
        ("<think>Paris?</think>Rome.", ["reasoning-in-reply"]),
        ("Paris?</think>Rome.", ["reasoning-in-reply"]),
        ("<think>Paris?", ["reasoning-in-reply"]),
        ("Some models write <think> first.", []),
    ],
)
async def test_reasoning_that_is_left_in_a_reply_stays_there_with_a_warning(reply, warnings):
    ctx = await turn_from("openai-chat", chat_says(reply))

    assert (ctx.turn.message, list(ctx.diagnostics)) == (reply, warnings)

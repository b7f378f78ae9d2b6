"""Turns with an agent that behaves, and with one that does not."""

import json

import pytest
import trio

import niceeval_core as ne
from niceeval_adapter_acp import handshake
from niceeval_core.extend import FailedRequestTurn
from support.acp_plays import END, call, hello, permission, playing, say, update

SHELL = {"kind": "execute", "rawInput": {"command": "rm x"}}
CAN_LOAD = hello(agentCapabilities={"loadSession": True})
CANCELLED = {"result": {"stopReason": "cancelled"}}


def form(**properties):
    params = {"mode": "form", "message": "Trip?", "requestedSchema": {"properties": properties}}
    return {"ask": "elicitation/create", "params": params}


async def test_stop_reasons_say_how_the_turn_ended(tmp_path):
    wanted = {"end_turn": "completed", "cancelled": "failed", "later": "failed", None: "failed"}
    wanted |= dict.fromkeys(("max_tokens", "max_turn_requests", "refusal"), "stopped")
    async with playing(tmp_path) as play:
        for reason, status in wanted.items():
            ctx = await play.turn(say("So far."), {"result": {"stopReason": reason}})

            assert (ctx.turn.status, ctx.reply) == (status, "So far.")
            assert ctx.usage == ne.Usage()


async def test_noise_and_unknown_requests_do_no_harm(tmp_path):
    noise = [{"print": 'Loading\n[1]\n{"level": "info", "error": "none"}\n'}, {"print": "tip: "}]
    async with playing(
        tmp_path, {"session/new": [say("Welcome!"), {"result": {"sessionId": "s"}}]}
    ) as play:
        unknown = {"ask": "fs/read_text_file", "params": {}}
        stray = {"print": '{"jsonrpc": "2.0", "id": 99, "result": {}}\n'}
        ctx = await play.turn(*noise, say("Hel"), unknown, stray, say("lo."), END)

    assert (ctx.reply, ctx.events, ctx.gap) == ("Hello.", [], None)
    assert [answer["code"] for answer in play.sent()] == [-32601]


async def test_a_cut_message_is_a_gap_and_a_cut_answer_is_a_failure(tmp_path):
    async with playing(tmp_path) as play:
        cut = await play.turn({"print": '{"jsonrpc": "2.0", "method": "session/upd\n'}, END)
        asked = await play.turn({"ask": "session/request_permission", "params": {}}, END)
        whole = await play.turn(END)
        lost = await play.turn({"print": '{"jsonrpc": "2.0", "result": {"stopReason": \n'})

    assert [bool(ctx.gap) for ctx in (cut, asked, whole)] == [True, True, False]
    assert (cut.turn.status, lost.turn.status) == ("completed", "failed")


async def test_what_comes_between_turns_is_kept_but_is_not_the_next_reply(tmp_path):
    mark = trio.Path(tmp_path / "mark")
    wait = {"shell": f"until [ -e {tmp_path}/go ]; do sleep 0.01; done"}
    late = [wait, update(status="completed"), say("Late."), {"shell": f"touch {mark}"}]
    async with playing(tmp_path) as play:
        await play.turn(call(**SHELL), END, *late)
        await trio.Path(tmp_path / "go").touch()
        while not await mark.exists():
            await trio.sleep(0.01)
        ctx = await play.turn(say("Second."), END)

    assert (ctx.reply, ctx.events) == ("Second.", [ne.ToolResult("c"), ne.Message("Late.")])


async def test_updates_count_though_they_have_null_fields_or_follow_the_answer(tmp_path):
    def notification(change):
        return {"method": "session/update", "params": {"update": change}, "id": None}

    # The prompt is the third request.
    messages = [{"id": 3, "method": None, **END}, *map(notification, [call(**SHELL), say("Gone.")])]
    lines = "".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages)
    async with playing(tmp_path) as play:
        ctx = await play.turn({"print": lines})

    assert (ctx.reply, [each.command for each in ctx.events]) == ("Gone.", ["rm x"])


async def test_a_request_for_permission_takes_nothing_from_a_calls_input(tmp_path):
    steps = [call(kind="edit", rawInput={"path": "a"}), permission(rawInput={"diff": "+"}), END]
    async with playing(tmp_path) as play:
        ctx = await play.turn(*steps)

    assert [each.input for each in ctx.events] == [{"path": "a", "diff": "+"}]


@pytest.mark.parametrize(("answer", "status"), [("allow", "failed"), ("deny", "completed")])
async def test_only_a_declined_form_explains_a_cancelled_turn(answer, status, tmp_path):
    async with playing(tmp_path, interactive=True) as play:
        (request,) = (await play.turn(form(), CANCELLED)).events
        ctx = await play.turn(answers={request.id: answer})

    assert ctx.turn.status == status


async def test_an_option_may_not_undo_the_model(tmp_path):
    def options(**current):
        values = [{"value": it, "name": it} for it in ("a", "b")]
        return [
            {"id": id, "name": id, "type": "select", "currentValue": it, "options": values}
            for id, it in current.items()
        ]

    before, after = options(model="a", mode="a"), options(model="b", mode="b")
    steps = {
        "session/new": [{"result": {"sessionId": "s", "configOptions": before}}],
        "session/set_config_option": [{"result": {"configOptions": after}}],
    }
    async with playing(tmp_path, steps, model="a", options={"mode": "b"}) as play:
        with pytest.raises(ne.ExperimentFatalError, match="dropped 'a' for its option 'model'"):
            await play.turn(END)


async def test_an_id_of_a_call_left_pending_may_be_used_again(tmp_path):
    async with playing(tmp_path) as play:
        await play.turn(call(title="first"), END)
        ctx = await play.turn(call(title="second"), END)

    assert ctx.events == [ne.ToolCall("c", "second")]


@pytest.mark.parametrize("before", [[], [{"shell": "sleep 600 &"}]], ids=["alone", "with-a-child"])
async def test_a_crash_fails_the_turn_and_no_later_turn_starts_afresh(before, tmp_path):
    async with playing(tmp_path) as play:
        crashed = await play.turn(*before, call(**SHELL), {"exit": "out of memory"})
        later = await play.turn(say("Who are you?"), END)

    assert "code 1" in crashed.turn.error
    assert "out of memory" in crashed.turn.error
    assert [each.command for each in crashed.events] == ["rm x"]
    assert "can neither load nor resume" in later.turn.error
    assert len(play.sent("session/new")) == len(play.sent("session/prompt")) == 1


@pytest.mark.parametrize(
    ("steps", "error"),
    [
        (CAN_LOAD | {"session/load": [say("Old."), {"result": None}]}, None),
        (CAN_LOAD | {"session/load": [{"result": {}}]}, "none of its messages"),
        (CAN_LOAD | {"session/load": [{"error": {"code": -32002, "message": "Gone"}}]}, "Gone"),
        (
            hello(agentCapabilities={"sessionCapabilities": {"resume": {}}})
            | {"session/resume": [{"result": {}}]},
            None,
        ),
    ],
)
async def test_after_a_cancelled_turn_a_new_process_restores_the_session(steps, error, tmp_path):
    async with playing(tmp_path, steps) as play:
        cut = await play.cancelled(say("Working."), call(status="in_progress", **SHELL))
        ctx = await play.turn(say("New."), END)

    assert [type(each) for each in cut.events] == [ne.Message, ne.ToolCall]
    assert play.sent("session/cancel") == [{"sessionId": "s"}]
    assert error in ctx.turn.error if error else (ctx.reply, ctx.events) == ("New.", [])
    assert len(play.sent("session/new")) == 1


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ({"code": 401, "message": "Bad key"}, 401),
        ({"code": -32000, "message": "Authentication required"}, 401),
        ({"code": -32603, "message": "Internal error", "data": {"details": "status: 429"}}, 429),
        ({"code": -32000, "message": "Line 404 is wrong"}, None),
    ],
)
async def test_an_error_fails_the_turn_and_a_first_prompt_is_not_seen_twice(
    error, status, tmp_path
):
    async with playing(tmp_path) as play:
        ctx = await play.turn(say("Error!"), {"error": error})
        await play.turn(END)

    assert (ctx.turn.status, ctx.said) == ("failed", [])
    assert error["message"] in ctx.turn.error
    assert (ctx.turn.http_status if isinstance(ctx.turn, FailedRequestTurn) else None) == status
    assert len(play.sent("session/new")) == 2


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        (hello(protocolVersion=2), "speaks version 2"),
        (
            hello(authMethods=[{"id": "g", "name": "Log in with Acme"}])
            | {"session/new": [{"error": {"code": -32000, "message": "Authentication required"}}]},
            "sign-in .Log in with Acme.*api_key=",
        ),
    ],
)
async def test_an_agent_that_no_attempt_could_use_halts_the_experiment(steps, said, tmp_path):
    async with playing(tmp_path, steps) as play:
        with pytest.raises(ne.ExperimentFatalError, match=said):
            await play.turn(END)


async def test_a_program_that_does_not_speak_acp_fails_the_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(handshake, "GREETING_SECONDS", 0.05)
    async with playing(tmp_path, {"initialize": []}) as play:
        assert "ACP mode" in (await play.turn(END)).turn.error


@pytest.mark.parametrize(
    ("command", "said"),
    [(["no-such-agent"], "no-such-agent"), (["echo", "usage: x"], "usage: x"), (["cat"], "-32601")],
)
async def test_a_wrong_command_fails_the_turn_with_what_it_said(command, said, tmp_path):
    async with playing(tmp_path, command=command) as play:
        ctx = await play.turn(END)

    assert ctx.turn.status == "failed"
    assert said in ctx.turn.error


async def test_with_nobody_to_ask_calls_are_allowed_once_and_questions_declined(tmp_path):
    async with playing(tmp_path) as play:
        ctx = await play.turn(call(), permission(**SHELL), form(), update(status="completed"), END)

    assert play.sent() == [
        {"outcome": {"outcome": "selected", "optionId": "y"}},
        {"action": "decline"},
    ]
    assert (ctx.turn.status, ctx.events[0].command, ctx.gap) == ("completed", "rm x", None)
    assert "elicitation" not in play.sent("initialize")[0]["clientCapabilities"]


@pytest.mark.parametrize(
    ("answer", "after", "option", "status"),
    [
        ("Allow", [update(status="completed"), END], "y", "completed"),
        ("always", [update(status="completed"), END], "a", "completed"),
        ("deny", [update(status="failed"), END], "n", "rejected"),
        ("not that file", [CANCELLED], "n", "rejected"),
    ],
)
async def test_an_approval_waits_for_its_answer(answer, after, option, status, tmp_path):
    async with playing(tmp_path, interactive=True) as play:
        waiting = await play.turn(say("May I?"), permission(**SHELL), *after)
        (request,) = waiting.of(ne.InputRequested)
        ctx = await play.turn(answers={request.id: answer})

    assert [type(each) for each in waiting.events] == [ne.Message, ne.ToolCall, ne.InputRequested]
    assert (waiting.turn.status, waiting.reply) == ("waiting", "May I?")
    assert request == ne.InputRequested(request.id, "Allow shell: rm x", ("allow", "deny"), "shell")
    assert play.sent()[0]["outcome"]["optionId"] == option
    assert (ctx.turn.status, ctx.events) == ("completed", [ne.ToolResult("c", status=status)])


async def test_a_question_in_the_form_of_an_approval_gets_only_a_persons_answer(tmp_path):
    options = [{"optionId": it, "name": it.title(), "kind": "allow_once"} for it in ("tea", "rice")]
    steps = [permission(title="AskUserQuestion", options=options), END]
    async with playing(tmp_path) as play:
        await play.turn(*steps)
    async with playing(tmp_path, interactive=True) as play:
        (request,) = (await play.turn(*steps)).of(ne.InputRequested)
        await play.turn(answers={request.id: "Rice"})

    assert request.options == ("Tea", "Rice")
    assert [answer["outcome"].get("optionId") for answer in play.sent()] == [None, "rice"]


async def test_a_call_that_is_only_announced_is_recorded_after_the_wait(tmp_path):
    steps = [call("b", kind="execute"), permission(**SHELL), update("b", **SHELL), END]
    async with playing(tmp_path, interactive=True) as play:
        waiting = await play.turn(*steps)
        ctx = await play.turn(answers={waiting.events[-1].id: "allow"})

    calls = [*waiting.of(ne.ToolCall), *ctx.of(ne.ToolCall)]
    assert [(each.id, each.command) for each in calls] == [("c", "rm x"), ("b", "rm x")]
    assert (waiting.gap, ctx.gap) == (None, None)


async def test_each_field_of_a_form_is_a_question(tmp_path):
    cities = [{"const": "pek", "title": "Beijing"}, {"const": "sha", "title": "Shanghai"}]
    asking = form(
        city={"type": "string", "title": "Where?", "oneOf": cities},
        days={"type": "integer"},
        fly={"type": "boolean"},
        meals={"type": "array", "items": {"type": "string", "enum": ["tea", "rice"]}},
        notes={"type": "string"},
    )
    async with playing(tmp_path, interactive=True) as play:
        requests = (await play.turn(asking, END)).events
        said = ["Beijing", "3", "no", "tea, rice", ""]
        await play.turn(answers={it.id: text for it, text in zip(requests, said, strict=True)})
        (number,) = (await play.turn(form(days={"type": "integer"}), END)).events
        with pytest.raises(ne.ConfigError, match="'many' is not the integer"):
            await play.turn(answers={number.id: "many"})

    assert (requests[0].prompt, requests[0].options) == ("Trip? Where?", ("Beijing", "Shanghai"))
    content = {"city": "pek", "days": 3, "fly": False, "meals": ["tea", "rice"]}
    assert play.sent() == [{"action": "accept", "content": content}, {"action": "cancel"}]


async def test_a_new_prompt_cancels_the_turn_that_was_waiting(tmp_path):
    async with playing(tmp_path, interactive=True) as play:
        await play.turn(permission(**SHELL), CANCELLED)
        ctx = await play.turn(say("Something else."), END)

    assert play.sent() == [{"outcome": {"outcome": "cancelled"}}]
    assert (ctx.turn.status, ctx.reply) == ("completed", "Something else.")
    assert len(play.sent("session/cancel")) == len(play.sent("initialize")) == 1

"""Each error that the server can give, and each way in which a turn can end badly."""

from pathlib import Path

import pytest
import trio

import niceeval_core as ne
from niceeval_adapter_zcode.events import Transcript
from niceeval_testkit import Call, Conversation, HttpError, Queue, Reply, ScriptedModel
from support.claude_runs import tokens
from support.zcode import error

DONE = Conversation("Done.", "Again.")
HANG = Conversation(Reply("Thinking about", cut="hang"), prompt="Hang.")
USED_UP = ne.FailureClass(reason="quota", scope="experiment")


def waits_for(gate):
    command = f"until [ -e {gate} ]; do sleep 0.1; done"
    return Conversation(Call("Bash", {"command": command}), "Done.", prompt="Wait.")


@pytest.mark.parametrize(
    ("method", "code", "data"),
    [
        ("session/create", -32603, None),
        ("session/create", -32603, {"code": "invalid_model_request"}),
        ("session/create", -32020, None),
        ("session/create", -32021, None),
        ("session/send", -32022, None),
        ("session/send", -32031, None),
    ],
)
async def test_an_error_fails_its_own_attempt_with_no_fallback(zcode, cli, method, code, data):
    cli.plant(errors=[error(method, code, "the reason", data=data, times=1)])
    async with zcode.serving(DONE):
        failed, later = await zcode.once(), await zcode.once()
    assert failed.turn.status == "failed"
    assert "the reason" in failed.turn.error
    assert (later.turn.message, cli.spawns(), len(cli.workers())) == ("Done.", [], 1)


@pytest.mark.parametrize(
    ("message", "data"),
    [("Model config is missing", None), ("No such model", {"code": "model_not_found"})],
)
def test_no_config_or_no_such_model_stops_the_experiment(project, define, cli, message, data):
    cli.plant(errors=[error("session/create", -32603, message, data=data)])
    define("http://127.0.0.1:1", attempts=4, max_concurrency=1)
    ran = project.exp(code=None)
    assert message in str(ran.events)
    assert (ran.counts["failed"], ran.counts["unstarted"], cli.spawns()) == (0, 3, [])


async def test_a_session_that_is_lost_between_turns_is_resumed(zcode, cli):
    cli.plant(errors=[error("session/send", -32004, content="More.", times=1)])
    async with zcode.serving(DONE, deny_tools=["WebSearch"]), zcode.attempt() as ctx:
        await ctx.say("Go.")
        assert (await ctx.say("More.")).message == "Again."
    [resumed] = cli.requests("session/resume")
    assert "WebSearch" in resumed["toolDenylist"]


async def test_a_session_that_stays_lost_fails_with_its_id(zcode, cli):
    cli.plant(errors=[error("session/send", -32004, content="More.")])
    async with zcode.serving(DONE), zcode.attempt() as ctx:
        await ctx.say("Go.")
        turn = await ctx.say("More.")
    [resumed] = cli.requests("session/resume")
    assert (turn.status, cli.spawns()) == ("failed", [])
    assert resumed["sessionId"] in turn.error


async def test_a_session_that_is_still_busy_is_asked_again(zcode, cli):
    cli.plant(errors=[error("session/send", -32010, content="More.", times=2)])
    async with zcode.serving(DONE), zcode.attempt() as ctx:
        await ctx.say("Go.")
        assert (await ctx.say("More.")).message == "Again."
    assert len(zcode.model.requests) == 2


@pytest.mark.parametrize("code", [-32010, None], ids=["always busy", "never answered"])
async def test_a_send_that_is_never_taken_fails_with_no_fallback(zcode, cli, monkeypatch, code):
    cli.plant(errors=[error("session/send", code)])
    async with zcode.serving(DONE), zcode.attempt() as ctx:
        monkeypatch.setenv("NICEEVAL_ZCODE_TIME_SCALE", "0.3")
        await ctx.say("Go.")
    assert (ctx.turn.status, cli.spawns(), zcode.model.requests) == ("failed", [], [])


async def test_a_turn_that_the_provider_refuses_is_failed(zcode, generation, mode):
    async with zcode.serving(Conversation(HttpError(400, "no quota left")), mode=mode):
        ctx = await zcode.once()
    assert ctx.turn.status == "failed"
    assert "no quota left" in ctx.turn.error


@pytest.mark.parametrize(
    ("result", "status"),
    [("error_max_turns", "stopped"), ("error_during_execution", "failed"), ("cancelled", "failed")],
)
async def test_only_a_success_is_a_completed_turn(zcode, cli, mode, result, status):
    cli.plant(result=result)
    async with zcode.serving(DONE, mode=mode):
        assert (await zcode.once()).turn.status == status


@pytest.mark.parametrize(("generation", "mode"), [("current", "app-server"), ("old", "spawn")])
def test_a_plans_limit_halts_the_experiment_and_says_when_it_resets(
    project, define, cli, generation, mode
):
    cli.plant(generation=generation)
    limit = HttpError(429, "[1308][No more for now. Resets at 2031-02-03 04:05:06][a1]")
    with ScriptedModel(Conversation(limit)) as model:
        define(model.url, settings={"mode": mode}, attempts=3, max_concurrency=1)
        ran = project.exp(code=None)
    assert [ran.counts[name] for name in ("failed", "errored", "unstarted")] == [0, 1, 2]
    [halted] = [each for each in ran.diagnostics if each["code"] == "dispatch-halted"]
    assert "run again after 2031-02-03 04:05:06" in halted["message"]
    assert len(model.requests) == 1


async def test_a_turn_that_outgrows_its_context_is_stopped(zcode, mode):
    async with zcode.serving(Conversation(HttpError(400, "[1261][Too long]")), mode=mode):
        assert (await zcode.once()).turn.status == "stopped"


async def test_telemetry_alone_ends_a_turn_and_says_how(zcode, cli, monkeypatch):
    monkeypatch.setenv("NICEEVAL_ZCODE_TIME_SCALE", "1")
    cli.plant(terminal_frames=["telemetry"])
    refusal = Conversation(HttpError(400, "no quota left"), prompt="Fail.")
    async with zcode.serving(refusal, DONE, mode="app-server"):
        good, bad = await zcode.once(), await zcode.once("Fail.")
    assert (good.turn.status, good.turn.message) == ("completed", "Done.")
    assert good.usage.output_tokens == 20
    assert bad.turn.status == "failed"
    assert "no quota left" in bad.turn.error


async def test_a_prompt_that_is_accepted_and_then_refused_is_failed(zcode, cli, monkeypatch):
    monkeypatch.setenv("NICEEVAL_ZCODE_TIME_SCALE", "1")
    cli.plant(refuse_prompt=True)
    async with zcode.serving(DONE, mode="app-server"):
        with trio.fail_after(60):
            assert (await zcode.once()).turn.status == "failed"


async def test_a_turn_with_no_terminal_frame_is_no_success_and_can_be_cancelled(
    zcode, cli, monkeypatch
):
    monkeypatch.setenv("NICEEVAL_ZCODE_TIME_SCALE", "1")
    cli.plant(terminal_frames=[])
    serving = zcode.serving(DONE, mode="app-server")
    async with serving, zcode.attempt() as ctx, trio.open_nursery() as nursery:
        nursery.start_soon(ctx.say, "Go.")
        await zcode.asked(1)
        stored = Path(cli.workers()[0]["home"], ".zcode/cli/sessions")
        await zcode.until(lambda: any(stored.glob("*.json")))
        nursery.cancel_scope.cancel()
    assert ctx.turn is None


async def cancel_beside_a_neighbour(zcode, gate, before=lambda: None):
    """The neighbour's turn, which is under way while another is cancelled."""
    async with zcode.attempt() as neighbour, trio.open_nursery() as outer:
        outer.start_soon(neighbour.say, "Wait.")
        async with zcode.attempt() as hung, trio.open_nursery() as inner:
            inner.start_soon(hung.say, "Hang.")
            await zcode.asked(2)
            before()
            inner.cancel_scope.cancel()
        gate.touch()
    return neighbour.turn


async def test_a_cancelled_turn_is_stopped_and_its_neighbour_goes_on(zcode, tmp_path):
    async with zcode.serving(HANG, waits_for(tmp_path / "gate")):
        assert (await cancel_beside_a_neighbour(zcode, tmp_path / "gate")).message == "Done."


async def test_a_stop_that_is_ignored_closes_only_that_session(zcode, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("NICEEVAL_ZCODE_TIME_SCALE", "1.5")
    cli.plant(ignore_stop=True)
    async with zcode.serving(HANG, waits_for(tmp_path / "gate")):
        assert (await cancel_beside_a_neighbour(zcode, tmp_path / "gate")).message == "Done."
    [stopped], [command] = cli.requests("session/stop"), cli.requests("v4/command")
    assert stopped in cli.requests("session/close")
    assert command["sessionId"] == stopped["sessionId"]


async def test_a_server_that_will_neither_stop_nor_close_is_killed_and_replaced(
    zcode, cli, tmp_path, monkeypatch
):
    def scale(factor="0.2"):
        monkeypatch.setenv("NICEEVAL_ZCODE_TIME_SCALE", factor)

    deaf = {"ignore_stop": True, "ignore_sigterm": True, "outlives_stdin": True}
    cli.plant(**deaf, errors=[error("session/close", None)])
    async with zcode.serving(HANG, waits_for(tmp_path / "never"), DONE, mode="app-server"):
        neighbour = await cancel_beside_a_neighbour(zcode, tmp_path / "gate", before=scale)
        assert (neighbour.status, cli.running()) == ("failed", [])
        scale("6")
        cli.plant(**dict.fromkeys(deaf, False), errors=[])
        assert (await zcode.once()).turn.message == "Done."


async def test_a_spawned_process_that_ignores_sigterm_is_killed(zcode, cli, monkeypatch):
    monkeypatch.setenv("NICEEVAL_ZCODE_TIME_SCALE", "0.5")
    cli.plant(ignore_sigterm=True)
    async with zcode.serving(HANG, mode="spawn"), zcode.attempt() as ctx:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.say, "Hang.")
            await zcode.asked(1)
            nursery.cancel_scope.cancel()
        assert cli.running() == []


async def test_a_crash_fails_every_turn_in_flight_and_the_next_gets_a_new_server(zcode, cli):
    cli.plant(crash_on="Crash.")
    work = Conversation(Call("Bash", {"command": "true"}), prompt="Crash.")
    async with zcode.serving(HANG, work, DONE):
        async with zcode.attempt() as neighbour, trio.open_nursery() as nursery:
            nursery.start_soon(neighbour.say, "Hang.")
            await zcode.asked(1)
            crashed = await zcode.once("Crash.")
        later = await zcode.once()

    for ctx in (crashed, neighbour):
        assert ctx.turn.status == "failed"
        assert "heap out of memory" in ctx.turn.error
        assert len(ctx.turn.error) < 3000
    assert len(crashed.of(ne.ToolResult)) == 1
    assert (later.turn.message, later.ran_as) == ("Done.", ("app-server", None))
    assert (len(cli.workers()), cli.spawns()) == (2, [])


async def test_a_crash_before_the_send_is_answered_loses_nothing_that_was_reported(zcode, cli):
    cli.plant(crash_on="Go.", answer_late=True)
    work = Conversation(Reply("Looking.", Call("Bash", {"command": "true"})))
    async with zcode.serving(work, mode="app-server"):
        ctx = await zcode.once()
    assert (ctx.turn.status, ctx.gaps) == ("failed", ["the turn was cut off"])
    assert [type(each) for each in ctx.events] == [ne.Message, ne.ToolCall, ne.ToolResult]
    assert tokens(ctx.usage) == tokens(zcode.model.usage)


@pytest.mark.parametrize("answer_late", [False, True], ids=["answered", "not yet answered"])
async def test_a_cancelled_send_keeps_its_usage_and_its_place_in_the_conversation(
    zcode, cli, answer_late
):
    cli.plant(answer_late=answer_late)
    replies = Queue(Call("Bash", {"command": "true"}), Reply("Half", cut="hang"), "Again.")
    async with zcode.serving(replies, mode="app-server"), zcode.attempt() as ctx:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.say, "The first prompt.")
            await zcode.asked(2)
            nursery.cancel_scope.cancel()
        assert [usage.requests for usage in ctx.usages] == [1]
        assert len(ctx.of(ne.ToolResult)) == 1
        assert (await ctx.say("More.")).message == "Again."
    assert "The first prompt." in zcode.model.requests[-1].text


async def test_a_spawned_process_that_crashes_fails_with_its_last_words(zcode, cli, generation):
    cli.plant(crash_on="Go.")
    async with zcode.serving(DONE, mode="spawn"):
        turn = (await zcode.once()).turn
    assert turn.status == "failed"
    assert "heap out of memory" in turn.error
    assert len(zcode.model.requests) == 1


@pytest.mark.parametrize(
    ("message", "attribution", "expected"),
    [
        ("slow", {"statusCode": 429}, ne.FailureClass(retryable=True, reason="rate_limit")),
        (
            "empty\naccount",
            {"statusCode": 429, "retryable": False},
            ne.FailureClass(reason="quota", scope="experiment"),
        ),
        ("a page said HTTP 429: retrying will not help", {"statusCode": 400}, None),
        ("used up", {"providerErrorCode": "1310"}, USED_UP),
        ("expired", {"statusCode": 200, "providerErrorCode": "1309"}, USED_UP),
        (
            "too many at once",
            {"statusCode": 429, "providerErrorCode": "3008", "retryable": False},
            ne.FailureClass(retryable=True, reason="rate_limit"),
        ),
    ],
)
def test_a_failure_is_classified_by_its_fields_and_not_its_words(message, attribution, expected):
    transcript = Transcript(lambda event: None)
    transcript.fail({"message": message, "attribution": attribution})
    turn = transcript.turn()

    failure = ne.Failure(text=turn.error, phase="agent.run", turn=turn)

    assert ne.get_adapter("zcode").classify(failure) == expected

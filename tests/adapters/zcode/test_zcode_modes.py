"""The pin, the probe and the fallback."""

import os

import pytest

import niceeval_core as ne
from niceeval_testkit import Conversation, ScriptedModel
from support.zcode import error

DONE = Conversation("Done.", "Again.")


def probes(cli):
    homes = {each["home"] for each in cli.servers()}
    created = cli.requests("session/create")
    return [each for each in created if each["workspace"]["workspacePath"] in homes]


async def test_a_pinned_mode_is_used_with_no_probe(zcode, cli, mode):
    async with zcode.serving(DONE, mode=mode):
        ctx = await zcode.once()
    assert (ctx.ran_as, ctx.notes, probes(cli)) == ((mode, None), {}, [])
    assert (len(cli.servers()), len(cli.spawns())) == ((0, 1) if mode == "spawn" else (1, 0))


async def test_the_variable_overrides_the_setting(zcode, monkeypatch):
    monkeypatch.setenv("NICEEVAL_ZCODE_MODE", "spawn")
    async with zcode.serving(DONE, mode="app-server"):
        assert (await zcode.once()).ran_as == ("spawn", None)


def test_an_unknown_mode_is_refused_with_the_known_ones(cli):
    with pytest.raises(ne.ConfigError, match="app-server"):
        ne.get_adapter("zcode", executable=cli.executable, mode="server")


async def test_a_pinned_server_never_falls_back(zcode, cli):
    cli.plant(errors=[error("session/create", -32601)])
    async with zcode.serving(DONE, mode="app-server"):
        assert ((await zcode.once()).turn.status, cli.spawns()) == ("failed", [])


async def test_the_probe_sends_no_prompt_and_runs_again_only_for_a_changed_cli(zcode, cli):
    cli.plant()
    async with zcode.serving(DONE):
        for _ in range(2):
            assert (await zcode.once()).ran_as == ("app-server", None)
        assert len(probes(cli)) == 1
        os.utime(cli.executable, (1_000_000, 1_000_000))
        await zcode.once()
    assert (len(probes(cli)), len(cli.requests("session/send"))) == (2, 3)


@pytest.mark.parametrize(
    "fault",
    [{"no_server": True}, {"errors": [error("session/create", -32602, probe=True)]}],
    ids=["no server", "refused"],
)
async def test_a_failed_probe_means_spawn_and_is_not_repeated(zcode, cli, fault):
    cli.plant(**fault)
    async with zcode.serving(DONE):
        attempts = [await zcode.once(), await zcode.once()]
    for ctx in attempts:
        assert (ctx.turn.message, ctx.ran_as) == ("Done.", ("spawn", "probe-failed"))
        assert "zcode-fallback" in ctx.notes
    assert len(cli.servers()) == 1


@pytest.mark.parametrize(
    ("method", "code"),
    [
        ("session/create", -32602),
        ("session/subscribe", -32601),
        ("session/send", -32602),
        ("session/create", -32700),
        ("session/send", -32600),
    ],
)
async def test_drift_means_spawn_for_this_attempt_and_the_rest(zcode, cli, method, code):
    cli.plant(errors=[error(method, code, times=1)])
    async with zcode.serving(DONE):
        async with zcode.attempt() as drifted:
            assert (await drifted.say("Go.")).message == "Done."
            assert (await drifted.say("More.")).message == "Again."
        created = cli.requests("session/create")
        later = await zcode.once()
    for ctx in (drifted, later):
        assert ctx.ran_as == ("spawn", "protocol-drift")
        assert "zcode-fallback" in ctx.notes
    assert (cli.requests("session/create"), len(zcode.model.requests)) == (created, 3)


async def test_a_missing_cli_fails_the_probe_and_the_turn_names_it(zcode, tmp_path):
    async with zcode.serving(DONE, executable=str(tmp_path / "absent")):
        ctx = await zcode.once()
    assert (ctx.turn.status, ctx.ran_as) == ("failed", ("spawn", "probe-failed"))
    assert str(tmp_path / "absent") in ctx.turn.error


@pytest.mark.parametrize(
    "setting", [{"interactive": True}, {"mcp_servers": {"a": {"command": "a"}}}]
)
def test_a_setting_that_pinned_spawn_would_drop_is_refused(cli, setting):
    with pytest.raises(ne.ConfigError, match=next(iter(setting))):
        ne.get_adapter("zcode", executable=cli.executable, mode="spawn", **setting)


async def test_drift_after_an_accepted_prompt_repeats_nothing(zcode, cli):
    cli.plant(errors=[error("session/send", -32602, content="More.")])
    async with zcode.serving(DONE), zcode.attempt() as ctx:
        await ctx.say("Go.")
        assert (await ctx.say("More.")).status == "failed"
    assert (cli.spawns(), len(zcode.model.requests)) == ([], 1)


async def test_drift_in_reading_or_closing_costs_no_finished_turn(zcode, cli):
    cli.plant(errors=[error("session/read", -32601), error("session/close", -32601)])
    async with zcode.serving(DONE):
        ctx = await zcode.once()
    assert (ctx.turn.message, cli.spawns(), len(zcode.model.requests)) == ("Done.", [], 1)


def test_a_fallback_is_a_diagnostic_and_its_result_is_reused(project, define, cli):
    cli.plant(errors=[error("session/create", -32602)])
    with ScriptedModel(DONE) as model:
        define(model.url)
        ran, again = project.exp(), project.exp()
    assert "zcode-fallback" in [each["code"] for each in ran.diagnostics]
    assert "protocol-drift" in str(project.json("show", ran.finished[0]["locator"]))
    assert (again.counts["carried"], len(model.requests)) == (1, 1)


def test_a_fallback_that_dropped_the_effort_is_not_reused(project, define, cli):
    cli.plant(errors=[error("session/create", -32602)])
    with ScriptedModel(DONE) as model:
        define(model.url, reasoning_effort="max")
        dropped = project.exp(code=None)
        cli.plant(errors=[])
        again = project.exp()
    assert "zcode-setting-dropped" in [each["code"] for each in dropped.diagnostics]
    assert (again.counts["carried"], again.counts["executed"]) == (0, 1)
    assert model.requests[-1].body["output_config"] == {"effort": "max"}

"""Whole invocations: their homes, their servers, and what they leave behind."""

import contextlib
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from niceeval_testkit import Call, Conversation, HttpError, Reply, ScriptedModel
from support.processes import until
from support.projects import Invocation
from support.zcode import MODEL

DONE = Conversation("Done.")
HANG = Conversation(Reply("Thinking about", cut="hang"))


@contextlib.contextmanager
def started(project, *args, **options):
    with project.start("exp", *args, "--json", **options) as process:
        try:
            yield process
        finally:
            process.kill()


def kill_mid_turn(project, define):
    with ScriptedModel(HANG) as model:
        define(model.url)
        with started(project) as process:
            until(lambda: model.requests or process.poll() is not None)
            assert model.requests, process.communicate()


def pass_once(project, define):
    with ScriptedModel(DONE) as model:
        define(model.url)
        assert project.exp().counts["passed"] == 1


async def test_the_home_is_private_and_holds_both_configs(zcode, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("UNRELATED_TOKEN", "dummy")
    async with zcode.serving(DONE):
        await zcode.once()
        [server] = cli.workers()
        home = Path(server["home"])
        for config in ("cli/config.json", "v2/provider_config.json"):
            assert stat.S_IMODE((home / ".zcode" / config).stat().st_mode) == 0o600
    assert home.is_relative_to(tmp_path / "cache/niceeval/zcode")
    assert "UNRELATED_TOKEN" not in server["variables"]
    assert list((tmp_path / "home").iterdir()) == []


async def test_a_changed_key_and_address_reach_the_next_server(zcode, generation):
    for key in ("dummy-first-key", "dummy-second-key"):
        async with zcode.serving(DONE, api_key=key):
            await zcode.once()
        assert [each.headers["x-api-key"] for each in zcode.model.requests] == [key]


def test_two_invocations_at_once_get_a_home_each(project, define, cli, tmp_path):
    wait = Call("Bash", {"command": f"until [ -e {tmp_path}/gate ]; do sleep 0.1; done"})
    with ScriptedModel(Conversation(wait, "Done.")) as model:
        for name in "ab":
            define(model.url, name, settings={"persona": f"You are {name}."})
        with started(project, "a") as one, started(project, "b") as two:
            until(lambda: len(model.requests) == 2 or {one.poll(), two.poll()} != {None})
            (tmp_path / "gate").touch()
            for process in (one, two):
                assert Invocation(process.communicate()[0]).counts["passed"] == 1
    assert len({each["home"] for each in cli.workers()}) == 2


def test_a_ninth_invocation_is_told_that_every_home_is_taken(project, define, cli):
    cli.plant()
    with ScriptedModel(HANG) as model, contextlib.ExitStack() as stack:
        for name in "abcdefghi":
            define(model.url, name, settings={"persona": name, "mode": "app-server"})
        racing = [stack.enter_context(started(project, name)) for name in "abcdefghi"]
        until(lambda: len(model.requests) + sum(p.poll() is not None for p in racing) == 9, 240)
        [refused] = [process for process in racing if process.poll() is not None]
        assert "isolate=True" in refused.communicate()[0]
    assert len({each["home"] for each in cli.workers()}) == 8
    until(lambda: not cli.running())


def test_kill_9_leaves_no_server_and_frees_the_home(project, define, cli):
    cli.plant()
    kill_mid_turn(project, define)
    until(lambda: not cli.running())
    pass_once(project, define)
    one, two = cli.workers()
    assert one["home"] == two["home"]


def test_a_server_that_outlives_its_input_is_gone_after_the_next_run(project, define, cli):
    cli.plant(outlives_stdin=True)
    kill_mid_turn(project, define)
    cli.plant(outlives_stdin=False)
    pass_once(project, define)
    assert cli.running() == []


def test_a_process_that_only_has_the_old_servers_pid_is_left_alone(project, define, cli):
    cli.plant()
    kill_mid_turn(project, define)
    until(lambda: not cli.running())
    [server] = cli.workers()
    [pidfile] = Path(server["home"]).glob("*.pid")
    command = [sys.executable, "-c", "input()", "app-server"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as other:
        pidfile.write_text(json.dumps(json.loads(pidfile.read_text()) | {"pid": other.pid}))
        pass_once(project, define)
        other.communicate(b"\n")
    assert other.returncode == 0


def test_the_key_reaches_no_artifact(project, define, cli, mode):
    key = project.env["ZCODE_API_KEY"]
    leak = Call("Bash", {"command": "cat $HOME/.zcode/cli/config.json"})
    with ScriptedModel(Conversation(leak, HttpError(400, f"bad key {key}"))) as model:
        define(model.url, settings={"mode": mode})
        done = project.run("exp", "--json", code=None)
    assert key in model.requests[-1].text
    shown = project.run("show", Invocation(done.stdout).finished[0]["locator"], "--json").stdout
    assert "bad key" in shown
    assert key not in done.stdout + done.stderr + shown
    files = [Path(at, name) for at, _, names in os.walk(project.root) for name in names]
    assert [file for file in files if key.encode() in file.read_bytes()] == []
    assert key not in str(cli.logged("argv"))


def test_a_missing_key_is_found_before_any_work(project, define, cli):
    define("http://127.0.0.1:1", attempts=3)
    del project.env["ZCODE_API_KEY"]
    done = project.run("exp", code=None)
    assert done.returncode != 0
    assert "ZCODE_API_KEY" in done.stdout + done.stderr
    assert cli.servers() == cli.spawns() == []


@pytest.mark.parametrize("name", [MODEL, "GLM-0"])
def test_without_a_key_the_users_own_config_says_which_models_exist(project, define, cli, name):
    config = Path(project.env["HOME"], ".zcode/cli/config.json")
    config.parent.mkdir(parents=True)
    with ScriptedModel(DONE) as model:
        options = {"baseURL": model.url, "apiKey": "dummy-own-key"}
        provider = {"kind": "anthropic", "options": options, "models": {MODEL: {}}}
        written = {"model": {"main": f"own/{MODEL}"}, "provider": {"own": provider}}
        config.write_text(json.dumps(written))
        define(model.url, model=f"own/{name}")
        del project.env["ZCODE_API_KEY"], project.env["ZCODE_BASE_URL"]
        done = project.run("exp", code=None)
    if name == MODEL:
        assert (done.returncode, model.requests[0].headers["x-api-key"]) == (0, "dummy-own-key")
    else:
        assert done.returncode != 0
        assert all(each in done.stdout + done.stderr for each in (name, MODEL))
        assert cli.servers() == cli.spawns() == []


def test_a_coding_plan_in_the_users_config_takes_the_rest_from_its_template(project, define, cli):
    cli.plant()
    access = {"type": "zhipu-coding-plan-api-key", "apiKey": "dummy-plan-key"}
    rule = {"providerId": "mine", "templateId": "plan", "config": {"access": access}}
    config = Path(project.env["HOME"], ".zcode/v2/provider_config.json")
    config.parent.mkdir(parents=True)
    config.write_text(json.dumps({"config": {"providerConfigRules": {"providerRules": [rule]}}}))
    with ScriptedModel(DONE) as model:
        settings = {"api": {"baseUrl": model.url}, "builtinModelIds": [MODEL]}
        rules = {"templateRules": [{"templateId": "plan", "config": settings}]}
        table = json.dumps({"config": {"providerConfigRules": rules}})
        (cli.folder / "provider/zcode-builtin.json").write_text(table)
        define(model.url)
        del project.env["ZCODE_API_KEY"], project.env["ZCODE_BASE_URL"]
        assert project.exp().counts["passed"] == 1
    assert model.requests[0].headers["x-api-key"] == "dummy-plan-key"
    written = Path(cli.workers()[0]["home"], ".zcode")
    assert access["type"] in (written / "v2/provider_config.json").read_text()
    assert "dummy-plan-key" not in (written / "cli/config.json").read_text()
    said = str(project.json("doctor")["findings"])
    assert "the Coding Plan key of the provider" in said
    assert "dummy-plan-key" not in said


def test_doctor_shows_the_cli_its_mode_its_credential_and_its_models(project, define, cli):
    with ScriptedModel(DONE) as model:
        define(model.url)
        findings = project.json("doctor")["findings"]
    said = " ".join(each["message"] for each in findings if "price" not in each["code"])
    for wanted in (cli.executable, "app-server", MODEL, "the API key in ZCODE_API_KEY"):
        assert wanted in said
    assert project.env["ZCODE_API_KEY"] not in said
    assert model.requests == []

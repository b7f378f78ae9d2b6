import os
import sys
from types import SimpleNamespace

import pytest
import trio

from niceeval_core.builtin.command_agent import CommandAgent
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.events import Message
from support.sandboxes import open_sandbox, write_tree


@pytest.fixture(params=["local", "remote"])
async def sandbox(request):
    async with open_sandbox(request.param) as sandbox:
        yield sandbox


async def ask(agent, sandbox, prompt="", files=(), emit=None):
    ctx = SimpleNamespace(files=files, emit=emit, otlp_endpoint=None, traceparent=None)
    async with agent.open(sandbox, ctx) as send:
        return await send(prompt, ctx)


async def test_a_long_prompt_arrives_unchanged_and_need_not_be_read(sandbox):
    prompt = " $(x) '\"\\\r\n中" * 30_000
    assert (await ask(CommandAgent(["cat"]), sandbox, prompt)).message == prompt
    turn = await ask(CommandAgent(["sh", "-c", "echo $MODE"], env={"MODE": "on"}), sandbox, prompt)
    assert (turn.status, turn.message) == ("completed", "on")


async def test_a_non_zero_exit_is_a_failed_turn_with_the_end_of_stderr(sandbox):
    turn = await ask(CommandAgent(["sh", "-c", "seq 99999 >&2; exit 3"]), sandbox)
    assert turn.status == "failed"
    assert turn.error.startswith("sh exited with code 3: ...")
    assert turn.error.endswith("\n99999")


async def test_what_it_said_before_a_time_out_is_kept(sandbox):
    events = []
    # More than a pipe holds, so that some has been read by the time of the signal.
    agent = CommandAgent(["sh", "-c", "seq 100000; touch said; sleep 600"])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask, agent, sandbox, "", (), events.append)
        await sandbox.shell("until [ -e said ]; do sleep 0.01; done")
        nursery.cancel_scope.cancel()
    [event] = events
    assert isinstance(event, Message)
    assert event.text.startswith("1\n2\n")


async def test_project_files_in_argv_work_and_are_inputs(sandbox, tmp_path, monkeypatch):
    program = "import sys, words; print(words.HELLO, open(sys.argv[1][7:]).read())"
    files = {"bot/main.py": program, "bot/words.py": "HELLO = 'hello'", "name[1]": "world"}
    monkeypatch.chdir(write_tree(tmp_path, files))
    argv = [sys.executable, tmp_path / "bot/main.py", "--name=name[1]", "absent"]
    agent = CommandAgent(argv, inputs=["bot/w*.py"])
    assert (await ask(agent, sandbox)).message == "hello world"
    assert agent.inputs == ("bot/w*.py", "bot/main.py", "name[[]1]")
    assert agent.identity()["argv"] == ["python", "bot/main.py", "--name=name[1]", "absent"]
    assert os.listdir(sandbox.workdir) == []


def test_a_virtual_environments_program_is_not_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, {"env/pyvenv.cfg": "", "env/bin/cli": "", "cat": ""}))
    assert CommandAgent(["env/bin/cli"]).inputs == CommandAgent(["cat"]).inputs == ()


async def test_attached_files_can_be_read(sandbox, tmp_path):
    write_tree(tmp_path, {"note": "attached"})
    agent = CommandAgent(["sh", "-c", 'cat "$(tail -n 1 | cut -c 3-)"'])
    assert (await ask(agent, sandbox, "Read.", [tmp_path / "note"])).message == "attached"


def test_a_new_key_changes_no_identity_but_a_new_setting_does():
    def agent(key, mode="on"):
        argv = ["cli", "--api-key", f"{key}-1", f"--token={key}-2", "--no-auth", "--verbosely"]
        return CommandAgent(argv, env={"API_KEY": f"{key}-3", "MODE": mode})

    assert set(agent("dummy-a").secrets()) == {"dummy-a-1", "dummy-a-2", "dummy-a-3"}
    assert agent("dummy-a").identity() == agent("dummy-b").identity()
    assert agent("dummy-a").identity() != agent("dummy-a", mode="off").identity()


@pytest.mark.parametrize(
    ("argv", "env"), [("cli -q", {}), ([], {}), ([1], {}), (["a"], {"A": None})]
)
def test_a_malformed_command_is_refused_at_definition(argv, env):
    with pytest.raises(ConfigError, match="string"):
        CommandAgent(argv, env=env)

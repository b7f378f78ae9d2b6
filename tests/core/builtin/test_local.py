import os
import shlex
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import trio

from niceeval_core.builtin.local import LocalProvider
from niceeval_core.model.errors import ConfigError, SandboxLostError
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.sandbox.commands import read_lines
from support.sandboxes import is_alive, open_sandbox

PYTHON = shlex.quote(sys.executable)
SETSID = f"{PYTHON} -Sc 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"
STUBBORN = """sh -c 'trap "" TERM HUP; echo $$ >> pids; exec sleep 600'"""
# Five children: plain, orphaned with no environment, and three ways out of the session.
TREE = f"""touch pids; {STUBBORN} & (env -i {STUBBORN} &); {SETSID} {STUBBORN} &
({SETSID} {STUBBORN} &); {SETSID} env -i {STUBBORN} &
until [ $(wc -l < pids) = 5 ]; do sleep 0.01; done; echo $$ $(cat pids); wait"""
OWNER = """
import sys, trio
from niceeval_core.builtin.local import LocalProvider
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.sandbox.handle import Sandbox

async def main(name, script):
    spec = SandboxSpec(env={"MODE": "on", "API_KEY": "dummy-key"})
    sandbox = Sandbox(await LocalProvider().create(name, spec, {"owner": name, "run": "1"}))
    left = (await sandbox.shell("sleep 600 & echo $!")).stdout.strip()
    await sandbox.shell(script, on_stdout=lambda pids: print(left, pids, flush=True))

trio.run(main, *sys.argv[1:])
"""


@pytest.fixture
async def sandbox():
    async with open_sandbox(env={"MODE": "on"}) as sandbox:
        yield sandbox


@pytest.fixture
def owner():
    """Another process, with a sandbox in which a tree of commands runs."""
    name = f"test-{uuid.uuid4().hex}"
    argv = [sys.executable, "-c", OWNER, name, TREE]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        pids = child.stdout.readline().split()
        assert len(pids) == 7
        yield child, name, pids
        child.kill()
    trio.run(LocalProvider().destroy, name)


async def test_nothing_of_the_operators_environment_gets_in_but_path(sandbox, monkeypatch):
    for name in os.environ.keys() - {"PATH", "TMPDIR"}:  # this machine may have proxies and CAs
        monkeypatch.delenv(name)
    for name in ("EDITOR", "MY_PROXY", "SSL_CLIENT_KEY", "NO_PROXY"):
        monkeypatch.setenv(name, "private")
    env = dict(line.split("=", 1) for line in (await sandbox.run("env")).stdout.splitlines())
    assert env.keys() == {"PATH", "LANG", "HOME", "TMPDIR", "PWD", "MODE", "NICEEVAL_COMMAND"}
    assert {os.path.dirname(env[name]) for name in ("HOME", "TMPDIR", "PWD")} == {sandbox.id}


async def test_exit_codes_are_a_shells(sandbox):
    missing = await sandbox.run("no-such-program")
    assert (missing.exit_code, "no-such-program" in missing.stderr) == (127, True)
    await sandbox.write_text("plain", "")
    assert (await sandbox.run("./plain")).exit_code == 126
    assert (await sandbox.shell("kill -9 $$")).exit_code == 137


async def test_a_timeout_returns_once_a_child_that_ignores_sigterm_is_dead(sandbox):
    child = """sh -c 'trap "" TERM; echo $$; while :; do echo >> log; done' & wait"""
    result = await sandbox.shell(child, timeout=1)
    size = len(await sandbox.read_bytes("log"))
    assert (result.timed_out, result.exit_code) == (True, 124)
    assert not is_alive(result.stdout)
    assert int((await sandbox.shell("wc -c < log")).stdout) == size


async def test_cancelling_kills_the_whole_tree_and_no_other_command(sandbox):
    bystander = (await sandbox.shell("sleep 600 & echo $!")).stdout
    pids = []
    with trio.CancelScope() as scope:
        await sandbox.shell(
            TREE, on_stdout=lambda text: (pids.extend(text.split()), scope.cancel())
        )
    assert [is_alive(pid) for pid in pids] == [False] * 6
    assert is_alive(bystander)


async def test_a_server_that_holds_stdout_outlives_its_command_but_not_the_sandbox():
    server = "while read x < ask; do head -c 1000000 /dev/zero || exit; echo up > answer; done"
    async with open_sandbox() as sandbox:
        pid = (await sandbox.shell(f"mkfifo ask answer; ({server}) & echo $!")).stdout
        for _request in range(2):
            reply = await sandbox.shell("echo > ask; cat answer", timeout=60)
            assert reply.stdout == "up\n"
    assert not is_alive(pid)


async def test_a_child_that_never_stops_printing_or_never_reads_does_not_hold_a_command(sandbox):
    result = await sandbox.shell("echo first; yes <&0 &", input=b"x" * 2**20)
    assert (result.exit_code, result.stdout[:6]) == (0, "first\n")


async def test_output_can_be_read_long_after_the_exit(sandbox):
    async with sandbox.open_process(["sh", "-c", "sleep 600 & cat"]) as process:
        await process.stdin.send_all(b"\xff\nb\n")
        await process.stdin.aclose()
        assert await process.wait() == 0
        assert [line async for line in read_lines(process.stdout)] == [b"\xff", b"b"]


async def test_commands_leave_no_descriptor_open(sandbox):
    await sandbox.run("true")
    before = len(os.listdir("/dev/fd"))
    for program in ("true", "no-such-program"):
        await sandbox.run(program)
    await sandbox.run("sleep", "600", timeout=0)
    assert len(os.listdir("/dev/fd")) <= before


async def test_every_command_dies_when_its_owner_is_killed(owner):
    child, name, pids = owner
    child.kill()
    with trio.fail_after(60):
        while any(map(is_alive, pids)):
            await trio.sleep(0.02)
    assert len(await LocalProvider().list({"owner": name})) == 1


async def test_another_process_can_list_attach_and_destroy(owner):
    child, name, pids = owner
    provider = LocalProvider()
    assert await provider.list({"owner": name, "run": "2"}) == []
    [info] = await provider.list({"owner": name})
    attached = await provider.attach(info.id)
    assert (info.name, info.labels) == (name, {"owner": name, "run": "1"})
    assert await attached.read_bytes(f"{attached.workdir}/pids")
    assert "dummy-key" not in Path(info.id, "sandbox.json").read_text()
    await provider.destroy(name)
    assert "SandboxLostError" in child.stderr.read()
    assert not any(map(is_alive, pids))
    assert await provider.list({"owner": name}) == []
    with pytest.raises(SandboxLostError):
        await provider.attach(info.id)


async def test_destroy_removes_locked_folders_and_follows_no_link(tmp_path):
    tmp_path.chmod(0o750)
    async with open_sandbox() as sandbox:
        await sandbox.shell(f"mkdir -p a/b; ln -s {tmp_path} a/b/c; chmod 500 a/b .; chmod 0 a")
    assert not os.path.exists(sandbox.id)
    assert tmp_path.stat().st_mode & 0o777 == 0o750


async def test_destroying_what_is_absent_harms_nothing(sandbox):
    await LocalProvider().destroy(f"absent/../{os.path.basename(sandbox.id)}")
    assert await sandbox.exists(".")


async def test_a_removed_folder_is_a_lost_sandbox_and_never_an_exit_code(sandbox):
    with pytest.raises(SandboxLostError):
        await sandbox.run("rm", "-rf", sandbox.workdir)
    shutil.rmtree(sandbox.id)
    for call in (sandbox.run, sandbox.read_bytes, sandbox.exists, sandbox.scratch):
        with pytest.raises(SandboxLostError):
            await call("true")


@pytest.mark.parametrize(
    "name", ["image", "dockerfile", "context", "workdir", "user", "cpus", "memory_mb", "network"]
)
def test_what_a_folder_cannot_honour_is_refused_by_name(name):
    LocalProvider().check_spec(SandboxSpec(network=True, env={"A": "b"}, lifetime_seconds=1))
    with pytest.raises(ConfigError, match=f"{name}="):
        LocalProvider().check_spec(SandboxSpec(**{name: False if name == "network" else "1"}))


async def test_a_cancelled_read_raises_no_group(sandbox):
    async with sandbox.open_process(["cat"]) as process:
        with trio.move_on_after(0.05), pytest.raises(trio.Cancelled):
            await process.stdout.receive_some()

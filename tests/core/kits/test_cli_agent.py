"""What CLI adapters share, seen through an adapter for `sh`, whose prompt is a script."""

import os
import subprocess
from types import SimpleNamespace

import pytest

import niceeval_core as ne
from niceeval_core.extend import CliAgent, FailedRequestTurn
from niceeval_core.kits.cli_agent.treatments import Skills
from support.sandboxes import open_sandbox, write_tree
from support.shell_agent import Shell, define


def test_steps_and_files_reach_the_sandbox_and_count_by_their_content(project, tmp_path):
    files = ["mcp/server.sh", "mcp/lib/helper", "plugins/p[1]/file", "settings.json"]
    for file in files:
        project.write(file, "copied\n")
    tool = "mkdir bin; echo 'echo tool' > bin/tool; chmod +x bin/tool"
    settings = f"""
        mcp_servers={{"m": {{"command": "sh", "args": ["mcp/server.sh"], "files": ["mcp/lib"]}}}},
        plugins=["plugins/p[1]"], settings_file="settings.json", path_prepend=["bin"],
        post_setup=[{tool!r}, step], pre_teardown='cp "$HOME/note" {tmp_path}/kept',
    """
    step = "async def step(sandbox, ctx):\n    await sandbox.shell('echo one > $HOME/note')"
    prompt = 'tool; cat "$HOME/note" "$SERVER" "${SERVER%/*}/lib/helper"'
    define(project, settings, prompt, "tool one copied copied", step)

    assert project.exp().counts["passed"] == 1
    assert (tmp_path / "kept").read_text() == "one\n"
    assert project.json("exp", "--dry")["reused"] == 1
    for file in files:
        project.write(file, "edited")
    project.write("experiments/e.py", project.read("experiments/e.py").replace("one", "two"))
    [row] = project.json("exp", "--dry")["matrix"]
    assert set(row["changed"]) == {*files, "agent.post_setup.1.code"}


def test_an_agent_that_has_no_skills_refuses_a_sandboxs(monkeypatch):
    monkeypatch.setattr(Shell, "unsupported", {"skills": "leave it out"})
    with pytest.raises(ne.ConfigError, match="Shell cannot honour skills_dir="):
        Shell().equipped(mcp_servers={}, skills_dir="/skills")


def test_a_cli_older_than_the_least_version_is_warned_of(project):
    older = "class Old(Shell):\n    least_version = '2.10.0'\nShell = Old"
    project.write("cli", "#!/bin/sh\necho 2.9.1").chmod(0o755)
    define(project, f"executable='{project.root}/cli'", reply="2.9.1", before=older)
    warnings = {each["code"]: each["message"] for each in project.exp().diagnostics}
    assert "Shell 2.9.1 is older than 2.10.0" in warnings["cli-too-old"]


def test_skills_come_from_a_repository_and_are_stale_when_its_ref_moves(project):
    for name in ("a", "b", "b/examples/c"):
        project.write(f"../repo/skills/{name}/SKILL.md", "Body.")

    def commit():
        script = "git init -qb main; git add .; git -c user.name=t -c user.email=t@t commit -qm m"
        subprocess.run(script, shell=True, cwd=project.root.parent / "repo", check=True)

    commit()
    skills = "skills=[{'repository': '../repo', 'ref': 'main', 'path': 'skills'}]"
    define(project, skills, "ls $HOME/.agents/skills", "a b")

    assert project.exp().counts["passed"] == 1
    assert project.json("exp", "--dry")["reused"] == 1
    project.write("../repo/skills/a/SKILL.md", "Edited.")
    commit()
    assert project.json("exp", "--dry")["reused"] == 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"max_turns": 3}, "Shell cannot honour max_turns"),
        ({"env": {"SHELL_KEY": "k"}}, "api_key="),
        ({"path_prepend": "/bin"}, "list of strings"),
        ({"interactive": "no"}, "True or False"),
        ({"post_setup": lambda sandbox, ctx: None}, "async def"),
        ({"skills": [{"repository": "r"}]}, "a repository and a ref"),
        ({"plugins": [{"repository": "r", "ref": "v", "path": "../x"}]}, "outside"),
        ({"mcp_servers": {"a b": {"command": "x"}}}, "a name has letters and digits"),
        ({"mcp_servers": {"a": {"command": "x", "url": "http://h"}}}, "either"),
        ({"mcp_servers": {"a": {"command": "x", "args": "-v"}}}, "'args'"),
        ({"mcp_servers": {"a": {"url": "http://h", "env": {}}}}, "'env'"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_fix(settings, words):
    with pytest.raises(ne.ConfigError, match=words):
        Shell(**settings)


def test_the_secrets_of_mcp_servers_are_known_and_are_not_in_the_identity():
    def agent(n):
        args = ["--token", f"secret-{n}-a", f"--api-key=secret-{n}-b"]
        headers = {"Authorization": f"Bearer secret-{n}-d"}
        servers = {
            "local": {"command": "x", "args": args, "env": {"DB_PASSWORD": f"secret-{n}-c"}},
            "remote": {"url": f"https://host/mcp?key=secret-{n}-e", "headers": headers},
        }
        return Shell(mcp_servers=servers)

    assert agent(1).identity() == agent(2).identity()
    assert set(agent(1).secrets()) >= {f"secret-1-{letter}" for letter in "abcde"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("HTTP 429: slow down", ne.FailureClass(retryable=True, reason="rate_limit")),
        (f"HTTP 529: it {CliAgent.GAVE_UP}", ne.FailureClass(reason="overloaded")),
        ("HTTP 429: insufficient_quota", ne.FailureClass(reason="quota", scope="experiment")),
        ("HTTP 400: bad request", None),
        ("HTTP 404: no", ne.FailureClass(reason="unknown_model", scope="experiment")),
        ("HTTP 402: pay", ne.FailureClass(reason="quota", scope="experiment")),
        ("HTTP 502: no", ne.FailureClass(retryable=True, reason="server_error")),
        (f"no answer, and it {CliAgent.GAVE_UP}", ne.FailureClass(reason="server_error")),
        ("HTTP 407: no", None),
        ("HTTP 408: no", None),
    ],
)
def test_a_failure_is_classified_by_its_status(text, expected):
    assert Shell().classify(ne.Failure(text=text, phase="agent.run")) == expected


@pytest.mark.parametrize(
    ("status", "was_retried", "expected"),
    [
        (429, False, ne.FailureClass(retryable=True, reason="rate_limit")),
        (429, True, ne.FailureClass(reason="rate_limit")),
        (408, False, ne.FailureClass(retryable=True, reason="request_timeout")),
        (None, True, ne.FailureClass(reason="server_error")),
        (None, False, None),
        (400, False, None),
    ],
)
def test_the_status_of_a_turn_is_believed_over_its_words(status, was_retried, expected):
    text = f"a page said HTTP 401: no, and that it {CliAgent.GAVE_UP}"
    turn = FailedRequestTurn(error=text, http_status=status, was_retried=was_retried)

    assert Shell().classify(ne.Failure(text=text, phase="agent.run", turn=turn)) == expected


def test_the_wait_that_a_turn_asks_for_is_passed_on():
    turn = FailedRequestTurn(http_status=429, retry_after_seconds=7.5)

    found = Shell().classify(ne.Failure(text="slow down", phase="agent.run", turn=turn))

    assert found == ne.FailureClass(retryable=True, reason="rate_limit", retry_after_seconds=7.5)


async def test_utf_16_is_read_in_a_settings_file_and_named_in_a_skill(tmp_path):
    for name in ("settings.txt", "SKILL.md"):
        (tmp_path / name).write_text("café\r\n", encoding="utf-16")

    assert Shell()._read_given_file("settings_file", str(tmp_path / "settings.txt")) == "café\n"
    with pytest.raises(ne.ConfigError, match="UTF-16"):
        await Skills([str(tmp_path)]).check()


@pytest.mark.parametrize(
    ("post_setup", "code", "expected"),
    [("true", 0, "closed\ntorn down\n"), ("false", 1, "closed\n")],
)
def test_an_adapters_clean_up_runs_before_pre_teardown_and_after_a_failure(
    project, tmp_path, post_setup, code, expected
):
    log = tmp_path / "log"
    tidy = f"""
class Shell(Shell):
    async def start(self, home, ctx):
        home.exit_stack.push_async_callback(home.sandbox.shell, "echo closed >> {log}")
        return await super().start(home, ctx)
"""
    steps = f"post_setup={post_setup!r}, pre_teardown='echo torn down >> {log}'"
    define(project, steps, before=tidy)

    project.exp(code=code)

    assert log.read_text() == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"skills": ["absent"]}, "absent/SKILL.md: skills="),
        ({"plugins": ["file"]}, "file/: plugins="),
        (
            {"mcp_servers": {"m": {"command": "x", "files": ["absent"]}}},
            r"absent: mcp_servers\['m'\]=",
        ),
        ({"settings_file": "absent"}, "absent: settings_file="),
    ],
)
async def test_a_path_that_cannot_be_used_is_named_before_the_run(
    tmp_path, monkeypatch, settings, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()

    with pytest.raises(ne.ConfigError, match=words):
        await Shell(api_key="dummy", **settings).preflight(None)


def test_a_skill_is_named_by_its_front_matter_however_it_was_saved(project):
    saved = {"a": b"\xef\xbb\xbf---\r\nname: one\r\n---\r\n", "b": b"---\nname: two\n---\ncaf\xe9"}
    for folder, data in saved.items():
        project.write(f"skills/{folder}/SKILL.md", "").write_bytes(data)
    project.write("skills/b/run.sh", "#!/bin/sh\necho ran").chmod(0o755)
    prompt = "cd $HOME/.agents/skills; ls; two/run.sh"
    define(project, "skills=['skills/a', 'skills/b']", prompt, "one two ran")

    assert project.exp().counts["passed"] == 1


@pytest.mark.parametrize(("status", "words", "unstarted"), [(401, "no", 1), (400, "HTTP 401:", 0)])
def test_in_a_run_the_status_of_a_turn_decides_the_halt(project, status, words, unstarted):
    refused = f"""
from niceeval_core.extend import FailedRequestTurn

class Shell(Shell):
    async def start(self, home, ctx):
        async def send(prompt, ctx):
            return FailedRequestTurn(error={words!r}, http_status={status})

        return send
"""
    define(project, "", before=refused)

    ran = project.exp("--attempts", "2", "--max-concurrency", "1", code=1)

    assert ran.counts["unstarted"] == unstarted


def test_an_adapter_can_ask_its_settings_for_their_steps():
    settings = Shell(post_setup=["a", "b"], pre_teardown="c").settings

    assert settings.steps() == {"post_setup.0": "a", "post_setup.1": "b", "pre_teardown.0": "c"}


async def test_a_local_skill_arrives_as_an_upload_of_its_folder_would(tmp_path):
    write_tree(tmp_path, {"brief/SKILL.md": "Be brief.", "brief/run.sh": "true"})
    (tmp_path / "brief/run.sh").chmod(0o775)
    installed = {}
    ctx = SimpleNamespace(record_installed=installed.__setitem__)

    async with open_sandbox() as sandbox:
        assert await Skills([tmp_path / "brief"]).install(sandbox, "skills", ctx) == ["brief"]
        assert os.stat(f"{sandbox.workdir}/skills/brief/run.sh").st_mode & 0o777 == 0o775
    assert installed["skill:brief"]["source"] == "brief"

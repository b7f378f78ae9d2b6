"""What agents say of the programs that they would run on this machine."""

import os
import shutil
import sys
import venv

import pytest

from niceeval_adapter_bub import Bub
from niceeval_adapter_claude_code import ClaudeCode
from niceeval_adapter_codex import Codex
from niceeval_adapter_zcode import ZCode
from niceeval_core import CommandAgent
from niceeval_core.extend import RunsHostPrograms, supports
from niceeval_core.sandbox import programs


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """A folder on a PATH that holds nothing else but the tools that the probes need."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    (folder := tmp_path / "bin").mkdir()
    for tool in ("sh", "sed", "sleep"):
        (folder / tool).symlink_to(shutil.which(tool, path=os.defpath))
    monkeypatch.setenv("PATH", str(folder))
    return folder


def environment_with(folder, script, distributions):
    """A virtual environment with one console script. Each distribution has its entry points."""
    venv.create(folder, symlinks=True, clear=True)
    site = next(folder.glob("lib/python*/site-packages"))
    for (name, version), points in distributions.items():
        (info := site / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(points)
    (folder / "bin" / script).write_text(f"#!{folder}/bin/python\n")
    (folder / "bin" / script).chmod(0o755)
    return folder / "bin" / script


@pytest.mark.parametrize("adapter", [ClaudeCode, Codex, ZCode])
def test_a_cli_is_asked_wherever_an_attempt_would_find_it(adapter, on_path, tmp_path):
    name = adapter.program
    program(on_path / name, "echo the cli 1.2.3")
    other = program(tmp_path / "other" / name, "echo 2.0.0")

    assert supports(adapter(), RunsHostPrograms)
    assert adapter().programs_on_host() == {name: "1.2.3"}
    assert adapter(executable=other).programs_on_host() == {name: "2.0.0"}
    assert adapter(path_prepend=[other.parent]).programs_on_host() == {name: "2.0.0"}
    assert adapter(path_prepend=["in/workdir"]).programs_on_host() == {f"{name} on PATH": "1.2.3"}
    assert adapter(version="1.2.3").programs_on_host() == {}
    assert adapter(executable=tmp_path / "absent").programs_on_host() == {}
    assert adapter(executable=f"./{name}").programs_on_host() == {}


def test_a_cli_that_is_not_there_has_the_version_that_would_be_installed(on_path):
    assert Codex().programs_on_host() == {"codex": Codex.install_from["default_version"]}
    assert Bub().programs_on_host() == {"bub": "0.5.1", "bub plugins": "none"}
    assert ClaudeCode().programs_on_host() == ZCode().programs_on_host() == {}


def test_a_cli_that_tells_no_version_is_known_by_its_file(on_path):
    program(on_path / "claude", "exit 1")
    before = ClaudeCode().programs_on_host()
    program(on_path / "claude", "exit 2")

    assert before["claude"].startswith("sha256:")
    assert ClaudeCode().programs_on_host()["claude"] != before["claude"]


@pytest.mark.parametrize("adapter", [ClaudeCode, ZCode])
def test_a_cli_gets_no_key_and_a_home_that_goes(adapter, on_path, tmp_path, monkeypatch):
    monkeypatch.setenv(adapter.key_variable, "sk-not-for-a-probe")
    seen = tmp_path / "seen"
    program(on_path / adapter.program, f'{{ echo "$HOME"; export -p; }} > {seen}; : > "$HOME/x"')

    adapter(env={"MY_TOKEN": "sk-not-for-a-probe"}).programs_on_host()

    assert "sk-not" not in seen.read_text()
    assert not os.path.exists(seen.read_text().splitlines()[0])


def test_a_cli_that_hangs_is_unknown(on_path, monkeypatch):
    monkeypatch.setattr(programs, "_PATIENCE_SECONDS", 0.05)
    program(on_path / "claude", "sleep 600")

    assert ClaudeCode().programs_on_host() == {}


def test_a_child_that_holds_the_output_is_not_waited_for(on_path):
    program(on_path / "claude", "sleep 600 & echo 1.2.3")

    assert ClaudeCode().programs_on_host() == {"claude": "1.2.3"}


def test_a_python_cli_tells_its_plugins_and_no_other_package(on_path, tmp_path):
    packages = {("bub", "0.4.0"): "", ("memory", "2.0"): "[bub]\nm = m\n", ("six", "1.0"): ""}
    script = environment_with(tmp_path / "env", "bub", packages)
    (on_path / "bub").symlink_to(script)

    assert Bub().programs_on_host() == {"bub": "0.4.0", "bub plugins": "memory 2.0"}
    assert Bub(version="0.4.0").programs_on_host() == {"bub plugins": "memory 2.0"}
    assert Bub(version="0.5.0").programs_on_host() == {"bub plugins": "none"}
    assert Bub(plugins=["bub-mcp"]).programs_on_host() == {"bub": "0.5.1"}
    assert Bub(plugins=["./absent"]).programs_on_host() == {}


def test_a_command_is_known_by_its_file_and_its_scripts(on_path, tmp_path):
    program(on_path / "my-cli", "echo one")
    script, log = program(tmp_path / "agent.js", ""), program(tmp_path / "agent.log", "")
    before = CommandAgent(["my-cli", script, log]).programs_on_host()
    program(on_path / "my-cli", "echo two")
    after = CommandAgent([on_path / "my-cli", script, log]).programs_on_host()

    assert before.keys() == after.keys() == {"my-cli", "agent.js"}
    assert [name for name in before if before[name] != after[name]] == ["my-cli"]
    assert CommandAgent(["my-cli"], env={"PATH": "/nowhere"}).programs_on_host() == {}


@pytest.mark.parametrize("name", ["sh", "/bin/sh", sys.executable, "./own.sh", "absent"])
def test_the_machines_and_the_projects_programs_are_left_out(name, on_path, tmp_path):
    program(tmp_path / "project/own.sh", "")

    assert CommandAgent([name]).programs_on_host() == {}


def test_a_console_script_has_the_version_of_its_package(on_path, tmp_path):
    packages = {("acme", "1.0"): "[console_scripts]\nacme-cli = acme:main\n"}
    script = environment_with(tmp_path / "env", "acme-cli", packages)

    assert CommandAgent([script]).programs_on_host() == {"acme-cli": "acme 1.0"}

"""`niceeval doctor` finds what would stop a run, and changes nothing."""

import sqlite3
from contextlib import closing

import pytest

from niceeval_core.project.project import open_project
from niceeval_core.running import doctor
from niceeval_core.text.redaction import Redactor
from support.processes import stage  # noqa: F401

PROVIDERS = """
import os, trio
from niceeval_core.extend import Diagnostic

class Cloud:
    identity = create = attach = destroy = None
    async def list(self, labels):
        raise OSError(f"refused {os.environ.get('CLOUD_API_KEY')} \\x1b[2J")

class Engine(Cloud):
    async def examine(self):
        stopped = Diagnostic(code="engine-down", message="stopped\\nfix: start it", level="error")
        return [stopped, Diagnostic(code="engine-version", message="version 9", level="info")]

class Silent(Cloud):
    async def examine(self):
        await trio.sleep_forever()
"""


@pytest.fixture
def project(project):
    project.module("evals/eval.py", "@ne.evaluation\nasync def a(t): assert await t.send('a')")
    define(project, "plain", "sandbox='local'")
    return project


def define(project, name, arguments, before=""):
    agent = "" if "agent=" in arguments else "agent=ne.agent(str.upper), "
    text = f"{before}\nexperiment = ne.Experiment({agent}{arguments})"
    project.module(f"experiments/{name}.py", text)


def findings(project, *args, **options):
    document = project.json("doctor", *args, **options)
    assert document["ok"] == (not options.get("code"))
    return {(each["subject"], each["code"]): each for each in document["findings"]}


def problems(found):
    return {key: each["level"] for key, each in found.items() if each["level"] != "info"}


def files(project):
    return {at: at.is_file() and at.read_bytes() for at in project.root.parent.rglob("*")}


def test_it_changes_no_file_before_or_after_a_run(project):
    for record in ("record-absent", "record-intact"):
        before = files(project)
        found = findings(project)
        assert {("record", record), ("plain", "sandbox-ready")} <= set(found)
        assert files(project) == before
        project.exp()


def test_it_works_outside_a_project(project):
    found = findings(project, "-C", project.env["HOME"])
    assert problems(found) == {("project", "no-project"): "warning"}
    assert ("plugins", "plugins-loaded") in found


def test_what_is_broken_hides_nothing_else(project):
    project.write("evals/eval_bad.py", "raise KeyError('column')")
    project.write("experiments/bad.py", "import sys; sys.exit(0)")
    pair = "experiments = {k: ne.Experiment(agent=k) for k in ('absent', 'claude-code')}"
    project.module("experiments/pair.py", pair)

    found = findings(project, code=1)

    assert "evals/eval_bad.py:1" in found["evals", "definition-error"]["message"]
    assert "experiments/bad.py:1" in found["bad", "definition-error"]["message"]
    assert "Installed" in found["pair/absent", "definition-error"]["fix"]
    assert "Set ANTHROPIC_API_KEY" in found["pair/claude-code", "agent-unusable"]["message"]
    assert {("plain", "agent-ready"), ("record", "record-absent")} <= set(found)


def test_bad_settings_and_a_broken_plugin_come_with_their_fixes(project):
    project.write("niceeval.toml", "timeot = 5")
    project.write("../site/faulty-1.dist-info/METADATA", "Name: faulty\nVersion: 1\n")
    project.write("../site/faulty-1.dist-info/entry_points.txt", "[niceeval.adapters]\nx = no:X\n")

    found = findings(project, code=1, env={"PYTHONPATH": str(project.root.parent / "site")})

    assert "'timeout'" in found["settings", "definition-error"]["fix"]
    assert "faulty" in found["plugins", "definition-error"]["fix"]


def test_a_key_is_reported_by_name_and_never_by_value(project):
    define(project, "plain", "agent='claude-code', sandbox='local', judge={'api_key_env': 'J'}")
    assert ("plain", "key-missing") in findings(project, code=1)

    project.write(".env", "J=dummy-judge-key\nANTHROPIC_API_KEY=dummy-agent-key\n")
    done = project.run("doctor")

    assert "plain: the judge's J is set" in done.stdout
    assert "dummy" not in done.stdout + done.stderr


def test_a_missing_price_is_an_error_only_under_a_budget(project):
    project.write("niceeval.toml", '[pricing."house"]\ninput = 1\noutput = 1\n')
    define(project, "free", "model='unlisted'")
    define(project, "capped", "model='house', budget=1, judge={'model': 'unlisted'}")

    found = findings(project, code=1)

    assert found["free", "price-missing"]["level"] == "warning"
    assert found["capped", "price-missing"]["level"] == "error"
    assert "holds no usable key" in found["capped", "definition-error"]["message"]  # none is sent
    assert '[pricing."unlisted"]' in found["capped", "price-missing"]["fix"]


def test_a_provider_examines_itself_or_else_is_asked_to_list(project):
    define(project, "cloud", "sandbox=Cloud()", PROVIDERS)
    define(project, "engine", "sandbox=Engine()", PROVIDERS)
    env = {"CLOUD_API_KEY": "dummy-cloud-key"}

    found, text = findings(project, code=1, env=env), project.run("doctor", code=1, env=env).stdout

    assert "OSError: refused [redacted]" in found["cloud", "sandbox-unusable"]["message"]
    assert found["engine", "engine-down"]["fix"] == "start it"
    assert ("engine", "sandbox-unusable") not in found
    assert "version 9" in text
    assert "\x1b" not in text


def test_a_provider_that_never_answers_is_given_up_on(project, monkeypatch):
    monkeypatch.setattr(doctor, "PATIENCE_SECONDS", 0.01)
    define(project, "plain", "sandbox=Silent()", PROVIDERS)
    checkup = doctor.Checkup("niceeval")

    with open_project(project.root, Redactor()) as opened:
        checkup.project(opened)

    assert [each.code for each in checkup.findings if each.level == "error"] == ["sandbox-silent"]


def test_a_record_that_cannot_be_used_is_an_error(project):
    project.exp()
    file = project.root / ".niceeval/record.sqlite"
    whole = file.read_bytes()
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA user_version=99")
    assert ("record", "record-newer") in findings(project, code=1)

    file.write_bytes(whole[:-4096] + b"\xff" * 4096)
    assert ("record", "record-damaged") in findings(project, code=1)
    assert ("record", "record-read-only") in findings(project, "--record", "evals/eval.py", code=1)


def test_what_a_killed_run_left_is_reported_and_a_live_run_is_not(stage):  # noqa: F811
    stage.define("experiment = ne.Experiment(agent=bot, **steps)")
    running = stage.start("main", hold="call").reaches("call")
    assert ("record", "record-leftovers") not in findings(stage.project)

    running.kill()

    assert "clean" in findings(stage.project)["record", "record-leftovers"]["fix"]
    assert stage.steps() == ["setup", "call"]

"""Reading task folders, and refusing them. None of this needs Docker."""

import contextlib
import json
import math
import subprocess
import sys

import pytest

import niceeval_core as ne
from niceeval_harbor.config import read_config
from niceeval_harbor.files import read_instruction, read_text
from niceeval_harbor.rewards import parse_rewards
from niceeval_harbor.solving import current_step, solve
from niceeval_harbor.task import read_task
from support.fuzzing import dice, garbled, spoilt
from support.harbor_tasks import TASKS, add_experiments, add_tasks

IMAGE = '[environment]\ndocker_image = "any"\n'
TWO_STEPS = '[[steps]]\nname = "a"\n[[steps]]\nname = "b"\n'
SERVER = '[[environment.mcp_servers]]\nname = "s"\n'


def write_task(project, toml=IMAGE, files=(), name="it"):
    usual = {"task.toml": toml, "instruction.md": "Go.", "tests/test.sh": "true"}
    steps = {f"steps/{step}/instruction.md": "Go." for step in "ab"}
    for path, text in (usual | steps | dict(files)).items():
        project.write(f"evals/{name}/{path}", text)
    return project.root / "evals" / name


def load(folder):
    return read_task(folder, read_config(folder / "task.toml", {}))


def test_a_task_is_an_eval_named_by_its_folder_and_its_python_files_are_its_own(project):
    add_tasks(project, "hello", under="evals/suite")
    project.write("evals/suite/hello/eval.py", "raise SystemExit")
    project.write("evals/other/task.toml", "belongs to another tool")
    add_experiments(project, "oracle")

    (slot,) = project.json("exp", "--dry", "--tag", "smoke")["matrix"]

    assert slot["evalId"] == "suite/hello"
    assert "A Dockerfile, a canary" in project.run("list", "--json").stdout


def test_a_project_with_no_task_imports_none_of_the_reader(project):
    project.write("evals/data.csv", "a\n")
    script = (
        "import sys; from niceeval_core.cli.main import main\n"
        "try: main()\n"
        "finally: print(*sorted(m for m in sys.modules if m.startswith('niceeval_harbor.')))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "list"], cwd=project.root, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "niceeval_harbor.hooks niceeval_harbor.suite"


@pytest.mark.parametrize(
    ("toml", "files", "named"),
    [
        (IMAGE + "gpus = 1", {}, "`gpus = 1`"),
        (IMAGE + 'os = "Windows"', {}, '`os = "windows"`'),
        (IMAGE + 'tpu = { type = "v5", topology = "2x2" }', {}, "`tpu`"),
        (IMAGE + TWO_STEPS + 'agent.user = "ada"', {}, "`agent.user`"),
        (IMAGE, {"trajectory.json": "{}"}, "trajectory.json"),
        ("", {"environment/Dockerfile": "FROM a\nCOPY . /a", "environment/.env": ""}, ".env"),
        (IMAGE, {"environment/docker-compose.yaml": "services: {a: {image: '${X}'}}"}, "X in"),
    ],
)
def test_what_cannot_be_honoured_is_named(project, toml, files, named):
    with pytest.raises(ne.ConfigError) as raised:
        load(write_task(project, toml, files))
    assert (raised.value.code, named in raised.value.cause) == ("task-unsupported", True)


@pytest.mark.parametrize(
    ("toml", "files", "cause"),
    [
        ("[agent", {}, "not TOML"),
        ("", {}, "no docker_image, Dockerfile"),
        (IMAGE + '[agent]\ntimeout_sec = "soon"', {}, "agent.timeout_sec: "),
        (IMAGE + "[agent]\ntimeout_sec = true", {}, "must be a number"),
        (IMAGE + 'memory = "2 GB"', {}, "memory is a size"),
        (IMAGE + 'memory = "2G"\nmemory_mb = 5', {}, "disagree"),
        (IMAGE + 'allowed_hosts = ["a.example"]', {}, "allowed_hosts needs"),
        (IMAGE + '[[steps]]\nname = "../a"', {}, "one folder"),
        (IMAGE + TWO_STEPS.replace('"b"', '"A"'), {}, "same name"),
        (IMAGE + '[[steps]]\nname = "c"', {}, "cannot be read"),
        ('artifacts = ["/a/../b"]\n' + IMAGE, {}, "may not hold `..`"),
        (IMAGE + '[[verifier.collect]]\ncommand = "a"\nservice = "db"', {}, "no service 'db'"),
        (IMAGE + "[metadata.niceeval]\nregard = true", {}, "metadata.niceeval.regard"),
        (IMAGE + '[verifier.env]\nA = "${NOT_SET_ANYWHERE}"', {}, "NOT_SET_ANYWHERE"),
        (IMAGE, {"tests/.harborignore": "*.sh"}, "no verifier"),
        (IMAGE, {"tests/test.sh": "#!/bin/sh\r\ntrue\r\n"}, "Windows line ends"),
        (IMAGE, {"tests/test.sh": "\ufeff#!/bin/bash\ntrue\n"}, "byte-order mark"),
        (IMAGE, {"tests/.harborignore": "data\\"}, "with / between folders"),
        (IMAGE, {"instruction.md": "# canary\n"}, "empty"),
    ],
)
def test_a_mistake_is_named(project, toml, files, cause):
    with pytest.raises(ne.ConfigError, match=cause):
        load(write_task(project, toml, files))


def test_a_link_may_not_lead_out_of_the_task(project):
    folder = write_task(project)
    (folder / "tests/inside").symlink_to("../instruction.md")
    assert load(folder).steps[0].verifier.tests[0].has("inside")
    (folder / "tests/outside").symlink_to(project.root)
    with pytest.raises(ne.ConfigError, match="leads out"):
        load(folder)


def test_old_spellings_are_read_and_unknown_keys_are_listed(project):
    toml = IMAGE + 'memory = "1.5G"\nallow_internet = false\n[agent]\ntimeout = 5'
    task = load(write_task(project, toml))
    assert (task.container.layer.memory_mb, task.container.layer.network) == (1536, False)
    assert list(task.config.unknown_keys()) == ["agent.timeout"]


def test_an_unsupported_task_stops_only_a_run_that_selects_it(project):
    write_task(project, IMAGE + "gpus = 2", name="big")
    write_task(project, name="small")
    add_experiments(project, "oracle")

    assert "evals/big/task.toml: this task needs `gpus = 2`" in project.run("exp", code=1).stderr
    assert project.json("exp", "oracle", "small", "--dry")["total"] == 1


@pytest.mark.parametrize(
    ("settings", "toml", "files", "named"),
    [
        ('agent="oracle", sandbox="local"', IMAGE, {}, "image="),
        ('agent="nop", sandbox="docker", reuse_sandbox=True', IMAGE, {}, "needs a new sandbox"),
        ('agent="codex", sandbox="docker"', IMAGE + SERVER + 'url = "http://s/"', {}, "not sse"),
        ('agent=ne.agent(lambda prompt: ""), sandbox="docker"', IMAGE, {}, "could only fail"),
        (
            'agent="oracle", sandbox="modal"',
            IMAGE,
            {"environment/docker-compose.yaml": "services: {db: {image: db}}"},
            "cannot honour compose=",
        ),
    ],
)
def test_what_an_experiment_lacks_is_refused_before_the_run(project, settings, toml, files, named):
    write_task(project, toml, files)
    project.module("experiments/it.py", f"experiment = ne.Experiment({settings})")

    assert named in project.run("exp", code=1).stderr
    assert not (project.root / ".niceeval/record.sqlite").exists()


def test_oracle_refuses_an_eval_that_is_no_task_and_nop_takes_it(project):
    project.module("evals/eval_a.py", "@ne.evaluation\nasync def it(t): assert await t.send('?')")
    for agent in ("oracle", "nop"):
        text = f'experiment = ne.Experiment(agent="{agent}", sandbox="local")'
        project.module(f"experiments/{agent}.py", text)

    assert project.exp("oracle", code=1).finished[0]["error"]["code"] == "no-solution"
    assert project.exp("nop").verdicts == {"a/it": "passed"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_texts_are_read_however_they_were_saved(tmp_path, encoding, newline):
    for name in ("task.toml", "instruction.md"):
        text = (TASKS / "hello" / name).read_text()
        (tmp_path / name).write_text(text, encoding=encoding, newline=newline)

    assert read_instruction(tmp_path / "instruction.md") == "Write hello to hello.txt.\n"
    assert read_config(tmp_path / "task.toml", {}).agent.timeout_sec == 60


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    (tmp_path / ".dockerignore").write_text("café", encoding=encoding)
    with pytest.raises(ne.ConfigError, match=r"not (valid )?UTF-8"):
        read_text(tmp_path / ".dockerignore")


def test_an_instruction_may_be_utf16_but_not_in_a_legacy_encoding(tmp_path):
    (tmp_path / "instruction.md").write_text("Make a café.", encoding="utf-16")
    assert read_instruction(tmp_path / "instruction.md") == "Make a café."
    (tmp_path / "instruction.md").write_text("Make a café.", encoding="cp1252")
    with pytest.raises(ne.ConfigError, match="not valid UTF-8"):
        read_instruction(tmp_path / "instruction.md")


def test_a_reward_is_finite_numbers_or_an_error():
    assert parse_rewards("reward.txt", b" 0.5\r\n") == {"reward": 0.5}
    assert parse_rewards("reward.json", b'{"a": true, "b": -2}') == {"a": 1, "b": -2}
    for text in ("", "inf", "1,0", "1\n1"):
        with pytest.raises(ValueError, match="does not hold a reward"):
            parse_rewards("reward.txt", text.encode())
    for text in ("", "1", "{}", "[1]", '{"a": "1"}', '{"a": NaN}', '{"a": {"b": 1}}'):
        with pytest.raises(ValueError, match="does not hold a reward"):
            parse_rewards("reward.json", text.encode())


def test_a_damaged_reward_file_gives_finite_numbers_or_an_error():
    whole = {"reward": 0.25, "style": 1}
    text = json.dumps(whole).encode()
    for rng in dice(200):
        with pytest.raises(ValueError, match="does not hold a reward"):
            parse_rewards("reward.json", text[: rng.randrange(len(text))])
        for name, data in [
            ("reward.json", json.dumps(spoilt(whole, rng)).encode()),
            ("reward.json", garbled(text, rng)),
            ("reward.txt", garbled(b"0.25\n", rng)),
        ]:
            with contextlib.suppress(ValueError):
                rewards = parse_rewards(name, data)
                assert rewards
                assert all(type(it) is float and math.isfinite(it) for it in rewards.values())


async def test_the_oracle_refuses_a_solution_with_windows_line_ends(project):
    task = load(write_task(project, files={"solution/solve.sh": "#!/bin/sh\r\ntrue\r\n"}))
    current_step.set((task, task.steps[0]))

    with pytest.raises(ne.ConfigError, match=r"solve.sh: .*Windows line ends"):
        await solve(None, None)

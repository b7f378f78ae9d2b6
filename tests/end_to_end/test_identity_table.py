"""What makes a result stale, and what does not. Each test edits a copy of one project."""

import os
from fnmatch import fnmatch

import pytest

from support.identity_project import build, commit, copy_of

CODE, ROWS, BOX = "evals/eval_code.py", "evals/eval_rows.py", "evals/eval_box.py"
BOT, BOXED, ADAPTER = "experiments/bot.py", "experiments/boxed.py", "experiments/adapter.py"
NEW_FILE = None

# The edit, as a file, its old text and its new; then the slots that go stale, and the part named.
STALE = {
    "the eval's code": (CODE, '"there"))', '"here"))', "bot:code/greets", "eval.code"),
    "an eval that it names": (CODE, "part of", "piece of", "bot:code/[ns]*", "eval.code"),
    "its module's other definitions": (CODE, '"Hello"', '"Hi"', "bot:code/*", "eval.code"),
    "a module that it imports": ("helpers/wording.py", "text + E", "2 * text + E", "bot:code/*"),
    "a module imported by that": ("helpers/endings.py", "please", "thanks", "bot:code/*"),
    "its row in a file": ("evals/rows.csv", "first", "1st", "bot:rows/loaded/a", "case"),
    "a matcher in its row": (ROWS, "[0-9]", "[0-8]", "bot:rows/written/x", "case"),
    "a function in its row": (ROWS, "> 1", "> 2", "bot:rows/written/y", "case"),
    "a file that it read": ("data/rules.txt", "one", "two", "bot:files/reads"),
    "a file in its inputs": ("data/weights.bin", "0101", "0110", "bot:files/declares"),
    "a new file in its inputs": ("data/more.bin", NEW_FILE, "1", "bot:files/declares"),
    "a file that it uploaded": ("fixtures/one.txt", "single", "lone", "boxed:box/uploads"),
    "a file in an uploaded folder": ("fixtures/app/main.txt", "the", "an", "boxed:box/uploads"),
    "a file added to an uploaded folder":
        ("fixtures/app/new.txt", NEW_FILE, "new", "boxed:box/uploads", "fixtures/app"),
    "the agent's code": (BOT, '"!"', '"?"', "bot:*", "agent.code"),
    "a lambda agent's code": (BOXED, "title", "upper", "boxed:*", "agent.code"),
    "a plain value in its closure": (BOT, '"plain"', '"florid"', "bot:*", "agent.style"),
    "a set in its closure": (BOT, '"hm"', '"eh"', "bot:*", "agent.stop_words"),
    "a function in its closure": (BOT, "text.strip", "text.lstrip", "bot:*", "agent.finish"),
    "a definition that it reaches": (BOT, "Be brief", "Be long", "bot:*", "agent.code"),
    "a module that the agent imports": ("helpers/models.py", '" "', '"-"', "bot:*"),
    "what the experiment sets in that module": (BOT, '= ": "', '= ";"', "bot:*", "agent.code"),
    "what it sets in the agent's own module": (ADAPTER, "pong", "pang", "adapter:*", "agent.code"),
    "the set-up function": (BOT, "warmed", "cooled", "bot:*", "setup.code"),
    "a step's function": (BOXED, "seeded", "sown", "boxed:*", "sandbox.prepare.0.code"),
    "a file in a command's argv": ("agents/reply.sh", "pong", "pang", "command:*"),
    "an adapter's setting": (ADAPTER, "turns=5", "turns=6", "adapter:*", "agent.max_turns"),
    "an adapter's version": (ADAPTER, "2.0.0", "2.0.1", "adapter:*", "agent.version"),
    "an adapter's env": (ADAPTER, "fast", "slow", "adapter:*", "agent.env.MODE"),
    "the endpoint's host": (ADAPTER, "127.0.0.1", "localhost", "adapter:*", "agent.base_url"),
    "an adapter's settings file": ("agents/settings.json", "false", "true", "adapter:*"),
    "the model": (BOT, '"small"', '"large"', "bot:*", "model"),
    "the reasoning effort": (BOT, '"low"', '"high"', "bot:*", "reasoning_effort"),
    "a flag": (BOT, '"off"', '"on"', "bot:*", "flags.memory"),
    "a flag that is removed": (BOT, '"memory": "off", ', "", "bot:*", "flags.memory"),
    "the turn time-out": (BOT, "timeout=300", "timeout=301", "bot:*", "turn_timeout"),
    "the judge's settings": (BOT, "judge-one", "judge-two", "bot:*", "judge.model"),
    "a plugin's identity": (BOT, "size=16", "size=32", "bot:*", "plugins.Memory.size"),
    "the image's name": (BOX, ":24", ":26", "boxed:box/image", "eval.code", "sandbox.image"),
    "the provider": (BOXED, "=AnyImage()", "=Other()", "boxed:*", "sandbox.provider.code"),
    "the Dockerfile": ("image/Dockerfile", "/app", "/srv", "boxed:box/built"),
    "the build context": ("image/copied.txt", "the", "an", "boxed:box/built"),
    "a step's script": (BOXED, "echo ready", "echo set", "boxed:*", "sandbox.setup.0"),
}  # fmt: skip

REUSED = {
    "a comment": (CODE, "# the first turn", "# reworded\n\n    # and longer"),
    "a comment in a helper": ("helpers/wording.py", "# late, on purpose", ""),
    "formatting": (CODE, 'includes("there"))', "(includes(\n'th' 'ere',\n)),)"),
    "its docstring": (CODE, "It greets back.", "It answers."),
    "its tags": (CODE, '["smoke"]', '["slow", "nightly"]'),
    "its time-out": (CODE, "timeout=600", "timeout=700"),
    "its metadata": (CODE, '"search"', '"ranking"'),
    "the order of rows": ("evals/rows.csv", "a,first\nb,second", "b,second\na,first"),
    "the removal of another row": ("evals/rows.csv", "a,first\n", ""),
    "the form of a file of cases": ("evals/rows.csv", "a,first", '"a","first"'),
    "a file that it only wrote": ("out.txt", "written", "edited"),
    "a file that nothing read": ("data/unread.txt", "Nobody", "No one"),
    ".env": (".env", "one", "two"),
    "the settings file": ("niceeval.toml", "table", "renamed"),
    "the record": (".niceeval/.gitignore", "*", "**"),
    ".git": (".git/HEAD", "main", "other"),
    "a virtual environment": ("venv/lib/x.txt", "installed", "upgraded"),
    "the rest of the experiment's file": (BOT, "nothing reaches", "nobody uses"),
    "another import there": (BOT, "import os\n", "import json, os\n"),
    "a module that only that rest imports": ("helpers/unrelated.py", "platform", "tools"),
    "a key in a closure": (BOT, "sk-first-dummy", "sk-other-dummy"),
    "an adapter's key": (ADAPTER, "sk-second-dummy", "sk-other-dummy"),
    "a value under a secret name": (ADAPTER, "third-dummy", "other-dummy"),
    "the endpoint's port": (ADAPTER, "4001", "4002"),
    "a setting that is a provenance flag's value": (ADAPTER, "trace-one", "trace-two"),
    "a closure value that is a provenance flag's": (BOT, "first.invalid", "second.invalid"),
    "a provenance flag": (BOT, '"build": 1', '"build": 2'),
    "a flag declared provenance later": (
        BOT,
        '"north", "endpoint": ENDPOINT, "build": 1},\n    provenance_flags=[',
        '"south", "endpoint": ENDPOINT, "build": 1},\n    provenance_flags=["region", ',
    ),
    "a provenance flag that is removed": (
        BOT,
        ', "build": 1},\n    provenance_flags=["endpoint", "build"]',
        '},\n    provenance_flags=["endpoint"]',
    ),
    "labels": (BOT, '{"owner": OWNER}', '{"line": "b"}'),
    "the description": (BOT, "first try", "second try"),
    "concurrency": (BOT, "max_concurrency=4", "max_concurrency=1"),
    "concurrency, beside a lambda": (BOXED, "max_concurrency=2", "max_concurrency=1"),
    "the budget": (BOT, "25.0", "50.0"),
    "a longer time-out": (BOT, "timeout=900", "timeout=1800"),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = build(tmp_path_factory.mktemp("original"))
    counts = project.exp(env={"PYTHONHASHSEED": "1"}).counts
    assert counts["passed"] == counts["executed"] == 16
    return project


@pytest.fixture
def project(original, tmp_path):
    return copy_of(original, tmp_path)


def edit(project, path, old, new):
    if old is not NEW_FILE:
        assert project.read(path).count(old) == 1
        new = project.read(path).replace(old, new)
    (project.root / path).write_text(new)


def plan(project, **options):
    """For each slot, None if it is reused; else the parts that changed."""
    return {
        f"{slot['experimentId']}:{slot['evalId']}" + "+" * slot["attempt"]: (
            None if slot["action"] == "reuse" else slot["changed"]
        )
        for slot in project.json("exp", "--dry", **options)["matrix"]
    }


def executed(project, **options):
    return {slot: parts for slot, parts in plan(project, **options).items() if parts is not None}


def assert_stale(project, pattern, *parts):
    found = plan(project)
    assert any(fnmatch(slot, pattern) for slot in found)
    assert found == {slot: list(parts) if fnmatch(slot, pattern) else None for slot in found}


@pytest.mark.parametrize("what", STALE)
def test_this_makes_a_result_stale_and_is_named(project, what):
    path, old, new, slots, *part = STALE[what]
    edit(project, path, old, new)
    assert_stale(project, slots, *(part or [path]))


@pytest.mark.parametrize("what", REUSED)
def test_this_leaves_every_result_reusable(project, what):
    edit(project, *REUSED[what])
    assert executed(project) == {}


@pytest.mark.parametrize("seed", ["2", "3"])
def test_a_copy_with_new_file_times_and_another_hash_seed_executes_nothing(project, seed):
    counts = project.exp(env={"PYTHONHASHSEED": seed}).counts
    assert (counts["executed"], counts["carried"]) == (0, 16)


def test_a_sibling_that_nothing_names_is_stale_alone(project):
    edit(project, CODE, "on its own", "by itself")
    assert_stale(project, "bot:code/sibling", "eval.code")


def test_a_new_sibling_and_new_rows_are_all_that_executes(project):
    edit(project, CODE, "GREETING =", "@ne.evaluation\nasync def added(t): pass\nGREETING =")
    edit(project, "evals/rows.csv", "a,first", "c,third\na,first")
    edit(project, ROWS, "WRITTEN = [", 'WRITTEN = [{"id": "z", "wanted": includes("z")},')
    new = ("bot:code/added", "bot:rows/loaded/c", "bot:rows/written/z")
    assert executed(project) == {slot: [] for slot in new}


def test_more_attempts_leave_the_first_ones_reusable(project):
    edit(project, BOT, "attempts=1", "attempts=2")
    assert executed(project) == {
        f"{slot}+": [] for slot in plan(project) if fnmatch(slot, "bot:*[!+]")
    }


def test_a_checkout_is_stale_when_its_branch_has_moved(project):
    commit(project, "second")
    assert_stale(project, "boxed:box/checks_out", "checkout ../repository main")


def test_a_skill_counts_by_content_whatever_its_size_and_time(project):
    path = "skills/review/references/rules.md"
    os.utime(project.root / path, (1, 1))
    assert executed(project) == {}

    edit(project, path, "test", "rest")
    os.utime(project.root / path, (1, 1))

    ((slot, parts),) = executed(project).items()
    assert slot == "adapter:ping/ping"
    assert path in parts

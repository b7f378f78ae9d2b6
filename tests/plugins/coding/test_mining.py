"""`niceeval mine`, on repositories with planted commits."""

import json
import shutil
import signal
from types import SimpleNamespace

import pytest
import yaml

from niceeval_coding.grading.protection import Protection
from niceeval_coding.mining import history, statements
from niceeval_testkit import Conversation, ScriptedModel
from support.coding import BIN, BUG, NEW_TESTS, OLD_TESTS, SHOP, commit, git
from support.docker import IMAGE

UNITTEST = "python3 -m unittest discover -s tests -t ."
FIXED = BUG.replace("[1:]", "")
TOTAL, DOUBLE = "tests.test_new.New.test_total", "tests.test_old.Old.test_double"


def a_test(body):
    head = "import unittest\nimport shop\n\nclass T(unittest.TestCase):\n"
    return f"{head}    def test_it(self):\n        {body}\n"


def counting(file, fails_at):
    """The body of a test that fails in some of its runs, which it counts outside every sandbox."""
    counts = f"f = open({str(file)!r}, 'a'); f.write('x'); f.close()"
    return f"{counts}; assert len(open(f.name).read()) not in {fails_at}"


@pytest.fixture
def repo(project):
    """A repository with one fix, beside a project that is not yet started."""
    project.env["PATH"] = f"{BIN}:{project.env['PATH']}"
    (project.root / "experiments").rmdir()
    folder = project.root.parent / "shop"
    commit(folder, "Start", SHOP)
    message = "The total leaves out the first price\n\nSigned-off-by: Test <test@example.com>"
    commit(folder, message, {"shop.py": FIXED, "tests/test_new.py": NEW_TESTS})
    return folder


def mine(project, *args, test=UNITTEST, code=0, **options):
    done = project.run("mine", "../shop", "--test", test, "--json", *args, code=code, **options)
    return json.loads(done.stdout.splitlines()[-1])


def check_soundness(project, sandbox="local"):
    experiments = f"{{n: ne.Experiment(agent=n, sandbox={sandbox!r}) for n in ('oracle', 'nop')}}"
    project.module("experiments/sanity.py", f"experiments = {experiments}")
    project.exp("sanity", "--allow-failures")
    return project.json("broken-tasks")


def test_it_keeps_exactly_the_true_fixes(project, repo):
    first = git(repo, "rev-parse", "HEAD").strip()
    source, counts = FIXED, project.root.parent

    def plant(message, added="", **tests):
        nonlocal source
        source += added
        files = {f"tests/test_{name}.py": text for name, text in tests.items()}
        return commit(repo, message, {"shop.py": source, **files})

    source = source.replace("2 * n", "n + n")
    reasons = {
        plant("Refactor", old=OLD_TESTS + "# The same.\n"): "its tests pass without the fix",
        plant(
            "Test more", "# A remark.\n", more=a_test("assert shop.double(0) == 0")
        ): "its tests pass without the fix",
        plant("Only source", "LIMIT = 1\n"): "it changes no test",
        plant("Only a test", limit=a_test("assert shop.LIMIT")): "it changes no source",
    }
    second = plant(
        "Add `half`, which rounds down: return number // 2 + int(False)",
        "def half(number):\n    return number // 2 + int(False)\n",
        half="from shop import half\n" + a_test("assert half(5) == 2"),
        moody=a_test(counting(counts / "moody", (4,))),
    )
    commit(repo, "Drop a test", {"tests/test_moody.py": None})
    flaky = a_test("assert shop.RETRIES; " + counting(counts / "flaky", (3,)))
    reasons[plant("Retry the request", "RETRIES = 1\n", flaky=flaky)] = (
        "its only failing tests are flaky"
    )
    commit(repo, "Drop a test", {"tests/test_flaky.py": None})
    reasons[plant("A fix that is none", "A = 1\n", wrong=a_test("assert shop.A == 2"))] = (
        "no test goes from"
    )

    found = mine(project, "--max-concurrency", "2")

    assert [(it["commit"], it["failToPass"]) for it in found["kept"]] == [
        (second, ["tests.test_half.T.test_it"]),
        (first, [TOTAL]),
    ]
    assert found["kept"][1]["passToPass"] == [DOUBLE]
    assert not any("moody" in name for name in found["kept"][0]["passToPass"])
    rejected = {each["commit"]: each["reason"] for each in found["rejected"]}
    assert {hash: rejected[hash][: len(reason)] for hash, reason in reasons.items()} == reasons
    assert len(rejected) + 2 == int(git(repo, "rev-list", "--count", "HEAD"))
    assert "gives the fix away" in found["kept"][0]["warnings"][0]
    assert found["kept"][1]["warnings"] == []
    assert check_soundness(project) == {"sound": 2, "broken": 0, "unchecked": 0, "findings": []}
    assert {row["evalId"] for row in project.json("show")["rows"]} == {
        it["evalId"] for it in found["kept"]
    }


async def test_commits_and_what_one_changes_have_limits(repo, monkeypatch):
    monkeypatch.setattr(history, "MOST_COMMITS", 1)
    repository, size = history.Repository(repo), len(BUG + FIXED + NEW_TESTS.lstrip())
    [newest] = await repository.commits(None)

    monkeypatch.setattr(history, "_MOST_CHANGED_BYTES", size)
    assert (await repository.candidate(newest, Protection(UNITTEST))).fixed_files == ["shop.py"]
    monkeypatch.setattr(history, "_MOST_CHANGED_BYTES", size - 1)
    with pytest.raises(history.Rejected, match="over 32 MiB"):
        await repository.candidate(newest, Protection(UNITTEST))


@pytest.mark.slow
def test_a_second_run_tests_nothing_again_and_keeps_a_persons_edits(project, repo):
    runs = project.root.parent / "runs"
    test = f"echo >>{runs}; {UNITTEST}"
    commit(
        repo,
        "Add a limit to the cart",
        {"shop.py": FIXED + "LIMIT = 1\n", "tests/test_limit.py": a_test("shop.LIMIT")},
    )
    [newest] = mine(project, "--limit", "1", test=test)["kept"]
    folder = project.root / "evals" / newest["evalId"]
    assert sorted(path.name for path in folder.iterdir()) == [
        "eval.sh", "gold.patch", "problem_statement.md", "task.yaml", "test.patch", "tests.json",
    ]  # fmt: skip
    (folder / "problem_statement.md").write_text("Mine.\n")

    both = mine(project, test=test)["kept"]
    count = runs.read_text()
    older = project.root / "evals" / both[1]["evalId"]
    assert (older / "problem_statement.md").read_text() == "The total leaves out the first price\n"
    shutil.rmtree(older)
    last = mine(project, test=test)

    assert last["kept"] == [newest]
    assert last["rejected"][0]["reason"] == "its folder was removed"
    assert runs.read_text() == count
    assert (folder / "problem_statement.md").read_text() == "Mine.\n"
    assert mine(project, "--since", "HEAD^", test=test) == {"kept": [newest], "rejected": []}
    other = project.run("mine", "../shop", "--test", UNITTEST, code=1)
    assert "mined with another command" in other.stderr


@pytest.mark.slow
def test_a_writer_gives_a_statement_that_is_marked_as_a_models(project, repo):
    model = ScriptedModel(Conversation("A cart of 1 and 2 costs 2.", prompt="leaves out"))
    project.write(".env", f"ANTHROPIC_API_KEY={model.api_key}\n")
    with model:
        env = {"ANTHROPIC_BASE_URL": model.url}
        [task] = mine(project, "--writer", "claude-scripted", env=env)["kept"]
        mine(project, "--writer", "claude-scripted", env=env)
        assert len(model.requests) == 1

    folder = project.root / "evals" / task["evalId"]
    settings = yaml.safe_load((folder / "task.yaml").read_text())
    assert (folder / "problem_statement.md").read_text() == "A cart of 1 and 2 costs 2.\n"
    assert settings["statement_by"] == "model-written, by claude-scripted"
    project.run("init")
    assert task["evalId"] in project.run("list", "--tag", "model-written").stdout


@pytest.mark.slow
def test_line_endings_a_new_module_a_revert_and_a_rebase(project, repo):
    commit(repo, "Add a script", {".gitattributes": "*.bat text eol=crlf\n", "run.bat": "a\nb\n"})
    test = a_test("import slugs; assert open('run.bat', 'rb').read() == b'a\\r\\nc\\r\\n'")
    fix = {"run.bat": "a\nc\n", "slugs.py": "", "tests/test_run.py": test}
    commit(repo, "The script has the wrong end", fix)
    git(repo, "tag", "before")
    [task] = mine(project, "--limit", "1")["kept"]
    git(repo, "commit", "--amend", "--message", "The script ends in the wrong way")
    git(repo, "revert", "--no-edit", "HEAD")
    commit(repo, "Once more, with the right end", fix)

    found = mine(project, "--since", "before^", "--test-timeout", "600")

    assert task["warnings"] == ["the tests use new names that the statement does not give: slugs"]
    assert [each["evalId"] for each in found["kept"]] == [task["evalId"]]
    assert {each["reason"] for each in found["rejected"]} == {"its fix is already in the history"}
    assert check_soundness(project) == {"sound": 1, "broken": 0, "unchecked": 0, "findings": []}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["../nowhere", "--test", UNITTEST], "there is no such folder"),
        (["../shop/tests", "--test", UNITTEST], "give the top folder"),
        (["../shop", "--test", "no-such-runner"], "no-such-runner: command not found"),
        (["../shop", "--test", UNITTEST, "--setup", "echo no network; false"], "no network"),
        (["../shop", "--test", UNITTEST, "--setup", "pip install -e ."], "your own Python"),
        (["../shop", "--test", UNITTEST, "--since", "last tuesdya"], "neither a date nor a commit"),
        (["../shop", "--test", UNITTEST, "--writer", "gpt-5"], "OPENAI_API_KEY"),
        (["../shop", "--test", UNITTEST, "--sandbox", "local", "--image", "x"], "image"),
    ],
)
def test_a_mistake_is_said_before_any_commit_is_tried(project, repo, arguments, words):
    said = project.run("mine", *arguments, code=1).stderr

    assert words in said
    assert "fix:" in said
    assert "Traceback" not in said


@pytest.mark.slow
def test_in_docker_by_a_junit_report_with_a_set_up_and_after_an_interruption(project, engine):
    check = """
    for test in tests/*; do
      echo "<testcase name='${test#*/}'>$(sh $test || echo '<failure/>')</testcase>"
    done | sed '1s/^/<testsuite>/; $s/$/<\\/testsuite>/' >"$1"
    """
    repo = project.root.parent / "shop"
    commit(repo, "Start", {"check.sh": check, "tests/ready": "test -f /ready"})
    for name in ("first", "second"):
        commit(repo, f"Make the file named {name}", {name: "", f"tests/{name}": f"test -f {name}"})
    arguments = ("mine", "../shop", "--test", "sh check.sh {report}", "--image", IMAGE)
    arguments += ("--setup", "touch /ready")
    with project.start(*arguments, "--max-concurrency", "1") as process:
        assert process.stderr.readline().startswith("kept")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert engine.run("ps", "-aq", "--filter", "label=niceeval.mine") == ""

    [task] = project.json(*arguments, "--limit", "1")["kept"]

    assert (task["failToPass"], task["passToPass"]) == (["second"], ["first", "ready"])
    assert check_soundness(project, "docker")["sound"] == 1
    project.write("guide.md", "Be careful.")
    project.run("init", "--ab", "guide.md", "--agent", "codex")
    assert 'sandbox="docker"' in project.read("experiments/ab.py")


def test_a_statement_need_not_give_the_names_that_the_language_chooses():
    def patch(*lines):
        hunk = "".join(f"+{line}\n" for line in lines)
        return SimpleNamespace(content=f"+++ b/cart.py\n@@ -0,0 +1,2 @@\n{hunk}".encode())

    fix = patch("def __init__(self): ...", "def __total(self): ...")
    candidate = SimpleNamespace(fix=fix, tests=patch("__init__, __total"), new_modules=["__main__"])

    assert statements.warnings_about("A cart cannot be made.", candidate) == [
        "the tests use new names that the statement does not give: __total"
    ]

"""What a child process reads and writes is not seen, so its command has to tell."""

import pytest

from niceeval_core.fingerprint.commands import paths_named, words_of
from support.one_edit import define, drift_in, edit


@pytest.mark.parametrize(
    ("argv", "read", "written"),
    [
        (["pytest", "checks/test_a.py::test_one"], "checks/test_a.py", None),
        (["bash", "-euc", "cat p.txt > copy.txt"], "p.txt", "copy.txt"),
        (["sh", "-c", "cat prompts/*.md | tee all.md"], "prompts/", "all.md"),
        (["sh", "-c", "mkdir -p out\ncat p.txt"], "p.txt", "out"),
        (["tool", "--output-schema", "s.json", "--log-dir=logs"], "s.json", "logs"),
    ],
)
def test_a_command_names_what_it_reads_and_what_it_only_writes(argv, read, written):
    named = dict(paths_named(words_of(argv), ""))

    assert named[read] is False
    assert written is None or named[written] is True


READING = {
    "a folder": ("subprocess.getoutput('grep -rh is docs')", "docs/deep/p.txt"),
    "a pattern": ("subprocess.getoutput('cat *.txt')", "p.txt"),
    "a variable": (
        "subprocess.check_output('cat $F', shell=True, env={'F': 'p.txt'}, text=True)",
        "p.txt",
    ),
}


@pytest.mark.parametrize("way", READING)
def test_an_edit_to_a_file_that_a_command_leads_to_is_executed(project, way):
    reply, path = READING[way]
    define(project, f"bot = ne.agent(lambda p: {reply})", {path: "It is OLD"})
    project.exp()
    assert project.json("exp", "--dry")["reused"] == 1

    edit(project, path)

    assert project.exp(code=1).verdicts == {"says_old": "failed"}


def test_a_script_that_an_eval_runs_through_trio_counts_even_while_it_is_absent(project):
    source = """
        import trio

        @ne.evaluation
        async def verified(t):
            assert (await trio.run_process(["sh", "verify.sh"], check=False)).returncode == 0
    """
    project.module("evals/eval.py", source)
    define(project, "bot = ne.agent(lambda p: p)")
    project.exp(code=1)

    project.write("verify.sh", "true")
    assert project.exp().verdicts == {"verified": "passed"}

    project.write("verify.sh", "false")
    assert project.exp(code=1).verdicts == {"verified": "failed"}


@pytest.mark.parametrize("stage", ["setup", "prepare"])
def test_a_file_that_a_local_sandboxs_step_names_counts(project, stage):
    sandbox = f"sandbox=ne.get_sandbox('local').{stage}(f'cp {{os.getcwd()}}/p.txt note.txt')"
    define(project, "bot = ne.CommandAgent(['cat', 'note.txt'])", {"p.txt": "OLD"}, sandbox)
    project.exp()
    assert project.json("exp", "--dry")["reused"] == 1

    edit(project, "p.txt")

    assert project.exp(code=1).verdicts == {"says_old": "failed"}


def test_what_a_child_writes_unnamed_and_the_agent_then_reads_only_drifts(project):
    code = """
        @ne.agent
        def bot(prompt):
            subprocess.run([sys.executable, "-Bm", "tool"], check=True)
            return pathlib.Path("result.txt").read_text()
    """
    tool = "import os\nopen('result.txt', 'w').write(f'OLD {os.getpid()}')"
    define(project, code, {"tool.py": tool}, "attempts=2, max_concurrency=1")
    project.exp()

    again = project.exp()

    assert again.counts["executed"] == 0
    assert "result.txt" in drift_in(again)[0]


def test_a_file_that_a_command_names_and_makes_is_no_input(project):
    reply = "subprocess.getoutput('cp p.txt copy.txt; echo OLD')"
    define(project, f"bot = ne.agent(lambda p: {reply})", {"p.txt": ""})
    project.exp()

    again = project.exp()

    assert (again.counts["executed"], drift_in(again)) == (0, [])

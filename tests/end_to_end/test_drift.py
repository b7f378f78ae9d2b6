"""Drift: a change under a result that is reused, with one warning that names it."""

import pytest

from support.one_edit import define, drift_in, edit, install

THREE_CASES = """
    @ne.evaluation(cases=["a", "b", "c"])
    async def says_old(t, case):
        t.check((await t.send(case)).message, includes("OLD"))
"""


@pytest.fixture
def upgraded(project):
    """Two experiments have run, and a library that one of them imports has been upgraded."""
    install(project, "client", "1.0", "P = 'OLD'")
    project.module("evals/eval.py", THREE_CASES)
    define(project, "import client\nbot = ne.agent(lambda p: client.P)")
    define(project, "bot = ne.agent(lambda p: 'OLD')", name="plain")
    assert drift_in(project.exp()) == []
    install(project, "client", "2.0", "P = 'NEW'")
    return project


def test_every_command_names_the_library_and_both_versions_once(upgraded):
    run = upgraded.exp()
    documents = [upgraded.json("show"), upgraded.json("compare", "plain", "main")]

    assert run.counts["executed"] == 0
    for (message,) in map(drift_in, [run, *documents]):
        assert "main: 3 results" in message
        assert "`client`: 1.0 -> 2.0" in message
    for command in (["exp"], ["exp", "--dry"], ["show"], ["compare", "plain", "main"]):
        done = upgraded.run(*command)
        assert " ".join((done.stdout + done.stderr).split()).count("1.0 -> 2.0") == 1, command


def test_rerun_drifted_executes_those_attempts_and_no_others(upgraded):
    run = upgraded.exp("--rerun", "drifted", code=1)

    assert [(it["experimentId"], it["verdict"]) for it in run.executed] == [("main", "failed")] * 3
    assert drift_in(run) == drift_in(upgraded.json("show")) == []
    assert upgraded.exp("--rerun", "drifted", code=1).counts["executed"] == 0


def test_a_library_that_is_imported_only_in_the_attempt_drifts_too(project):
    install(project, "client", "1.0", "P = 'OLD'")
    define(project, "bot = ne.agent(lambda p: importlib.import_module('cli' + 'ent').P)")
    project.exp()

    install(project, "client", "2.0", "P = 'NEW'")

    assert "1.0 -> 2.0" in drift_in(project.exp())[0]


def test_a_file_that_the_run_rewrites_is_reused_and_named(project):
    project.module("evals/eval.py", THREE_CASES)
    code = """
        @ne.agent
        def bot(prompt):
            usage = pathlib.Path("usage.txt")
            usage.write_text(str(int(usage.read_text()) + 1))
            return "OLD"
    """
    define(project, code, {"usage.txt": "0"}, "max_concurrency=1")
    project.exp()

    again = project.exp()

    assert again.counts["executed"] == 0
    assert "usage.txt" in drift_in(again)[0]


def test_a_value_that_may_be_a_secret_drifts_and_is_shown_nowhere(project):
    code = "bot = ne.agent(lambda p: os.environ['ROUTER_KEY'] and 'OLD')"
    define(project, code, {".env": "ROUTER_KEY=value-OLD-1234"})
    project.exp()

    edit(project, ".env")

    again = project.exp()
    assert again.counts["executed"] == 0
    assert "$ROUTER_KEY" in drift_in(again)[0]
    assert "value-" not in str(again.events)
    assert b"value-" not in (project.root / ".niceeval/record.sqlite").read_bytes()


def test_a_variable_of_ci_that_the_agent_reads_drifts_and_only_a_harmless_one_is_shown(project):
    code = "bot = ne.agent(lambda p: os.getenv('GITHUB_SHA') + os.getenv('CI_HOOK') + 'OLD')"
    define(project, code)
    project.exp(env={"GITHUB_SHA": "abc", "CI_HOOK": "hidden-1"})

    (message,) = drift_in(project.exp(env={"GITHUB_SHA": "def", "CI_HOOK": "hidden-2"}))

    assert "`$GITHUB_SHA`: abc -> def" in message
    assert "$CI_HOOK" in message
    assert "hidden" not in message


def test_what_accepted_code_names_drifts_though_it_was_never_seen_to_run(project):
    define(project, "import app\nbot = ne.agent(app.run)", {"app.py": "def run(p): return 'OLD'"})
    (result,) = project.exp().finished
    project.write("prompts/p.txt", "OLD")
    project.write("app.py", "def run(p): return open('prompts/' + 'p.txt').read()")
    project.run("accept", result["locator"])
    assert drift_in(project.exp()) == []

    edit(project, "prompts/p.txt")

    assert "prompts/p.txt" in drift_in(project.exp())[0]


BROUGHT_IN = {
    "a listed folder": ("''.join(f.read_text() for f in pathlib.Path('kb').iterdir())", "kb/b.md"),
    "an optional file": ("open('b.md').read() if os.path.exists('b.md') else 'OLD'", "b.md"),
    "a file that names another": ("open(open('which').read()).read()", "b.md"),
}


@pytest.mark.parametrize("way", BROUGHT_IN)
def test_a_file_that_an_accepted_change_brings_in_drifts(project, way):
    reply, path = BROUGHT_IN[way]
    define(project, f"bot = ne.agent(lambda p: {reply})", {"kb/a.md": "OLD", "which": "kb/a.md"})
    (result,) = project.exp().finished
    project.write(path, "OLD")
    project.write("which", path)
    project.run("accept", result["locator"])
    assert drift_in(project.exp()) == []

    edit(project, path)

    assert f"`{path.partition('/')[0]}`" in drift_in(project.exp())[0]


def test_a_file_that_only_the_teardown_saves_drifts(project):
    code = """
        bot = ne.agent(lambda p: open("memory.txt").read())

        def save(ctx):
            pathlib.Path("memory.txt").write_text(f"OLD {os.getpid()}")
    """
    define(project, code, {"memory.txt": "OLD"}, "teardown=save")
    project.exp()

    again = project.exp()

    assert again.counts["executed"] == 0
    assert "memory.txt" in drift_in(again)[0]


def test_a_new_version_of_the_agents_program_is_stale_and_no_mere_drift(project):
    program = project.write("../bin/mycli", "#!/bin/sh\necho OLD")
    program.chmod(0o755)
    project.env["PATH"] += f":{program.parent}"
    define(project, "bot = ne.CommandAgent(['mycli'])", arguments="sandbox='local'")
    project.exp()

    edit(project, "../bin/mycli")

    assert project.json("exp", "--dry")["matrix"][0]["changed"] == ["mycli"]

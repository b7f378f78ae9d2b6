"""What cannot have mattered costs no run and gives no warning."""

import contextlib
import shutil
import sqlite3

import pytest

from support.one_edit import define, drift_in, install


def test_one_cases_file_makes_one_case_stale(project):
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation(cases={name: f"docs/{name}.txt" for name in "abc"})
        async def reads(t, case):
            t.check((await t.send(open(case).read())).message, includes("text"))
        """,
    )
    define(project, "bot = ne.agent(lambda p: p)", {f"docs/{name}.txt": "text" for name in "abc"})
    project.exp()

    project.write("docs/b.txt", "other text")

    assert [event["evalId"] for event in project.exp().executed] == ["reads/b"]


def test_a_new_file_among_those_that_make_the_cases_adds_one_attempt(project):
    project.module(
        "evals/eval.py",
        """
        import pathlib

        @ne.evaluation(cases={path.stem: path for path in pathlib.Path("docs").glob("*.txt")})
        async def reads(t, case):
            t.check((await t.send(case.read_text())).message, includes("text"))
        """,
    )
    define(project, "bot = ne.agent(lambda p: p)", {"docs/a.txt": "text"})
    project.exp()

    project.write("docs/b.txt", "text")

    assert [event["evalId"] for event in project.exp().executed] == ["reads/b"]


def test_a_file_that_one_case_reads_with_pandas_is_that_cases_alone(project):
    install(project, "pandas", "1.0", "def read_csv(path): return open(path).read()")  # a stand-in
    project.module(
        "evals/eval.py",
        """
        import pandas

        @ne.evaluation(cases={name: f"{name}.csv" for name in "ab"})
        async def reads(t, case):
            t.check((await t.send(pandas.read_csv(case))).message, includes("text"))
        """,
    )
    code = "import pandas\nbot = ne.agent(lambda p: pandas and p)"
    define(project, code, {"a.csv": "text", "b.csv": "text"})
    project.exp()

    project.write("b.csv", "other text")

    assert [event["evalId"] for event in project.exp().executed] == ["reads/b"]


def test_a_clone_that_lacks_the_folder_for_logs_costs_nothing(project):
    code = """
        @ne.agent
        def bot(prompt):
            if not os.path.isdir("logs"):
                os.mkdir("logs")
            subprocess.run(["mkdir", "-p", "logs"], check=True)
            pathlib.Path("logs/last.txt").write_text(prompt)
            return "OLD"
    """
    define(project, code, {"logs/earlier.txt": ""})
    project.exp()

    shutil.rmtree(project.root / "logs")

    again = project.exp()
    assert (again.counts["executed"], drift_in(again)) == (0, [])


FACTORY = """
    import pathlib

    def load(path):
        return path.read_text()

    def make(path):
        @ne.evaluation
        async def reads(t):
            t.check((await t.send({read})).message, includes("text"))
        return reads

    globals().update({{f"on_{{path.stem}}": make(path) for path in pathlib.Path("docs").iterdir()}})
"""


def test_evals_from_one_factory_store_the_files_of_their_helper_once(project):
    project.module("evals/eval.py", FACTORY.format(read="load(path)"))
    define(project, "bot = ne.agent(lambda p: p)", {f"docs/{n}.txt": "text" for n in range(40)})
    project.exp("--max-concurrency", 1)

    with contextlib.closing(sqlite3.connect(project.root / ".niceeval/record.sqlite")) as record:
        assert record.execute("SELECT count(*) FROM inputs").fetchone()[0] < 2 * 40
    assert project.exp().counts["executed"] == 0
    project.write("docs/7.txt", "other")
    assert project.exp(code=1).verdicts["on_7"] == "failed"


def test_evals_from_one_factory_each_keep_the_file_that_their_body_reads(project):
    project.module("evals/eval.py", FACTORY.format(read="await t.call(path.read_text)"))
    define(project, "bot = ne.agent(lambda p: p)", {f"docs/{n}.txt": "text" for n in range(3)})
    project.exp()

    project.write("docs/1.txt", "other text")

    assert [event["evalId"] for event in project.exp().executed] == ["on_1"]


def test_what_is_unrelated_or_the_machines_costs_nothing(project, tmp_path):
    install(project, "unused", "1.0", "")
    install(project, "client", "1.0", "import os\nHOW = os.getenv('CI'), os.getenv('GITHUB_SHA')")
    code = """
        import client, tempfile

        @ne.agent
        def bot(prompt):
            assert os.environ["MY_API_KEY"] and os.environ["HOME"] and client.HOW
            subprocess.run(["true"], env={**os.environ})
            with tempfile.TemporaryDirectory() as folder:
                (note := pathlib.Path(folder, "note")).write_text("OLD")
                os.makedirs("logs", exist_ok=True)
                with open("logs/calls.txt", "a") as log:
                    log.write(prompt)
                return note.read_text()
    """
    define(project, code, {"other.py": "P = os.getenv('STYLE')"})
    define(
        project, "import unused\nbot = ne.agent(lambda p: os.getenv('STYLE') and 'OLD')", name="b"
    )
    first = {"MY_API_KEY": "first-key-1", "CI": "1", "GITHUB_SHA": "a", "STYLE": "x", "OTHER": "1"}
    project.exp(env=first)

    install(project, "unused", "2.0", "")
    project.write("other.py", "P = 2")
    project.root = shutil.copytree(project.root, tmp_path / "elsewhere")
    again = project.exp("main", env={name: f"{first[name]}2" for name in first} | {"HOME": "/"})

    assert (again.counts["executed"], drift_in(again)) == (0, [])


OUTPUTS = {
    "a folder that a child fills": """
        subprocess.run(["cp", "-r", "fixture", work := uuid.uuid4().hex])
        list(pathlib.Path(work).rglob("*")), open(f"{work}/a.txt").read(), shutil.rmtree(work)
    """,
    "a folder that is copied": """
        shutil.copytree("fixture", work := f"work/{uuid.uuid4().hex[:9]}1")
        os.listdir(work), shutil.rmtree(work)
    """,
    "a file that is copied": """
        os.makedirs("out", exist_ok=True)
        shutil.copy("fixture/a.txt", f"out/{uuid.uuid4()}.txt")
    """,
    "a shell's log": """
        subprocess.run("echo $$ >> tool.log", shell=True)
    """,
    "a temporary folder in a variable": """
        os.environ["SCRATCH"]
    """,
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_what_a_run_makes_is_no_input(project, name):
    code = f"""
import shutil, tempfile, uuid
os.environ["SCRATCH"] = tempfile.mkdtemp(dir=os.environ["HOME"])

@ne.agent
def bot(prompt):{OUTPUTS[name].rstrip()}
        return "OLD"
"""
    define(project, code, {"fixture/a.txt": "a"}, "attempts=2, max_concurrency=1")
    project.exp()

    again = project.exp()

    assert (again.counts["executed"], drift_in(again)) == (0, [])


def test_a_folder_that_a_command_names_and_fills_only_drifts(project):
    code = """
        @ne.agent
        def bot(prompt):
            subprocess.run(["mktemp", "-p", "out"], check=True)
            subprocess.run(["ls", ".", "..", "/"], check=True)
            return "OLD"
    """
    define(project, code, {"out/earlier.txt": ""}, "attempts=2")
    project.exp()
    project.write("notes.txt", "in the project, which a command named as a whole")

    again = project.exp()

    assert again.counts["executed"] == 0
    assert ["`out`" in message for message in drift_in(again)] == [True]


def test_a_project_can_move_away_from_a_file_at_home_which_still_counts(project, tmp_path):
    code = "bot = ne.agent(lambda p: (pathlib.Path.home() / 'notes.txt').read_text())"
    define(project, code, {"../home/notes.txt": "OLD"})
    project.exp()

    project.root = shutil.copytree(project.root, tmp_path / "much/deeper/project")

    assert project.exp().counts["executed"] == 0
    (tmp_path / "home/notes.txt").write_text("NEW")
    assert project.exp(code=1).counts["executed"] == 1


def test_a_key_in_a_file_or_a_signed_token_can_be_rotated(project):
    code = "bot = ne.agent(lambda p: open('api_key.txt').read() and os.environ['JWT'] and 'OLD')"
    define(project, code, {"api_key.txt": "dummy-key-000000001"})
    project.exp(env={"JWT": "eyJfirst.a.b"})

    project.write("api_key.txt", "dummy-key-000000002")

    again = project.exp(env={"JWT": "eyJsecond.a.b"})
    assert (again.counts["executed"], drift_in(again)) == (0, [])


def test_the_functions_that_are_watched_still_behave_as_built_in_ones(project):
    code = """
        import pickle

        class Files:
            stat = os.stat

        assert Files().stat(".") and pickle.loads(pickle.dumps(os.stat))(".")
        bot = ne.agent(lambda p: "OLD")
    """
    define(project, code)

    assert project.exp().counts["passed"] == 1

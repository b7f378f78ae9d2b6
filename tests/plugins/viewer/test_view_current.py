"""A served page says what `show` says, whatever has changed since `view` started."""

import contextlib
import html
import http.client
import shutil
import sqlite3
import sys
from urllib.parse import urlsplit

import pytest

from support.projects import Project
from support.viewer import viewing

REPORT = """
    import os
    from niceeval_core.reports import Report, Text

    def tally(selection):
        yield Text(f"[{len(selection.attempts)} hold, in {len(selection.runs)}]")
        yield Text(" ".join(each.locator for each in selection.attempts))
        yield Text(" ".join(each.code for each in selection.warnings))
        yield Text(f"process {os.getpid()}")

    report = Report(pages=[tally])
"""
AGENT = """
    import os, pathlib, sys
    sys.path.append(str(pathlib.Path("../beside").resolve()))
    import far_helper

    @ne.agent
    def stand_in(prompt):
        is_loud = os.path.exists("loud")
        return far_helper.WORD + pathlib.Path("data.txt").read_text() + os.environ["TONE"] * is_loud

    os.environ.setdefault("TONE", "!")
    pathlib.Path("written-on-import.txt").write_text("the same each time")
    pathlib.Path("written-on-import.txt").read_text()
    MODEL = os.environ["STYLE"]
    experiment = ne.Experiment(agent=stand_in, model=MODEL)
"""
EVAL = """
    @ne.evaluation(cases=ne.load_cases("evals/cases.csv"), key="id")
    async def says(t, case):
        assert (await t.send(case["prompt"])).message
"""


def get(address, path="", **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(address).netloc)) as connection:
        connection.request("GET", f"/{path}", headers=headers)
        answer = connection.getresponse()
        return answer.status, html.unescape(answer.read().decode())


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("current") / "project")
    project.module("experiments/bot.py", AGENT)
    project.module("evals/eval_it.py", EVAL)
    project.write("evals/cases.csv", "id,prompt\na,one\nb,two\n")
    project.write("../beside/far_helper.py", "WORD = 'yes'\n")
    project.write("data.txt", "data")
    project.write(".env", "STYLE=plain\n")
    project.write("report.py", REPORT)
    project.write("niceeval.toml", 'report = "report.py"\n')
    project.exp()
    return project


@pytest.fixture(scope="module")
def address(edited):
    with viewing(edited) as address:
        yield address


@contextlib.contextmanager
def changed(file, old, new):
    """With no `old` the file is new, and with no `new` it is deleted."""
    before = file.read_text() if file.exists() else None
    if new is None:
        file.unlink()
    else:
        assert old is None or old in before
        file.write_text(new if old is None else before.replace(old, new))
    try:
        yield
    finally:
        if before is None:
            file.unlink()
        else:
            file.write_text(before)


SECOND = "import niceeval_core as ne\nexperiment = ne.Experiment(agent=ne.agent(lambda p: p))"


@pytest.mark.parametrize(
    ("path", "old", "new", "status", "says"),
    [
        ("../beside/far_helper.py", "yes", "nay", 200, "[0 hold, in 1]"),
        ("evals/eval_it.py", ").message", ").status", 200, "[0 hold, in 1]"),
        ("evals/cases.csv", "two", "six", 200, "[1 hold, in 1]"),
        ("data.txt", None, None, 200, "[0 hold, in 1]"),
        ("loud", None, "", 200, "[0 hold, in 1]"),
        (".env", "plain", "fancy", 200, "[0 hold, in 1]"),
        ("experiments/second.py", None, SECOND, 200, "[2 hold, in 2]"),
        ("experiments/bot.py", "def stand_in", "def", 200, "project-unreadable"),
        ("experiments/bot.py", "MODEL =", "os._exit(3) #", 500, "loads the project ended"),
        ("niceeval.toml", "report.py", "standard", 200, "Reliability"),
        ("report.py", " hold", " last", 200, "[2 last, in 1]"),
        ("report.py", "pages=", "pages==", 500, "report.py:10: NameError"),
    ],
)
def test_an_edit_shows_and_so_does_its_undoing(edited, address, path, old, new, status, says):
    assert "[2 hold, in 1]" in get(address)[1]
    revision = get(address, "revision.txt")[1]

    with changed(edited.root / path, old, new):
        announced = get(address, "revision.txt")[1]
        found, page = get(address)

        assert announced != revision
        assert (found, says in page) == (status, True), page
        assert f'data-revision="{announced}"' in page
        assert get(address, "revision.txt")[1] == announced

    assert "[2 hold, in 1]" in get(address)[1]


def test_the_page_of_an_error_has_no_secret(edited, address):
    with (
        changed(edited.root / ".env", "STYLE", "MY_API_KEY=sk-made-up-0123456789\nSTYLE"),
        changed(edited.root / "report.py", "import os", "raise ValueError(open('.env').read())"),
    ):
        page = get(address)[1]

    assert "ValueError: MY_API_KEY=" in page
    assert "sk-made-up" not in page


def test_nothing_is_selected_again_while_nothing_that_it_used_changes(edited, address):
    edited.write("notes/today.txt", "")
    first = get(address)
    edited.write("notes/today.txt", "not read by anything")

    assert get(address, **{"Cache-Control": "max-age=0"}) == first


def test_a_reload_asks_again_what_only_a_program_can_tell(edited, address):
    asks = f"import subprocess; subprocess.run([{sys.executable!r}, '-Sc', '']); MODEL ="
    with changed(edited.root / "experiments/bot.py", "MODEL =", asks):
        first = get(address)

        assert get(address) == first
        assert get(address, **{"Cache-Control": "max-age=0"}) != first


def test_a_database_is_followed_while_another_program_has_it_open(edited, address):
    reads = "__import__('sqlite3').connect('styles.db').execute('SELECT * FROM t').fetchone()[0]"
    with (
        contextlib.closing(sqlite3.connect(edited.root / "styles.db")) as database,
        changed(edited.root / "experiments/bot.py", 'os.environ["STYLE"]', reads),
    ):
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t AS SELECT 'plain' AS x")
        first = get(address)
        assert get(address) == first

        database.executescript("UPDATE t SET x='fancy'")

        assert get(address) != first


def test_code_that_never_returns_holds_up_pages_only_until_it_is_mended(edited, address):
    hangs = "open('hangs', 'w').close(); __import__('time').sleep(9999); MODEL ="
    with contextlib.closing(http.client.HTTPConnection(urlsplit(address).netloc)) as waiting:
        with changed(edited.root / "experiments/bot.py", "MODEL =", hangs):
            waiting.request("GET", "/")
            while not (edited.root / "hangs").exists():
                assert get(address, "revision.txt")[0] == 200

        assert "[2 hold, in 1]" in get(address)[1]


def test_a_record_that_is_replaced_accepted_into_or_gone(edited, address):
    def locators():
        return " ".join(row["locator"] for row in edited.json("show")["rows"])

    run = edited.exp().receipt["runIds"][0]
    with viewing(edited, "--run", run) as of_the_run:
        assert locators() in get(of_the_run)[1]
        shutil.rmtree(edited.root / ".niceeval")
        status, page = get(of_the_run)
        assert (status, f"it has no run {run!r}" in page) == (500, True)

    edited.exp()
    old = locators()
    assert old in get(address)[1]
    with changed(edited.root / "data.txt", "data", "more"):
        assert "[0 hold, in 1]" in get(address)[1]
        edited.run("accept", *old.split())
        assert old in get(address)[1]
    edited.exp()


def test_what_clean_removes_is_gone_from_the_site(edited, address):
    locator = edited.json("show")["rows"][0]["locator"]
    with changed(edited.root / "data.txt", "data", "later"):
        edited.exp()
        assert get(address, f"attempts/{locator[1:]}.html")[0] == 200

        edited.run("clean", "--superseded", "--yes")

        assert get(address, f"attempts/{locator[1:]}.html")[0] == 404
    edited.exp()


def test_a_project_folder_that_is_replaced_is_followed(edited, tmp_path):
    shutil.copytree(edited.root.parent, tmp_path, dirs_exist_ok=True)
    project, old = Project(tmp_path / "project"), tmp_path / "old"
    project.exp()
    with viewing(project) as address:
        assert "[2 hold, in 1]" in get(address)[1]

        shutil.copytree(project.root.rename(old), project.root)
        project.write("data.txt", "other")
        assert "[0 hold, in 1]" in get(address)[1]

        shutil.rmtree(old)
        project.exp()
        assert "[2 hold, in 1]" in get(address)[1]


def test_a_first_selection_that_fails_ends_the_command(edited):
    refused = edited.run("view", "--port", 0, "--run", "nothing", code=1)

    assert refused.stderr.count("it has no run 'nothing'") == 1
    assert "Traceback" not in refused.stderr

"""The panel of runs that are going or that stopped short."""

import html
import json
import re
import signal

from support.held_runs import newest_run_once, running, write_held


def panel(project, tmp_path):
    project.run("view", "--out", tmp_path / "site")
    page = (tmp_path / "site/index.html").read_text()
    found = re.search(r'<section class="card progress".*?</section>', page, re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", found[0])).split()) if found else None


def test_a_spent_budget_halts_a_run_and_a_complete_one_has_no_panel(project, tmp_path):
    write_held(project, held=(), budget=0.5).exp("p/new", "--max-concurrency", 1, code=None)
    assert "Halted p/new 2 of 6 done · spent on finished attempts: $0.5000" in panel(
        project, tmp_path
    )

    write_held(project, held=()).exp("p/new")
    assert panel(project, tmp_path) is None


def test_a_run_shows_while_it_is_going_behind_a_newer_one(project, tmp_path):
    with running(write_held(project), "p/new"):
        newest_run_once(project, lambda run: len(run.attempts) == 4)
        project.exp("p/new", "held/says/n0")

        assert "Was running p/new 4 of 6 done" in panel(project, tmp_path)


def test_the_decision_stands_as_the_terminal_has_it(project, tmp_path):
    write_held(project, evals=12, held=("n6",), budget=None)
    arguments = ("p/old,p/new", "--until-decided", "--max-concurrency", 1, "--json")
    with running(project, *arguments) as process:
        for line in process.stdout:
            event = json.loads(line)
            if event["type"] == "decision":
                told = event
            if event["type"] == "attempt.started" and event["evalId"].endswith("n6"):
                break
        tally = f"{told['wins']} won and 0 lost, after {told['evals']} of 12 evals"

        assert told["wins"] > 0
        assert f"Undecided so far: p/new against p/old {tally}" in panel(project, tmp_path)

        process.send_signal(signal.SIGINT)
        process.communicate()

    stopped = panel(project, tmp_path)
    assert stopped.count("Interrupted") == 2
    assert stopped.startswith("It stopped before it had decided: p/new against p/old")

    project.write("experiments/p.py", project.read("experiments/p.py").replace('"no"', '"nay"'))
    after_an_edit = panel(project, tmp_path)
    assert "now stale" in after_an_edit
    assert "decided" not in after_an_edit

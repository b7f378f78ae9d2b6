"""History shows a change of rate only where the agent's results changed."""

import pytest

from niceeval_core import open_record
from niceeval_core.output.reports.history import history
from niceeval_core.reports import Scatter, Table, Text
from niceeval_core.results.trend import steps_of
from support.history import Changing


@pytest.fixture
def bot(tmp_path):
    project = Changing(tmp_path / "project")
    project.go()
    return project


def trend(project, today="abcde"):
    """For each run: its rate, its line, and the number of the run that it is compared with."""
    with open_record(project.root / ".niceeval") as record:
        steps = steps_of(record.runs, {f"q/ask/{name}" for name in today}, 30)
    return [(s.totals.pass_rate, s.version, s.before and steps.index(s.before)) for s in steps]


def shown(project):
    printed = project.run("show", "--page", "history", env={"COLUMNS": "200"}).stdout
    return " ".join(printed.split())


def test_a_run_of_some_evals_has_no_rate_and_the_next_is_compared_with_a_whole_one(bot):
    bot.go("q/ask/e")
    bot.agent(fails="de", model="two")
    bot.go("q/ask/a", "q/ask/b", "q/ask/c", "q/ask/d")
    last = bot.go()

    assert trend(bot) == [(0.8, 1, None), (None, 0, 0), (None, 0, 0), (0.6, 1, 0)]
    assert f"60% 15% to 95% 5 3 2 0 {last} 0 up, 1 down of 5; differs in" in shown(bot)


def test_added_and_removed_evals_make_no_step_in_a_line(bot):
    bot.evals("abcd")
    bot.go()
    assert trend(bot, "abcd") == [(1, 1, None), (1, 1, 0)]
    assert "Evals left out of every run, as they are not selected today: 1." in shown(bot)

    bot.evals("abcdf")
    bot.go()
    assert trend(bot, "abcdf") == [(1, 1, None), (1, 1, 0), (1, 2, 1)]
    assert "no change in 4; evals added: 1" in shown(bot)


def test_other_grading_starts_a_line_and_stale_results_are_called_so(bot):
    bot.evals("abcde", check='reply == "no"')
    printed = shown(bot)
    assert "5 missing slots have a stale result" in printed
    assert "80% 28% to 99% 5 4 1 0 " in printed

    bot.go("--regrade")
    assert trend(bot) == [(0.8, 1, None), (0.2, 2, 0)]
    assert "no eval to compare; evals changed: 5" in shown(bot)


def test_accepted_results_are_named_in_each_run_that_counts_them(bot):
    with open_record(bot.root / ".niceeval") as record:
        passes = [each.locator for each in record.runs[0].attempts if each.verdict == "passed"]
    bot.agent(fails="e", model="two")
    bot.run("accept", *passes)
    bot.go()

    assert trend(bot) == [(0.8, 1, None), (None, 0, 0), (0.8, 1, 0)]
    assert shown(bot).count("accepted: 4") == 2


def test_running_only_the_failures_again_is_no_progress(bot):
    bot.module(
        "experiments/bot.py",
        """
        import os

        @ne.agent
        def stand_in(prompt):
            # It fails at first, by a sign that is no part of its identity.
            return "no" if prompt == "e" and os.umask(0o22) == 0o77 else "yes"

        experiment = ne.Experiment(agent=stand_in)
        """,
    )
    with bot.start("exp", "--allow-failures", umask=0o77) as first:
        first.communicate()
    bot.go("--rerun", "failed")

    assert [rate for rate, *_rest in trend(bot)] == [0.8, 0.8, 0.8]
    assert "later tries not counted: 1" in shown(bot)


def test_a_killed_run_has_no_rate(bot):
    bot.module(
        "experiments/bot.py",
        """
        import os

        stand_in = ne.agent(lambda prompt: os.kill(os.getpid(), 9) if prompt == "c" else "no")
        experiment = ne.Experiment(agent=stand_in, max_concurrency=1)
        """,
    )
    bot.go()

    assert trend(bot) == [(0.8, 1, None), (None, 0, 0)]
    assert "killed; partial: 2 evals; 0 up, 2 down of 2; missing: 3" in shown(bot)


def test_a_run_that_stopped_once_it_was_decided_has_no_rate(bot):
    names = [f"n{number}" for number in range(40)]
    bot.evals(names)
    bot.write("experiments/bad.py", bot.read("experiments/bot.py").replace('"yes"', '"no"'))
    bot.run("exp", "bot,bad", "--until-decided", "--max-concurrency", 1, code=None)

    assert [rate for rate, *_rest in trend(bot, names)] == [None, None, None]


def test_without_a_project_it_has_the_newest_runs_and_says_how_many_there_are(tmp_path):
    with open_record(tmp_path) as record:
        with record.writer(producer="other") as writer:
            for day, names in enumerate(["abcde"] * 32 + ["e"]):
                run = writer.run(experiment_id="bot", agent="stand-in", started_at=day * 86_400)
                for name in names:
                    verdict = "failed" if name == "e" else "passed"
                    run.write_attempt(eval_id=name, verdict=verdict)
        blocks = list(history(record.latest()))

    (chart,) = (each for each in blocks if isinstance(each, Scatter))
    (table,) = (each for each in blocks if isinstance(each, Table))
    assert [point.y for point in chart.points] == [0.8] * 29
    assert all(point.compares for point in chart.points)
    assert len(table.rows) == 30
    assert Text("These are the newest 30 of its 33 runs.", tone="muted") in blocks

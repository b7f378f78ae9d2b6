"""The live view, the log and the job summary."""

import contextlib
import io
import os
import pty
import re
import signal
import time

import attrs
import pytest
import trio
from markdown_it import MarkdownIt
from rich.text import Text

from niceeval_core.builtin.github import GitHubReporter
from niceeval_core.builtin.terminal import TerminalReporter
from niceeval_core.builtin.terminal.live import draw
from niceeval_core.builtin.terminal.progress import Progress
from niceeval_core.model import run_events as ev
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.checks import Check
from niceeval_core.model.failures import Diagnostic, ErrorInfo
from niceeval_core.model.runs import Counts, Decision, Forecast
from niceeval_core.model.usage import Cost
from niceeval_core.output.terminal.screen import shortened

HOSTILE = "[red]x[/red] \x1b[2J\n::error::one\n```\n<img src=x> ##[error]two\n# title"


def plan(total=10, carried=0, **more):
    return ev.Planned(
        invocation_id="i", runs=(), total=total, carried=carried, max_concurrency=2, **more
    )


def slot(name):
    return {"experiment_id": "基线", "eval_id": name, "attempt": 1}


def finished(name, verdict="passed", carried=False, message=None, **more):
    error = message and ErrorInfo(code="boom", phase="agent.run", message=message, fix="log in")
    result = AttemptResult(
        **slot(name),
        locator="@MA34T2XCTFE99",
        run_id="r",
        verdict="errored" if error else verdict,
        started_at=0,
        duration_seconds=1,
        error=error,
        **more,
    )
    return ev.AttemptFinished(result=result, carried=carried)


def retrying(name):
    return ev.AttemptRetrying(**slot(name), retry=1, reason="rate_limit", delay_seconds=4)


def receipt(completion="complete", experiment_id="基线", **counts):
    shared = {"completion": completion, "counts": Counts(**counts), "cost": Cost()}
    run = ev.RunSummary(run_id="r", experiment_id=experiment_id, all_passed=False, **shared)
    return ev.Receipt(invocation_id="i", duration_seconds=1, runs=(run,), **shared)


def picture(progress, now, width=100, height=24):
    return "\n".join(Text.from_ansi(line).plain for line in draw(progress, now, width, height))


async def feed(reporter, *events):
    async with reporter.open() as report:
        for event in events:
            await (trio.sleep(event) if isinstance(event, int) else report(event))


async def log_of(*events):
    stream = io.StringIO()
    reporter = TerminalReporter(stream=stream)
    assert not reporter.wants_progress
    await feed(reporter, *events)
    return stream.getvalue()


def test_a_clock_runs_on_through_phases_and_retries():
    progress = Progress(plan(), 0)
    progress.add(ev.AttemptStarted(**slot("a")), 5)
    progress.add(ev.AttemptProgressed(**slot("a"), phase="agent.run", detail="Bash"), 60)
    assert "1:05  agent working  Bash" in picture(progress, 70)
    progress.add(retrying("a"), 70)
    assert "1:06  retry 1 in 3s  rate_limit" in picture(progress, 71)
    assert "1:15  agent working (retry 1)" in picture(progress, 80)


def test_carried_attempts_fill_the_bar_but_neither_cost_nor_hurry_the_estimate():
    progress = Progress(plan(total=10, carried=2, forecast=Forecast(seconds=(50, 90))), 0)
    assert progress.seconds_left(10) == 80
    for name in "abc":
        progress.add(ev.AttemptStarted(**slot(name)), 0)
    for name in "xyz":
        progress.add(finished(name, carried=True, cost=Cost(usd=9)), 1)
    progress.add(finished("a", cost=Cost(usd=2)), 20)
    progress.add(ev.SlotsDropped(experiment_id="基线", count=1), 20)
    shown = picture(progress, 20)
    assert "5/10  0:20, about 0:30 left" in shown
    assert "4 passed · 1 will not run · 2 running · $2.00 spent" in shown


@pytest.mark.parametrize(("width", "height"), [(99, 40), (59, 22), (20, 5), (1, 1)])
def test_a_crowded_frame_fits_its_terminal(width, height):
    progress = Progress(plan(total=10_000), 0)
    for number in range(100):
        name = f"{'很长的名字' * 9}/{number}"
        progress.add(ev.AttemptStarted(**slot(name)), 0)
        progress.add(ev.AttemptProgressed(**slot(name), phase="judge", detail=HOSTILE), 0)
    progress.add(finished("坏" * 50, message=HOSTILE), 1)
    lines = draw(progress, 2, width, height)
    assert len(lines) <= height
    assert all(Text.from_ansi(line).cell_len <= width for line in lines)
    assert not any("\x1b" in re.sub(r"\x1b\[[\d;]*m", "", line) for line in lines)
    if width > 50:
        shown = picture(progress, 2, width, height)
        assert f"and {100 - shown.count('judging')} more" in shown
        assert all(part in shown for part in ("名字/0 ", "[red]x", "@MA34T2XCTFE99"))


async def test_a_log_has_a_heartbeat_only_after_30_seconds_of_silence(autojump_clock):
    started = ev.AttemptStarted(**slot("a"))
    log = await log_of(plan(), started, 29, retrying("a"), 65, receipt())
    assert "↻ 基线  a  retry 1 in 4.0s: rate_limit" in log
    assert re.findall(r"… (\S+): 0/10 done, 1 running, 1 retry; longest", log) == ["0:59", "1:29"]


async def test_errors_of_one_cause_are_counted_and_unstarted_slots_explained():
    errors = [finished(f"e{n}", message=f"no sandbox {n:032x}") for n in range(500)]
    halt = ev.Diagnosed(diagnostic=Diagnostic(code="budget-exhausted", message="$5 is spent"))
    log = await log_of(plan(600), *errors, halt, receipt("incomplete", unstarted=100))
    assert len(log.splitlines()) < 30
    assert log.count("and 499 more with this cause") == log.count("fix: log in") == 1
    assert "100 attempts are unstarted:\n  $5 is spent" in log


async def test_a_run_groups_errors_by_the_rule_of_show():
    errors = [finished(f"e{n}", message=f"made in thread id {140473 + n % 3}") for n in range(30)]
    log = await log_of(plan(30), *errors, receipt())
    assert log.count("counted, not listed") == log.count("and 29 more with this cause") == 1


async def test_a_halt_of_both_sides_is_worded_once_at_each_end_and_gives_no_verdict():
    why = Diagnostic(code="dispatch-halted", message="there is no key", level="error")
    halts = [ev.Diagnosed(diagnostic=why, experiment_id=id) for id in ("old", "new")]
    decision = Decision(base="old", candidate="new", total_evals=5)
    end = attrs.evolve(receipt("incomplete", unstarted=10), decision=decision)
    log = await log_of(plan(), *halts, end)
    assert log.count("there is no key") == 2
    assert "new: stopped for the same reason as old" in log
    assert "old, new: there is no key" in log
    assert "No verdict" in log


@pytest.mark.parametrize(("unmet", "rest"), [(3, "and 2 more unmet"), (5, "at least 4 more")])
async def test_a_summary_gives_a_failures_first_check_in_brief(unmet, rest):
    long = "a line\n" * 100
    checks = [
        Check(label=f"test_{n}", outcome="failed", actual=long, detail=long) for n in range(5)
    ]
    log = await log_of(plan(), finished("a", "failed", unmet=tuple(checks[:unmet])), receipt())
    assert len(log.splitlines()) < 26
    assert "failed: test_0" in log
    assert "test_1" not in log
    assert rest in log


def test_a_long_name_is_cut_and_not_the_finding_after_it():
    reason = "closed_qa: Is the customer told what was really done?: 0, and the bar is 0.5"
    assert shortened(reason, 50) == "closed_qa: Is the customer…: 0, and the bar is 0.5"


async def test_agent_text_starts_no_workflow_command(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    log = await log_of(plan(), finished("a", message=HOSTILE), receipt())
    assert "error::one" in log
    assert not re.search(r"^\s*::|##\[|\x1b", log, re.MULTILINE)


async def test_agent_text_stays_text_in_a_job_summary(tmp_path):
    path = tmp_path / "summary.md"
    name = "a|`<img src=x>"
    events = plan(), finished(name, message=HOSTILE), receipt(experiment_id=name)
    await feed(GitHubReporter(path=path), *events)
    page = MarkdownIt().enable("table").render(path.read_text())
    assert "<td><code>a|`&lt;img src=x&gt;</code></td>" in page
    assert "# title" in page
    assert "<img" not in page


async def test_a_job_summary_stays_within_the_limit_with_what_was_there(tmp_path):
    path = tmp_path / "summary.md"
    path.write_text("x" * (2**20 - 2000))
    errors = [finished("a", message=letter + "长" * 900) for letter in "abcdefgh"]
    await feed(GitHubReporter(path=path), plan(), *errors, receipt())
    assert path.stat().st_size <= 2**20
    assert re.fullmatch(r"x+\n## .*does not fit.*", path.read_text(), re.DOTALL)


@pytest.fixture
def noisy(project):
    project.module("experiments/e.py", "experiment = ne.Experiment(agent=ne.agent(str.upper))")
    project.module(
        "evals/eval_a.py",
        """
        import os, subprocess, trio

        @ne.evaluation
        async def noisy(t):
            print("key", os.environ["ACME_API_KEY"], "\\x1b[2J")
            subprocess.run(["echo", "from a child"])
            t.check(1, equals(1))
            while "FOR_EVER" in os.environ:
                t.progress("waiting")
                await trio.sleep(0.001)
        """,
    )
    project.env["ACME_API_KEY"] = "dummy-0123456789abcdef"
    return project


def test_github_actions_gets_a_job_summary_with_json_too(noisy):
    noisy.exp(env={"GITHUB_STEP_SUMMARY": "summary.md"})
    assert "1 of 1 attempts passed" in noisy.read("summary.md")


def test_a_terminal_gets_few_frames_redacted_prints_and_its_cursor_back(noisy):
    ours, theirs = pty.openpty()
    began, seen, has_signalled = time.monotonic(), b"", False
    env = {"FOR_EVER": "1", "TERM": "xterm"}
    with noisy.start("exp", env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            with contextlib.suppress(OSError):
                while chunk := os.read(ours, 65536):
                    seen += chunk
                    if seen.count(b"waiting") >= 5 and not has_signalled:
                        has_signalled = True
                        process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
            os.close(ours)
    text = seen.decode()
    frames = re.findall(r"\x1b\[\?25l.*?\x1b\[\?25h", text, re.DOTALL)
    assert 5 <= len(frames) == text.count("\x1b[?25l") <= 4 * (time.monotonic() - began)
    assert "dummy-0123" not in text
    assert "\x1b[2J" not in text
    assert re.search(r"\x1b\[J\r[^?]*key .*\r\n", text)
    assert re.search(r"\x1b\[J\r[^?]*from a child\r\n", text)
    assert "the run was interrupted" in text.rpartition("\x1b[J")[2]

"""A user's program, written against the first release. It must keep working, and never changes."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import niceeval_core as ne
from niceeval_core import extend, reports

Path("experiments/own.py").write_text("""
import contextlib

import niceeval_core as ne
from niceeval_core.extend import Capabilities


class Own:
    name, capabilities = "own", Capabilities(reports_tools=True)

    def identity(self):
        return {}

    @contextlib.asynccontextmanager
    async def open(self, sandbox, ctx):
        async def send(prompt, ctx):
            call = ne.ToolCall("1", "weather", {"city": "\\u5317\\u4eac"})
            return ne.Turn("21 or 30", events=[call], usage=ne.Usage(input_tokens=1))

        yield send


def never_retry(failure):
    return ne.FailureClass(retryable=False, reason="own", scope="attempt")


experiment = ne.Experiment(agent=Own(), evals=["talk/"], classifiers=[never_retry])
""")


class Collector:
    def __init__(self):
        self.verdicts = []

    @contextlib.asynccontextmanager
    async def open(self):
        async def report(event):
            if isinstance(event, extend.AttemptFinished):
                self.verdicts.append(event.result.verdict)

        yield report


def niceeval(*arguments):
    program = Path(sys.executable).with_name("niceeval")
    done = subprocess.run([program, *arguments, "--record", "record"], stdout=subprocess.PIPE)
    return done.returncode, done.stdout.decode()


collector = Collector()
outcome = ne.run("own", project=".", record="record", attempts=2, reporters=[collector])
assert (outcome.receipt.completion, outcome.receipt.counts.passed) == ("complete", 6)
assert sorted(collector.verdicts) == ["passed"] * 6 + ["skipped"] * 2
assert outcome.selection.attempts[0].events()[0].name == "weather"

with ne.open_record("record") as record:
    with record.writer(producer="other") as writer:
        run = writer.run(experiment_id="other", agent="bot", started_at="2026-12-25T00:00:00Z")
        locator = run.write_attempt(eval_id="one", verdict="failed", events=[ne.Message("no")])
    assert record.find(locator).attempts[0].verdict == "failed"
    latest = record.latest(experiments="main/").filter(lambda run: run.info.model == "stand-in")
    assert {row["flags.tone"] for row in latest.rows()} == {"dry"}
    assert reports.summarize(latest.runs[0]).evals == 3
    assert not record.skipped

Path("report.py").write_text("""
from niceeval_core.reports import Figure, Report

report = Report(pages={"count": lambda selection: [Figure("runs", str(len(selection.runs)))]})
""")
assert niceeval("show", "--report", "report.py", "--page", "count")[1].split()[:2] == ["runs", "3"]

code, printed = niceeval("compare", "main/talk", "own", "--json", "--gate", "--require", "better")
compared = json.loads(printed)
assert (code, compared["verdict"], compared["wins"], compared["losses"]) == (
    1,
    "inconclusive",
    2,
    0,
)
assert {"difference", "interval", "pValue", "ties", "unmatched"} <= compared.keys()

code, printed = niceeval("exp", "own", "talk/weather/right", "--json", "--junit", "junit.xml")
plan, finished, receipt = map(json.loads, printed.splitlines())
assert (code, plan["type"], finished["carried"], receipt["counts"]["carried"]) == (
    0,
    "plan",
    True,
    1,
)
assert {"invocationId", "runIds", "completion", "estimatedCostUSD"} <= receipt.keys()

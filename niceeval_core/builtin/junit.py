"""The reporter behind `exp --junit FILE`: a suite for each experiment, a case for each attempt."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from niceeval_core.interfaces.reporter import Report
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.run_events import AttemptFinished, Diagnosed, Planned, Receipt, RunEvent
from niceeval_core.model.runs import RunInfo
from niceeval_core.text.wording import headline, printable, what_went_wrong

_TAGS = {"failed": "failure", "errored": "error", "skipped": "skipped"}
_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class JUnitReporter:
    """Writes a JUnit XML file when the run ends. If it cannot, the run is incomplete."""

    required = True

    def __init__(self, *, path: str | os.PathLike[str] = "junit.xml") -> None:
        self._path = Path(path)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Report]:
        # Emptied now, so that a bad path costs nothing and a killed run leaves no old green file.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(b"")
        runs: list[RunInfo] = []
        results: defaultdict[str, list[AttemptResult]] = defaultdict(list)
        problems: list[str] = []

        async def report(event: RunEvent) -> None:
            if isinstance(event, Planned):
                runs.extend(event.runs)
            elif isinstance(event, AttemptFinished):
                results[event.result.experiment_id].append(event.result)
            elif isinstance(event, Diagnosed) and event.diagnostic.level == "error":
                problems.append(event.diagnostic.message)
            elif isinstance(event, Receipt):
                root = Element("testsuites", name="niceeval", time=f"{event.duration_seconds:.3f}")
                forgiven = {run.experiment_id: run.forgiven for run in event.runs}
                for run in runs:
                    root.append(
                        _suite(run, results[run.experiment_id], forgiven[run.experiment_id])
                    )
                if event.completion != "complete":
                    root.append(_unfinished(event, problems))
                ElementTree.indent(_with_totals(root))
                del root.attrib["skipped"]  # Jenkins's xUnit plugin refuses a file that has it here
                self._path.write_bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))

        yield report


def _suite(run: RunInfo, results: list[AttemptResult], forgiven: frozenset[str]) -> Element:
    suite = Element("testsuite", name=printable(run.experiment_id))
    suite.set("time", f"{sum(result.duration_seconds for result in results):.3f}")
    position = {eval_id: index for index, eval_id in enumerate(run.eval_ids)}
    for result in sorted(results, key=lambda result: (position[result.eval_id], result.attempt)):
        name = result.eval_id if run.attempts == 1 else f"{result.eval_id} #{result.attempt}"
        case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name))
        case.set("time", f"{result.duration_seconds:.3f}")
        if tag := _TAGS.get(result.verdict):
            # The file must agree with the exit code, for which these failures do not count.
            is_forgiven = result.eval_id in forgiven
            problem = SubElement(case, "skipped" if is_forgiven else tag, message=headline(result))
            problem.text = "\n".join(what_went_wrong(result, 60))
        SubElement(case, "system-out").text = f"niceeval show {result.locator}"
    return _with_totals(suite)


def _unfinished(receipt: Receipt, problems: list[str]) -> Element:
    suite = Element("testsuite", name="niceeval")
    case = SubElement(suite, "testcase", classname="niceeval", name="completion")
    message = f"{receipt.completion}: {receipt.counts.unstarted} unstarted"
    SubElement(case, "error", message=message).text = printable("\n".join(problems))
    return _with_totals(suite)


def _with_totals(element: Element) -> Element:
    for attribute, tag in {"tests": "testcase", **_TOTALS}.items():
        element.set(attribute, str(sum(1 for _found in element.iter(tag))))
    return element

"""Reading what the probes and a JUnit writer left. What a command prints is never a result."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import attrs

from niceeval_coding.grading.results import Result, Status
from niceeval_coding.messages import _

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_JAVASCRIPT_STATUSES: dict[str, Status] = {"passed": "passed", "failed": "failed"}
_GO_STATUSES: dict[str, Status] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_SUITE_FAILED = "● Test suite failed to run"
_GO_FRAMING = re.compile(r"\s*(=== |--- |FAIL|PASS|ok |exit status)")
_JUNIT_STATUSES: dict[str, Status] = {"failure": "failed", "error": "failed", "skipped": "skipped"}
_JUNIT_ATTRIBUTES: dict[str, Status] = {  # the `status` that GoogleTest and CTest give a case
    **dict.fromkeys(("notrun", "disabled", "skipped"), "skipped"),
    **dict.fromkeys(("fail", "failed"), "failed"),
}
_MOST_BYTES = 64 * 2**20
# What data of the wrong shape raises in the readers below.
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError),
    *(OverflowError, RecursionError, ElementTree.ParseError),
)


@attrs.define
class Reports:
    """What the report files of one run say. `workdir` has its links resolved.

    Code under test can write to them. `damage` says why one could not be read to its end.
    """

    workdir: str
    stderr: str
    results: list[Result] = attrs.Factory(list)
    started: list[str] = attrs.Factory(list)
    shadows: list[str] = attrs.Factory(list)
    damage: str = ""

    def read_folder(self, folder: Path) -> None:
        """Add the reports in it or below it. A runner may write other files beside them."""
        files = [it for it in sorted(folder.rglob("*")) if _is_report(it.name) and it.is_file()]
        if sum(file.stat().st_size for file in files) > _MOST_BYTES:
            self._note_damage(_("the reports of the tests are over the limit of 64 MiB"))
            return
        for file in files:
            self.read(file.name, file.read_bytes())

    def read(self, name: str, data: bytes) -> None:
        """Add one file."""
        try:
            if name.endswith(".xml"):
                self.results += _read_junit(ElementTree.fromstring(data))
            elif name.startswith("go-"):
                self.results += _read_go(data, self.stderr)
            elif name.startswith("js-"):
                self.results += _read_javascript(json.loads(data), self.workdir)
            else:
                self._read_python(data)
        except _DAMAGE as error:
            self._note_damage(f"{name}: {error}")

    def _note_damage(self, reason: str) -> None:
        self.damage = self.damage or reason
        # It stands for every test that is not seen.
        self.results.append(Result(name="", status="broken", message=reason))

    def _read_python(self, data: bytes) -> None:
        for fields in map(json.loads, _whole_lines(data)):
            event = fields.pop("event")
            if event == "start":
                self.started.append(str(fields["scope"]))
            elif event == "shadow":
                self.shadows.append(str(fields["file"]))
            else:
                self.results.append(Result(**fields))


def _is_report(name: str) -> bool:
    return re.fullmatch(r"python\.jsonl|(go|js)-\d+\.json|.*\.xml", name) is not None


def _whole_lines(data: bytes) -> Iterator[str]:
    """A killed run can leave half a line, which is an error once the others have been given."""
    *whole, unfinished = data.decode(errors="replace").split("\n")
    yield from whole
    if unfinished:
        raise ValueError(_("it is cut off"))


def _read_javascript(report: Any, workdir: str) -> Iterator[Result]:
    """Jest's JSON, which Vitest writes too."""
    for suite in report["testResults"]:
        file = posixpath.relpath(suite["name"], workdir)
        for test in suite["assertionResults"]:
            titles = [*filter(None, test["ancestorTitles"]), test["title"]]
            path = " > ".join(titles)
            yield Result(
                name=f"{file}::{path}",
                status=_JAVASCRIPT_STATUSES.get(test["status"], "skipped"),
                message=_javascript_message("\n".join(test.get("failureMessages") or ())),
                file=file,
                scope=file,
                aliases=(" ".join(titles), f"{file} > {path}"),
                seconds=(test.get("duration") or 0) / 1000,
                is_declared=True,
            )
        # Vitest has only the file's own errors here, and Jest those of its tests before them.
        said = _COLOUR.sub("", suite["message"])
        if suite["status"] == "failed" and said and (_SUITE_FAILED in said or "●" not in said):
            message = _javascript_message(said.rpartition(_SUITE_FAILED)[2])
            yield Result(name=file, status="broken", message=message, file=file)


def _javascript_message(text: str) -> str:
    """Without the frames of libraries, and with its first line, which says most, again last."""
    lines = _COLOUR.sub("", text).strip().splitlines()
    own = [
        line for line in lines if not re.match(r"\s+at .*(node_modules|node:|<anonymous>\))", line)
    ]
    values = [line.strip() for line in own if line.startswith(("Expected", "Received"))]
    return "\n".join([*own, ", ".join(values or own[:1])] if len(own) > 1 else own)


def _read_go(data: bytes, stderr: str) -> Iterator[Result]:
    output: dict[tuple[str, str], list[str]] = defaultdict(list)
    unfinished, failing, ended = set(), set(), set()

    def said(package: str, test: str) -> str:
        lines = (line for line in output[package, test] if not _GO_FRAMING.match(line))
        return "".join(lines).strip()

    def result(package: str, test: str, status: Status, seconds: float = 0.0) -> Result:
        return Result(
            name=f"{package}::{test}",
            status=status,
            message="" if status == "passed" else said(package, test),
            file=package,
            scope=package,
            aliases=(f"{package}.{test}",),
            seconds=seconds,
            is_declared=True,
        )

    for line in _whole_lines(data):
        if not line.startswith("{"):
            # Before Go 1.24, a package that does not build is reported in plain text.
            if failed := re.match(r"FAIL\s+(\S+) \[", line):
                yield Result(name=failed[1], status="broken", message=stderr, file=failed[1])
            continue
        event = json.loads(line)
        package = event.get("Package") or event.get("ImportPath", "")
        action, test = event["Action"], event.get("Test", "")
        output[package, test].append(event.get("Output", ""))
        if not test and action in _GO_STATUSES:
            ended.add(package)
        if action == "run":
            unfinished.add((package, test))
        elif test and action in _GO_STATUSES:
            unfinished.discard((package, test))
            if action == "fail":
                failing.add(package)
            yield result(package, test, _GO_STATUSES[action], event.get("Elapsed", 0.0))
        elif action == "fail" and package not in failing:
            message = said(event.get("FailedBuild", package), "") or stderr
            yield Result(name=package, status="broken", message=message, file=package)
    yield from (result(package, test, "failed") for package, test in sorted(unfinished))
    # Go reports the end of a package even if its tests crash.
    if any(package not in ended for package, _test in unfinished):
        raise ValueError(_("it is cut off"))


def _read_junit(root: ElementTree.Element) -> Iterator[Result]:
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # without its namespace
    for case in root.iter("testcase"):
        owner, name = case.get("classname", ""), case.get("name", "")
        problems = [each for tag in _JUNIT_STATUSES for each in case.findall(tag)]
        status = _JUNIT_ATTRIBUTES.get(case.get("status", ""), "passed")
        message = ""
        if problems:
            status = _JUNIT_STATUSES[problems[0].tag]
            summary = problems[0].get("message", "").strip().partition("\n")[0]
            message = f"{problems[0].text or ''}\n{summary}".strip()
        yield Result(
            name=f"{owner}.{name}" if owner else name,
            status=status,
            message=message,
            file=case.get("file", ""),
            aliases=(f"{owner}::{name}", f"{owner}#{name}", name),
        )

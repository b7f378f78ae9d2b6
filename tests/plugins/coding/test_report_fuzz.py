"""Seeded damage to the reports of test runners, written here in their formats. None is a pass."""

import json
import re

import pytest

import niceeval_core as ne
from niceeval_coding.grading import reports
from niceeval_coding.grading.blame import Work, tools_lacking_in
from niceeval_coding.grading.outcomes import Wanted
from niceeval_coding.grading.reports import Reports
from niceeval_coding.grading.results import Result, Run, merged
from niceeval_coding.grading.running import Selection, _as_run
from niceeval_coding.grading.verdict import decide
from niceeval_core.extend import CommandResult
from support.fuzzing import dice, garbled, spoilt

CANARY = "abcdefghijkl"
WANTED = Wanted(must_pass=["adds"], keep_passing=["doubles"])


def lines(values):
    return "".join(json.dumps(each) + "\n" for each in values).encode()


def python(*tests):
    result = {"event": "result", "scope": "s", "file": "t.py", "seconds": 0.1, "message": "é"}
    results = [
        result | {"name": f"t.py::{name}", "aliases": [f"t.{name}"], "status": status}
        for name, status in tests
    ]
    return [{"event": "start", "scope": "s"}, {"event": "shadow", "file": "a.py"}, *results]


def go(*tests):
    return [
        {"Action": action, "Package": "shop", "Test": name, "Output": "é\n", "Elapsed": 0.1}
        for name, status in tests
        for action in ("run", "output", status.removesuffix("ed"))
    ]


def jest(*tests):
    common = {"ancestorTitles": ["cart"], "failureMessages": ["é\nExpected: 1"], "duration": 1}
    cases = [common | {"title": name, "status": status} for name, status in tests]
    suite = {"name": "/w/a.test.js", "status": "failed", "message": "", "assertionResults": cases}
    return [{"testResults": [suite]}]


def junit(*tests):
    bodies = {"passed": "", "failed": '<failure message="é">at a.c</failure>'}
    cases = "".join(
        f'<testcase classname="Cart" name="{name}">{bodies[status]}</testcase>'
        for name, status in tests
    )
    return f"<testsuites><testsuite>{cases}</testsuite></testsuites>".encode()


JSON_FORMATS = {"python.jsonl": python, "go-1.json": go, "js-1.json": jest}
PASSING = [("adds", "passed"), ("doubles", "passed"), (CANARY, "failed")]
FAILING = [("doubles", "passed"), ("adds", "failed"), (CANARY, "failed")]


def report(name, tests):
    return junit(*tests) if name.endswith(".xml") else lines(JSON_FORMATS[name](*tests))


def run_of(*files):
    read = Reports("/w", "")
    for name, data in files:
        read.read(name, data)
    done = CommandResult(argv=[], exit_code=0, stdout="", stderr="", duration_seconds=1)
    return _as_run(read, done, CANARY, [])


async def ending(*files, base=None):
    async def run_on_base():
        return base or run_of((files[0][0], report(files[0][0], FAILING)))

    try:
        verdict = await decide(WANTED, run_of(*files), run_on_base, Work(asked=""))
    except ne.ConfigError as error:
        return error.code
    return "passed" if verdict else "failed"


@pytest.mark.parametrize("name", [*JSON_FORMATS, "report.xml"])
async def test_a_report_that_is_cut_is_no_pass(name):
    whole = report(name, PASSING)
    assert await ending((name, whole)) == "passed"

    line_ends = [found.end() for found in re.finditer(rb"\n(?=.)", whole)]
    for end in (*line_ends, *(rng.randrange(len(whole.rstrip())) for rng in dice(100))):
        assert await ending((name, whole[:end])) != "passed", end


@pytest.mark.parametrize("name", [*JSON_FORMATS, "report.xml"])
async def test_garbled_bytes_never_crash_it_or_make_a_failure_a_pass(name):
    for rng in dice(200):
        data = garbled(report(name, FAILING), rng)
        assert await ending((name, data)) != "passed", data


@pytest.mark.parametrize("name", JSON_FORMATS)
async def test_nor_do_fields_that_are_missing_or_of_the_wrong_type(name):
    for rng in dice(200):
        values = JSON_FORMATS[name](*FAILING)
        at = rng.randrange(len(values))
        values[at] = spoilt(values[at], rng)
        assert await ending((name, lines(values))) != "passed", values


@pytest.mark.parametrize("name", [*JSON_FORMATS, "report.xml"])
async def test_a_failure_that_a_second_report_lost_is_no_pass(name):
    second = report(name, [("adds", "failed")])[:-9]

    assert await ending((name, report(name, PASSING)), (name, second)) == "failed"


async def test_a_report_that_is_damaged_without_the_change_too_is_not_the_agents_failure():
    unescaped = ("report.xml", junit(("adds\x1b", "passed")))

    assert await ending(unescaped, base=run_of(unescaped)) == "tests-unreliable"


def test_a_junit_report_may_have_a_namespace_and_a_status():
    cases = b'<testcase name="a"/><testcase name="b" status="fail"/><testcase name="c"><error/>'
    run = run_of(("a.xml", b'<testsuite xmlns="urn:x">' + cases + b"</testcase></testsuite>"))

    assert [each.status for each in run.results.values()] == ["passed", "failed", "failed"]


def test_reports_past_the_limit_are_not_read_and_other_files_do_not_count(tmp_path, monkeypatch):
    data = junit(*PASSING)
    monkeypatch.setattr(reports, "_MOST_BYTES", len(data))
    for name in ("a.xml", "a.txt", "b.xml"):
        (tmp_path / name).write_bytes(data)
        (read := Reports("/w", "")).read_folder(tmp_path)

        assert ("over the limit" in read.damage) == (name == "b.xml")
    assert [each.status for each in read.results] == ["broken"]


def test_sizes_at_which_quadratic_work_would_not_end():
    """Each of these would take many minutes, or all the memory."""
    word, name = "x" * 300_000, "a." * 100_000 + "end"
    assert [*tools_lacking_in(f"{word} {'a@v' * 100_000}\nmake: command not found")] == ["make"]
    assert not Selection.of([name]).files

    run = Run(results=merged([Result(name=name, status="passed")]))
    assert run.find("a.end") == run.find("a.a") == [run.results[name]]

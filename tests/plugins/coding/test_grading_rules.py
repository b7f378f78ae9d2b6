"""The grader's decisions that need no sandbox."""

import pytest

from niceeval_coding.grading.protection import Edit, Protection
from niceeval_coding.grading.reports import Reports
from niceeval_coding.grading.results import Result, Run, merged


@pytest.mark.parametrize(
    ("command", "edit", "is_kept_out"),
    [
        ("pytest", Edit("shop/types.py", None, b""), False),
        ("pytest", Edit("types.py", None, b""), True),
        ("pytest", Edit("queue.py", b"old", b"new"), False),
        ("pytest", Edit("django/test/client.py", b"old", b"new"), False),
        ("pytest", Edit("shop/tests/expected.json", b"old", b"new"), True),
        ("pytest", Edit("shop/tests/new.json", None, b"new"), False),
        ("pytest", Edit("x-1.dist-info/entry_points.txt", None, b""), True),
        ("pytest", Edit("setup.cfg", b"[metadata]", b"[metadata]\nname = a"), False),
        ("pytest", Edit("setup.cfg", b"", b"[tool:pytest]\naddopts = -p a"), True),
        ("pytest --doctest-modules shop.py", Edit("shop.py", b"old", b"new"), False),
        ("cd app && A=1 bash ./ci/run.sh", Edit("app/ci/run.sh", b"old", b"new"), True),
        ("timeout 60 sh run.sh", Edit("run.sh", b"old", b"new"), True),
        ("pytest -c ci.ini", Edit("ci.ini", b"old", b"new"), True),
        ("pytest", Edit("tests/pyproject.toml", None, b"[tool.pytest]\na = 1"), True),
        ("pytest", Edit("testimonials.py", b"old", b"new"), False),
        ("python -m checks.all", Edit("checks/all.py", b"old", b"new"), True),
        ("cc shop.c check.c && ./a.out", Edit("shop.c", b"old", b"new"), False),
        ("npm test", Edit("package.json", b"{}", b'{"main": "a.js"}'), False),
        ("npm test", Edit("package.json", b"{}", b'{"jest": {}}'), True),
        ("npm test", Edit("src/__snapshots__/a.test.js.snap", None, b""), True),
        ("npm test", Edit("node_modules/jest/bin/jest.js", b"old", b"new"), True),
        ("go test", Edit("go.mod", b"go 1.18", b"go 1.21"), False),
        ("go test", Edit("go.mod", b"", b"replace example.com/assert => ./mine"), True),
    ],
)
def test_an_edit_is_kept_out_only_if_it_could_change_the_test(command, edit, is_kept_out):
    assert Protection(command).keeps_out(edit) is is_kept_out


NAMES = ["t/a.py::test_x", "t/a.py::C::test_x", "t/b.py::test_y[1.5]", "t/b.py::test_y[a b]"]


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("t/a.py::test_x", NAMES[:1]),
        ("test_x", NAMES[:2]),
        ("C::test_x", NAMES[1:2]),
        ("t/a.py::C", NAMES[1:2]),
        ("test_y", NAMES[2:]),
        ("t/b.py::test_y[a", NAMES[3:]),
        ("t/", NAMES),
        ("test", []),
        ("t/a.py::test", []),
    ],
)
def test_a_name_finds_its_own_tests_and_none_that_only_start_like_it(name, found):
    run = Run(results=merged(Result(name=each, status="passed") for each in NAMES))

    assert [each.name for each in run.find(name)] == found


def test_in_a_junit_report_no_second_entry_undoes_a_failure_and_damage_is_no_pass():
    reports = Reports("/", "")
    reports.read(
        "report.xml",
        """<testsuites><testsuite><testcase classname="A" name="x"><error message="é"/></testcase>
        <testcase classname="A" name="x"/><testcase name="y" status="notrun"/>
        </testsuite></testsuites>""".encode("utf-16"),
    )
    reports.read("half.xml", b'<testsuite><testcase name="z"/>')

    statuses = {name: each.status for name, each in merged(reports.results).items()}

    assert statuses == {"A.x": "failed", "y": "skipped", "": "broken"}

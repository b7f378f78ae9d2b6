"""How the viewer reads an attempt's evidence: its tests, its calls and its long texts."""

import json
from types import SimpleNamespace

import pytest

import niceeval_core as ne
from niceeval_coding.grading.checks import record
from niceeval_coding.grading.outcomes import Outcome
from niceeval_coding.grading.results import Result, Run
from niceeval_coding.grading.verdict import Verdict
from niceeval_core.authoring.ledger import Ledger
from niceeval_core.expect import satisfies
from niceeval_core.model.attempts import Evidence
from niceeval_core.model.changes import FileChange
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.model.turns import Exchange, Request, UserTurn
from niceeval_core.record.storable import storable
from niceeval_core.text.redaction import Redactor
from niceeval_viewer.blocks import calls, conversation, findings, tests, texts


def attempt_with(**parts):
    evidence = Evidence(**parts)
    return SimpleNamespace(
        locator="@A",
        evidence=lambda: evidence,
        checks=lambda: evidence.checks,
        turns=lambda: evidence.exchanges,
        gradings=lambda: evidence.gradings,
    )


def ran(output, code=1, argv=("test",)):
    return CommandResult(argv=argv, exit_code=code, stdout=output, stderr="")


def turn(*events, session=0, prompt="go", **rest):
    return Exchange(request=Request(session=session, prompt=prompt), events=events, **rest)


def outcomes(found):
    return {test.name: test.outcome for test in found}


@pytest.mark.parametrize(
    ("line", "name", "outcome"),
    [
        ("FAILED t/a.py::test_x[1 - 2] - assert 1 == 2", "t/a.py::test_x[1 - 2]", "failed"),
        ("\x1b[31mERROR\x1b[0m t/a.py - ImportError", "t/a.py", "failed"),
        ("t/a.py::T::test_x PASSED      [ 50%]", "t/a.py::T::test_x", "passed"),
        ("PASSED a.py::test_x\nERROR a.py::test_x - teardown", "a.py::test_x", "failed"),
        ("test_x (a.T.test_x) ... skipped 'slow'", "test_x (a.T.test_x)", "skipped"),
        ("    --- FAIL: TestX/empty (0.00s)", "TestX/empty", "failed"),
        ("test cart::adds ... ok", "cart::adds", "passed"),
        ("  ✕ adds up (3 ms)", "adds up", "failed"),
    ],
)
def test_a_runners_output_names_its_tests(line, name, outcome):
    assert outcomes(tests.tests_in_output(ran(line))) == {name: outcome}


def test_a_run_before_the_last_does_not_count():
    before, after = ran("FAILED a.py::test_x\n1 failed in 0.1s"), ran("1 passed in 0.1s", 0)

    assert tests.tests_of(attempt_with(commands=(before, after))) == []


def trial_for_checks():
    trial = object.__new__(ne.Trial)
    trial._ledger = Ledger()
    return trial


def checks_of_coding(*results):
    trial = trial_for_checks()
    decided = [Outcome(name=n, role=role, result=it, on_base=None) for n, role, it in results]
    record(trial, Verdict(outcomes=decided, doubt=None), Run(results={}, output="the log"))
    return tuple(trial._ledger.checks)


def test_the_coding_plugins_checks_name_its_tests_and_its_output_does_not():
    failure = Result(name="", status="failed", message="trace\nE   KeyError: 'a'")
    checks = checks_of_coding(
        ("a.js > sum: adds", "must_pass", failure),
        ("a.py::test_gone", "must_pass", None),
        ("a.py::test_old", "keep_passing", Result(name="", status="passed")),
    )
    on_the_base = ran("FAILED a.py::test_canary\n1 failed in 0.1s")
    attempt = attempt_with(checks=checks, commands=(on_the_base,))

    assert tests.tests_of(attempt) == [
        tests.Test("a.js > sum: adds", "failed", "KeyError: 'a'", failure.message),
        tests.Test("a.py::test_gone", "failed", "it did not run", "the log"),
        tests.Test("a.py::test_old", "passed"),
    ]
    assert findings.findings_of(attempt).commands == []


def test_a_users_own_predicate_named_passes_is_not_taken_for_the_coding_plugins():
    def passes(result):
        return result.exit_code == 0

    run = ran("FAILED a.py::test_x\n1 failed in 0.1s")
    check = trial_for_checks().check(SimpleNamespace(exit_code=1), satisfies(passes))

    attempt = attempt_with(checks=(check,), commands=(run,))

    assert outcomes(tests.tests_of(attempt)) == {"a.py::test_x": "failed"}
    assert findings.findings_of(attempt).commands == [run]


def test_harbors_verifier_explains_a_low_reward_though_it_exits_with_0():
    script = "(/tests/test.sh) > /logs/verifier/test-stdout.txt 2>&1; code=$?"
    verifier = ran("the file is missing", 0, ("sh", "-c", script))
    checks = (
        ne.Check(label="style", outcome="failed", optional=True),
        ne.Check(label="reward >= 1", outcome="failed"),
    )

    found = findings.findings_of(attempt_with(checks=checks, commands=(verifier, ran("tidy"))))

    assert [each.check.label for each in found.unmet] == ["reward >= 1", "style"]
    assert found.commands == [verifier]


PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** Add File: b.py\n+z\n*** End Patch"


@pytest.mark.parametrize(
    ("name", "common_name", "given", "paths"),
    [
        ("Edit", "edit", {"old_string": "x", "file_path": "/w/a.py"}, ["/w/a.py"]),
        ("NotebookEdit", "edit", {"new_source": "x", "notebook_path": "a.ipynb"}, ["a.ipynb"]),
        ("edit", "edit", {"oldString": "x", "filePath": "a.py"}, ["a.py"]),
        ("edit", "edit", {"path": "a.py", "paths": ["a.py", "b.py"]}, ["a.py", "b.py"]),
        ("fs_edit", "edit", '{"old": "x", "path": "a.py"}', ["a.py"]),
        ("apply_patch", "edit", {"changes": [{"path": "a"}, {"path": "b"}]}, ["a", "b"]),
        ("apply_patch", "edit", PATCH, ["a.py", "b.py"]),
        ("apply_patch", "edit", {"patchText": PATCH}, ["a.py", "b.py"]),
        ("Write", "write", {"content": PATCH, "file_path": "notes.md"}, ["notes.md"]),
        ("str_replace_editor", None, {"command": "view", "path": "a.py"}, []),
        ("Read", "read", {"file_path": "a.py"}, []),
    ],
)
def test_the_files_that_a_call_edits(name, common_name, given, paths):
    assert calls.edited_paths(ne.ToolCall("1", name, given, common_name=common_name)) == paths


def test_an_edit_tool_names_its_file_though_its_verb_was_reported_as_a_command():
    given = {"command": "str_replace", "path": "a.py"}

    assert calls.edited_paths(ne.ToolCall("1", "editor", given, command="str_replace")) == ["a.py"]


@pytest.mark.parametrize(
    ("path", "file"),
    [("/w/src/a.py", "src/a.py"), ("./a.py", "a.py"), ("lib/a.py",) * 2, ("/w/data.py",) * 2],
)
def test_an_agents_path_is_found_among_the_changed_files(path, file):
    assert calls.in_workspace(path, {"a.py", "src/a.py"}) == file


def test_a_result_joins_the_open_call_of_its_own_session():
    exchanges = (
        turn(ne.ToolCall("1", "dropped")),
        turn(ne.ToolCall("1", "other session"), session=1),
        turn(ne.ToolCall("1", "again")),
        turn(ne.ToolResult("1", "late", "failed"), ne.ToolResult("9", "of no call", "failed")),
    )

    dialogue = conversation.dialogue(attempt_with(exchanges=exchanges))

    assert [each.items[0].result_turn for each in dialogue.turns[:3]] == [None, None, 4]
    assert [item.event.output for item in dialogue.turns[3].items] == ["of no call"]
    assert dialogue.failures == 2


def test_a_parent_is_marked_for_work_that_is_deep_or_reported_before_or_after_it():
    edit = ne.ToolCall("e", "Edit", {"path": "/w/a.py"}, parent="inner")
    first = turn(
        ne.ToolCall("inner", "Task", parent="outer"),
        edit,
        ne.ToolCall("outer", "Task"),
        changes=(FileChange(path="a.py", before=None, after=None),),
    )
    second = turn(ne.ToolCall("x", "Bash", parent="inner"), ne.ToolResult("x", status="failed"))

    dialogue = conversation.dialogue(attempt_with(exchanges=(first, second)))

    (outer,) = dialogue.turns[0].items
    assert (outer.failures_inside, outer.files_inside) == (1, ["a.py"])


def test_calls_that_are_each_others_parents_are_still_shown():
    circle = turn(ne.ToolCall("a", "A", parent="b"), ne.ToolCall("b", "B", parent="a"))

    (shown,) = conversation.dialogue(attempt_with(exchanges=(circle,))).turns

    assert [item.event.name for item in shown.items] == ["A", "B"]


def test_only_the_prompts_that_a_simulated_user_wrote_are_called_so():
    exchanges = tuple(turn(prompt=each) for each in ("set the scene", "hi", "sum up"))
    user_turns = (UserTurn(message="hi"), UserTurn())

    turns = conversation.dialogue(attempt_with(exchanges=exchanges, user_turns=user_turns)).turns

    assert [(it.is_simulated, it.is_users_last) for it in turns] == [
        (False, False),
        (True, True),
        (False, False),
    ]


@pytest.mark.parametrize("output", ["x" * 500_000, "x" * 3_000_000, ["x" * 1000] * 3000], ids=len)
def test_the_count_left_out_includes_what_the_record_cut(output):
    whole = output if isinstance(output, str) else json.dumps(output)

    shown = texts.bounded(texts.as_text(storable(output, Redactor([]))))

    assert len(shown.start) + shown.left_out + len(shown.end) == len(whole)


@pytest.mark.parametrize(
    "reply", ["```\nnever closed", "````\n```\n````\nafter", "`" * 5000, "a ` b\r\n~~~\n\n", "|"]
)
def test_no_character_of_a_reply_is_lost(reply):
    assert "".join(piece.text for piece in texts.pieces(reply)) == reply


def test_characters_that_would_be_drawn_as_nothing_are_shown():
    assert texts.visible("a\u200bb\U000e0041") == r"a\u200bb\U000e0041"

import pytest

import niceeval_core as ne
from niceeval_core.expect import command, has, includes, pattern, satisfies
from niceeval_core.model.changes import FileChange, FileState
from niceeval_core.model.usage import Cost
from niceeval_core.model.values import CutText
from support.trials import after, make_trial, turn

WORK = (
    ne.SkillLoaded("review"),
    ne.SkillLoaded("kit:Tidy-Lists"),
    ne.ToolCall("1", "Read", {"path": "a.py", "limit": 5}, common_name="read"),
    ne.ToolResult("1", "text"),
    ne.ToolCall("2", "Bash", common_name="shell", command="cd a && pytest -q"),
    ne.ToolResult("2", "1 failed", "failed"),
    ne.ToolCall("3", "Read", {"path": "b.py"}, common_name="read"),
    ne.Message("done"),
)
# A check, then its outcome when all is reported, and when events may be missing.
CHECKS = [
    (lambda t: t.called_tool("Read"), "passed", "passed"),
    (lambda t: t.called_tool("read", input={"path": "a.py"}, output="text"), "passed", "passed"),
    (lambda t: t.called_tool(command("pytest"), status="failed"), "passed", "passed"),
    (lambda t: t.called_tool(pattern("^Ba") | includes("zz")), "passed", "passed"),
    (lambda t: t.called_tool(satisfies(lambda call: call.id == "3")), "passed", "passed"),
    (lambda t: t.called_tool("read", status="pending"), "passed", "unavailable"),
    (lambda t: t.called_tool("read", count=2), "passed", "unavailable"),
    (lambda t: t.called_tool("read", count=1), "failed", "failed"),
    (lambda t: t.called_tool("read", count=3), "failed", "unavailable"),
    (lambda t: t.called_tool("write"), "failed", "unavailable"),
    (lambda t: t.not_called_tool("write"), "passed", "unavailable"),
    (lambda t: t.not_called_tool("shell", input={"cwd": "/"}), "unavailable", "unavailable"),
    (lambda t: t.not_called_tool("read", input={"path": "c.py"}), "passed", "unavailable"),
    (lambda t: t.not_called_tool("shell"), "failed", "failed"),
    (lambda t: t.tool_order("read", command("pytest"), "read"), "passed", "passed"),
    (lambda t: t.tool_order("shell", "read", "read"), "failed", "unavailable"),
    (lambda t: t.used_no_tools(), "failed", "failed"),
    (lambda t: t.max_tool_calls(3), "passed", "unavailable"),
    (lambda t: t.max_tool_calls(2), "failed", "failed"),
    (lambda t: t.no_failed_actions(), "failed", "failed"),
    (lambda t: t.loaded_skill("review"), "passed", "passed"),
    (lambda t: t.loaded_skill("rev"), "failed", "unavailable"),
    (lambda t: t.loaded_skill("kit:Tidy-Lists"), "passed", "passed"),
    (lambda t: t.loaded_skill("Tidy Lists"), "passed", "passed"),
    (lambda t: t.loaded_skill(pattern("^Tidy")), "passed", "passed"),
    (lambda t: t.loaded_skill("other:Tidy-Lists"), "failed", "unavailable"),
    (lambda t: t.event("message", text=includes("do"), label="x"), "passed", "passed"),
    (lambda t: t.event(ne.ToolResult, count=2), "passed", "unavailable"),
    (lambda t: t.not_event("compaction"), "passed", "unavailable"),
    (lambda t: t.not_event(has({"status": "failed"})), "failed", "failed"),
    (lambda t: t.event_order("skill_loaded", ne.ToolCall, "message"), "passed", "passed"),
    (lambda t: t.event_order("message", "tool_call"), "failed", "unavailable"),
]


@pytest.mark.parametrize(("check", "reported", "unreported"), CHECKS)
async def test_missing_evidence_never_proves_absence(check, reported, unreported):
    assert check(await after(turn(*WORK))).outcome == reported
    assert check(await after(turn(*WORK, gap="the stream was cut"))).outcome == unreported
    silent = await after(turn(*WORK), reports_tools=False, reports_skills=False)
    assert check(silent).outcome == unreported


async def test_a_missed_call_shows_the_calls_and_why_the_nearest_did_not_fit():
    missed = (await after(turn(*WORK))).called_tool("Read", input={"path": "c.py"})
    assert missed.expected == "called_tool('Read', input={'path': 'c.py'})"
    assert "Bash('cd a && pytest -q') failed: '1 failed'" in missed.actual
    assert "input: ['path']: expected 'c.py', got 'a.py'" in missed.detail


async def test_a_call_whose_output_was_cut_may_or_may_not_fit():
    t = await after(turn(ne.ToolCall("1", "run"), ne.ToolResult("1", CutText("a"))))
    assert t.not_called_tool("run", output=includes("b")).outcome == "unavailable"
    assert t.called_tool("run", output=includes("b"), count=2).outcome == "failed"


async def test_ids_may_repeat_and_a_result_may_come_in_a_later_turn_of_the_same_session():
    t, _host, _ledger = make_trial(
        turn(ne.ToolCall("1", "old"), ne.ToolCall("2", "approved")),
        turn(ne.ToolResult("2", "other session", "failed")),
        turn(ne.ToolResult("2", "late"), ne.ToolCall("1", "new"), ne.ToolResult("1", "fresh")),
    )
    await t.send("a")
    await t.new_session().send("b")
    await t.send("c")
    outputs = {call.name: (call.status, call.output) for call in t.tool_calls}
    assert outputs == {
        "old": ("pending", None),
        "approved": ("completed", "late"),
        "new": ("completed", "fresh"),
    }


async def test_limits_are_unavailable_only_while_the_known_part_is_within_them():
    usage = ne.Usage(input_tokens=10, cache_read_tokens=5, output_tokens=5)
    known = [turn(usage=usage, cost=Cost(usd=usd)) for usd in (0.1, 0.2)]
    t = await after(*known)
    assert [t.max_tokens(40).outcome, t.max_tokens(39).outcome] == ["passed", "failed"]
    assert [t.max_cost(0.3).outcome, t.max_cost(0.29).outcome] == ["passed", "failed"]
    t = await after(*known, turn())
    assert [t.max_tokens(40).outcome, t.max_tokens(39).outcome] == ["unavailable", "failed"]
    assert [t.max_cost(0.3).outcome, t.max_cost(0.29).outcome] == ["unavailable", "failed"]


async def test_max_cost_passes_on_an_upper_bound_and_else_says_why_it_cannot():
    unsure = turn(cost=Cost(usd=1, partial=True, most_usd=2))
    t = await after(unsure, turn(cost=Cost(usd=1)))

    assert [t.max_cost(usd).outcome for usd in (3, 2.5, 1.5)] == ["passed", "unavailable", "failed"]
    assert "up to $3, if the model's long-context rate" in t.max_cost(2.5).detail
    assert (await after(unsure, turn())).max_cost(9).outcome == "unavailable"


async def test_a_plugins_skill_does_not_pass_for_an_installed_one_of_its_name():
    t, host, _ledger = make_trial(turn(ne.SkillLoaded("kit:tidy")))
    host.installed["skill:tidy"] = {}
    await t.send("go")

    outcomes = [t.loaded_skill(name).outcome for name in ("tidy", pattern("^tidy"), "kit:tidy")]
    assert outcomes == ["failed", "failed", "passed"]


async def test_success_allows_an_answered_question_and_no_stopped_turn():
    assert (await after(turn(status="waiting"), turn())).succeeded()
    assert (await after(turn(status="waiting"))).succeeded().actual == "waiting"
    assert (await after(turn(status="stopped"), turn())).succeeded().actual == "stopped"


def test_a_check_before_any_turn_is_unavailable():
    assert make_trial()[0].used_no_tools().outcome == "unavailable"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda t: t.not_called_tool("read", status="done"),
        lambda t: t.not_called_tool(["read"]),
        lambda t: t.called_tool("read", count=-1),
        lambda t: t.not_event("toolcall"),
        lambda t: t.not_event("message", txt="a"),
        lambda t: t.tool_order(),
        lambda t: t.changed_paths("a.py"),
        lambda t: t.file_changed("../a.py"),
    ],
)
async def test_an_argument_that_could_never_match_is_refused(mistake):
    t = await after(turn(*WORK))
    with pytest.raises(ne.ConfigError):
        mistake(t)


def change(path, before, after):
    def state(content):
        if content is None:
            return None
        return FileState(size=1, content=None if content is ... else content.encode())

    return FileChange(path=path, before=state(before), after=state(after))


EDITS = (
    change("a.py", "keep\nskip\n", "new\nkeep\n"),
    change("gone", "x", None),
    change("scratch", None, "x"),
)
# A check, then its outcome when every turn was compared, and when one was not.
WORKSPACE_CHECKS = [
    (lambda t: t.file_changed("./a.py"), "passed", "passed"),
    (lambda t: t.file_changed(pattern(r"\.py$")), "passed", "passed"),
    (lambda t: t.file_changed("a.py", after="new\nkeep\n"), "passed", "unavailable"),
    (lambda t: t.file_changed("a.py", before=includes("new")), "failed", "unavailable"),
    (lambda t: t.file_changed("a.py", status="added"), "failed", "unavailable"),
    (lambda t: t.file_changed("scratch"), "failed", "unavailable"),
    (lambda t: t.file_deleted("gone"), "passed", "unavailable"),
    (lambda t: t.changed_paths(["gone", "a.py"]), "passed", "unavailable"),
    (lambda t: t.changed_paths(["gone", "a.py", "b.py"]), "failed", "unavailable"),
    (lambda t: t.changed_paths(["a.py"]), "failed", "failed"),
    (lambda t: t.no_changes(), "failed", "failed"),
    (lambda t: t.not_in_diff("keep|skip"), "passed", "unavailable"),
    (lambda t: t.not_in_diff("^new$"), "failed", "failed"),
]


@pytest.mark.parametrize(("check", "compared", "uncompared"), WORKSPACE_CHECKS)
async def test_workspace_checks_see_the_net_change_of_all_turns(check, compared, uncompared):
    turns = turn(changes=EDITS), turn(changes=(change("scratch", "x", None),))
    assert check(await after(*turns)).outcome == compared
    assert check(await after(*turns, turn(changes=None))).outcome == uncompared


async def test_the_content_of_a_file_too_large_to_keep_is_unknown():
    t = await after(turn(changes=(change("big", None, ...),)))
    assert t.file_changed("big", status="added")
    assert t.file_changed("big", after=includes("x")).outcome == "unavailable"
    assert t.not_in_diff("x").outcome == "unavailable"


async def test_the_diff_is_the_net_change_and_is_cut_where_some_of_it_is_unknown():
    async def diff_after(*turns):
        t, host, _ledger = make_trial(*turns)
        host.sandbox = object()
        for _turn in turns:
            await t.send("go")
        return t.diff

    edit, undo = turn(changes=EDITS[::2]), turn(changes=(change("scratch", "x", None),))
    whole = await diff_after(edit, undo)
    assert whole == "--- a/a.py\n+++ b/a.py\n@@ -1,2 +1,2 @@\n+new\n keep\n-skip\n"
    assert not isinstance(whole, CutText)
    assert isinstance(await diff_after(edit, turn(changes=None)), CutText)
    assert isinstance(await diff_after(turn(changes=(change("big", None, ...),))), CutText)
    with pytest.raises(ne.ConfigError, match="no sandbox"):
        _ = (await after(edit)).diff


async def test_a_cut_text_among_what_a_judge_would_read_is_not_graded():
    async def grader(subject, ctx):
        return ne.Grade(1.0)

    t = await after()
    assert await t.judge({"diff": "+x"}, grader, at_least=1)
    assert (await t.judge({"diff": CutText("+x")}, grader, at_least=1)).outcome == "unavailable"

"""From updates to events, for the ways in which real agents word a call."""

import pytest

import niceeval_core as ne
from niceeval_adapter_acp.tools import Tools
from niceeval_adapter_acp.transcript import Transcript
from support.acp_plays import call, say, update

LS = {"command": "ls"}


def read(*updates, **tools):
    transcript, events = Transcript(Tools(**tools)), []
    for each in updates:
        transcript.read(each)
        events += transcript.events()
    return [*events, *transcript.events(is_last=True)], transcript.gap


def diff(**fields):
    return [{"type": "diff", "path": "/w/a.py", "newText": "new", **fields}]


def test_chunks_are_joined_until_the_kind_or_the_id_changes():
    events, gap = read(
        say("Hm", "agent_thought_chunk"),
        say("m.", "agent_thought_chunk"),
        say("One \ud83d", messageId="1"),
        say("", _meta={"usage": {}}),
        say("\ude42"),
        say("Two.", messageId="2"),
        say("Echo.", "user_message_chunk"),
    )

    assert (events, gap) == ([ne.Thinking("Hmm."), ne.Message("One 🙂"), ne.Message("Two.")], None)


@pytest.mark.parametrize(
    "updates",
    [
        [call(kind="execute", rawInput=LS)],
        [call(kind="execute", rawInput={}), update(status="in_progress", rawInput=LS)],
        [call(kind="execute", status="in_progress"), update(rawInput=LS), update(rawInput={})],
        [call(kind="execute", rawInput={"command": ["/bin/bash", "-lc", "ls"]})],
        [update(kind="execute", rawInput=LS)],
    ],
)
def test_a_command_is_found_wherever_it_comes(updates):
    events, gap = read(*updates, update(status="completed", output="a.py"))

    shell = ne.ToolCall("c", "shell", LS, common_name="shell", command="ls")
    assert (events, gap) == ([shell, ne.ToolResult("c", "a.py")], None)


@pytest.mark.parametrize(
    ("inputs", "commands"),
    [
        ([{"command": "rm x"}, LS], ["rm x", "ls"]),
        ([{}, {"command": "l"}, LS, LS], ["ls"]),
        ([{"command": "rm", "args": ["-r", "a b"]}], ["rm -r 'a b'"]),
    ],
)
def test_no_command_is_lost_to_an_open_call_of_the_same_id_or_to_its_form(inputs, commands):
    events, gap = read(*(call(kind="execute", rawInput=given) for given in inputs))

    assert ([each.command for each in events], gap) == (commands, None)


@pytest.mark.parametrize(
    ("prefix", "common"), [("{server}_", "web.search"), ("mcp__{server}__", "web_search")]
)
def test_a_usual_name_is_a_servers_only_if_the_agent_names_its_tools_so(prefix, common):
    (event,), _ = read(call(title="web_search"), servers=["web"], mcp_prefix=prefix)

    assert event.common_name == common


def test_copilots_own_notes_are_no_part_of_a_message():
    chunks = ("Info: /w/new.py", "Info: ", "done.", "Info: Operation cancelled by user")

    events, _ = read(*map(say, chunks), is_own_note=ne.get_adapter("copilot")._is_own_note)

    assert events == [ne.Message("Info: done.")]


def test_a_call_with_no_input_has_all_its_paths():
    (event,), _ = read(call(kind="read", locations=[{"path": "/a"}, {"path": "/b"}]))

    assert event.input == {"path": "/a", "paths": ["/a", "/b"]}


def test_a_title_stands_for_a_command_but_proves_no_absence_unless_it_is_known_to_be_one():
    updates = [call(title="rm x (Tidy)", kind="execute", status="completed")]

    (guessed, _), gap = read(*updates)
    (known, _), no_gap = read(*updates, command_in=lambda title: title.partition(" (")[0])

    assert (guessed.command, known.command, no_gap) == ("rm x (Tidy)", "rm x", None)
    assert "did not report the command" in gap


@pytest.mark.parametrize(
    ("fields", "name", "common"),
    [
        ({"kind": "read", "title": "agent", "locations": [{"path": "/w/agent"}]}, "read", "read"),
        ({"kind": "edit", "content": diff()}, "write", "write"),
        ({"kind": "edit", "content": diff(oldText="old")}, "edit", "edit"),
        ({"kind": "edit", "_meta": {"toolName": "write_file"}}, "write_file", "write"),
        ({"kind": "search", "title": "grep"}, "grep", "search"),
        ({"kind": "fetch", "rawInput": {"url": "u"}}, "web_fetch", "web_fetch"),
        ({"kind": "fetch", "rawInput": {"query": "q"}}, "web_search", "web_search"),
        ({"kind": "other", "title": "peek"}, "peek", "read"),
        ({"name": "mcp__my-db__find"}, "mcp__my-db__find", "my-db.find"),
        ({"title": "my-db_find", "kind": "other"}, "my-db_find", "my-db.find"),
        ({"title": "my-db-find", "kind": "search"}, "my-db-find", "my-db.find"),
        ({"title": "find (my-db MCP Server)"}, "my-db.find", "my-db.find"),
        ({"title": "my-up", "kind": "execute", "rawInput": {"command": "my-up"}}, "my-up", "shell"),
        ({"title": "mcp__my_db__find"}, "mcp__my_db__find", "my-db.find"),
        ({"title": "read_file", "kind": "read"}, "read_file", "read"),
        ({"title": "Bash", "rawInput": LS}, "Bash", "shell"),
        ({"title": "report_intent", "kind": "a-later-kind"}, "report_intent", None),
    ],
)
def test_calls_get_their_common_names(fields, name, common):
    (event,), gap = read(call(**fields), servers=["my", "my-db", "read"], names={"peek": "read"})

    assert (event.name, event.common_name, gap) == (name, common, None)


@pytest.mark.parametrize(
    "ending",
    [
        {"status": "failed"},
        {"status": "completed", "rawOutput": {"metadata": {"exit": 3}}},
        {"status": "completed", "_meta": {"terminal_exit": {"exit_code": 3}}},
    ],
)
def test_a_command_that_exits_with_an_error_has_failed(ending):
    (_, result), _ = read(call(kind="execute", rawInput=LS), update(**ending))

    assert result.status == "failed"


def test_calls_keep_the_order_in_which_they_began_and_one_with_no_end_is_pending():
    events, _ = read(
        call("a", "first"),
        call("b", "second", status="completed"),
        say("Done."),
        update("a", rawInput={"n": 1}),
        update("b", status="completed"),
        call("b", "third", status="failed"),
    )

    assert events == [
        ne.ToolCall("a", "first", {"n": 1}),
        ne.ToolCall("b", "second"),
        ne.ToolResult("b"),
        ne.Message("Done."),
        ne.ToolCall("b", "third"),
        ne.ToolResult("b", status="failed"),
    ]


@pytest.mark.parametrize(
    ("fields", "loaded"),
    [
        ({"title": "skill", "rawInput": {"name": "tidy"}}, ["tidy"]),
        ({"kind": "read", "locations": [{"path": "/h/.agents/skills/tidy/SKILL.md"}]}, ["tidy"]),
        ({"kind": "execute", "rawInput": {"command": "cat ~/.x/skills/tidy/SKILL.md"}}, ["tidy"]),
        ({"kind": "execute", "rawInput": {"command": "ls ~/.x/skills/tidy/SKILL.md"}}, []),
        ({"title": "skill", "rawInput": {"name": "tidy"}, "status": "failed"}, []),
    ],
)
def test_a_skill_is_loaded_by_its_tool_or_by_a_read_of_its_file(fields, loaded):
    events, _ = read(call(**{"status": "completed", **fields}))

    assert [each.name for each in events if isinstance(each, ne.SkillLoaded)] == loaded


def test_a_subagent_whose_calls_are_not_reported_leaves_a_gap():
    start, end = call("t", "task"), update("t", status="completed")
    inside = {"_meta": {"parentToolCallId": "t"}}

    _, gap = read(start, end)
    events, no_gap = read(start, call(title="grep", **inside), say("Found.", **inside), end)

    assert "subagent" in gap
    assert ([each.parent for each in events], no_gap) == ([None, "t", "t", None], None)


@pytest.mark.parametrize(
    "updates",
    [
        [{"sessionUpdate": "tool_call", "title": "no id"}],
        [{"sessionUpdate": "agent_message_chunk", "content": "not a block"}],
        [{"toolCallId": "c"}],
        [call(title="Doing something")],
        [call(title="Running...")],
        [call(title="do_it", rawInput=LS)],
        [call(title="peek", status="completed"), update(rawInput={"path": "a"})],
        [call(title="peek", status="completed"), update(kind="edit")],
        [call(kind="execute", status="in_progress", rawInput=LS), update(rawInput={"cmd": "rm"})],
        [
            call(kind="execute", status="in_progress", rawInput=LS),
            update(status="completed", rawInput={"command": "ls; rm x"}),
        ],
    ],
)
def test_what_a_check_could_miss_is_a_gap(updates):
    assert read(*updates)[1]


def test_unknown_kinds_and_fields_are_harmless():
    events, gap = read({"sessionUpdate": "later", "x": 1}, say("Hi.", later=[1]))

    assert (events, gap) == ([ne.Message("Hi.")], None)


def test_compactions_and_warnings_are_events():
    events, _ = read(
        {"sessionUpdate": "compaction_update", "compactionId": "1", "status": "in_progress"},
        {"sessionUpdate": "compaction_update", "compactionId": "1", "status": "completed"},
        {"sessionUpdate": "notice", "severity": "info", "title": "A tip"},
        {"sessionUpdate": "notice", "severity": "error", "title": "Slow", "description": "Wait"},
    )

    assert events == [ne.Compaction(), ne.ErrorReported("Slow: Wait")]

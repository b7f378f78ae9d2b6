"""Seeded damage to an agent's updates. What cannot be read is a gap, and never a crash."""

import niceeval_core as ne
from niceeval_adapter_acp.tools import Tools
from niceeval_adapter_acp.transcript import Transcript
from support.acp_plays import call, say, update
from support.fuzzing import dice, in_pieces, spoilt

TEXT = "día 日本 🙂"
INSIDE = {"_meta": {"parentToolCallId": "task"}}
DIFF = {"type": "diff", "path": "/w/a.py", "oldText": "a", "newText": "b"}
TERMINAL = {"terminal_output_delta": {"data": "x"}, "terminal_exit": {"exit_code": 3}}
UPDATES = [
    say("Hm.", "agent_thought_chunk", messageId="1"),
    call("shell", kind="execute", rawInput={"command": ["/bin/bash", "-lc", "rm a"]}),
    update("shell", status="in_progress", _meta=TERMINAL),
    update("shell", "gone", status="completed", rawOutput={"metadata": {"exit": 0}}),
    call("edit", kind="edit", content=[DIFF], _meta={"toolName": "write_file"}, status="failed"),
    call("read", kind="read", locations=[{"path": "/h/.agents/skills/tidy/SKILL.md"}]),
    update("read", "Sort.", status="completed"),
    call("skill", "skill", rawInput={"name": "tidy"}, status="completed"),
    call("mcp", "mcp__db__find", rawInput={"query": "q"}, status="completed"),
    call("task", "task"),
    call("inner", "grep", status="completed", **INSIDE),
    update("task", status="completed"),
    {"sessionUpdate": "notice", "severity": "error", "title": "Slow", "description": "Wait"},
    {"sessionUpdate": "compaction_update", "compactionId": "1", "status": "completed"},
]


def read(updates):
    transcript, events = Transcript(Tools(servers=["db"])), []
    for each in updates:
        transcript.read(each)
        events += transcript.events()
    transcript.end_prompt()
    return [*events, *transcript.events(is_last=True)], transcript.gap


def test_a_message_in_any_chunks_gives_the_same_events():
    expected = read([*UPDATES, say(TEXT)])
    assert (expected[0][-1], expected[1]) == (ne.Message(TEXT), None)

    for rng in dice(20):
        assert read([*UPDATES, *map(say, in_pieces(TEXT, rng))]) == expected


def test_no_damage_crashes_it_and_a_command_that_is_lost_leaves_a_gap_or_its_call():
    for rng in dice(200):
        updates = [spoilt(each, rng) for each in UPDATES]
        updates = [each for each in updates if isinstance(each, dict)]
        updates += rng.choices(UPDATES, k=rng.randint(0, 2))

        events, gap = read(updates)

        calls = [each.id for each in events if isinstance(each, ne.ToolCall)]
        assert {each.id for each in events if isinstance(each, ne.ToolResult)} <= set(calls)
        about_it = [each for each in updates if each.get("toolCallId") == "shell"]
        if any(each.get("sessionUpdate") == "tool_call" for each in about_it):
            assert gap or "shell" in calls

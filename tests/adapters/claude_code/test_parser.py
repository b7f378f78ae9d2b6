"""The captures are shortened output of Claude Code 2.1.358 against a scripted model.

In them, reply n reports 100n input tokens, 1000n cache reads, 10n cache writes and 20n output.
"""

import json
import random
from pathlib import Path

import pytest
import trio.testing

import niceeval_core as ne
from niceeval_adapter_claude_code.parser import Parser
from niceeval_adapter_claude_code.usage import Meter
from niceeval_core.extend import read_lines

CAPTURES = Path(__file__).with_name("captures")
# The status, the input and output tokens, and a letter for each event.
LETTERS = {
    "message": "m",
    "thinking": "t",
    "tool_call": "c",
    "tool_result": "r",
    "skill_loaded": "s",
    "context_injected": "i",
    "error_reported": "e",
}
EXPECTED = {
    "background-subagent": ("completed", 900, 180, "crmcrmm"),
    "cut-abort": ("failed", 200, 12, "me"),
    "cut-eof": ("failed", 200, 12, "me"),
    "cut-error": ("failed", 0, 0, "e"),
    "cut-then-ok": ("completed", 300, 46, "m"),
    "edit": ("completed", 1000, 200, "crcrcrm"),
    "fail-after-tool": ("failed", 100, 20, "cre"),
    **{f"http-{n}": ("failed", 0, 0, "e") for n in (400, 401, 429, 500, 529, "529-default")},
    "max-turns": ("stopped", 100, 20, "cr"),
    "mcp": ("completed", 600, 120, "crcrm"),
    "output-limit": ("stopped", 1000, 200, "mimimime"),
    "permission-denied": ("completed", 300, 60, "mcrm"),
    "plain": ("completed", 100, 20, "m"),
    "plugin": ("completed", 300, 60, "crsim"),
    "prompt-too-long": ("stopped", 0, 0, "e"),
    "resume-after-failure-turn1": ("failed", 100, 20, "cre"),
    "resume-after-failure-turn2": ("completed", 300, 60, "m"),
    "resume-turn1": ("completed", 300, 60, "crm"),
    "resume-turn2": ("completed", 300, 60, "m"),
    "resume-unknown": ("failed", 0, 0, ""),
    "retry-then-ok": ("completed", 200, 40, "m"),
    "shell": ("completed", 300, 60, "mcrm"),
    "sigint": ("failed", 100, 20, "cr"),
    "sigterm": (None, 0, 0, "cr"),
    "skill": ("completed", 300, 60, "crsim"),
    "skill-slash": ("completed", 100, 20, "m"),
    "subagent": ("completed", 1000, 200, "ccrrm"),
    "thinking": ("completed", 100, 20, "tm"),
    "tool-fail": ("completed", 600, 120, "crcrm"),
}


def lines(name):
    return (CAPTURES / f"{name}.jsonl").read_bytes().split(b"\n")[:-1]


class Parsed:
    def __init__(self, source, meter=None):
        self.meter = meter or Meter({})
        self.parser = Parser(self.meter)
        source = lines(source) if isinstance(source, str) else source
        self.items = [item for line in source for item in self.parser.feed(line)]
        self.turn = self.parser.turn()

    def of(self, kind):
        return [item for item in self.items if isinstance(item, kind)]


@pytest.mark.parametrize("name", sorted(path.stem for path in CAPTURES.iterdir()))
def test_each_capture_has_its_status_and_events_and_counts_each_token_once(name):
    parsed = Parsed(name)
    tokens = sum(usage.input_tokens for usage in parsed.of(ne.Usage))
    output = sum(usage.output_tokens for usage in parsed.of(ne.Usage))
    events = "".join(LETTERS[item.type] for item in parsed.items if hasattr(item, "type"))
    assert (parsed.turn and parsed.turn.status, tokens, output, events) == EXPECTED[name]
    assert sum(usage.cache_read_tokens for usage in parsed.of(ne.Usage)) == 10 * tokens


def test_an_api_error_labelled_a_success_is_a_failure_and_never_the_reply():
    parsed = Parsed("fail-after-tool")
    assert parsed.turn.error.startswith("HTTP ")
    assert "API Error" not in parsed.turn.message
    assert not any("API Error" in message.text for message in parsed.of(ne.Message))
    assert len(parsed.of(ne.ErrorReported)) == len(parsed.of(ne.ToolCall)) == 1


def test_tools_get_their_common_names():
    assert {call.common_name for call in Parsed("edit").of(ne.ToolCall)} == {
        "read",
        "edit",
        "write",
    }
    assert "calc.add" in [call.common_name for call in Parsed("mcp").of(ne.ToolCall)]
    [call] = Parsed("max-turns").of(ne.ToolCall)
    assert (call.name, call.common_name, call.command) == ("Bash", "shell", "echo 1")


def test_a_script_that_the_monitor_tool_runs_is_a_shell_command():
    use = {"type": "tool_use", "id": "a", "name": "Monitor", "input": {"command": "rm -rf x"}}
    [call] = Parser(Meter({})).feed(
        json.dumps({"type": "assistant", "message": {"content": [use]}})
    )
    assert (call.common_name, call.command) == ("shell", "rm -rf x")


def test_a_denied_call_is_rejected_and_one_that_went_wrong_is_failed():
    assert [r.status for r in Parsed("permission-denied").of(ne.ToolResult)] == ["rejected"]
    assert {r.status for r in Parsed("tool-fail").of(ne.ToolResult)} == {"failed"}


def test_a_skill_is_loaded_only_if_its_call_worked_and_its_body_is_no_message():
    parsed = Parsed("skill")
    assert parsed.of(ne.SkillLoaded) == [ne.SkillLoaded("greet")]
    assert parsed.of(ne.Message) == [ne.Message("Ahoy.")]
    assert "Always greet" in parsed.of(ne.ContextInjected)[0].text
    broken = [
        line.replace(b'"tool_result",', b'"tool_result","is_error":true,')
        for line in lines("skill")
    ]
    assert Parsed(broken).of(ne.SkillLoaded) == []


def test_what_a_subagent_does_names_its_parent_and_is_not_the_reply():
    parsed = Parsed("background-subagent")
    outer, inner = parsed.of(ne.ToolCall)
    assert (outer.kind, inner.parent) == ("subagent", outer.id)
    assert ne.Message("sub done", parent=outer.id) in parsed.items
    assert parsed.turn.message == "final"


def test_a_result_does_not_finish_the_turn_while_work_goes_on_in_the_background():
    started = b'{"type":"system","subtype":"task_started","task_id":"t"}'
    ended = b'{"type":"system","subtype":"task_notification","task_id":"t"}'
    assert not Parsed([started, *lines("thinking")]).parser.finished
    assert Parsed([started, ended, *lines("thinking")]).parser.finished
    assert Parsed([*lines("thinking"), lines("thinking")[0]]).turn is None


def test_without_a_figure_for_the_turn_it_is_the_difference_of_the_totals():
    meter = Meter({})
    for name in ("resume-turn1", "resume-turn2"):
        older = [line.replace(b"model_usage_since", b"other") for line in lines(name)]
        [usage] = Parsed(older, meter).of(ne.Usage)
        assert (usage.input_tokens, usage.output_tokens) == (300, 60)


def test_a_price_that_the_cli_made_up_is_not_reported():
    assert Parsed("skill").of(ne.Usage)[0].cost_usd == 0.0028125
    guessed = [line.replace(b'"list"', b'"unknown"') for line in lines("skill")]
    assert Parsed(guessed).of(ne.Usage)[0].cost_usd is None


def test_output_that_ends_early_keeps_the_input_of_each_message_once():
    unsettled = Parsed(lines("permission-denied")[:-1]).meter.unsettled()
    assert [(u.input_tokens, u.output_tokens) for u in unsettled] == [(100, None), (200, None)]


def test_a_broken_line_or_a_cut_stream_is_a_gap_and_plain_noise_is_not():
    assert Parsed([b"warning: hello", b"", *lines("skill")]).parser.gap is None
    assert Parsed([lines("skill")[1][:40], *lines("skill")]).parser.gap
    assert Parsed("cut-abort").parser.gap


def places(value):
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in inner:
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


WRONG = [None, False, True, -1, 0.5, 1e999, 10**400, "", "x", [], [1], [{}], {}]
UNKNOWN = [b'{"type":"new"}', b'{"type":"system","subtype":[]}', b"[]", b"\xff{", b"[" * 9000]


def damaged(name, dice):
    records = [json.loads(line) for line in lines(name)]
    if dice.random() < 0.7:
        holder, key = dice.choice(list(places(records)))
        holder[key] = dice.choice(WRONG)
    found = [json.dumps(record).encode() for record in records]
    at = dice.randrange(len(found))
    if dice.random() < 0.3:
        found[at] = found[at][: dice.randrange(len(found[at]))]
    if dice.random() < 0.3:
        found.insert(at, dice.choice(UNKNOWN))
    return found[:at] if dice.random() < 0.1 else found


@pytest.mark.parametrize("name", EXPECTED)
def test_damaged_output_never_crashes_or_makes_a_success(name):
    for seed in range(150):
        parsed = Parsed(damaged(name, random.Random(seed)))
        if EXPECTED[name][0] != "completed":
            assert parsed.turn is None or parsed.turn.status != "completed", seed


@pytest.mark.parametrize("name", EXPECTED)
async def test_how_the_output_is_chunked_changes_nothing(name):
    dice, whole = random.Random(name), trio.testing.MemoryReceiveStream()
    whole.put_data(b"\n".join(lines(name)))
    whole.put_eof()

    class Chunks:
        async def receive_some(self):
            return await whole.receive_some(dice.choice([1, 2, 7, 100, 1000]))

    parsed = Parsed([line async for line in read_lines(Chunks())])
    assert (parsed.items, parsed.turn) == (Parsed(name).items, Parsed(name).turn)

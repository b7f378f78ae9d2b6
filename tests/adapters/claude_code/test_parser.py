"""The captures are shortened output of Claude Code 2.1.358 against a scripted model.

In them, reply n reports 100n input tokens, 1000n cache reads, 10n cache writes and 20n output.
"""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import niceeval_core as ne
from niceeval_adapter_claude_code.parser import Parser
from niceeval_adapter_claude_code.usage import Meter

CAPTURES = Path(__file__).with_name("captures")
EXPECTED = {
    "background-subagent": ("completed", 900),
    "cut-abort": ("failed", 200),
    "cut-then-ok": ("completed", 300),
    "edit": ("completed", 1000),
    "fail-after-tool": ("failed", 100),
    "http-401": ("failed", 0),
    "http-429": ("failed", 0),
    "max-turns": ("stopped", 100),
    "mcp": ("completed", 600),
    "output-limit": ("stopped", 1000),
    "permission-denied": ("completed", 300),
    "prompt-too-long": ("stopped", 0),
    "resume-turn1": ("completed", 300),
    "resume-turn2": ("completed", 300),
    "resume-unknown": ("failed", 0),
    "sigint": ("failed", 100),
    "sigterm": (None, 0),
    "skill": ("completed", 300),
    "subagent": ("completed", 1000),
    "thinking": ("completed", 100),
    "tool-fail": ("completed", 600),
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
def test_each_capture_has_its_status_and_counts_each_token_once(name):
    parsed = Parsed(name)
    tokens = sum(usage.input_tokens for usage in parsed.of(ne.Usage))
    assert (parsed.turn and parsed.turn.status, tokens) == EXPECTED[name]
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


@pytest.mark.parametrize("name", EXPECTED)
@given(st.data())
def test_a_field_of_the_wrong_type_never_crashes_or_makes_a_success(name, data):
    records = [json.loads(line) for line in lines(name)]
    holder, key = data.draw(st.sampled_from(list(places(records))))
    holder[key] = data.draw(st.sampled_from([None, False, True, -1, 1e999, "", "x", [], [1], {}]))
    turn = Parsed([json.dumps(record) for record in records]).turn
    if EXPECTED[name][0] != "completed":
        assert turn is None or turn.status != "completed"

"""The parser on tapes of bub 0.5.1, whose scripted step n used 100n, 1000n and 20n tokens."""

import csv
import json
import random
from pathlib import Path

import pytest
import trio.testing

import niceeval_core as ne
from niceeval_adapter_bub import Bub
from niceeval_adapter_bub.parser import Parser
from niceeval_core.extend import read_lines
from niceeval_core.model.usage import total_usage

CAPTURES = Path(__file__).with_name("captures")
with (CAPTURES / "index.tsv").open() as index:
    ENDINGS = {
        name: (int(code.split()[-1]), stderr)
        for name, code, _capture, stderr in list(csv.reader(index, delimiter="\t"))[1:]
    }
SHELL = "shell completed"
# The events, the status, and the steps whose usage is on the tape.
EXPECTED = {
    "anthropic": (f"message {SHELL} message", "completed", [1, 2]),
    "comma-prompt": ("", "failed", []),
    "cut-abort": ("error_reported", "failed", []),
    "cut-eof": ("message", "failed", []),
    "cut-error": ("error_reported", "failed", []),
    "edit": (
        "read completed edit completed write completed edit failed message",
        "completed",
        [1, 2, 3, 4, 5],
    ),
    "fail-after-tool": (f"{SHELL} error_reported", "failed", [1]),
    **{f"http-{code}": ("error_reported", "failed", []) for code in (400, 401, 429, 500, 529)},
    "max-steps": (SHELL, "stopped", [1]),
    "mcp": ("mcp_calc_add completed mcp_calc_boom failed message", "completed", [1, 2, 3]),
    "mcp-unconnected": ("mcp_calc_add failed mcp_calc_boom failed message", "completed", [1, 2, 3]),
    "plain": ("message", "completed", [1]),
    "resume-turn1": (f"{SHELL} message", "completed", [1, 2]),
    "resume-turn2": ("message", "completed", [3]),
    "resume-after-failure-turn1": (f"{SHELL} error_reported", "failed", [1]),
    "resume-after-failure-turn2": ("message", "completed", [3]),
    "shell": (f"message {SHELL} message", "completed", [1, 2]),
    "sigint": (SHELL, "failed", [1]),
    "sigterm": ("", "failed", []),
    "skill": ("skill completed skill_loaded message", "completed", [1, 2]),
    "skill-mention": ("message", "completed", [1]),
    "subagent": ("subagent completed message", "completed", [1, 4]),
    "thinking": ("message", "completed", [1]),
    "tool-fail": ("shell failed no_such_tool failed message", "completed", [1, 2, 3]),
}


def tape(name):
    """The lines that the turn added."""
    if name == "sigterm":
        return []
    lines = (CAPTURES / f"{name}.jsonl").read_bytes().splitlines()
    return lines[len(tape(name[:-1] + "1")) :] if name.endswith("turn2") else lines


def entry(kind, parent=None, **payload):
    return json.dumps({"kind": kind, "payload": payload, "parent": parent}, ensure_ascii=False)


def event(name, **data):
    return entry("event", name=name, data=data)


def parse(lines):
    parser = Parser()
    return parser, [item for line in lines for item in parser.feed(line)]


def of(kind, items):
    return [item for item in items if isinstance(item, kind)]


def word(item):
    if isinstance(item, ne.ToolCall):
        return item.common_name or item.name
    return item.status if isinstance(item, ne.ToolResult) else item.type


@pytest.mark.parametrize("name", ENDINGS)
def test_a_capture_gives_its_events_status_and_usage(name):
    events, status, steps = EXPECTED[name]

    parser, items = parse(tape(name))

    assert [word(item) for item in items if not isinstance(item, ne.Usage)] == events.split()
    assert parser.turn(*ENDINGS[name]).status == status
    usage, n = total_usage(of(ne.Usage, items)), sum(steps)
    tokens = (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens)
    assert tokens == ((100 * n, 1000 * n, 20 * n) if steps else (None, None, None))
    assert usage.cache_write_tokens == (10 * n if name == "anthropic" else None)
    assert usage.reasoning_tokens == (5 * n if steps and name != "anthropic" else None)
    assert (parser.gap is not None) == (name == "subagent")
    assert parser.usage_is_partial == (name in ("subagent", "cut-eof"))


def test_a_failed_command_keeps_its_script_and_its_output():
    parser, (call, result, *_rest) = parse(tape("tool-fail"))

    assert call.command == "echo partial; echo oops >&2; exit 3"
    assert result.id == call.id
    assert "exited with code 3" in result.output
    assert parser.turn(0).message == "Done."


def test_a_skill_named_in_the_prompt_is_loaded():
    _parser, items = parse([entry("ready", skills={"greet": "", "x": ""}), *tape("skill-mention")])

    assert of(ne.SkillLoaded, items) == [ne.SkillLoaded("greet")]


def test_a_skill_that_does_not_exist_is_not_loaded():
    call = {"id": "c", "function": {"name": "skill", "arguments": '{"name": "absent"}'}}
    lines = [entry("tool_call", calls=[call]), entry("tool_result", results=["(no such skill)"])]

    assert [word(item) for item in parse(lines)[1]] == ["skill", "failed"]


@pytest.mark.parametrize(
    ("reason", "status"), [("stop", "completed"), ("length", "stopped"), (None, "failed")]
)
def test_the_finish_reason_decides_where_a_server_gives_no_usage(reason, status):
    parser, _items = parse([event("run", finish_reason=reason), event("loop.step", status="ok")])

    assert parser.turn(0).status == status


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ("Error code: 400 - This model's maximum context length is 8192 tokens", "stopped"),
        ("Error code: 429 - too many tokens for the maximum context tier", "failed"),
        ("[invalid_input] Expected a function tool call with JSON object arguments.", "stopped"),
    ],
)
def test_only_a_limit_of_the_agents_own_stops_a_turn(error, status):
    assert parse([event("loop.step", status="error", error=error)])[0].turn(1).status == status


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("http-400", None),
        ("http-401", ne.FailureClass(reason="authentication", scope="experiment")),
        ("http-429", ne.FailureClass(retryable=True, reason="rate_limit")),
        ("http-500", ne.FailureClass(retryable=True, reason="server_error")),
        ("http-529", ne.FailureClass(retryable=True, reason="overloaded")),
        ("cut-error", ne.FailureClass(retryable=True, reason="overloaded")),
        ("cut-abort", ne.FailureClass(retryable=True, reason="connection")),
    ],
)
def test_a_failed_request_is_classified(name, expected):
    turn = parse(tape(name))[0].turn(*ENDINGS[name])

    assert Bub().classify(ne.Failure(text=turn.error, phase="agent.run")) == expected
    assert Bub().classify(ne.Failure(text=turn.error, phase="agent.run", turn=turn)) == expected
    if name.startswith("http-"):
        assert turn.http_status == int(name.removeprefix("http-"))


async def chunked(data, sizes):
    stream, start = trio.testing.MemoryReceiveStream(), 0

    async def next_chunk():
        nonlocal start
        end = start + sizes()
        stream.put_data(data[start:end]) if start < len(data) else stream.put_eof()
        start = end

    stream.receive_some_hook = next_chunk
    return [line async for line in read_lines(stream)]


async def test_a_huge_line_with_unicode_line_breaks_is_one_event():
    text = "a\u2028b\x85" * 800_000
    data = entry("message", role="assistant", content=text).encode() + b"\n"

    assert parse(await chunked(data, lambda: 65_521))[1] == [ne.Message(text)]


@pytest.mark.parametrize("name", ENDINGS)
async def test_chunking_and_unknown_entries_change_nothing(name):
    rng = random.Random(name)
    lines = tape(name)
    for unknown in (entry("novel", content="x"), event("novel", status="ok")):
        lines.insert(rng.randint(0, len(lines)), unknown.encode())

    parser, items = parse(await chunked(b"\n".join(lines), lambda: rng.randint(1, 300)))

    plain, plain_items = parse(tape(name))
    assert (items, parser.gap) == (plain_items, plain.gap)
    assert parser.turn(*ENDINGS[name]) == plain.turn(*ENDINGS[name])


def with_a_wrong_type(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = with_a_wrong_type(value[key], rng)
        return value
    wrong = [None, True, -1, 1.5, float("nan"), "x", [], [[]], {}, {"x": []}]
    return rng.choice([each for each in wrong if type(each) is not type(value)])


def damaged(line, rng):
    harm = rng.random()
    if harm < 0.1:
        return line[: rng.randrange(len(line))]
    if harm < 0.4:
        return json.dumps(with_a_wrong_type(json.loads(line), rng))
    return b"\xff" + b"[" * 5000 if harm < 0.42 else line


@pytest.mark.parametrize("name", ENDINGS)
def test_damage_never_crashes_and_never_turns_a_failure_into_a_success(name):
    rng = random.Random(name)
    ready = entry("ready", skills={"greet": ""}, tools={"mcp_calc_add": "calc.add"})
    lines = [ready, entry("thinking", "call", content="Hm."), *tape(name), entry("end")]
    for _round in range(150):
        kept = lines if rng.random() < 0.7 else lines[: rng.randrange(len(lines))]

        parser, _items = parse([damaged(line, rng) for line in kept])

        # Even an exit code of 0 must not rescue it.
        statuses = {parser.turn(*ENDINGS[name]).status, parser.turn(0).status}
        assert EXPECTED[name][1] == "completed" or "completed" not in statuses

"""The parsers, on output that the real Codex gave against a scripted model."""

import json
import random
from pathlib import Path

import pytest
import trio.testing

import niceeval_core as ne
from niceeval_adapter_codex import Codex
from niceeval_adapter_codex.app_server import Client
from niceeval_adapter_codex.failures import classify
from niceeval_adapter_codex.parser import Parser
from niceeval_adapter_codex.rollouts import Rollout
from niceeval_adapter_codex.usage import usage_of
from niceeval_core.extend import read_lines

CAPTURES = Path(__file__).with_name("captures")
# The events; the status; and the sum of the step numbers that the running total covers.
EXPECTED = {
    "code-mode": ("shell ok edit ok calc.add ok said", "completed", 6),
    "cut-abort": ("error error", "failed", None),
    "cut-eof": ("error error", "failed", None),
    "cut-error": ("error", "failed", None),
    "cut-then-ok": ("error said", "completed", 2),
    "edit": ("edit ok said", "completed", 6),
    "fail-after-tool": ("shell ok error error", "failed", None),
    "http-400": ("error", "failed", None),
    "http-401": ("error error", "failed", None),
    "http-429": ("error", "failed", None),
    "http-500": ("error error", "failed", None),
    "http-529": ("error error", "failed", None),
    "long-command": ("shell said", "completed", 3),
    "mcp": ("calc.add ok calc.boom failed said", "completed", 6),
    "no-server": ("error error error error", None, None),
    "plain": ("said", "completed", 1),
    "resume-after-failure-turn1": ("shell ok error", "failed", None),
    "resume-after-failure-turn2": ("said", "completed", 4),
    "resume-turn1": ("shell ok said", "completed", 3),
    "resume-turn2": ("said", "completed", 6),
    "retry-after": ("error said", "completed", 2),
    "retry-then-ok": ("said", "completed", 2),
    "shell": ("said shell ok said", "completed", 3),
    "sigint": ("shell", None, None),
    "sigterm": ("shell", None, None),
    "skill": ("shell ok greet said", "completed", 3),
    "skill-mention": ("said", "completed", 1),
    "thinking": ("thought said", "completed", 1),
    "tool-fail": ("shell failed said", "completed", 6),
    "unknown-model": ("error edit ok said", "completed", 3),
    "web-search": ("web_search ok said", "completed", 1),
}
JUNK = [None, True, -1, 1.5, 10**30, "", "x", [], [None], [[]], {}, {"type": []}]


def lines_of(name):
    return (CAPTURES / f"{name}.jsonl").read_bytes().split(b"\n")[:-1]


def parse(lines, parser=None):
    parser = parser or Parser()
    return parser, [event for line in lines for event in parser.feed(line)]


def word(event):
    match event:
        case ne.ToolCall():
            return event.common_name
        case ne.ToolResult():
            return event.status.replace("completed", "ok")
        case ne.SkillLoaded():
            return event.name
    return {ne.Message: "said", ne.Thinking: "thought", ne.ErrorReported: "error"}[type(event)]


def shell_events(command):
    item = {"type": "command_execution", "command": command, "status": "completed"}
    return Parser().feed(json.dumps({"type": "item.completed", "item": item}))


@pytest.mark.parametrize("name", sorted(path.stem for path in CAPTURES.glob("*.jsonl")))
def test_a_capture_has_the_right_events_status_and_usage(name):
    words, status, n = EXPECTED[name]
    parser, events = parse(lines_of(name))

    assert " ".join(map(word, events)) == words
    assert (parser.turn and parser.turn.status) == status
    assert parser.thread_id
    assert parser.gap is None
    if n is None:
        assert usage_of(parser.totals) == ne.Usage()
        return
    assert parser.turn.message == events[-1].text
    assert usage_of(parser.totals) == ne.Usage(
        input_tokens=100 * n,
        cache_read_tokens=1000 * n,
        cache_write_tokens=0,
        output_tokens=20 * n,
        reasoning_tokens=5 * n,
    )


@pytest.mark.parametrize(
    ("name", "reason", "retryable", "scope"),
    [
        ("http-401", "authentication", False, "experiment"),
        ("http-429", "rate_limit", True, "attempt"),
        ("http-500", "server_error", True, "attempt"),
        ("http-529", "overloaded", True, "attempt"),
        ("cut-error", "overloaded", True, "attempt"),
        ("http-400", None, None, None),
        ("cut-eof", None, None, None),
    ],
)
def test_a_failure_is_classified_by_its_wording(name, reason, retryable, scope):
    found = classify(ne.Failure(text=parse(lines_of(name))[0].turn.error, phase="agent.run"))
    assert found == (reason and ne.FailureClass(reason=reason, retryable=retryable, scope=scope))


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("/bin/bash -lc ls", "ls"),
        ("/bin/bash -lc 'rm -rf a && ls'", "rm -rf a && ls"),
        (r"""/bin/zsh -c "echo 'a' \"b\" "'$HOME'""", """echo 'a' "b" $HOME"""),
        (["/bin/bash", "-lc", "echo 'a'"], "echo 'a'"),
        ("/bin/bash -lc 'cut", "/bin/bash -lc 'cut"),
    ],
)
def test_a_command_is_the_script_without_its_wrapper(command, script):
    assert shell_events(command)[0].command == script


@pytest.mark.parametrize(
    ("script", "skills"),
    [
        ("cd x && sed -n 1,99p .agents/skills/a/SKILL.md", ["a"]),
        ("cat /h/.codex/plugins/cache/mk/demo/1.0.0/skills/wave/SKILL.md", ["demo:wave"]),
        ("ls .agents/skills/a/SKILL.md", []),
        ("cat notes > .agents/skills/a/SKILL.md", []),
    ],
)
def test_only_reading_a_skill_loads_it(script, skills):
    assert [event.name for event in shell_events(script)[2:]] == skills


def spoil(value, rng):
    if rng.random() < 0.12:
        return rng.choice(JUNK)
    if isinstance(value, dict):
        return {key: spoil(inner, rng) for key, inner in value.items() if rng.random() > 0.04}
    return [spoil(inner, rng) for inner in value] if isinstance(value, list) else value


def spoilt(lines, rng):
    for line in lines:
        roll = rng.random()
        if roll < 0.1:
            yield line[: rng.randrange(len(line))]
        elif roll < 0.5:
            yield json.dumps(spoil(json.loads(line), rng)).encode()
        elif roll < 0.95:
            yield line
        if rng.random() < 0.1:
            yield rng.choice([b'{"type": "new", "method": "new"}', b"\xff", b"[" * 5000, b"7"])


@pytest.mark.parametrize("name", EXPECTED)
def test_spoilt_output_never_crashes_the_parser_or_turns_a_failure_into_a_success(name):
    rng = random.Random(name)
    for _ in range(100):
        parser, _events = parse(spoilt(lines_of(name), rng))
        usage_of(parser.totals)
        if parser.turn and parser.turn.status != "failed":
            assert parser.turn.status == EXPECTED[name][1]


async def test_chunking_changes_nothing():
    rng = random.Random(0)
    for name in EXPECTED:
        stream = trio.testing.MemoryReceiveStream()
        stream.put_data((CAPTURES / f"{name}.jsonl").read_bytes())
        stream.put_eof()
        receive = stream.receive_some
        stream.receive_some = lambda receive=receive: receive(rng.randint(1, 40))
        assert parse([line async for line in read_lines(stream)])[1] == parse(lines_of(name))[1]


@pytest.mark.parametrize("ending", ["completed", "failed"])
def test_spoilt_app_server_output_never_crashes_the_client_or_hides_a_failure(ending):
    rng = random.Random(ending)
    *lines, last = lines_of("app-server/approvals")
    lines.append(last.replace(b'"status":"completed"', f'"status":"{ending}"'.encode()))
    statuses = set()
    for _ in range(150):
        client = Client()
        client.begin("go")
        for line in spoilt(lines, rng):
            events = client.feed(line)
            statuses.add(client.turn and client.turn.status)
            if asked := [event.id for event in events if isinstance(event, ne.InputRequested)]:
                client.answer(dict.fromkeys(asked, rng.choice(["allow", "deny", "{}"])))
    assert ("completed" in statuses) == (ending == "completed")
    assert "waiting" in statuses


def test_a_rollout_gives_the_same_in_any_pieces_and_survives_being_spoilt():
    rng = random.Random(0)
    lines = lines_of("rollouts/subagent")
    root, data = json.loads(lines[0])["payload"]["session_id"], b"\n".join(lines) + b"\n"
    seen = set()
    whole = list(Rollout(root, {}, seen).feed(data))
    assert sum(item.requests for item in whole if isinstance(item, ne.Usage)) == 2
    assert not any(isinstance(item, ne.Usage) for item in Rollout(root, {}, seen).feed(data))
    assert not list(Rollout("another session", {}, set()).feed(data))
    for _ in range(100):
        rollout, ends = Rollout(root, {}, set()), sorted(rng.sample(range(len(data)), 9))
        pieces = (rollout.feed(data[rollout.bytes_read : end]) for end in [*ends, None])
        assert [item for piece in pieces for item in piece] == whole
        list(Rollout(root, {}, set()).feed(b"\n".join(spoilt(lines, rng))))


@pytest.mark.parametrize(
    "text",
    ["unexpected status 402 Payment Required: pay", "stream error: project_spend_limit_exceeded"],
)
def test_an_account_with_no_money_halts_the_experiment(text):
    found = classify(ne.Failure(text=text, phase="agent.run"))
    assert (found.reason, found.scope) == ("quota", "experiment")


def test_the_version_that_would_be_installed_is_in_the_identity():
    assert Codex().identity()["default_version"] == Codex.install_from["default_version"]
    for chosen in ({"version": "0.1.0"}, {"executable": "/bin/codex"}):
        assert "default_version" not in Codex(**chosen).identity()

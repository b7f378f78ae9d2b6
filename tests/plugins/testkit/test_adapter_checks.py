import contextlib
import functools
import json
import os
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import attrs
import pytest
import trio

import niceeval_core as ne
from niceeval_core.extend import Capabilities
from niceeval_testkit import ADAPTER_CHECKS, Call, ContractError
from niceeval_testkit.adapter_checks import tools

CHECKS = {check.name: check for check in ADAPTER_CHECKS}


def shell(script):
    return Call("sh", {"script": script})


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    assert list(tmp_path.glob("niceeval-*/*")) == []


def post(url, messages):
    body = json.dumps({"model": "scripted", "messages": messages, "stream": False}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"{url}/v1/chat/completions", body) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            raise RuntimeError(error.read().decode()) from None


class StandIn:
    """A small agent with a shell, which keeps every promise but for its one `fault`."""

    name = "stand-in"
    capabilities = Capabilities(needs_sandbox=True, reports_tools=True)

    def __init__(self, url, key, skills=(), fault=None):
        self.url, self.key, self.skills, self.fault = url, key, skills, fault
        self.turns = 0

    def identity(self):
        leaks = {"url": self.url, "key": self.key, "object": self, "turns": self.turns}
        return {"setting": leaks.get(str(self.fault).removeprefix("identity holds "))}

    def secrets(self):
        return [] if self.fault == "keeps no secrets" else [self.key]

    @contextlib.asynccontextmanager
    async def open(self, sandbox, ctx):
        files = [Path(folder, "SKILL.md") for folder in self.skills]
        for file in files:
            if not file.exists() and self.fault != "ignores skills":
                raise ne.ConfigError(where=file, cause="it does not exist", fix="correct the path")
        if self.fault == "reads the home":
            files.append(Path(os.environ["HOME"], "AGENTS.md"))
        if self.fault == "litters":
            await sandbox.write_text(".stand-in/config", "")
        system = "" if self.fault == "ignores skills" else "".join(map(Path.read_text, files))
        yield functools.partial(self.send, sandbox, system, {})

    async def send(self, sandbox, system, shared, prompt, ctx):
        self.turns += 1
        self.latest = ctx
        state = {"forgets": {}, "has one session": shared}.get(self.fault, ctx.session.state)
        messages = state.setdefault("messages", [{"role": "system", "content": system}])
        if self.fault == "expands the prompt":
            prompt = prompt.replace("$HOME", "/home")
        messages.append({"role": "user", "content": prompt})
        held = []
        emit = held.append if self.fault == "emits late" else functools.partial(self.emit, ctx)
        while True:
            try:
                answer = await trio.to_thread.run_sync(
                    post, self.url, messages, abandon_on_cancel=True
                )
            except trio.Cancelled:
                with trio.CancelScope(shield=self.fault == "is slow to stop"):
                    await trio.sleep(0.3)
                raise
            except Exception as error:
                return self.failed(error)
            self.account(answer["usage"], state, ctx)
            messages.append(message := answer["choices"][0]["message"])
            for call in message.get("tool_calls", ()):
                result = await self.run(sandbox, call, emit)
                messages.append({"role": "tool", "content": result.stdout})
                if result.exit_code and self.fault == "fails with its tool":
                    return ne.Turn(status="failed", error="a tool failed")
            if "tool_calls" not in message:
                return ne.Turn(self.reply(message["content"], emit), events=held)

    def emit(self, ctx, event):
        (self.latest if self.fault == "crosses events" else ctx).emit(event)

    def failed(self, error):
        if self.fault == "replies with errors":
            return str(error)
        return ne.Turn(status="failed", error="no" if self.fault == "hides why" else str(error))

    def reply(self, text, emit):
        for part in text.splitlines() if self.fault == "splits lines" else [text]:
            emit(ne.Message(part))
        if self.fault == "says it twice":
            emit(ne.Message(text))
        return text.encode("ascii", "replace").decode() if self.fault == "is ascii" else text

    def account(self, counts, state, ctx):
        cached = counts["prompt_tokens_details"]["cached_tokens"]
        usage = ne.Usage(
            input_tokens=counts["prompt_tokens"] - cached,
            cache_read_tokens=cached,
            output_tokens=counts["completion_tokens"],
        )
        if self.fault == "counts the cache twice":
            usage = attrs.evolve(usage, input_tokens=counts["prompt_tokens"])
        if self.fault == "reports running totals":
            usage = state["usage"] = state.get("usage", ne.Usage()) + usage
        ctx.add_usage(usage)

    async def run(self, sandbox, call, emit):
        script = json.loads(call["function"]["arguments"])["script"]
        id = "same" if self.fault == "reuses ids" else call["id"]
        emit(ne.ToolCall(id, "sh", common_name="shell", command=script))
        if self.fault == "leaves processes":
            await trio.to_thread.run_sync(
                subprocess.call, ["sh", "-c", script], abandon_on_cancel=True
            )
        result = await sandbox.shell(script)
        failed = result.exit_code and self.fault != "hides failed tools"
        if self.fault != "drops results":
            emit(ne.ToolResult(id, result.stdout, "failed" if failed else "completed"))
        return result


FAULTS = [
    ("is ascii", "the_reply_is", "the reply: expected"),
    ("says it twice", "the_reply_is", "one message was reported as"),
    ("expands the prompt", "a_long_and_awkward", "no request held the prompt"),
    ("splits lines", "a_huge_reply", "4 other messages"),
    ("forgets", "a_later_turn", "not shown the first turn"),
    ("has one session", "sessions_are_separate", "the turn is failed|two sessions"),
    ("crosses events", "concurrent_attempts", "another's events"),
    ("counts the cache twice", "each_turn_reports", "total_tokens of turn 1"),
    ("reports running totals", "each_turn_reports", "total_tokens of turn 1"),
    ("reuses ids", "each_tool_call", "different ids"),
    ("drops results", "each_tool_call", "the results' ids"),
    ("fails with its tool", "a_command_that_fails", "the turn is failed"),
    ("hides failed tools", "a_command_that_fails", "the results"),
    ("emits late", "events_are_emitted", "no call and result were emitted"),
    ("is slow to stop", "a_turn_that_waits", "to stop"),
    ("leaves processes", "cancelling_a_turn", "lived on"),
    ("replies with errors", "a_refused_request", "the turn's status"),
    ("hides why", "a_refused_request", "not in the error"),
    ("replies with errors", "a_rate_limit", "the turn's status"),
    ("replies with errors", "a_dropped_connection", "the turn's status"),
    ("identity holds url", "the_identity_is", "another key and port"),
    ("identity holds key", "the_identity_is", "holds the key"),
    ("identity holds object", "the_identity_is", "not JSON"),
    ("identity holds turns", "a_turn_leaves", "the identity"),
    ("litters", "a_turn_leaves", "stand-in/config"),
    ("keeps no secrets", "the_key_stays", "would be stored"),
    ("reads the home", "nothing_in_the_operators", "~/AGENTS.md"),
    ("ignores skills", "a_given_skill", "skill's description"),
    ("ignores skills", "a_skill_that_does_not", "opened without the skill"),
]


def starting(start):
    [check] = [check for check in ADAPTER_CHECKS if check.name.startswith(start)]
    return check


@pytest.mark.parametrize("name", CHECKS)
async def test_a_sound_agent_passes(name):
    assert await CHECKS[name].run(StandIn, shell=shell) is True


@pytest.mark.parametrize(("fault", "start", "message"), FAULTS)
async def test_a_broken_promise_is_named(fault, start, message, monkeypatch):
    monkeypatch.setattr(tools, "_EVENT_SECONDS", 0.2)
    monkeypatch.setattr(tools, "_STOP_SECONDS", 0.2)
    check = starting(start)

    with pytest.raises(ContractError, match=f"^{check.name}: .*({message})"):
        await check.run(functools.partial(StandIn, fault=fault), shell=shell)


def test_every_check_is_tried_on_a_broken_agent():
    assert {starting(start).name for _, start, _ in FAULTS} == set(CHECKS)


async def test_a_function_with_no_tools_is_spared_the_checks_of_what_it_lacks():
    def make(url, key):
        def bot(prompt):
            return post(url, [{"role": "user", "content": prompt}])["choices"][0]["message"][
                "content"
            ]

        return ne.agent(bot)

    starts = ("the_reply_is", "each_turn_reports", "each_tool_call", "cancelling", "a_given_skill")

    assert [await starting(start).run(make) for start in starts] == [True, *[False] * 4]


async def test_an_agent_that_never_answers_is_reported_and_not_waited_for():
    class Silent(StandIn):
        async def send(self, *args):
            await trio.sleep_forever()

    with pytest.raises(ContractError, match=r"still waiting after 0\.2 s"):
        await starting("the_reply_is").run(Silent, timeout=0.2)


@pytest.mark.parametrize("name", [name for name in CHECKS if "identity_is" not in name])
async def test_an_agent_that_cannot_take_a_turn_passes_nothing(name):
    class Dead(StandIn):
        async def send(self, *args):
            raise OSError("no such program")

    with pytest.raises(ContractError):
        await CHECKS[name].run(functools.partial(Dead, fault="ignores skills"), shell=shell)

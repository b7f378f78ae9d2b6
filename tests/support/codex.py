"""The real Codex, and what the tests of its adapter drive it with."""

import base64
import json
import sys
import time
from contextlib import asynccontextmanager
from importlib.util import find_spec

import pytest

from niceeval_adapter_codex import Codex
from niceeval_core.extend import AgentSession
from niceeval_testkit import Call, ScriptedModel
from support import needs
from support.cli_agents import opened

ACCOUNT = "made-up-account"
both_modes = pytest.mark.parametrize("interactive", [False, True], ids=["exec", "app-server"])
CALCULATOR = """
import json, os, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "calc", "version": "1"}},
    "tools/list": {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": os.environ["SUM"]}]},
}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = results.get(message["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
CALC = {"calc": {"command": sys.executable, "args": ["-c", CALCULATOR], "env": {"SUM": "5"}}}


def codex_binary():
    """The real Codex, as its makers package it for Python."""
    if find_spec("codex_cli_bin") is None:
        needs.missing("openai-codex-cli-bin is not installed")
    from codex_cli_bin import bundled_codex_path

    return str(bundled_codex_path())


class Recorder:
    """A context that keeps what it is given."""

    model = "gpt-5.5"
    reasoning_effort = otlp_endpoint = traceparent = None
    files = ()

    def __init__(self):
        self.session, self.responses = AgentSession(), {}
        self.events, self.usages, self.gaps, self.installed, self.notes = [], [], [], {}, {}
        self.emit, self.add_usage = self.events.append, self.usages.append
        self.mark_gap, self.progress = self.gaps.append, lambda text: None
        self.record_installed, self.secrets = self.installed.__setitem__, []
        self.add_secret = self.secrets.append
        self.forbid_reuse = lambda reason: self.diagnostic("not-reusable", reason)

    def diagnostic(self, code, message):
        self.notes.setdefault(code, []).append(message)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


@asynccontextmanager
async def real(ctx, *scripts, **settings):
    with ScriptedModel(*scripts) as model:
        url = model.url + "/v1"
        agent = Codex(executable=codex_binary(), base_url=url, api_key=model.api_key, **settings)
        async with opened(agent, ctx) as send:
            yield send, model


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def write_skill(folder, front):
    return write(folder / "SKILL.md", f"---\nname: {folder.name}\n{front}\n---\nBody.").parent


def shell(script):
    return Call("exec_command", {"cmd": script})


def write_login(path, *, name="first", seconds_left=86400):
    """Write what `codex login` would, and return its tokens by name."""

    def token(**claims):
        claims["https://api.openai.com/auth"] = {
            "chatgpt_plan_type": "plus",
            "chatgpt_account_id": ACCOUNT,
        }
        parts = [json.dumps({"alg": "none"}), json.dumps(claims), f"signed for {name}"]
        return ".".join(base64.urlsafe_b64encode(p.encode()).decode().rstrip("=") for p in parts)

    tokens = {
        "access_token": token(exp=int(time.time()) + seconds_left),
        "id_token": token(email="nobody@example.com"),
        "refresh_token": f"made-up-refresh-token-{name}",
    }
    content = {
        "auth_mode": "chatgpt",
        "OPENAI_API_KEY": "sk-made-up-in-the-file",
        "tokens": tokens | {"account_id": ACCOUNT},
        "last_refresh": "2020-01-01T00:00:00Z",
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return tokens

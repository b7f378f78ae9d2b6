"""Opening the Claude Code adapter on the local sandbox, with the real CLI or a stand-in."""

import json
import shlex
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from niceeval_adapter_claude_code import ClaudeCode
from niceeval_core.extend import AgentSession
from niceeval_testkit import ScriptedModel
from support.claude import claude_binary
from support.cli_agents import opened

INIT = {"type": "system", "subtype": "init", "session_id": "s", "skills": []}
RESULT = {"type": "result", "subtype": "success", "is_error": False, "result": "Done."}
NO_RETRIES = {"CLAUDE_CODE_MAX_RETRIES": "0"}

SERVER = """
import json, os, sys
for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        result = {
            "initialize": {
                "protocolVersion": "2024-11-05",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "calc", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": os.environ.get("SUM", "0")}]},
        }.get(message["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


class Recorder:
    """A context that keeps what it is given."""

    model = "claude-sonnet-4-6"
    reasoning_effort = None
    otlp_endpoint = traceparent = None
    files = ()

    def __init__(self):
        self.session, self.responses = AgentSession(), {}
        self.events, self.usages, self.gaps, self.installed, self.notes = [], [], [], {}, {}
        self.emit, self.add_usage = self.events.append, self.usages.append
        self.mark_gap, self.progress = self.gaps.append, lambda text: None
        self.record_installed, self.diagnostic = self.installed.__setitem__, self.notes.__setitem__

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


@asynccontextmanager
async def real(ctx, *scripts, **settings):
    with ScriptedModel(*scripts) as model:
        agent = ClaudeCode(
            executable=claude_binary(), base_url=model.url, api_key=model.api_key, **settings
        )
        async with opened(agent, ctx) as send:
            yield send, model


def stand_in(folder, *records, then="", **settings):
    (folder / "output").write_text(
        "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8"
    )
    program = folder / "claude"
    output = shlex.quote(str(folder / "output"))
    program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo 9.0 && exit\ncat {output}\n{then}')
    program.chmod(0o755)
    return ClaudeCode(executable=program, api_key="dummy", **settings)


def write_skill(folder, name, description):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: {description}\n---\nBody.")
    return folder


def tokens(usage):
    return (
        usage.input_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.output_tokens,
    )


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def write_plugin(folder, name, command=sys.executable):
    write(f"{folder}/.claude-plugin/plugin.json", {"name": name})
    write_skill(Path(folder, "skills/greet"), "greet", f"GREETING of {name}")
    write(f"{folder}/server.py", SERVER)
    server = {"command": command, "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"], "env": {"SUM": name}}
    write(f"{folder}/.mcp.json", {"mcpServers": {"calc": server}})
    return folder

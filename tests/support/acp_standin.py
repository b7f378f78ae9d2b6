"""A stand-in ACP agent, on the official SDK: a model in a loop with a shell, over Chat Completions.

It reads OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL. With `--errors-as-replies` it words its
provider's errors as an ordinary reply, as Copilot does. With `--own-model` it ignores the model's
variable, and with `--never-give-up` it waits for ever after an error.
"""

import asyncio
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from pathlib import Path

import acp
from acp import schema

OPTIONS = [
    schema.PermissionOption(option_id="2", name="No", kind="reject_once"),
    schema.PermissionOption(option_id="1", name="Yes", kind="allow_once"),
]


def chunk(text):
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))


def ask(messages, tools):
    model = "own" if "--own-model" in sys.argv else os.environ.get("OPENAI_MODEL", "own")
    body = {"model": model, "messages": messages}
    body["tools"] = [{"type": "function", "function": {"name": name}} for name in ("sh", *tools)]
    request = urllib.request.Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps(body).encode(),
        {
            "authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', '')}",
            "content-type": "application/json",
        },
    )
    try:
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    except urllib.error.HTTPError as error:
        raise acp.RequestError(-32603, f"HTTP {error.code}: {error.read().decode()}") from None


def tools_of(server):
    """Like most real agents, it says nothing of a server that is dead."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "x"}}
    asked = [
        {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/list"},
    ]
    said = subprocess.run(
        [server.command, *server.args],
        input="".join(f"{json.dumps(each)}\n" for each in asked),
        capture_output=True,
        text=True,
    )
    listed = (json.loads(line)["result"].get("tools", []) for line in said.stdout.splitlines())
    return [f"mcp__{server.name}__{tool['name']}" for tools in listed for tool in tools]


class StandIn:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, **_):
        return schema.InitializeResponse(
            protocol_version=1,
            agent_capabilities=schema.AgentCapabilities(load_session=True),
            agent_info=schema.Implementation(name="stand-in", version="1.0.0"),
        )

    async def new_session(self, cwd, mcp_servers, **_):
        files = [*Path.home().glob(".agents/skills/*/SKILL.md"), *Path(cwd).glob("AGENTS.md")]
        listed = "".join(f"- {file.parent.name}: {file.read_text()}\n" for file in files)
        self.messages = [{"role": "system", "content": listed}]
        self.tools = [tool for server in mcp_servers for tool in tools_of(server)]
        self.id = uuid.uuid4().hex
        return schema.NewSessionResponse(session_id=self.id)

    async def load_session(self, cwd, mcp_servers, session_id, **_):
        await self.new_session(cwd, mcp_servers)
        self.id = session_id
        self.messages = json.loads((Path.home() / session_id).read_text())
        for message in self.messages[1:]:
            await self.say(chunk(message.get("content") or ""))
        return schema.LoadSessionResponse()

    async def prompt(self, prompt, **_):
        self.messages.append({"role": "user", "content": prompt[0].text})
        self.working = asyncio.ensure_future(self.work())
        try:
            await self.working
        except asyncio.CancelledError:
            return schema.PromptResponse(stop_reason="cancelled")
        except acp.RequestError as error:
            if "--never-give-up" in sys.argv:
                await asyncio.Event().wait()
            if "--errors-as-replies" not in sys.argv:
                raise
            await self.say(chunk(f"Error: {error}"))
        finally:
            (Path.home() / self.id).write_text(json.dumps(self.messages))
        return schema.PromptResponse(stop_reason="end_turn")

    async def cancel(self, **_):
        """It leaves its commands running, which the client must not rely on it to end."""
        self.working.cancel()

    async def work(self):
        while True:
            self.messages.append(reply := await asyncio.to_thread(ask, self.messages, self.tools))
            text = reply.get("content") or ""
            for half in (text[: len(text) // 2], text[len(text) // 2 :]):
                await self.say(chunk(half))
            if not reply.get("tool_calls"):
                return
            for call in reply["tool_calls"]:
                output = await self.run(call["id"], json.loads(call["function"]["arguments"]))
                self.messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "content": output}
                )

    async def run(self, id, given):
        await self.say(schema.ToolCallStart(tool_call_id=id, title="sh", kind="execute"))
        call = schema.ToolCallUpdate(tool_call_id=id, raw_input=given)
        answer = await self.client.request_permission(self.id, call, OPTIONS)
        code, output = 1, "The user refused."
        if getattr(answer.outcome, "option_id", None) == "1":
            await self.say(schema.ToolCallProgress(tool_call_id=id, status="in_progress"))
            code, output = await asyncio.to_thread(subprocess.getstatusoutput, given["command"])
        content = [schema.ContentToolCallContent(content=schema.TextContentBlock(text=output))]
        status = "failed" if code else "completed"
        await self.say(schema.ToolCallProgress(tool_call_id=id, status=status, content=content))
        return output

    async def say(self, update):
        await self.client.session_update(self.id, update)


if __name__ == "__main__":
    asyncio.run(acp.run_agent(StandIn()))

"""One call of a tool: its approval, its work and its events."""

import json

from . import context, home, tools
from .subagents import Subagent


class ToolError(Exception):
    pass


class Call:
    def __init__(self, turn, block):
        self.turn, self.session, self.block = turn, turn.session, block
        self.id, self.name, self.input = block["id"], block["name"], block["input"]

    def run(self):
        """Whether the tool returned, and its text. A command that fails has returned too."""
        self._update("scheduled", toolName=self.name, inputOmitted=True, inputRef="model_stream")
        if self.name == "Bash" and (reason := self._why_refused()):
            return False, reason
        try:
            work = getattr(self, f"_use_{self.name.lower()}", None)
            if self.name in self.turn.denied or work is None:
                raise ToolError(f"No such tool: {self.name}")
            self._update("started", startedAt=home.now())
            text = work()
        except ToolError as error:
            self._update("error", error={"type": "tool_execution_failed", "message": str(error)})
            return False, str(error)
        self._update("result", result={"success": True, "content": text}, duration=1)
        return True, text

    def _update(self, kind, **more):
        self.turn.emit("tool.updated", {"kind": kind, "toolCallId": self.id, **more})

    def _ask(self, method, params):
        about = {"toolCallId": self.id, "toolName": self.name}
        return self.session.ask(f"interaction/{method}", params | about, self.turn.aborted) or {}

    def _why_refused(self):
        if self.session.mode == "yolo":
            return None
        reply = self._ask("requestPermission", tools.permission_request(self.block))
        reply = reply or {"decision": "deny"}
        self.turn.emit("permission.resolved", {"toolCallId": self.id, **reply})
        return reply.get("reason", "Permission denied") if reply["decision"] == "deny" else None

    def _use_bash(self):
        self._update("progress", elapsedMs=0, stdoutTail="")
        return tools.bash(self.input["command"], self.session.folder, self.turn.on_abort)

    def _use_agent(self):
        self.session.subagents.append(Subagent(self))
        return "The subagent works in the background"

    def _use_skill(self):
        if (text := context.load_skill(self.session.folder, self.input["skill"])) is None:
            raise ToolError("No such skill")
        return text

    def _use_askuserquestion(self):
        reply = self._ask("requestUserInput", tools.input_request(self.block))
        if reply.get("action") != "accept":
            raise ToolError("The question was declined")
        return json.dumps(tools.answers(self.block, reply.get("content", {})))

    def _use_exitplanmode(self):
        answer = (
            self._ask("requestUserInput", tools.plan_request()).get("content", {}).get("answer")
        )
        if answer != "approve":
            raise ToolError(answer or "The plan was declined")
        return "The plan was approved"

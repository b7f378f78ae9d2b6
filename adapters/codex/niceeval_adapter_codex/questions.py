"""What `codex app-server` asks a person, and the form that each answer takes. No I/O."""

import json
import re
from collections.abc import Mapping
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import json_fields as fields

_CHOICES = ("allow", "deny")
_APPROVALS = ("allow", "approve", "accept", "yes", "y")


@attrs.frozen(kw_only=True)
class Asking:
    """One request of the server. `call_id` is the call that waits for it, if one does."""

    rpc_id: Any
    method: str
    params: Mapping[str, Any]
    call_id: str
    requests: tuple[ne.InputRequested, ...]

    def result(self, responses: Mapping[str, str]) -> tuple[dict[str, Any], bool]:
        """The server's reply, and whether it refuses the call."""
        answers = [responses.get(request.id, "") for request in self.requests]
        if self.method == "item/tool/requestUserInput":
            keys = [
                fields.text(question.get("id"))
                for question in fields.mappings(self.params.get("questions"))
            ]
            by_key = {key: {"answers": [said]} for key, said in zip(keys, answers, strict=True)}
            return {"answers": by_key}, False
        allowed = answers[0].strip().lower() in _APPROVALS
        if self.method == "item/permissions/requestApproval":
            granted = self.params.get("permissions") if allowed else {}
            return {"permissions": granted, "scope": "turn"}, not allowed
        if self.method != "mcpServer/elicitation/request":
            return {"decision": "accept" if allowed else "decline"}, not allowed
        content = {} if allowed else _form(answers[0]) if not self.call_id else None
        action = "decline" if content is None else "accept"
        return {"action": action, "content": content}, content is None


def read_asking(data: Mapping[str, Any], calls: Mapping[str, ne.ToolCall]) -> Asking | None:
    """`calls` are those without a result yet. None if the request is not for a person."""
    method, params = fields.text(data.get("method")), fields.mapping(data.get("params"))
    call_id, key = fields.text(params.get("itemId")), f"request-{data.get('id')}"
    reason = fields.text(params.get("reason"))
    match method:
        case "item/tool/requestUserInput":
            requests = [
                ne.InputRequested(
                    f"{key}-{number}",
                    fields.text(question.get("question")),
                    [
                        fields.text(option.get("label"))
                        for option in fields.mappings(question.get("options"))
                    ],
                )
                for number, question in enumerate(fields.mappings(params.get("questions")))
            ]
        case "item/commandExecution/requestApproval":
            command = (
                calls[call_id].command if call_id in calls else fields.text(params.get("command"))
            )
            requests = [_approval(key, "shell", f"Run {command}?", reason)]
        case "item/fileChange/requestApproval":
            call = calls.get(call_id)
            changes = fields.mappings(fields.mapping(call and call.input).get("changes"))
            paths = ", ".join(fields.text(change.get("path")) for change in changes) or "files"
            tool = call.common_name if call else "edit"
            requests = [_approval(key, tool, f"Change {paths}?", reason)]
        case "item/permissions/requestApproval":
            wanted = json.dumps(params.get("permissions"))
            requests = [_approval(key, "request_permissions", f"Grant {wanted}?", reason)]
        case "mcpServer/elicitation/request":
            meta, tool = fields.mapping(params.get("_meta")), None
            if meta.get("codex_approval_kind") == "mcp_tool_call":
                name = meta.get("tool_name") or _tool_in(fields.text(params.get("message")))
                tool = f"{params.get('serverName')}.{name}"
                call_id = _waiting_call(calls, tool, meta.get("tool_params")) or key
            requests = [_approval(key, tool, fields.text(params.get("message")), reason)]
        case _:
            requests = []
    if not requests:
        return None
    return Asking(
        rpc_id=data.get("id"),
        method=method,
        params=params,
        call_id=call_id,
        requests=tuple(requests),
    )


def _approval(key: str, tool: str | None, question: str, reason: str) -> ne.InputRequested:
    return ne.InputRequested(key, f"{question} {reason}".strip(), _CHOICES, tool)


def _tool_in(question: str) -> str:
    """Before 0.167, only the question names the tool."""
    found = re.search(r'to run tool "(.+)"', question)
    return found[1] if found else ""


def _waiting_call(calls: Mapping[str, ne.ToolCall], tool: str, given: object) -> str | None:
    """An MCP approval names the tool and its arguments, but not the call."""
    same_tool = [call for call in calls.values() if call.common_name == tool]
    fitting = [call for call in same_tool if call.input == given] or same_tool
    return fitting[0].id if fitting else None


def _form(answer: str) -> dict[str, Any] | None:
    try:
        filled = json.loads(answer)
    except ValueError:
        return None
    return filled if isinstance(filled, dict) else None

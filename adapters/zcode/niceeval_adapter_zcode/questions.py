"""What the server asks of its client, and the form that each answer takes. No I/O."""

import json
from collections.abc import Mapping
from typing import Any

import niceeval_core as ne
from niceeval_adapter_zcode.events import common_name
from niceeval_core.extend import json_fields as fields

PERMISSION, INPUT = "interaction/requestPermission", "interaction/requestUserInput"
_APPROVALS = ("allow", "approve", "accept", "yes", "y")
_REFUSALS = ("deny", "no", "n")
_NOBODY = "nobody is there to ask"
_DEFAULTS: dict[str, dict[str, Any]] = {
    "session/requestRuntimePreferences": {
        "nativeSearchEnhancementsEnabled": True,
        "memoryEnabled": False,
        # Or ZCode would stop waiting for an eval that is slow to answer, and go on without it.
        "askUserQuestionAutoResolutionEnabled": False,
        "modelContextBudgetStrategy": "preflight-v1",
    },
    "interaction/requestProviderRuntimeHeaders": {"headersApplied": False},
    PERMISSION: {"decision": "deny", "reason": _NOBODY},
    INPUT: {"action": "decline", "reason": _NOBODY},
}


def default_reply(method: object) -> dict[str, Any]:
    """For a request that no person will see. An empty result would fail the server's schemas."""
    if result := _DEFAULTS.get(fields.text(method)):
        return {"result": result}
    return {"error": {"code": -32601, "message": "niceeval cannot answer this request"}}


class Question:
    """The server repeats it under new ids until it is answered. `unanswered` holds those."""

    def __init__(self, key: str, method: str, params: Mapping[str, Any]) -> None:
        self.unanswered: list[object] = []
        self.result: dict[str, Any] | None = None
        self.call_id = fields.text(params.get("toolCallId"))
        tool, asked = fields.text(params.get("toolName")), fields.mappings(params.get("questions"))
        self._is_permission = method == PERMISSION
        self._is_plan = tool == "ExitPlanMode"
        if self._is_permission:
            given = json.dumps(params.get("input"), ensure_ascii=False)
            prompt = f"Allow {tool} with {given}? {fields.text(params.get('reason'))}".strip()
            name = common_name(tool) or tool
            self.requests = [ne.InputRequested(key, prompt, ("allow", "deny"), name)]
            return
        self.requests = [
            ne.InputRequested(
                f"{key}-{number}",
                fields.text(each.get("question")),
                list(_values(each)),
            )
            for number, each in enumerate(asked)
        ] or [ne.InputRequested(key, fields.text(params.get("prompt")))]
        self._values = [_values(each) for each in asked] or [{}]

    def answer(self, responses: Mapping[str, str]) -> None:
        said = [responses.get(request.id, "") for request in self.requests]
        if self._is_permission:
            word = said[0].strip().lower()
            self.result = {"decision": "allow" if word in _APPROVALS else "deny"}
            if word and word not in (*_APPROVALS, *_REFUSALS):
                self.result["reason"] = said[0]
            return
        if not any(said) or (self._is_plan and said[0].strip().lower() in _REFUSALS):
            self.result = {"action": "decline"}
            return
        said = [values.get(text, text) for values, text in zip(self._values, said, strict=True)]
        if self._is_plan and said[0].strip().lower() in _APPROVALS:
            said = ["approve"]  # ZCode takes any other word for a refusal, with feedback.
        # ZCode drops a lone `answer` to several questions.
        keys = ["answer"] if len(said) == 1 else [f"answer_{n}" for n in range(len(said))]
        self.result = {"action": "accept", "content": dict(zip(keys, said, strict=True))}


def _values(question: Mapping[str, Any]) -> dict[str, str]:
    """By label."""
    pairs = [
        (fields.text(option.get("label")), fields.text(option.get("value")))
        for option in fields.mappings(question.get("options"))
    ]
    return {label or value: value or label for label, value in pairs}

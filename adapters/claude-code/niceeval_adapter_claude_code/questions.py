"""What Claude Code asks of a person over its control protocol, and the answers. No I/O."""

from collections.abc import Mapping
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import json_fields

_QUESTION_TOOL = "AskUserQuestion"
_APPROVALS = ("allow", "approve", "accept", "yes", "y")


@attrs.frozen(kw_only=True)
class Asked:
    """A control request. The CLI waits until it has the response."""

    id: str
    request: Mapping[str, Any]

    def requests(self) -> list[ne.InputRequested]:
        """Empty if it is not for a person."""
        if self.request.get("subtype") != "can_use_tool":
            return []
        tool = json_fields.text(self.request.get("tool_name"))
        if questions := self._questions():
            return [
                ne.InputRequested(id, json_fields.text(each.get("question")), _labels(each), tool)
                for id, each in questions.items()
            ]
        about = (self._input.get("command"), self._input.get("file_path"), self._input.get("url"))
        subject = next(iter(json_fields.texts(list(about))), "")
        prompt = f"Allow {tool}: {subject}" if subject else f"Allow {tool}?"
        return [ne.InputRequested(self._call_id, prompt, ("allow", "deny"), tool)]

    def answered(self, responses: Mapping[str, str]) -> dict[str, Any]:
        """Whatever is not an approval refuses the call, and the model reads it as the reason."""
        given = self._input
        if questions := self._questions():
            answers = {
                json_fields.text(each.get("question")): responses.get(id, "")
                for id, each in questions.items()
            }
            return self._response(behavior="allow", updatedInput={**given, "answers": answers})
        answer = responses.get(self._call_id, "deny")
        if answer.strip().lower() in _APPROVALS:
            return self._response(behavior="allow", updatedInput=given)
        return self.refused(answer)

    def refused(self, reason: str) -> dict[str, Any]:
        message = "The user refused this call."
        if reason.strip().lower() not in ("", "deny"):
            message += f" They said: {reason}"
        return self._response(behavior="deny", message=message)

    def unsupported(self) -> dict[str, Any]:
        error = {"subtype": "error", "request_id": self.id, "error": "not supported"}
        return {"type": "control_response", "response": error}

    @property
    def _input(self) -> dict[str, Any]:
        return json_fields.mapping(self.request.get("input"))

    @property
    def _call_id(self) -> str:
        return json_fields.text(self.request.get("tool_use_id")) or self.id

    def _questions(self) -> dict[str, dict[str, Any]]:
        if self.request.get("tool_name") != _QUESTION_TOOL:
            return {}
        listed = json_fields.mappings(self._input.get("questions"))
        return {f"{self._call_id}.{number}": each for number, each in enumerate(listed)}

    def _response(self, **response: object) -> dict[str, Any]:
        body = {"subtype": "success", "request_id": self.id, "response": response}
        return {"type": "control_response", "response": body}


def _labels(question: Mapping[str, Any]) -> list[str]:
    options = json_fields.mappings(question.get("options"))
    return [json_fields.text(option.get("label")) for option in options]

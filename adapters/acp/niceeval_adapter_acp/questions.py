"""What an agent asks of a person, and the form that each answer takes. No I/O."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs
import pydantic
from acp import schema

import niceeval_core as ne
from niceeval_adapter_acp.tools import Call
from niceeval_core.extend import json_fields as fields

_CHOICES = ("allow", "deny")
_APPROVALS = ("allow", "approve", "accept", "yes", "y")
_TRUTHS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


@attrs.frozen(kw_only=True)
class Approval:
    """A request for permission. `key` is its id among the session's requests."""

    key: str
    call: Call
    event: ne.ToolCall
    options: Sequence[schema.PermissionOption]

    @property
    def is_question(self) -> bool:
        """Some agents ask one so, with a way to allow the call for each answer."""
        ways = sum(option.kind == "allow_once" for option in self.options)
        return ways > 1 and self.event.common_name is None

    def requests(self) -> list[ne.InputRequested]:
        choices = [option.name for option in self.options] if self.is_question else _CHOICES
        tool = self.event.common_name or self.event.name
        subject = self.event.command or self.call.title
        prompt = f"Allow {tool}: {subject}" if subject else f"Allow {tool}?"
        return [ne.InputRequested(self.key, prompt, tuple(choices), tool)]

    def answered(self, responses: Mapping[str, str]) -> pydantic.BaseModel:
        """Whatever is neither an approval nor an option's name refuses the call."""
        answer = responses.get(self.key, "deny").strip().lower()
        verb = "allow" if answer in _APPROVALS else "reject"
        fitting = [
            *(option for option in self.options if option.kind == f"{verb}_once"),
            *(option for option in self.options if option.kind == f"{verb}_always"),
        ]
        if answer not in _CHOICES:
            named = [option for option in self.options if option.name.strip().lower() == answer]
            fitting = named or fitting
        self.call.was_refused = not fitting or fitting[0].kind.startswith("reject")
        if not fitting:
            return self.cancelled()
        outcome = schema.AllowedOutcome(outcome="selected", option_id=fitting[0].option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    def unattended(self) -> pydantic.BaseModel:
        # To allow a question would be to make up a person's answer.
        return self.answered({self.key: "deny" if self.is_question else "allow"})

    def cancelled(self) -> pydantic.BaseModel:
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))


@attrs.frozen(kw_only=True)
class Form:
    """A question. Each of its `properties`, which are JSON Schemas, is one request."""

    key: str
    message: str
    properties: Mapping[str, Mapping[str, Any]]

    def requests(self) -> list[ne.InputRequested]:
        if not self.properties:
            return [ne.InputRequested(self.key, self.message, _CHOICES)]
        return [
            ne.InputRequested(f"{self.key}.{name}", self._prompt(name), tuple(_options(wanted)))
            for name, wanted in self.properties.items()
        ]

    def answered(self, responses: Mapping[str, str]) -> pydantic.BaseModel:
        """An empty answer leaves its field out, and a form with nothing filled in is declined."""
        content = {
            name: _value(answer, wanted, self._prompt(name))
            for name, wanted in self.properties.items()
            if (answer := responses.get(f"{self.key}.{name}"))
        }
        if content or responses.get(self.key, "").strip().lower() in _APPROVALS:
            return schema.AcceptElicitationResponse(action="accept", content=content)
        return self.unattended()

    def unattended(self) -> pydantic.BaseModel:
        return schema.DeclineElicitationResponse(action="decline")

    def cancelled(self) -> pydantic.BaseModel:
        return schema.CancelElicitationResponse(action="cancel")

    def _prompt(self, name: str) -> str:
        wanted = self.properties[name]
        label = fields.text(wanted.get("description")) or fields.text(wanted.get("title"))
        if len(self.properties) == 1 and label in self.message:
            return self.message
        return f"{self.message} {label or name}"


def _options(wanted: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a field takes, by their labels. Empty where it takes any."""
    if wanted.get("type") == "boolean":
        return {"yes": True, "no": False}
    listed = fields.mapping(wanted.get("items")) or wanted
    titled = fields.mappings(listed.get("oneOf") or listed.get("anyOf"))
    labelled = {
        fields.text(it.get("title")) or str(it.get("const")): it.get("const") for it in titled
    }
    return labelled or {value: value for value in fields.texts(listed.get("enum"))}


def _value(answer: str, wanted: Mapping[str, Any], prompt: str) -> Any:
    kind, options = wanted.get("type"), _options(wanted)
    if kind == "array":
        labels = [answer] if answer in options else [it.strip() for it in answer.split(",")]
        return [options.get(label, label) for label in labels]
    if kind not in ("boolean", "integer", "number"):
        return options.get(answer, answer)
    if kind == "boolean" and answer.strip().lower() in _TRUTHS:
        return _TRUTHS[answer.strip().lower()]
    with suppress(ValueError):
        if kind == "integer":
            return int(answer)
        if kind == "number" and math.isfinite(float(answer)):
            return float(answer)
    fix = "answer yes or no" if kind == "boolean" else "answer in digits"
    cause = f"{answer!r} is not the {kind} that the agent asked for in {prompt!r}"
    raise ne.ConfigError(where="", cause=cause, fix=fix)

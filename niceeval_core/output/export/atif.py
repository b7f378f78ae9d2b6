"""An attempt's conversations in ATIF, the Agent Trajectory Interchange Format that Harbor reads."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import attrs

from niceeval_core.model import events as e
from niceeval_core.model.attempts import Evidence
from niceeval_core.model.runs import RunInfo
from niceeval_core.model.turns import Exchange
from niceeval_core.model.usage import Usage, total_cost, total_usage
from niceeval_core.model.values import Json
from niceeval_core.results.runs import Attempt

_VERSION = "ATIF-v1.8"
_AtifStep = dict[str, Any]


def trajectories(attempt: Attempt, evidence: Evidence, run: RunInfo) -> dict[int, Json]:
    """One for each session, by its number."""
    sessions: defaultdict[int, list[Exchange]] = defaultdict(list)
    for turn in evidence.exchanges:
        sessions[turn.request.session].append(turn)
    agent = {"name": run.agent, "version": _version(attempt, evidence), "model_name": run.model}
    about = {
        "experiment_id": attempt.experiment_id,
        "eval_id": attempt.eval_id,
        "attempt": attempt.attempt,
        "verdict": attempt.verdict,
        "score": attempt.score,
    }
    found = {}
    for number, turns in sessions.items():
        conversation = _Conversation(f"{attempt.locator[1:]}-{number}", agent)
        for turn in turns:
            conversation.add_turn(turn)
        usage, cost = total_usage(t.usage for t in turns), total_cost(t.cost for t in turns)
        totals = {f"total_{k}": v for k, v in _metrics(usage, cost.usd, cost.partial).items()}
        totals["total_steps"] = len(conversation.steps)
        found[number] = conversation.document() | {"final_metrics": totals, "extra": about}
    return found


def _version(attempt: Attempt, evidence: Evidence) -> str:
    stated = json.loads((attempt.identity() or {}).get("agent.version", "null"))
    installed = (
        each.get("version")
        for name, each in evidence.installed.items()
        if ":" not in name and isinstance(each, dict)
    )
    return str(stated or next(filter(None, installed), "unknown"))


def _metrics(usage: Usage, cost_usd: float | None, is_partial: bool) -> dict[str, Any]:
    known = {
        # In ATIF the prompt's tokens include the cached ones.
        "prompt_tokens": attrs.evolve(usage, output_tokens=None).total_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_tokens,
    }
    counts = {name: round(count) for name, count in known.items() if count is not None}
    return counts if cost_usd is None or is_partial else counts | {"cost_usd": cost_usd}


class _Conversation:
    """One session's trajectory, built up from its events.

    A step is one answer of the model: its thought, its words, its calls and their results.
    """

    def __init__(self, id: str, agent: Json) -> None:
        self.steps: list[_AtifStep] = []
        self._id, self._agent = id, agent
        self._open: _AtifStep | None = None
        self._calls: dict[str, _AtifStep] = {}
        self._subagents: list[_Conversation] = []

    def document(self) -> dict[str, Json]:
        subagents = [each.document() for each in self._subagents]
        return {
            "schema_version": _VERSION,
            "session_id": self._id,
            "trajectory_id": self._id,
            "agent": self._agent,
            "steps": self.steps,
            **({"subagent_trajectories": subagents} if subagents else {}),
        }

    def add_turn(self, turn: Exchange) -> None:
        request = turn.request
        self._say("user", request.prompt or "\n".join(request.responses.values()))
        inside: defaultdict[str | None, list[e.Event]] = defaultdict(list)
        calls = {event.id for event in turn.events if isinstance(event, e.ToolCall)}
        for event in turn.events:
            parent = getattr(event, "parent", None)
            inside[parent if parent in calls else None].append(event)
        start = len(self.steps)
        self._add(inside.pop(None, []), inside)
        own = [step for step in self.steps[start:] if step["source"] == "agent"]
        last = own[-1] if own else self._say("agent", "")
        # Agents report usage for a whole turn, so it stands on the turn's last step.
        if metrics := _metrics(turn.usage, turn.cost.usd, turn.cost.partial):
            last["metrics"] = metrics
        last["extra"] = {"turn_status": turn.status, "error": turn.error, "gap": turn.gap}

    def _add(self, events: Sequence[e.Event], inside: dict[str | None, list[e.Event]]) -> None:
        for event in events:
            match event:
                case e.Message(role="user"):
                    self._say("user", event.text)
                case e.Message():
                    self._step("message", "tool_calls")["message"] = event.text
                case e.Thinking():
                    step = self._step("reasoning_content", "message", "tool_calls")
                    step["reasoning_content"] = event.text
                case e.ToolCall():
                    self._call(event, inside)
                case e.ToolResult() if event.id in self._calls:
                    extra = {"status": event.status}
                    self._observe(event.id, content=_text(event.output), extra=extra)
                    self._open = None
                case _:
                    fields = attrs.asdict(event)
                    said = (fields.get(key) for key in ("text", "message", "prompt", "name"))
                    is_question = isinstance(event, e.InputRequested)
                    step = self._say(
                        "agent" if is_question else "system", next(filter(None, said), "")
                    )
                    step["extra"] = {"event": event.type, **fields}

    def _call(self, call: e.ToolCall, inside: dict[str | None, list[e.Event]]) -> None:
        given = {} if call.input is None else call.input
        step = self._calls[call.id] = self._step()
        step.setdefault("tool_calls", []).append(
            {
                "tool_call_id": call.id,
                "function_name": call.name,
                "arguments": given if isinstance(given, dict) else {"input": given},
                "extra": {"common_name": call.common_name},
            }
        )
        if events := inside.pop(call.id, None):
            subagent = _Conversation(f"{self._id}-{len(self._subagents) + 1}", self._agent)
            subagent._add(events, inside)
            self._subagents.append(subagent)
            self._observe(call.id, subagent_trajectory_ref=[{"trajectory_id": subagent._id}])

    def _observe(self, call_id: str, **fields: Json) -> None:
        results = self._calls[call_id].setdefault("observation", {"results": []})["results"]
        waiting = (r for r in results if r["source_call_id"] == call_id and "content" not in r)
        if (result := next(waiting, None)) is None:
            results.append(result := {"source_call_id": call_id})
        result |= fields

    def _step(self, *unless_it_has: str) -> _AtifStep:
        if self._open is None or any(map(self._open.get, unless_it_has)):
            self._open = self._say("agent", "")
        return self._open

    def _say(self, source: str, message: str) -> _AtifStep:
        self._open = None
        self.steps.append({"step_id": len(self.steps) + 1, "source": source, "message": message})
        return self.steps[-1]


def _text(value: Json) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)

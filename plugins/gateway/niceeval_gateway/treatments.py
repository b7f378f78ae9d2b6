"""Proving that what an experiment gave an agent was offered to its model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import niceeval_core as ne
from niceeval_core.extend import CliAgent, TreatmentError, decode_text
from niceeval_gateway import apis

_MOST_TOOLS_RECORDED = 500


class Treatments:
    """The MCP servers, skills and instructions that an agent was given, and which were offered.

    It learns of them from `ctx.record_installed`. An adapter with `proves_treatments` asks its CLI
    instead, which knows of tools that the model has yet to search for.
    """

    def __init__(self, agent: object, ctx: ne.Context) -> None:
        self._agent, self._ctx = agent, ctx
        self._unseen: list[str] = []
        self._seen: list[str] = []
        self._tools: set[str] = set()
        self._instructions = ""

    def listening(self) -> ne.Context:
        """The `ctx` to open the agent with."""
        return cast(ne.Context, _Listening(self._ctx, self))

    def expect(self, name: str) -> None:
        if name == "instructions" and isinstance(self._agent, CliAgent):
            if file := self._agent.settings.instructions:
                self._instructions = decode_text(Path(file).read_bytes(), where=file)
                self._unseen.append(name)
        elif name.startswith(("mcp:", "skill:")):
            self._unseen.append(name)

    def see(self, body: Mapping[str, Any], tools: Sequence[str]) -> None:
        """Take in one request to the model."""
        self._tools.update(tools[: max(0, _MOST_TOOLS_RECORDED - len(self._tools))])
        if self._unseen:
            text = "\n".join(apis.strings_in(dict(body)))
            self._seen += [name for name in self._unseen if self._is_offered(name, tools, text)]
            self._unseen = [name for name in self._unseen if name not in self._seen]
        offered: dict[str, Any] = {"tools": sorted(self._tools), "offered": sorted(self._seen)}
        self._ctx.record_installed("gateway", offered)

    def verify(self) -> None:
        if self._unseen and not getattr(self._agent, "proves_treatments", False):
            raise TreatmentError(
                f"no request to the model offered {', '.join(self._unseen)}. "
                "Check that each MCP server starts, and the front matter of each SKILL.md"
            )

    def _is_offered(self, treatment: str, tools: Sequence[str], text: str) -> bool:
        kind, _, name = treatment.partition(":")
        if kind == "mcp":
            server = "[-_.]".join(map(re.escape, re.split(r"[^A-Za-z0-9]", name)))
            is_named = re.compile(rf"(mcp_+)?{server}[-_]").match
            return any(map(is_named, tools)) or re.search(rf"mcp__{server}__", text) is not None
        if kind == "skill":
            listed = rf"<name>\s*{re.escape(name)}\s*</name>|^- {re.escape(name)}:"
            return re.search(listed, text, re.MULTILINE) is not None
        return " ".join(self._instructions.split()) in " ".join(text.split())


class _Listening:
    def __init__(self, ctx: ne.Context, treatments: Treatments) -> None:
        self._ctx, self._treatments = ctx, treatments

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ctx, name)

    def record_installed(self, name: str, details: Any) -> None:
        self._treatments.expect(name)
        self._ctx.record_installed(name, details)

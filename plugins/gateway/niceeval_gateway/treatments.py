"""Proving that what an experiment gave an agent was offered to its model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import niceeval_core as ne
from niceeval_core.extend import CliAgent, TreatmentError, decode_text
from niceeval_gateway import offers

_MOST_TOOLS_RECORDED = 500
_FIXES = {
    "mcp": "Check that each MCP server starts and has a tool, and that its name is not the first "
    "word of one of the agent's own tools",
    "skill": "Check the front matter of each SKILL.md, and that the repository has no skill of "
    "that name",
    "instructions": "Check that the agent reads that file, and all of it",
}


class Treatments:
    """The MCP servers, skills and instructions that an agent was given, and which were offered.

    It learns of them from `ctx.record_installed`, and from the entry `skill-descriptions` what each
    skill says of itself. An adapter may say in `mcp_prefix` how the tools of a `{server}` start.
    One with `proves_treatments` asks its CLI instead.
    """

    def __init__(self, agent: object, ctx: ne.Context) -> None:
        self._agent, self._ctx = agent, ctx
        self._unseen: list[str] = []
        self._seen: list[str] = []
        self._tools: set[str] = set()
        self._servers: list[str] = []
        self._descriptions: Mapping[str, str | None] = {}
        self._instructions = ""
        self._prompts: list[str] = []

    def listening(self) -> ne.Context:
        """The `ctx` to open the agent with."""
        return cast(ne.Context, _Listening(self._ctx, self))

    def expect(self, name: str, details: Any) -> None:
        if name == "instructions" and isinstance(self._agent, CliAgent):
            if file := self._agent.settings.instructions:
                self._instructions = decode_text(Path(file).read_bytes(), where=file)
                self._unseen.append(name)
        elif name.startswith("skill:"):
            self._unseen.append(name)
        elif name.startswith("mcp:"):
            self._unseen.append(name)
            self._servers.append(name.removeprefix("mcp:"))
        elif name == "skill-descriptions":
            self._descriptions = details
            hidden = {f"skill:{skill}" for skill, said in details.items() if said is None}
            self._unseen = [each for each in self._unseen if each not in hidden]

    def note_prompt(self, prompt: str) -> None:
        """What the eval itself says proves nothing."""
        if self._unseen:
            self._prompts.append(prompt)

    def see(self, body: Mapping[str, Any], tools: Sequence[str]) -> None:
        """Take in one request to the model."""
        self._tools.update(tools[: max(0, _MOST_TOOLS_RECORDED - len(self._tools))])
        if self._unseen:
            found = self._offered_by(body, tools)
            self._seen += [name for name in self._unseen if name in found]
            self._unseen = [name for name in self._unseen if name not in found]
        offered: dict[str, Any] = {"tools": sorted(self._tools), "offered": sorted(self._seen)}
        self._ctx.record_installed("gateway", offered)

    def verify(self) -> None:
        if self._unseen and not getattr(self._agent, "proves_treatments", False):
            fixes = dict.fromkeys(_FIXES[name.partition(":")[0]] for name in self._unseen)
            missing = f"no request to the model offered {', '.join(self._unseen)}"
            raise TreatmentError(". ".join([missing, *fixes]))

    def _offered_by(self, body: Mapping[str, Any], tools: Sequence[str]) -> set[str]:
        told = offers.without_lines_of(self._prompts, "\n".join(offers.told_in(body)))
        found = {"instructions"} if offers.offers_instructions(self._instructions, told) else set()
        # Instructions may well name the skills and the tools.
        told = offers.without_lines_of([self._instructions] if found else [], told)
        prefix = getattr(self._agent, "mcp_prefix", None)
        found |= {f"mcp:{it}" for it in offers.servers_offered(self._servers, tools, told, prefix)}
        for kind, _, name in (each.partition(":") for each in self._unseen):
            description = self._descriptions.get(name) or ""
            if kind == "skill" and offers.offers_skill(name, description, told):
                found.add(f"skill:{name}")
        return found


class _Listening:
    def __init__(self, ctx: ne.Context, treatments: Treatments) -> None:
        self._ctx, self._treatments = ctx, treatments

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ctx, name)

    def record_installed(self, name: str, details: Any) -> None:
        self._treatments.expect(name, details)
        self._ctx.record_installed(name, details)

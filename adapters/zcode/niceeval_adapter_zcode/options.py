"""What an experiment asks of each of its conversations, in either mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

_NEED_A_PERSON = ("AskUserQuestion", "EnterPlanMode", "ExitPlanMode")


@attrs.frozen(kw_only=True, repr=False)
class Options:
    workdir: str
    provider: str
    model: str
    effort: str | None
    persona: str | None
    deny_tools: Sequence[str]
    mcp_servers: Mapping[str, Mapping[str, Any]]
    interactive: bool

    def opening(self, prompt: str) -> str:
        """ZCode has no setting for a persona, so it leads the first prompt."""
        return f"{self.persona}\n\n{prompt}" if self.persona else prompt

    def denied(self, *, can_ask: bool) -> list[str]:
        return list(dict.fromkeys((*self.deny_tools, *(() if can_ask else _NEED_A_PERSON))))

    def for_resume(self) -> dict[str, Any]:
        """The server refuses an empty value where it takes an absent one."""
        params = {
            "workspace": workspace(self.workdir),
            "thoughtLevel": self.effort,
            "toolDenylist": self.denied(can_ask=self.interactive),
            "mcpServers": [_server(name, each) for name, each in self.mcp_servers.items()],
        }
        return {key: value for key, value in params.items() if value}

    def for_mcp_list(self) -> dict[str, Any]:
        params = self.for_resume()
        return {key: params[key] for key in ("workspace", "mcpServers")}

    def for_create(self) -> dict[str, Any]:
        return self.for_resume() | {
            "mode": "build" if self.interactive else "yolo",
            "model": {"providerId": self.provider, "modelId": self.model},
            "persistence": "immediate",
            "titleGenerationEnabled": False,
        }


def workspace(path: str) -> dict[str, str]:
    return {"workspacePath": path, "workspaceKey": path}


def _server(name: str, server: Mapping[str, Any]) -> dict[str, Any]:
    def pairs(key: str) -> list[dict[str, str]]:
        return [{"name": name, "value": value} for name, value in server[key].items()]

    if "url" in server:
        return {"name": name, "type": "http", "url": server["url"], "headers": pairs("headers")}
    return {"name": name, "command": server["command"], "args": server["args"], "env": pairs("env")}

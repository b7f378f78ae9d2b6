"""From an entry of `mcpServers` to a table of Codex's `mcp_servers`. No I/O."""

import re
from collections.abc import Mapping
from typing import Any

_CODEX_KEYS = {
    "command": "command",
    "args": "args",
    "env": "env",
    "url": "url",
    "headers": "http_headers",
    "headersHelper": "http_headers_helper",
}
_TRANSPORTS = ("stdio", "http", "streamable-http")
_NAME = re.compile(r"[A-Za-z0-9_:@/.-]+")


def check_server(name: str, server: Mapping[str, Any]) -> None:
    if not _NAME.fullmatch(name):
        raise ValueError("its name may have only letters, digits and _:@/.-")
    table_for(server)


def table_for(server: Mapping[str, Any]) -> dict[str, Any]:
    """Raises `ValueError` for what Codex has no counterpart of."""
    table: dict[str, Any] = {"required": True, "enabled": True}
    for key, value in server.items():
        if key in _CODEX_KEYS:
            table[_CODEX_KEYS[key]] = value
        elif key == "timeout":
            table["tool_timeout_sec"] = _seconds(value)
        elif key == "type":
            if value not in _TRANSPORTS:
                raise ValueError(f"Codex speaks only stdio and streamable HTTP, not {value}")
        elif key == "oauth":
            raise ValueError("its oauth needs a person to log in; give a token in its headers")
        elif value is not False:
            raise ValueError(f"Codex has no counterpart of its {key!r}")
    return table


def _seconds(milliseconds: object) -> float:
    if not isinstance(milliseconds, int | float) or not milliseconds > 0:
        raise ValueError("its timeout must be a positive number of milliseconds")
    return milliseconds / 1000

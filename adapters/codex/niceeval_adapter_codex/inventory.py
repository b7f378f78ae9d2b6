"""Asking Codex what it has loaded, before any model is paid. No hook or server starts."""

import json
from typing import Any

import attrs

from niceeval_adapter_codex.app_server import HELLO
from niceeval_core.extend import CliChannel, CliHome, TreatmentError, json_fields as fields

_UNKNOWN_KEYS = "unrecognized configuration setting"
_UNUSABLE = "Invalid configuration"


@attrs.frozen(kw_only=True)
class Inventory:
    """Codex's answers to `skills/list` and `hooks/list`, and what it said of unknown settings."""

    skills: dict[str, Any] = attrs.Factory(dict)
    hooks: dict[str, Any] = attrs.Factory(dict)
    ignored_settings: list[str] = attrs.Factory(list)


async def take_inventory(home: CliHome, *, interactive: bool) -> Inventory:
    # Before 0.168, two app-servers cannot both be the first in a home, so this one goes ahead.
    if not (home.skills or home.plugins or home.settings_text or interactive):
        return Inventory()
    warnings: list[dict[str, Any]] = []
    channel = await home.connect([home.executable, "app-server"])
    async with channel.turn():
        await _call(channel, "initialize", HELLO, warnings)
        await channel.send({"method": "initialized"})
        [skills] = (await _call(channel, "skills/list", {}, warnings))["data"]
        [hooks] = (await _call(channel, "hooks/list", {}, warnings))["data"]
        await channel.close()
    ignored = []
    for warning in warnings:
        summary = fields.text(warning.get("summary"))
        # The app-server would carry on with its defaults, and so without the experiment's model.
        if summary.startswith(_UNUSABLE):
            raise TreatmentError(f"Codex cannot use the settings: {warning.get('details')}")
        if _UNKNOWN_KEYS in summary:
            ignored.append(summary.replace(f"user ({home.path}/.codex/config.toml): ", ""))
    return Inventory(skills=skills, hooks=hooks, ignored_settings=ignored)


async def _call(
    channel: CliChannel, method: str, params: dict[str, Any], warnings: list[dict[str, Any]]
) -> dict[str, Any]:
    """The result. Warnings that come before it are added to `warnings`."""
    await channel.send({"id": method, "method": method, "params": params})
    while (line := await channel.receive()) is not None:
        try:
            data = fields.mapping(json.loads(line))
        except ValueError:
            continue
        if data.get("method") == "configWarning":
            warnings.append(fields.mapping(data.get("params")))
        elif data.get("id") == method and "error" in data:
            reason = fields.mapping(data["error"]).get("message")
            raise TreatmentError(f"Codex could not answer {method}: {reason}")
        elif data.get("id") == method:
            return fields.mapping(data.get("result"))
    ended = await channel.close()
    raise TreatmentError(f"Codex did not start with what it was given: {ended.stderr}")

"""Codex's config.toml: our defaults, then the user's file, then the experiment's settings."""

import tomllib
from collections.abc import Mapping
from typing import Any

import niceeval_core as ne
from niceeval_core.extend import CliHome

KEY_VARIABLE = "CODEX_API_KEY"
_OPENAI = "https://api.openai.com/v1"
_NOT_THE_USERS = {
    "model_provider": "use base_url=, and [model_providers.niceeval] for the provider's other keys",
    "sandbox_mode": "the experiment's sandbox takes the place of Codex's own",
}
_TABLES = ("features", "mcp_servers", "model_providers")


def read_settings(text: str, *, interactive: bool) -> dict[str, Any]:
    """Raises `ValueError` if it is not TOML, or sets something that would have no effect."""
    settings = tomllib.loads(text)
    for key, fix in _NOT_THE_USERS.items():
        if key in settings:
            raise ValueError(f"it sets {key}; {fix}")
    if not interactive and settings.get("approval_policy", "never") != "never":
        raise ValueError("its approval_policy needs interactive=True")
    for key in _TABLES:
        if not isinstance(settings.get(key, {}), dict):
            raise ValueError(f"{key} must be a table")
    return settings


def configuration(
    home: CliHome, ctx: ne.Context, *, base_url: str, interactive: bool
) -> dict[str, Any]:
    theirs = read_settings(home.settings_text or "", interactive=interactive)
    defaults: dict[str, Any] = {
        "check_for_update_on_startup": False,
        "suppress_unstable_features_warning": True,
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
        "otel": {"metrics_exporter": "none"},
        "features": {
            "apps": False,
            "remote_plugin": False,
            "plugins": bool(home.plugins),
            # Or a provider that cannot be reached would use up the agent's time.
            "unbounded_connection_retries": False,
            "default_mode_request_user_input": interactive,
        },
        # Codex carries on without a word when a server that is not required dies.
        "mcp_servers": {name: {"required": True} for name in theirs.get("mcp_servers", {})},
        # Codex keeps some abilities, such as compaction by the server, for a provider so named.
        "model_providers": {"niceeval": {"name": "OpenAI" if not base_url else "niceeval"}},
    }
    if not home.isolated:
        # Or it would read instructions and skills up to the root of a repository above us.
        defaults["project_root_markers"] = []
    provider = {"base_url": base_url or _OPENAI, "env_key": KEY_VARIABLE, "wire_api": "responses"}
    chosen = {"model": ctx.model, "model_reasoning_effort": ctx.reasoning_effort}
    ours = {
        **{key: value for key, value in chosen.items() if value},
        "model_provider": "niceeval",
        "model_providers": {"niceeval": provider},
        "mcp_servers": {name: _server(server) for name, server in home.mcp_servers.items()},
    }
    return dict(_merged(_merged(defaults, theirs), ours))


def _server(server: Mapping[str, Any]) -> dict[str, Any]:
    renamed = {"http_headers" if key == "headers" else key: value for key, value in server.items()}
    return renamed | {"required": True, "enabled": True}


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    return over

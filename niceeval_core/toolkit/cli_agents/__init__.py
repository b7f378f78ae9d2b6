"""What the adapters of coding-agent CLIs share. Start with `agent.CliAgent`."""

from niceeval_core.toolkit.cli_agents import json_fields

__all__ = ["json_fields"]

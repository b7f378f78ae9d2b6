"""What the adapters of coding-agent CLIs share. Start with `agent.CliAgent`."""

from niceeval_core.kits.cli_agent import json_fields

__all__ = ["json_fields"]

"""Codex as a niceeval agent."""

from niceeval_adapter_codex.agent import Codex

__all__ = ["Codex"]

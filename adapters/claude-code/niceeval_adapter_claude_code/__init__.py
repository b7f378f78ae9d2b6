"""Claude Code as a niceeval agent."""

from niceeval_adapter_claude_code.agent import ClaudeCode

__all__ = ["ClaudeCode"]

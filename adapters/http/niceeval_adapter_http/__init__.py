"""An agent behind an HTTP endpoint as a niceeval agent."""

from niceeval_adapter_http.agent import HttpAgent

__all__ = ["HttpAgent"]

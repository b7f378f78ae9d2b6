"""Run niceeval's attempts in E2B sandboxes."""

from niceeval_sandbox_e2b.provider import E2BProvider

__all__ = ["E2BProvider"]

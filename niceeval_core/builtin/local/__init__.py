"""The `local` sandbox: a fresh temporary folder on this machine. It is not isolation."""

from niceeval_core.builtin.local.provider import LocalProvider

__all__ = ["LocalProvider"]

"""Run niceeval's attempts in Vercel sandboxes."""

from niceeval_sandbox_vercel.provider import VercelProvider

__all__ = ["VercelProvider"]

"""bub as a niceeval agent."""

from niceeval_adapter_bub.agent import Bub

__all__ = ["Bub"]

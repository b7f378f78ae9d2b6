"""Z.ai's ZCode as a niceeval agent."""

from niceeval_adapter_zcode.agent import ZCode

__all__ = ["ZCode"]

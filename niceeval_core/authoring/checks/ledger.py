"""The former home of `authoring.ledger`, until its last users have switched."""

from niceeval_core.authoring.ledger import EvalEnded, Ledger, current_ledger

__all__ = ["EvalEnded", "Ledger", "current_ledger"]

"""A scripted model server, and conformance kits for adapters and sandbox providers."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from niceeval_testkit.adapter_checks import ADAPTER_CHECKS
    from niceeval_testkit.conformance import SANDBOX_CHECKS
    from niceeval_testkit.conformance.check import ContractError
    from niceeval_testkit.model import ScriptedModel
    from niceeval_testkit.requests import Request
    from niceeval_testkit.scripts import Conversation, Queue
    from niceeval_testkit.steps import Call, HttpError, Reply, Think
else:
    _HOMES = {
        "ADAPTER_CHECKS": "adapter_checks",
        "SANDBOX_CHECKS": "conformance",
        "ContractError": "conformance.check",
        "ScriptedModel": "model",
        "Request": "requests",
        **dict.fromkeys(("Conversation", "Queue"), "scripts"),
        **dict.fromkeys(("Call", "HttpError", "Reply", "Think"), "steps"),
    }

    # Lazy, because every niceeval command imports this package for its hooks.
    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


__all__ = [
    "ADAPTER_CHECKS",
    "SANDBOX_CHECKS",
    "Call",
    "ContractError",
    "Conversation",
    "HttpError",
    "Queue",
    "Reply",
    "Request",
    "ScriptedModel",
    "Think",
]

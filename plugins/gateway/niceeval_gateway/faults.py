"""Whether the provider is to blame for how a turn ended. The agent's own word is not taken."""

from collections.abc import Sequence

from niceeval_gateway.requests import Fault, ModelRequest


def final_fault(requests: Sequence[ModelRequest], *, is_shared: bool) -> Fault | None:
    """The fault that ended a turn with these requests, oldest first.

    The conversation's requests are those that offer tools. Those without, as for a title, can
    fail and do no harm. If the turn `is_shared`, the last request may be another turn's.
    """
    main = [each for each in requests if each.offers_tools] or requests
    if main and main[-1].fault:
        return main[-1].fault
    return next(iter(unmended(main)), None) if is_shared else None


def unmended(requests: Sequence[ModelRequest]) -> list[Fault]:
    """The fault of each conversation, such as a subagent's, that never got a reply after it."""
    latest = {(each.conversation, each.offers_tools): each.fault for each in requests}
    return [fault for fault in latest.values() if fault and not fault.is_full_context]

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


def without_false_starts(message: str, requests: Sequence[ModelRequest]) -> str:
    """An agent's last message, less the halves of replies that broke off and were asked for again.

    An agent that streams what it gets cannot take those back. If it had the model go on from one,
    its request is longer, and the half stays.
    """
    main = [each for each in requests if each.offers_tools] or requests
    if not main:
        return message
    *earlier, last = main
    place = (last.conversation, last.length)
    tries = [each for each in earlier if each.fault and (each.conversation, each.length) == place]
    halves = "".join(piece for each in tries for piece in each.reply.streamed)
    whole = "".join(last.reply.streamed)
    if halves and whole and message.endswith(whole) and halves.startswith(message[: -len(whole)]):
        return whole
    return message

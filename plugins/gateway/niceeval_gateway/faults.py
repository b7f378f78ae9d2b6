"""Whether the provider is to blame for how a turn ended. The agent's own word is not taken."""

import itertools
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


def without_false_starts(message: str, requests: Sequence[ModelRequest]) -> str | None:
    """An agent's last message, less the halves of replies that broke off and were given again.

    An agent that streams what it gets cannot take those back. None if it showed the model a half,
    and the next reply may either go on from it or start anew.
    """
    main = [each for each in requests if each.offers_tools] or requests
    if not main or not message.endswith(whole := "".join(main[-1].reply.streamed)):
        return message
    *earlier, last = main
    own = [each for each in reversed(earlier) if each.conversation == last.conversation]
    tries = [*itertools.takewhile(lambda each: each.fault, own)][::-1]
    halves = "".join(piece for each in tries for piece in each.reply.streamed)
    before = message.removesuffix(whole)
    if not (whole and before and halves.startswith(before)):
        return message
    is_anew = tries[0].length == last.length or whole.startswith(before)
    return whole if is_anew else None

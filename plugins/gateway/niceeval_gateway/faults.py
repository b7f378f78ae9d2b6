"""Whether the provider is to blame for how a turn ended. The agent's own word is not taken."""

import itertools
from collections.abc import Sequence

from niceeval_gateway.requests import Fault, ModelRequest

# A shorter wait is a model's own pace, or a request that the agent no longer needed.
_LONG_WAIT_SECONDS = 30.0


def final_fault(requests: Sequence[ModelRequest], *, is_shared: bool) -> Fault | None:
    """The fault that ended a turn with these requests, oldest first.

    If the turn `is_shared`, the last request may be another turn's.
    """
    main = _main(requests)
    if main and main[-1].fault:
        return main[-1].fault
    return next(iter(unmended(main)), None) if is_shared else None


def fault_at_time_out(requests: Sequence[ModelRequest]) -> Fault | None:
    """A request that is being tried again, and has no answer yet, has mended nothing."""
    answered = [each for each in _main(requests) if each.status or each.fault]
    return answered[-1].fault if answered else None


def silence_given_up_on(requests: Sequence[ModelRequest]) -> Fault | None:
    """The fault of a provider that said nothing to the last request, until the agent hung up."""
    for last in _main(requests)[-1:]:
        if last.was_left and (seconds := last.silent_seconds) >= _LONG_WAIT_SECONDS:
            return Fault(message=f"the provider was silent for {seconds:.0f} s, and the agent left")
    return None


def took_most_of(seconds: float, requests: Sequence[ModelRequest]) -> bool:
    """Whether most of a turn's time went on requests that failed, and on a silence at its end."""
    main = _main(requests)
    lost = sum(new.started - old.started for old, new in itertools.pairwise(main) if old.fault)
    lost += sum(last.silent_seconds for last in main[-1:])
    return lost >= max(seconds / 2, _LONG_WAIT_SECONDS)


def unmended(requests: Sequence[ModelRequest]) -> list[Fault]:
    """The fault of each conversation, such as a subagent's, that never got a reply after it."""
    latest = {(each.conversation, each.offers_tools): each.fault for each in requests}
    return [fault for fault in latest.values() if fault and not fault.is_full_context]


def without_false_starts(message: str, requests: Sequence[ModelRequest]) -> str | None:
    """An agent's last message, less the halves of replies that broke off and were given again.

    An agent that streams what it gets cannot take those back. None if it showed the model a half,
    and the next reply may either go on from it or start anew.
    """
    main = _main(requests)
    if not main or not message.endswith(whole := main[-1].reply.streamed):
        return message
    *earlier, last = main
    own = [each for each in reversed(earlier) if each.conversation == last.conversation]
    tries = [*itertools.takewhile(lambda each: each.fault, own)][::-1]
    halves = "".join(each.reply.streamed for each in tries)
    before = message.removesuffix(whole)
    if not (whole and before and halves.startswith(before)):
        return message
    is_anew = tries[0].length == last.length or whole.startswith(before)
    return whole if is_anew else None


def _main(requests: Sequence[ModelRequest]) -> Sequence[ModelRequest]:
    """Those that offer tools. One without, as for a title, can fail and do no harm."""
    return [each for each in requests if each.offers_tools] or requests

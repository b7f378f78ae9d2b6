"""Asking a model for a simulated user's next message, and reading its reply."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import trio

import niceeval_core as ne
from niceeval_core.extend import UserContext, translator
from niceeval_judge import client, user_prompts
from niceeval_judge.endpoint import read_endpoint
from niceeval_judge.failures import JudgeError, excerpt
from niceeval_judge.prompts import Prompt, as_text
from niceeval_judge.truncation import was_cut

_ = translator(__name__).gettext
# Some servers leave a model's reasoning in its reply, and there it may give away what it knows.
_REASONING = re.compile(r"(?s)^.*</think>")
_END = re.compile(rf"(?i)[*`\"']*{re.escape(user_prompts.END)}[*`\"'.]*")
_NO_MESSAGE = ne.FailureClass(retryable=True, reason="no_message")
# The places in conversations where a model wrote both words and the end marker. The transcript has
# only the words, which the agent got. This is not in `ctx.state`, which evals check, nor on the
# user, which attempts share and whose value may be part of an identity.
_endings: set[int] = set()


async def next_message(
    instructions: str, settings: Mapping[str, Any], transcript: ne.Transcript, ctx: UserContext
) -> str | None:
    """What the user says next, or None if it ends the conversation."""

    def place(said_before: Sequence[tuple[str, str]]) -> int:
        """A key for the message that this user writes, in this attempt, after what was said."""
        return hash((ctx.experiment_id, ctx.eval_id, ctx.attempt, instructions, *said_before))

    turned = user_prompts.from_the_users_side(transcript.messages)
    turned = [(role, as_text(text)) for role, text in turned]
    endings = {at for at in range(len(turned)) if place(turned[:at]) in _endings}
    shown = user_prompts.with_endings(turned, endings)
    *earlier, (_role, last) = shown
    endpoint = read_endpoint(settings, ctx)
    try:
        reply = await client.ask(endpoint, Prompt(instructions, last), earlier=earlier)
    except trio.Cancelled:
        ctx.add_usage(ne.Usage(model=endpoint.model))  # A request in flight may be billed.
        raise
    except JudgeError as error:
        if error.usage:
            ctx.add_usage(error.usage)
        # Even after a time-out, one more try costs less than the conversation so far.
        if error.failure_class.reason == "no_grade":
            error.failure_class = _NO_MESSAGE
        raise
    ctx.add_usage(reply.usage)
    if was_cut(" ".join([instructions, *(it for _role, it in shown)]), reply.tokens_read):
        raise JudgeError(
            _("its server seems to have cut the conversation; give it a larger context window")
        )
    message = _message_in(reply.text, is_whole=not reply.problem, may_end=bool(transcript))
    if message and _END.search(_REASONING.sub("", reply.text)):
        _endings.add(place(turned))
    else:  # An earlier run in this process may have ended here.
        _endings.discard(place(turned))
    return message


def _message_in(reply: str, *, is_whole: bool, may_end: bool) -> str | None:
    # "Yes, go ahead. [END]" is still said, or the agent would fail for never being told.
    message, ends = _END.subn("", _REASONING.sub("", reply))
    if is_whole and "<think>" not in message:
        if message.strip():
            return message.strip()
        if ends and may_end:
            return None
    problem = _("its model refused, was cut off or wrote no message: {reply!r}")
    raise JudgeError(problem.format(reply=excerpt(reply)), _NO_MESSAGE)

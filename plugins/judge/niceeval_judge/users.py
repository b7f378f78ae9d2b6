"""A simulated user that asks a model."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import UserContext, secret_values, translator
from niceeval_judge import user_prompts
from niceeval_judge.endpoint import read_endpoint
from niceeval_judge.failures import JudgeError, excerpt
from niceeval_judge.prompts import Prompt, as_text
from niceeval_judge.truncation import was_cut

_ = translator(__name__).gettext
# Some servers leave a model's reasoning in its reply, and there it may give away what it knows.
_REASONING = re.compile(r"(?s)^.*</think>")
_END = re.compile(rf"(?i)[*`\"']*{re.escape(user_prompts.END)}[*`\"'.]*")
_PORT_OR_LOGIN = re.compile(r"(?<=://)[^/]*@|:\d+(?=/|$)")
_NO_MESSAGE = ne.FailureClass(retryable=True, reason="no_message")
# The places in conversations where a model wrote both words and the end marker. The transcript has
# only the words, which the agent got. This is not in `ctx.state`, which evals check, nor on the
# user, which attempts share and whose value may be part of an identity.
_endings: set[int] = set()


@attrs.frozen
class ModelUser:
    """A user that a model plays. `own_settings` are those in which it differs from the judge."""

    instructions: str
    own_settings: Mapping[str, str]

    prompt_module = user_prompts.__name__

    def user_identity(self, ctx: ne.Context) -> dict[str, Any]:
        settings = self._settings(ctx)
        headers = settings.get("headers") or {}
        return {
            "instructions": self.instructions,
            "model": settings.get("model"),
            "url": _PORT_OR_LOGIN.sub("", settings.get("base_url") or ""),
            "headers": {k: v for k, v in headers.items() if not any(secret_values({k: v}))},
        }

    def _settings(self, ctx: ne.Context) -> dict[str, Any]:
        judges = dict(ctx.judge)
        settings = judges | dict(self.own_settings)
        if _server_of(settings) != _server_of(judges):
            # The judge's key is for the judge's server.
            inherited = {"api_key_env", "headers"} - self.own_settings.keys()
            return {name: value for name, value in settings.items() if name not in inherited}
        return settings

    async def __call__(self, transcript: ne.Transcript, ctx: UserContext, /) -> str | None:
        # Imported here, so that commands that only plan do not load trio and httpx.
        import trio

        from niceeval_judge import client

        turned = user_prompts.from_the_users_side(transcript.messages)
        turned = [(role, as_text(text)) for role, text in turned]
        endings = {at for at in range(len(turned)) if self._place(turned[:at], ctx) in _endings}
        shown = user_prompts.with_endings(turned, endings)
        *earlier, (_role, last) = shown
        endpoint = read_endpoint(self._settings(ctx), ctx)
        try:
            reply = await client.ask(endpoint, Prompt(self.instructions, last), earlier=earlier)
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
        if was_cut(" ".join([self.instructions, *(it for _role, it in shown)]), reply.tokens_read):
            raise JudgeError(
                _("its server seems to have cut the conversation; give it a larger context window")
            )
        message = _message_in(reply.text, is_whole=not reply.problem, may_end=bool(transcript))
        if message and _END.search(_REASONING.sub("", reply.text)):
            _endings.add(self._place(turned, ctx))
        else:  # An earlier run in this process may have ended here.
            _endings.discard(self._place(turned, ctx))
        return message

    def _place(self, said_before: Sequence[tuple[str, str]], ctx: ne.Context) -> int:
        """A key for the message that this user writes, in this attempt, after what was said."""
        return hash((ctx.experiment_id, ctx.eval_id, ctx.attempt, self.instructions, *said_before))


def _server_of(settings: Mapping[str, Any]) -> object:
    """With no `base_url`, the model's name decides between the two vendors."""
    return settings.get("base_url") or str(settings.get("model")).startswith("claude")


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


def simulated_user(
    *,
    persona: str = "",
    goal: str,
    knows: object = "",
    model: str | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
) -> ModelUser:
    """A user for `t.converse`, played by a model: by default, the judge's.

    It sees the agent's messages and not its tool calls. It tells what it `knows`, which is text
    or data, when it is asked, and ends the conversation once its `goal` is met or out of reach.
    """
    given = {"model": model, "base_url": base_url, "api_key_env": api_key_env}
    settings = {name: value for name, value in given.items() if value is not None}
    for name, value in {"goal": goal, "persona": persona or "anyone", **settings}.items():
        if not isinstance(value, str) or not value.strip():
            raise ne.ConfigError(
                where="",
                cause=_("simulated_user's {name} cannot be {value!r:.60}").format(
                    name=name, value=value
                ),
                fix=_("give it some text"),
            )
    known = "" if knows is None else as_text(knows)
    return ModelUser(
        user_prompts.write_instructions(as_text(persona), as_text(goal), known), settings
    )

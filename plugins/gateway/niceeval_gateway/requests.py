"""One request to a model, and what came of it."""

import secrets

import attrs
import trio

import niceeval_core as ne
from niceeval_core.extend import TraceSpan, is_context_full
from niceeval_gateway import apis

_LONGEST_KEPT_ERROR = 8000
_LONGEST_SHOWN_ERROR = 1000


def _shortened(message: str) -> str:
    return message[:_LONGEST_KEPT_ERROR]


@attrs.frozen(kw_only=True)
class Fault:
    """How the provider failed a request. `status` is None unless it answered with an error's.

    If it `is_hopeless`, no later request could do better. It `is_in_reply` if the provider said so
    after a good status.
    """

    message: str = attrs.field(converter=_shortened)
    status: int | None = None
    retry_after_seconds: float | None = None
    is_hopeless: bool = False
    is_in_reply: bool = False

    def __str__(self) -> str:
        message = self.message[:_LONGEST_SHOWN_ERROR]
        return f"HTTP {self.status}: {message}" if self.status else message

    @property
    def may_be_objection(self) -> bool:
        """Whether it could be about what the agent asked, as no outage is."""
        return self.is_in_reply or self.status in (400, 413)

    @property
    def is_full_context(self) -> bool:
        """That is a limit which the agent reached, and no fault of the service."""
        return self.may_be_objection and is_context_full(self.message)


@attrs.define(kw_only=True, eq=False)
class ModelRequest:
    """A request that is under way until it is `done`. `conversation` is equal for those of one.

    It `was_left` if the agent hung up before the end of the reply, and the provider was last
    `heard_at` that time. With no `api`, it asks for something else, such as the list of models.
    """

    api: apis.Api | None
    model: str | None = None
    offers_tools: bool = False
    conversation: int = 0
    length: int = 0
    started: float = attrs.field(factory=trio.current_time)
    heard_at: float = attrs.field(factory=trio.current_time)
    status: int | None = None
    reply: apis.Reply = attrs.Factory(apis.Reply)
    fault: Fault | None = None
    was_left: bool = False
    usage: ne.Usage | None = None
    seconds: float = 0.0
    done: trio.Event = attrs.Factory(trio.Event)

    @property
    def is_ending(self) -> bool:
        """Whether the agent may be done with it, though its counts may be yet to come."""
        return self.was_left or self.fault is not None or self.reply.has_ended

    @property
    def silent_seconds(self) -> float:
        """How long the provider has kept it waiting, if the reply has neither ended nor failed."""
        if self.reply.has_ended or self.fault:
            return 0.0
        until = self.started + self.seconds if self.done.is_set() else trio.current_time()
        return until - self.heard_at

    def fail(self, fault: Fault) -> None:
        """The first fault counts, and none that the agent was no longer there for."""
        if self.fault is None and not self.was_left:
            self.fault = fault

    def span(self, since: float) -> TraceSpan:
        """As it is stored, under a turn that began at `since`."""
        counts = attrs.asdict(self.usage or ne.Usage())
        attributes = {
            "api": self.api,
            "model": self.model,
            "status": self.status,
            "error": self.fault and str(self.fault),
            **{name: value for name, value in counts.items() if name.endswith("_tokens")},
        }
        return TraceSpan(
            name=f"request to {self.model or 'the model'}",
            id=secrets.token_hex(8),
            start=max(0.0, self.started - since),
            seconds=self.seconds,
            failed=self.fault is not None,
            attributes={name: value for name, value in attributes.items() if value is not None},
        )

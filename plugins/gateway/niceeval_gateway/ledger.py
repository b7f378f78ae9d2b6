"""An attempt's requests to its model: which turn each belongs to, and what they have cost."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import trio

import niceeval_core as ne
from niceeval_gateway import apis
from niceeval_gateway.requests import Fault, ModelRequest
from niceeval_gateway.server import Refusal
from niceeval_gateway.treatments import Treatments

LAST_WORDS_SECONDS = 1.0
"""How long a reply is still read after its client has left."""
# Some agents present a refused key again and again. Those that give up may say so themselves.
_REFUSED_KEY_SECONDS = 3.0
_MOST_REQUESTS = 20_000
TOO_MANY_REQUESTS = f"the attempt is over the gateway's limit of {_MOST_REQUESTS:,} requests"
_ONE_TOKEN = ne.Usage(input_tokens=1, output_tokens=1)


@attrs.define(eq=False)
class OpenTurn:
    """A turn, with the requests that began during it. Cancelling `scope` ends it.

    If another turn was open at the same time it `is_shared`, and so are some of its requests.
    """

    ctx: ne.AgentContext
    prompt: str
    started: float = attrs.field(factory=trio.current_time)
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    requests: list[ModelRequest] = attrs.Factory(list)
    is_shared: bool = False
    has_usage: bool = False


class Ledger:
    """Counts each request once, for the turn that is open when it ends, or else the next.

    `is_spent` once `max_cost` has kept a request from the model. `unenforceable` says why that
    limit cannot be kept. `refusal` is the last that the gateway gave of its own accord, and
    `defect` an exception in its own code. It `is_priced` while all that was used has a price, and
    `is_full` once it has refused a request for being one too many.
    """

    def __init__(
        self, ctx: ne.Context, treatments: Treatments, *, max_cost: float | None, is_offline: bool
    ) -> None:
        self.spent_usd = 0.0
        self.request_count = 0
        self.models: set[str] = set()
        self.is_spent = False
        self.is_full = False
        self.unenforceable: str | None = None
        self.refusal: Refusal | None = None
        self.defect: Exception | None = None
        self.is_priced = True
        self.latest_usage: ne.Usage | None = None
        self._ctx, self._treatments, self._max_cost = ctx, treatments, max_cost
        self._is_offline = is_offline
        self._open: list[OpenTurn] = []
        self._latest: OpenTurn | None = None
        self._recorded = 0
        self._under_way: set[ModelRequest] = set()
        self._unreported: list[ModelRequest] = []
        self._warned: set[str] = set()

    @contextlib.contextmanager
    def turn(self, prompt: str, ctx: ne.AgentContext) -> Iterator[OpenTurn]:
        self._open.append(turn := OpenTurn(ctx, prompt))
        self._latest = turn
        for each in self._open:
            each.is_shared = each.is_shared or len(self._open) > 1
        self._report_to(self._open[0])
        try:
            yield turn
        finally:
            self._open.remove(turn)
            self._latest = turn

    @contextlib.contextmanager
    def recording(
        self, api: apis.Api, path: str, body: Mapping[str, Any]
    ) -> Iterator[ModelRequest]:
        """Surrounds a request. Raises `Refusal` if it is not to be made."""
        tools = apis.tools_in(body)
        request = ModelRequest(
            api=api,
            model=apis.model_in(path, body),
            offers_tools=bool(tools),
            conversation=hash(apis.opening_of(body)),
            length=apis.length_of(body),
        )
        self._keep_to_the_limit(request)
        self._treatments.see(body, tools)
        with self._following(request, self._asker_of(body)):
            self.request_count += 1
            self.models.add(request.model or "")
            yield request

    def note_unread(self, api: apis.Api, refusal: Refusal) -> None:
        """Record a request that the gateway would not read, as if the provider had refused it."""
        fault = Fault(message=f"niceeval's gateway: {refusal}", status=refusal.status)
        # It may have been the work itself, and no title.
        request = ModelRequest(api=api, offers_tools=True, status=refusal.status, fault=fault)
        with self._following(request, None):
            self.warn("request-refused", f"the gateway did not carry a request: {refusal}")

    @contextlib.contextmanager
    def _following(self, request: ModelRequest, asker: OpenTurn | None) -> Iterator[None]:
        if self._recorded == _MOST_REQUESTS:
            self.is_full = True
            self._end_turns()
            raise Refusal(400, TOO_MANY_REQUESTS)
        self._recorded += 1
        self._under_way.add(request)
        for turn in self._open:
            turn.requests.append(request)
        try:
            yield
        finally:
            self._count(request)
            if self._open:
                self._report_to(asker if asker and asker in self._open else self._open[0])
            self._end_turns_if_refused(request)

    def note_defect(self, error: Exception) -> None:
        self.defect = self.defect or error
        self._end_turns()

    def warn(self, code: str, message: str) -> None:
        """Once an attempt for each code."""
        if code not in self._warned:
            self._warned.add(code)
            self._ctx.diagnostic(code, message)

    async def wait_for_endings(self) -> None:
        """Wait for the requests that the agent is done with, but not for its work in the back."""
        with trio.move_on_after(2 * LAST_WORDS_SECONDS):
            for request in list(self._under_way):
                if request.is_ending:
                    await request.done.wait()

    async def wait_for_all(self, seconds: float) -> None:
        with trio.move_on_after(seconds):
            while self._under_way:
                await next(iter(self._under_way)).done.wait()

    def close(self) -> None:
        """Count what is left for the last turn, as far as it has come."""
        for request in list(self._under_way):
            self._count(request)
        if self._latest is not None:
            self._report_to(self._latest)
            if "usage-partial" in self._warned:
                # The turn has been priced by now. An unknown amount makes that cost partial.
                self._latest.ctx.add_usage(ne.Usage())

    def _asker_of(self, body: Mapping[str, Any]) -> OpenTurn | None:
        """Of turns that overlap, the one whose prompt a request holds. One may hold another."""
        if len(self._open) < 2:
            return None
        text = "\n".join(apis.strings_in(dict(body)))
        quoted = (turn for turn in self._open if turn.prompt.strip() in text)
        return max(quoted, key=lambda turn: len(turn.prompt), default=None)

    def _keep_to_the_limit(self, request: ModelRequest) -> None:
        if self._max_cost is None:
            return
        if self._ctx.estimate_usd(self._named(_ONE_TOKEN, request.model)) is None:
            model = request.model or self._ctx.model
            self.unenforceable = f"the model {model!r} has no price; add it under [pricing]"
        # An agent may go on from a reply before the provider has closed it.
        so_far = filter(None, map(self._usage_of, self._under_way))
        owed = sum(self._ctx.estimate_usd(usage) or 0.0 for usage in so_far)
        self.is_spent = self.spent_usd + owed >= self._max_cost
        if self.is_spent or self.unenforceable:
            self._end_turns()
            raise Refusal(400, self.unenforceable or "the attempt has spent its max_cost")

    def _end_turns(self) -> None:
        for turn in self._open:
            turn.scope.cancel()

    def _end_turns_if_refused(self, request: ModelRequest) -> None:
        if not request.offers_tools:  # a key may be refused for a lesser model alone
            return
        fault = request.fault
        for turn in self._open:
            if fault is None:
                turn.scope.deadline = math.inf
            elif request in turn.requests and (fault.is_hopeless or fault.status == 401):
                soon = trio.current_time() + _REFUSED_KEY_SECONDS
                turn.scope.deadline = min(turn.scope.deadline, soon)

    def _count(self, request: ModelRequest) -> None:
        if request.done.is_set():
            return
        request.done.set()
        request.seconds = trio.current_time() - request.started
        self._under_way.remove(request)
        self._unreported.append(request)
        request.usage = self._usage_of(request)
        if request.status == 200 or (request.status is None and request.fault is None):
            self._note_what_is_missing(request)
        if self._is_offline and request.reply.used_the_web:
            message = "the sandbox has no network, but the provider used the web for the agent"
            self.warn("provider-searched", f"{message}; turn that tool off in the agent's settings")
        if request.usage is not None:
            usd, self.latest_usage = self._ctx.estimate_usd(request.usage), request.usage
            self.spent_usd += usd or 0.0
            self.is_priced = self.is_priced and usd is not None

    def _report_to(self, turn: OpenTurn) -> None:
        unreported, self._unreported = self._unreported, []
        for request in unreported:
            if request.usage is not None:
                turn.ctx.add_usage(request.usage)
                turn.has_usage = True
            turn.ctx.add_span(request.span(since=turn.started))

    def _usage_of(self, request: ModelRequest) -> ne.Usage | None:
        reply = request.reply
        if reply.usage is None:
            return None
        usage = self._named(attrs.evolve(reply.usage, requests=1), request.model)
        # The agent may know its model by an alias, or by the name of a deployment.
        answering = self._named(usage, reply.model or request.model)
        is_better = self._ctx.estimate_usd(usage) is None and self._ctx.estimate_usd(answering)
        return answering if is_better else usage

    def _note_what_is_missing(self, request: ModelRequest) -> None:
        reply = request.reply
        if not reply.has_ended:
            self.warn(
                "usage-partial", "a reply was cut short, so some of its tokens are not counted"
            )
        elif reply.usage is None:
            message = "a reply came without its token counts"
            if request.api == "chat":
                message += ", as it does unless the agent sets stream_options.include_usage"
            self.warn("usage-partial", message)
            if self._max_cost is not None and not request.was_left:
                self.unenforceable = message
        elif not reply.is_fully_counted:
            self.warn("usage-partial", "a reply came with only some of its token counts")

    def _named(self, usage: ne.Usage, model: str | None) -> ne.Usage:
        """The experiment's own model goes by the name that it has there, as its price does."""
        own = self._ctx.model or ""
        is_own = model is None or own == model or own.endswith((f"/{model}", f":{model}"))
        return attrs.evolve(usage, model=None if is_own else model)

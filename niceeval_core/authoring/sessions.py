"""A conversation with the agent, and one turn of it."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

import attrs

from niceeval_core.authoring.checks.turns import TurnChecks
from niceeval_core.authoring.host import TrialHost
from niceeval_core.authoring.ledger import (
    STOP,
    EvalEnded,
    Ledger,
    is_user_writing,
    recording_in,
    setting,
)
from niceeval_core.authoring.matchers.base import Matcher, call_label, call_text, keywords
from niceeval_core.authoring.matchers.text import HoldsText, includes, unknown_in_cut_text
from niceeval_core.authoring.matchers.values import as_matcher
from niceeval_core.authoring.schemas import Schema, load_schema
from niceeval_core.i18n import _
from niceeval_core.model.events import Answer, InputRequested, ToolCall
from niceeval_core.model.transcript import Transcript
from niceeval_core.model.turns import Exchange, Request, TurnStatus
from niceeval_core.model.values import CutText
from niceeval_core.text.values import brief, literal, whole
from niceeval_core.usercode.arguments import is_count, is_number, mistake, require

# These are for the agent, so they are never translated: results must not depend on the locale.
_ASK_FOR_JSON = "Reply with only a JSON value that fits this JSON Schema:\n{schema}"
_ASK_AGAIN = "Your reply did not fit the schema:\n{problem}"


class TurnResult(TurnChecks, HoldsText):
    """What came of `send`. If it had to ask again for a schema, the checks see both turns."""

    __slots__ = ("_failure", "data")

    def __init__(
        self, host: TrialHost, ledger: Ledger, exchange: Exchange, failure: Exception | None
    ) -> None:
        super().__init__(host, ledger, [exchange])
        self._failure = failure
        self.data: Any = exchange.data

    @property
    def message(self) -> str:
        return self._exchanges[-1].message

    @property
    def status(self) -> TurnStatus:
        return self._exchanges[-1].status

    @property
    def error(self) -> str | None:
        """Why the turn is `stopped` or `failed`."""
        return self._exchanges[-1].error

    @property
    def seconds(self) -> float:
        """How long the agent took, without retries and the comparing of its workspace."""
        return sum(exchange.seconds or 0.0 for exchange in self._exchanges)

    def expect_ok(self) -> Self:
        """Raise what `send` would have raised without `check=False`."""
        if self._failure is not None:
            raise self._failure
        return self

    def __repr__(self) -> str:
        return f"<turn {self.status}: {brief(self.message)}>"


class Session(TurnChecks):
    """One conversation. Its turns follow each other; those of different sessions may overlap."""

    __slots__ = ("_busy", "_last", "_number", "_owed_schema", "_seen_by", "_turns")

    def __init__(
        self, host: TrialHost, ledger: Ledger, number: int = 0, trial: "Session | None" = None
    ) -> None:
        super().__init__(host, ledger, [])
        self._number = number
        # Session 0 is `t`, which sees the turns of every session.
        self._seen_by = () if trial is None else (trial,)
        self._turns: list[TurnResult] = []
        self._last: Exchange | None = None
        self._owed_schema: Schema | None = None
        self._busy = False

    @property
    def reply(self) -> str:
        """The message of this session's latest turn."""
        return "" if self._last is None else self._last.message

    @property
    def turns(self) -> list[TurnResult]:
        """What each `send` and `respond` has returned so far."""
        return list(self._turns)

    async def send(
        self,
        text: str,
        files: Iterable[str | os.PathLike[str]] = (),
        schema: Any = None,
        timeout: float | None = None,
        check: bool = True,
    ) -> TurnResult:
        """Give the agent a prompt and wait for its turn to end.

        A turn that reaches `timeout` is `stopped`. A `failed` one raises, unless `check=False`.
        """
        require(isinstance(text, str), _("the prompt"), text, _("a string"))
        loaded = None if schema is None else load_schema(schema)
        request = self._request(text, loaded, files=_existing(files))
        return await self._ask_agent(request, loaded, timeout, check)

    async def respond(
        self, *answers: str | Answer, timeout: float | None = None, check: bool = True
    ) -> TurnResult:
        """Answer every open request: with strings in their order, or with `request.answer(x)`."""
        requests = self._open_requests()
        unanswered = dict.fromkeys(request.id for request in requests)
        responses = {}
        for answer in answers:
            wanted = _("a string, or request.answer(string)")
            text = answer.text if isinstance(answer, Answer) else answer
            require(isinstance(text, str), _("an answer"), answer, wanted)
            if isinstance(answer, Answer):
                wanted = _("one answer to each open request of this session")
                require(answer.request_id in unanswered, _("an answer"), answer, wanted)
                del unanswered[answer.request_id]
                responses[answer.request_id] = text
        in_order = [answer for answer in answers if isinstance(answer, str)]
        if not requests or len(in_order) != len(unanswered):
            expected = _("open requests: {count}").format(count=len(answers) or 1)
            self._end_on_requests("respond", expected, requests, self._last_gap())
        responses.update(zip(unanswered, in_order, strict=True))
        request = self._request("", self._owed_schema, responses=responses)
        return await self._ask_agent(request, self._owed_schema, timeout, check)

    async def respond_all(
        self, answer: str, *, timeout: float | None = None, check: bool = True
    ) -> TurnResult:
        """Give the same answer to every open request."""
        answers = (request.answer(answer) for request in self._open_requests())
        return await self.respond(*answers, timeout=timeout, check=check)

    async def converse(self, user: Callable[..., Any], max_turns: int = 10) -> Transcript:
        """Let a simulated user talk with the agent, and return this session's transcript.

        `user(transcript, ctx)` gives the next message, or None to end. If the agent has asked for
        input, the message answers that.
        """
        require(callable(user), _("the user"), user, _("a function of (transcript, ctx)"))
        wanted = _("a whole number of 1 or more")
        require(is_count(max_turns) and max_turns > 0, "max_turns", max_turns, wanted)
        next_message = self._host.meet_user(user, self._number)
        for _turn in range(max_turns):
            with recording_in(None), setting(is_user_writing, True):
                message = await next_message(self._own_transcript())
            if message is None:
                break
            answers = [_as_answer(message, request) for request in self._open_requests()]
            await (self.respond(*answers) if answers else self.send(message))
        else:
            note = _("a conversation reached max_turns={limit}, and is graded as it stood")
            self._host.context.diagnostic("max-turns", note.format(limit=max_turns))
        return self._own_transcript()

    def _own_transcript(self) -> Transcript:
        own = (turn for turn in self._exchanges if turn.request.session == self._number)
        return Transcript(own, reports_tools=self._host.capabilities.reports_tools)

    def input_request(
        self,
        *,
        tool: str | Matcher | None = None,
        prompt: str | re.Pattern[str] | Matcher | None = None,
    ) -> InputRequested:
        """The one open request that fits. If there is not exactly one, the eval fails and ends."""
        shown = keywords(tool=tool, prompt=prompt)
        fields = {"tool": tool, "prompt": includes(prompt) if isinstance(prompt, str) else prompt}
        wanted = as_matcher({name: it for name, it in fields.items() if it is not None})
        requests = self._open_requests()
        matches = [wanted.match(self._also_known_as(request, tool)) for request in requests]
        found = [request for request, match in zip(requests, matches, strict=True) if match.score]
        label = call_label("input_request", shown)
        if len(found) != 1:
            unsure = next((match.detail for match in matches if match.score is None), None)
            gap = None if found else unsure or self._last_gap()
            expected = _("exactly one: {call}").format(call=call_text("input_request", shown))
            self._end_on_requests(label, expected, requests, gap)
        self._ledger.add(label, True, STOP, actual=brief(found[0].prompt))
        return found[0]

    def _also_known_as(self, request: InputRequested, tool: object) -> InputRequested:
        """The request under `tool`, if that is its tool's other name: its own or the common one."""
        calls = (e for turn in self._exchanges for e in turn.events if isinstance(e, ToolCall))
        if (
            request.tool
            and isinstance(tool, str)
            and any({c.name, c.common_name} == {request.tool, tool} for c in calls)
        ):
            return attrs.evolve(request, tool=tool)
        return request

    def _open_requests(self) -> list[InputRequested]:
        if self._last is None or self._last.status != "waiting":
            return []
        return list({e.id: e for e in self._last.events if isinstance(e, InputRequested)}.values())

    def _last_gap(self) -> str | None:
        if self._last is None:
            return _("no turn was taken before this check; is `send` awaited?")
        return self._last.gap

    def _end_on_requests(
        self, label: str, expected: str, requests: list[InputRequested], gap: str | None
    ) -> NoReturn:
        actual = "\n".join(map(literal, requests)) or _("the agent asked nothing")
        score = None if gap else False
        self._ledger.add(label, score, STOP, expected=expected, actual=actual, detail=gap)
        raise EvalEnded  # `add` has already, but a type checker cannot tell

    def _request(self, prompt: str, schema: Schema | None, **rest: Any) -> Request:
        if schema is not None and self._host.capabilities.native_schema:
            rest["schema"] = schema.document
        elif schema is not None and "responses" not in rest:
            prompt += "\n\n" + _ASK_FOR_JSON.format(schema=schema.text)
        return Request(session=self._number, prompt=prompt, **rest)

    async def _ask_agent(
        self, request: Request, schema: Schema | None, timeout: float | None, check: bool
    ) -> TurnResult:
        if timeout is not None:
            require(is_number(timeout) and timeout > 0, "timeout", timeout, _("seconds, over 0"))
        if self._busy:
            raise mistake(
                _("this session is still in a turn"),
                _("await that turn first, or use t.new_session() for turns that overlap"),
            )
        self._busy, self._owed_schema = True, None
        try:
            turn = await self._take_turn(request, timeout, check)
            if schema is not None:
                turn = await self._fill_data(turn, schema, timeout, check)
        finally:
            self._busy = False
        for session in (self, *self._seen_by):
            session._turns.append(turn)
        return turn

    async def _take_turn(self, request: Request, timeout: float | None, check: bool) -> TurnResult:
        try:
            # An agent that is defined in the eval's file must not record its asserts as checks.
            with recording_in(None):
                exchange, failure = await self._host.send(request, timeout)
        except BaseException:
            # An eval that cancels a turn and goes on must not conclude that nothing happened in it.
            gap = _("a turn was cancelled; to limit one, use send(timeout=)")
            self._keep(Exchange(request=request, status="stopped", error=gap, gap=gap))
            raise
        self._keep(exchange)
        turn = TurnResult(self._host, self._ledger, exchange, failure)
        return turn.expect_ok() if check else turn

    def _keep(self, exchange: Exchange) -> None:
        self._last = exchange
        for session in (self, *self._seen_by):
            session._exchanges.append(exchange)

    async def _fill_data(
        self, turn: TurnResult, schema: Schema, timeout: float | None, check: bool
    ) -> TurnResult:
        """Read the reply by the schema into `data`. If it does not fit, ask once more."""
        for is_last_try in (False, True):
            given, turn.data = turn.data, None
            if turn.status in ("waiting", "failed"):
                self._owed_schema = schema
                return turn
            reading = schema.read_reply(turn.message) if given is None else schema.read(given)
            if reading.problem is None or is_last_try or turn.status == "stopped":
                break
            again = self._request(_ASK_AGAIN.format(problem=reading.problem), schema)
            earlier = turn._exchanges
            turn = await self._take_turn(again, timeout, check)
            turn._exchanges[:0] = earlier
        reply = turn.message if given is None else given
        score, detail = reading.problem is None, reading.problem
        gap = unknown_in_cut_text().detail if isinstance(reply, CutText) else None
        # A miss ends the eval, which would otherwise trip over `data` and count as an error.
        self._ledger.add(
            _("the reply fits the schema"),
            None if gap else score,
            STOP,
            expected=None if score else schema.text,
            actual=brief(reply) if score else whole(reply),
            detail=gap or detail,
        )
        turn.data = reading.data
        return turn


def _existing(files: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    require(isinstance(files, Iterable | os.PathLike), "files", files, _("a list of paths"))
    paths = []
    for path in [files] if isinstance(files, str | os.PathLike) else files:
        if not (isinstance(path, str | os.PathLike) and os.path.isfile(path)):
            raise mistake(
                _("there is no file {path}").format(path=whole(path)),
                _("give the path of a file, relative to the project's root"),
            )
        paths.append(os.fspath(path))
    return tuple(paths)


def _as_answer(message: str, request: InputRequested) -> Answer:
    """A model writes "Allow." for the option `allow`, and agents take all else for a refusal."""
    word = message.strip(" \n.!*`\"'").casefold()
    return request.answer(next((it for it in request.options if it.casefold() == word), message))

"""The checks that a turn, a session and `t` share. Missing evidence never proves absence."""

import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, Unpack

import attrs

from niceeval_core.authoring.host import TrialHost
from niceeval_core.authoring.ledger import CheckOptions, Ledger, read_options
from niceeval_core.authoring.matchers.base import (
    Matcher,
    call_label,
    call_text,
    keywords,
    yes_or_no,
)
from niceeval_core.authoring.matchers.logic import MET, NOT_MET, Match, all_of
from niceeval_core.authoring.matchers.values import as_matcher, has
from niceeval_core.i18n import _
from niceeval_core.model.checks import Check
from niceeval_core.model.events import EVENT_CLASSES, Event, SkillLoaded, ToolResult
from niceeval_core.model.tool_uses import CallStatus, ToolUse, pair_calls
from niceeval_core.model.transcript import Transcript
from niceeval_core.model.turns import Exchange
from niceeval_core.model.usage import Usage, total_cost, total_usage
from niceeval_core.text.values import literal
from niceeval_core.usercode.arguments import is_count, is_number, require

EventKind: TypeAlias = str | type[Event] | Matcher
_Test: TypeAlias = Callable[[Any], Match]


class TurnChecks:
    """The checks on what the agent did in some turns, which are `_exchanges`."""

    __slots__ = ("_exchanges", "_host", "_ledger")

    def __init__(self, host: TrialHost, ledger: Ledger, exchanges: list[Exchange]) -> None:
        self._host = host
        self._ledger = ledger
        self._exchanges = exchanges

    @property
    def events(self) -> list[Event]:
        return [event for exchange in self._exchanges for event in exchange.events]

    @property
    def tool_calls(self) -> list[ToolUse]:
        return pair_calls(self._exchanges)

    @property
    def transcript(self) -> Transcript:
        """The user's messages, the replies and the tool calls so far. A judge reads it as text."""
        return Transcript(self._exchanges, reports_tools=self._host.capabilities.reports_tools)

    @property
    def usage(self) -> Usage:
        return total_usage(exchange.usage for exchange in self._exchanges)

    def succeeded(self, **options: Unpack[CheckOptions]) -> Check:
        """No turn stopped or failed, and no question is left unanswered."""
        broken = [turn for turn in self._exchanges if turn.status in ("stopped", "failed")]
        unmet = broken or [turn for turn in self._last_turns() if turn.status != "completed"]
        match = Match(False, unmet[0].error) if unmet else MET
        status = unmet[0].status if unmet else "completed"
        return self._record("succeeded", (), match, options, lambda: status)

    def waiting(self, **options: Unpack[CheckOptions]) -> Check:
        """The agent is waiting for a person's answer."""
        statuses = [turn.status for turn in self._last_turns()]
        match = MET if "waiting" in statuses else _unless(self._gap(), NOT_MET)
        return self._record("waiting", (), match, options, lambda: ", ".join(statuses))

    def called_tool(
        self,
        tool: str | Matcher,
        *,
        input: Any = None,
        output: Any = None,
        status: CallStatus | None = None,
        count: int | None = None,
        **options: Unpack[CheckOptions],
    ) -> Check:
        """Some call fits or, with `count`, exactly that many do."""
        shown = (tool, *keywords(input=input, output=output, status=status, count=count))
        test = self._call_test(tool, input, output, status)
        return self._count_calls("called_tool", shown, test, count, options)

    def not_called_tool(
        self,
        tool: str | Matcher,
        *,
        input: Any = None,
        output: Any = None,
        status: CallStatus | None = None,
        **options: Unpack[CheckOptions],
    ) -> Check:
        shown = (tool, *keywords(input=input, output=output, status=status))
        test = self._call_test(tool, input, output, status)
        return self._count_calls("not_called_tool", shown, test, 0, options)

    def tool_order(self, *tools: str | Matcher, **options: Unpack[CheckOptions]) -> Check:
        """These calls were made in this order. Others may come between them."""
        calls = self.tool_calls
        match = _in_order(calls, tools, self._call_test, self._gap("tool_call"))
        return self._record("tool_order", tools, match, options, lambda: _listing(calls))

    def used_no_tools(self, **options: Unpack[CheckOptions]) -> Check:
        return self._count_calls("used_no_tools", (), lambda call: MET, 0, options)

    def max_tool_calls(self, limit: int, **options: Unpack[CheckOptions]) -> Check:
        require(is_count(limit), _("the limit"), limit, _("a whole number of 0 or more"))
        calls = self.tool_calls
        match = _unless(self._gap("tool_call"), MET)
        if len(calls) > limit:
            match = Match(False, _listing(calls))
        return self._record("max_tool_calls", (limit,), match, options, lambda: str(len(calls)))

    def no_failed_actions(self, **options: Unpack[CheckOptions]) -> Check:
        """No tool or subagent failed. A rejected call did not fail."""
        calls = [call for call in self.tool_calls if call.status == "failed"]
        # A turn may hold only the result of a call that an earlier turn made.
        results = [it for it in self.events if isinstance(it, ToolResult) and it.status == "failed"]
        failed = calls or results
        match = NOT_MET if failed else _unless(self._gap("tool_call"), MET)
        return self._record("no_failed_actions", (), match, options, lambda: _listing(failed))

    def loaded_skill(self, name: str | Matcher, **options: Unpack[CheckOptions]) -> Check:
        require(isinstance(name, str | Matcher), _("the skill"), name, _("a name or a matcher"))
        names = [event.name for event in self.events if isinstance(event, SkillLoaded)]
        # A plugin's skill is announced as `plugin:skill`, with hyphens for the spaces in its name.
        short = (each.rpartition(":")[2] for each in names if ":" in each)
        own = {key.replace(" ", "-") for key in self._host.installed}
        spellings = [*names, *(each for each in short if f"skill:{each}" not in own)]
        if isinstance(name, str):
            spellings = [name if it == name.replace(" ", "-") else it for it in spellings]
        match = _counted(map(as_matcher(name).match, spellings), None, self._gap("skill_loaded"))
        return self._record("loaded_skill", (name,), match, options, lambda: literal(names))

    def event(self, kind: EventKind, *, count: int | None = None, **fields: Any) -> Check:
        """Some event of this kind has these fields or, with `count`, exactly that many do."""
        return self._count_events("event", kind, fields, count, keywords(count=count))

    def not_event(self, kind: EventKind, **fields: Any) -> Check:
        return self._count_events("not_event", kind, fields, 0, ())

    def event_order(self, *kinds: EventKind, **options: Unpack[CheckOptions]) -> Check:
        """These events came in this order. Others may come between them."""
        events = self.events
        gap = self._gap(*map(_kind_name, kinds))
        match = _in_order(events, kinds, lambda kind: _event_test(kind, {}), gap)
        return self._record(
            "event_order", kinds, match, options, lambda: ", ".join(it.type for it in events)
        )

    def max_tokens(self, limit: int, **options: Unpack[CheckOptions]) -> Check:
        """Input, cache and output tokens together are at most `limit`."""
        require(is_count(limit), _("the limit"), limit, _("a whole number of 0 or more"))
        usages = [turn.usage for turn in self._exchanges]
        known = all(None not in (it.input_tokens, it.output_tokens) for it in usages)
        gap = self._gap() if known else _("the agent did not report all of its tokens")
        return self._at_most("max_tokens", self.usage.total_tokens, limit, gap, options)

    def max_cost(self, usd: float, **options: Unpack[CheckOptions]) -> Check:
        """The cost, from prices or else as the agent reported it, is at most `usd`."""
        require(is_number(usd) and usd >= 0, _("the limit"), usd, _("a number of 0 or more"))
        cost = total_cost(turn.cost for turn in self._exchanges)
        gap = self._gap()
        if cost.most_usd is None and (cost.usd is None or cost.partial):
            gap = _("the cost is not fully known: usage is missing, or some of it has no price")
        elif cost.most_usd is not None and round(cost.most_usd, 12) > usd:
            gap = _(
                "the cost may be up to ${most:.4g}, if the model's long-context rate applied; "
                "the agent does not report the size of each request"
            ).format(most=cost.most_usd)
        # Rounded, so that 0.1 + 0.2 is within 0.3.
        spent = None if cost.usd is None else round(cost.usd, 12)
        return self._at_most("max_cost", spent, usd, gap, options)

    def _record(
        self,
        name: str,
        arguments: tuple[object, ...],
        match: Match,
        given: Mapping[str, Any],
        actual: Callable[[], str],
    ) -> Check:
        options = read_options(given)
        if not self._exchanges:
            match = Match(None, _("no turn was taken before this check; is `send` awaited?"))
        label = call_label(name, arguments)
        return self._ledger.add(
            label,
            match.score,
            options,
            expected=label if match.score else call_text(name, arguments),
            actual=None if match.score else actual(),
            detail=match.detail,
        )

    def _last_turns(self) -> Iterable[Exchange]:
        return {turn.request.session: turn for turn in self._exchanges}.values()

    def _gap(self, *kinds: str | None) -> str | None:
        """Why an event of one of these kinds could be missing. None stands for any kind."""
        able = self._host.capabilities
        if "skill_loaded" in kinds and not able.reports_skills:
            return _("the agent does not report the skills that it loads")
        # Only the reply, and a question, are known of an agent that does not report its work.
        if not able.reports_tools and set(kinds) - {"message", "input_requested", "skill_loaded"}:
            return _(
                "the agent does not report its tool calls; "
                "one that emits them all says so with @ne.agent(reports_tools=True)"
            )
        return next((turn.gap for turn in self._exchanges if turn.gap), None)

    def _at_most(
        self, name: str, used: float | None, limit: float, gap: str | None, given: Mapping[str, Any]
    ) -> Check:
        match = NOT_MET if used is not None and used > limit else _unless(gap, MET)
        actual = _("unknown") if used is None else str(used)
        return self._record(name, (limit,), match, given, lambda: actual)

    def _call_test(
        self, tool: str | Matcher, input: Any = None, output: Any = None, status: str | None = None
    ) -> _Test:
        require(isinstance(tool, str | Matcher), _("the tool"), tool, _("a name or a matcher"))
        statuses = typing.get_args(CallStatus)
        require(status in (None, *statuses), "status", status, " | ".join(statuses))
        named = yes_or_no(tool) if isinstance(tool, Matcher) else None
        wanted = None if input is None else as_matcher(input)
        result = None if output is None else as_matcher(output)
        gap = self._gap("tool_result")

        def conditions(call: ToolUse) -> Iterable[Match]:
            if named is None:
                yield Match(tool in (call.name, call.common_name))
            else:
                match = named.match(call)
                yield match if match.score is None else Match(match.score)
            if wanted is not None:
                given = _about("input", wanted, call.input)
                is_unseen = call.input is None and not given.score
                yield Match(None, _("the agent did not report its input")) if is_unseen else given
            if call.status == "pending" and (status or result is not None):
                pending = Match(status == "pending" and result is None, _("it has no result"))
                yield _unless(gap, pending)
                return
            if status not in (None, call.status):
                yield Match(False, _("its status is {status}").format(status=call.status))
            if result is not None:
                yield _about("output", result, call.output)

        return lambda call: all_of(conditions(call))

    def _count_calls(
        self,
        name: str,
        shown: tuple[object, ...],
        test: _Test,
        count: int | None,
        options: Mapping[str, Any],
    ) -> Check:
        calls = self.tool_calls
        matches = list(map(test, calls))
        if count == 0:
            calls = [call for call, it in zip(calls, matches, strict=True) if it.score != 0]
        match = _counted(matches, count, self._gap("tool_call"))
        return self._record(name, shown, match, options, lambda: _listing(calls))

    def _count_events(
        self,
        name: str,
        kind: EventKind,
        fields: dict[str, Any],
        count: int | None,
        shown: tuple[object, ...],
    ) -> Check:
        options = {key: fields.pop(key) for key in CheckOptions.__annotations__ if key in fields}
        test, wanted = _event_test(kind, fields), _kind_name(kind)
        events = [event for event in self.events if wanted in (None, event.type)]
        match = _counted(map(test, events), count, self._gap(wanted))
        shown = (kind, *keywords(**fields), *shown)
        return self._record(name, shown, match, options, lambda: _listing(events))


def _unless(gap: str | None, match: Match) -> Match:
    """The match, or unknown if there is a reason (`gap`) why evidence may be missing."""
    return Match(None, gap) if gap else match


def _about(field: str, matcher: Matcher, value: object) -> Match:
    match = matcher.match(value)
    return match._replace(detail=f"{field}: {match.detail or literal(value)}")


def _counted(matches: Iterable[Match], count: int | None, gap: str | None) -> Match:
    """Whether exactly `count` of the matches are met or, with no count, any."""
    require(count is None or is_count(count), "count", count, _("a whole number of 0 or more"))
    every = list(matches)
    sure = sum(1 for match in every if match.score)
    unsure = [match for match in every if match.score is None]
    if count is None and sure:
        return MET
    found = _("found {count}").format(count=sure) if count else None
    if count is not None and sure > count:
        return Match(False, found)
    if gap or (unsure and sure + len(unsure) >= (count or 0)):
        return Match(None, gap or unsure[0].detail)
    if sure == count:
        return MET
    near_misses = dict.fromkeys(match.detail for match in every if match.score == 0)
    return Match(False, "\n".join(filter(None, (found, *near_misses))) or None)


def _in_order(
    items: Sequence[object], steps: Sequence[Any], test_of: Callable[[Any], _Test], gap: str | None
) -> Match:
    require(steps, _("the order"), steps, _("one or more steps, each as an argument"))
    tests = list(map(test_of, steps))

    def first_missing(counts: Callable[[float | None], object]) -> int | None:
        rest = iter(items)
        unseen = (
            index
            for index, test in enumerate(tests)
            if not any(counts(test(item).score) for item in rest)
        )
        return next(unseen, None)

    if first_missing(bool) is None:
        return MET
    missing = first_missing(lambda score: score != 0)
    if gap or missing is None:
        return Match(None, gap or _("it is not known whether one of the steps fits"))
    detail = _("step {number} did not follow: {step}")
    return Match(False, detail.format(number=missing + 1, step=literal(steps[missing])))


def _kind_name(kind: EventKind) -> str | None:
    if isinstance(kind, Matcher):
        return None
    name = getattr(kind, "type", None) if isinstance(kind, type) else kind
    wanted = _("a matcher, an event class or one of: {kinds}")
    valid = isinstance(name, str) and name in EVENT_CLASSES
    require(valid, _("the kind of event"), kind, wanted.format(kinds=", ".join(EVENT_CLASSES)))
    return name


def _event_test(kind: EventKind, fields: Mapping[str, Any]) -> _Test:
    name = _kind_name(kind)
    if name is None:
        return (as_matcher(kind) & has(fields)).match
    known = attrs.fields_dict(EVENT_CLASSES[name])
    for field in fields:
        require(field in known, _("a field of {kind}").format(kind=name), field, " | ".join(known))
    return has({"type": name, **fields}).match


def _listing(events: Sequence[Event]) -> str:
    return "\n".join(map(_line, events)) or _("none")


def _line(event: Event) -> str:
    if not isinstance(event, ToolUse):
        return literal(event)
    given = event.input if event.command is None else event.command
    line = f"{event.name}({'' if given is None else literal(given)}) {event.status}"
    return f"{line}: {literal(event.output)}" if event.status == "failed" else line

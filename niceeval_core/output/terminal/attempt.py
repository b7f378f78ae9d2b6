"""The terminal forms of one attempt's checks, conversation, timeline and diff."""

import itertools
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator

import attrs

from niceeval_core.i18n import _, translated
from niceeval_core.model import events
from niceeval_core.model.attempts import AttemptResult, Evidence, Span, TraceSpan
from niceeval_core.model.checks import Check
from niceeval_core.model.durations import format_duration
from niceeval_core.model.transcript import as_text
from niceeval_core.model.usage import Cost
from niceeval_core.output.reports.blocks import Checks, Conversation, EvidenceBlock, Timeline
from niceeval_core.output.terminal.diffs import print_diff
from niceeval_core.output.terminal.screen import STYLES, Screen
from niceeval_core.text.wording import (
    check_details,
    excerpt,
    format_amount,
    money,
    one_line,
    printable,
    verdict_word,
)

_LINES_A_VALUE = 40
_LINES_AN_ITEM = 3
_BAR_WIDTH = 30
_ROWS_A_TRACE = 12
_DEEPEST_TRACE = 12


def print_title(screen: Screen, result: AttemptResult) -> None:
    verdict = screen.styled(verdict_word(result.verdict), STYLES[result.verdict])
    name = printable(f"{result.experiment_id}  {result.eval_id} #{result.attempt}")
    facts = [format_duration(result.duration_seconds)]
    if (tokens := result.usage.total_tokens) is not None:
        facts.append(_("{count:,} tokens").format(count=tokens))
    if tokens is not None or result.full_cost.usd:
        facts.append(_("est. cost {cost}").format(cost=money(result.full_cost)))
    if (reported := result.usage.cost_usd) is not None:
        facts.append(_("the agent reported {cost}").format(cost=money(Cost(usd=reported))))
    if result.score is not None:
        facts.append(_("score {score:g}").format(score=result.score))
    screen.write(
        f"{screen.mark(result.verdict)} {verdict}  {screen.styled(name, 'bold')}  {result.locator}",
        screen.styled("  " + " · ".join(facts), "dim"),
    )


def print_evidence(screen: Screen, block: EvidenceBlock) -> None:
    if (evidence := block.attempt.evidence()) is None:
        screen.write("", _("The evidence of this attempt is absent or damaged."))
    elif isinstance(block, Checks) and block.in_source and evidence.sources:
        _print_source(screen, evidence)
    elif isinstance(block, Checks):
        _print_checks(screen, evidence)
    elif isinstance(block, Conversation):
        _print_execution(screen, evidence, expand=block.expanded)
    elif isinstance(block, Timeline):
        _print_timing(screen, evidence, full=block.full)
    else:
        print_diff(screen, evidence)


def _print_checks(screen: Screen, evidence: Evidence) -> None:
    for section, checks in itertools.groupby(evidence.checks, lambda check: check.section):
        screen.write("", screen.styled(one_line(section or _("Checks")), "bold"))
        for check in checks:
            details = () if check else check_details(check, _LINES_A_VALUE)
            screen.write(f"  {_check_line(screen, check)}", *(f"      {line}" for line in details))


def _check_line(screen: Screen, check: Check) -> str:
    notes = [] if check.value is None else [format_amount(check.value)]
    if check.points is not None and check.earned is not None:
        notes.append(
            _("{earned:g} of {points:g} points").format(earned=check.earned, points=check.points)
        )
    if check.optional:
        notes.append(_("optional"))
    noted = "  " + screen.styled(", ".join(notes), "dim") if notes else ""
    return f"{screen.mark(check.outcome)} {one_line(translated(check.label))}{noted}"


def _print_source(screen: Screen, evidence: Evidence) -> None:
    """The files as they were when the attempt ran, with each check at its line."""
    at: defaultdict[tuple[str, int], list[Check]] = defaultdict(list)
    for check in evidence.checks:
        if check.source:
            at[check.source.path, check.source.line].append(check)
    for path, source in sorted(evidence.sources.items()):
        screen.write("", screen.styled(printable(path), "bold"))
        for number, line in enumerate(source.splitlines(), 1):
            checks = at.get((path, number), [])
            worst = min(checks, key=bool, default=None)
            mark = " " if worst is None else screen.mark(worst.outcome)
            text = printable(line.decode("utf-8-sig", errors="replace"))
            screen.write(f"{mark} {screen.styled(f'{number:4}', 'dim')}  {text}".rstrip())
            for check in (each for each in checks if each.outcome != "passed"):
                _location, *details = check_details(check, _LINES_A_VALUE)
                for detail in details:
                    screen.write(screen.styled(f"       │ {detail}", STYLES[check.outcome]))


def _print_execution(screen: Screen, evidence: Evidence, *, expand: bool) -> None:
    def item(title: str, style: str | None, text: str, indent: str = "  ") -> None:
        lines = excerpt(text, None if expand else _LINES_AN_ITEM - 1) if text else []
        screen.write(
            indent + screen.styled(one_line(title), style), *(f"{indent}  {line}" for line in lines)
        )

    statuses = {"completed": _("completed"), "waiting": _("waiting"), "stopped": _("stopped")}
    tools: dict[tuple[int, str], str] = {}
    for number, turn in enumerate(evidence.exchanges, 1):
        session, status = turn.request.session, statuses.get(turn.status, _("failed"))
        title = _("Turn {number}, session {session}: {status}")
        title = title.format(number=number, session=session + 1, status=status)
        screen.write("", screen.styled(title, "bold"))
        item(_("user"), "cyan", turn.request.prompt or "\n".join(turn.request.responses.values()))
        for event in turn.events:
            title, style, text = _event_item(event)
            if isinstance(event, events.ToolCall):
                tools[session, event.id] = event.name
            elif isinstance(event, events.ToolResult) and (session, event.id) in tools:
                # Its call may be far above, or in an earlier turn.
                title += f" ({tools[session, event.id]})"
            item(title, style, text, indent="      " if getattr(event, "parent", None) else "  ")
        if turn.error:
            item(status, "red", translated(turn.error))
    if evidence.commands:
        screen.write("", screen.styled(_("Commands of the eval and its steps"), "bold"))
    for command in evidence.commands:
        title = _("exit {code}: {command}")
        title = title.format(code=command.exit_code, command=shlex.join(command.argv))
        item(title, "red" if command.exit_code else "green", command.stdout + command.stderr)


def _event_item(event: events.Event) -> tuple[str, str | None, str]:
    match event:
        case events.Message():
            return (_("assistant") if event.role == "assistant" else _("user")), "cyan", event.text
        case events.Thinking():
            return _("thinking"), "dim", event.text
        case events.ToolCall():
            return f"→ {event.name}", "yellow", event.command or as_text(_path_first(event.input))
        case events.ToolResult():
            style = "green" if event.status == "completed" else "red"
            words = {"completed": _("completed"), "failed": _("failed"), "rejected": _("rejected")}
            return f"← {words[event.status]}", style, as_text(event.output)
        case events.SkillLoaded():
            return _("skill {name} loaded").format(name=event.name), "yellow", ""
        case events.InputRequested():
            return _("asks"), "cyan", "\n".join((event.prompt, *(f"- {o}" for o in event.options)))
        case events.ContextInjected():
            return _("context injected"), "dim", event.text
        case events.Compaction():
            return _("compaction"), "dim", event.reason or ""
        case events.ErrorReported():
            return _("error"), "red", event.message


def _path_first(arguments: object) -> object:
    """A long line is shown without its middle, where the name of an edited file may be."""
    if not isinstance(arguments, dict):
        return arguments
    return dict(sorted(arguments.items(), key=lambda pair: "path" not in pair[0].lower()))


def _print_timing(screen: Screen, evidence: Evidence, *, full: bool) -> None:
    spans = sorted(evidence.spans, key=lambda span: (span.start, span.depth))
    end = max((span.start + span.seconds for span in spans), default=0.0) or 1.0
    screen.write("")
    if full:
        screen.table((_("phase"), _("time"), "", ""), _each_span(spans, end), numbers=(1,))
    else:
        screen.table((_("phase"), _("time"), ""), _by_phase(spans, end), numbers=(1,))


def _each_span(spans: list[Span], end: float) -> Iterator[list[str]]:
    for span in spans:
        name = "  " * span.depth + _(span.phase)
        detail = translated(_(span.detail)) if span.detail else _turn_name(span)
        yield [name, format_duration(span.seconds), _bar([span], end), one_line(detail, 50)]
        for depth, traced in span_tree(span.trace):
            row = _traced_row(span, span.depth + 1 + depth, [traced], end)
            facts = " ".join(f"{key}={value}" for key, value in traced.attributes.items())
            yield [*row, one_line(facts, 50)]


def _by_phase(spans: list[Span], end: float) -> Iterator[list[str]]:
    groups: defaultdict[tuple[int, str], list[Span]] = defaultdict(list)
    for span in spans:
        groups[span.depth, span.phase].append(span)
    for (depth, phase), group in groups.items():
        name = "  " * depth + _(phase) + (f" ×{len(group)}" if len(group) > 1 else "")
        yield [name, format_duration(sum(span.seconds for span in group)), _bar(group, end)]
        for span in group:
            if span.trace:
                name = "  " * (depth + 1) + _turn_name(span)
                yield [name, format_duration(span.seconds), _bar([span], end)]
                yield from _longest_traced(span, depth + 2, end)


def _longest_traced(turn: Span, indent: int, end: float) -> Iterator[list[str]]:
    """A row for the spans that have the same name, under parents that have the same names."""
    groups: dict[tuple[str, ...], list[TraceSpan]] = {}
    order: dict[tuple[str, ...], tuple[int, ...]] = {}
    path: tuple[str, ...] = ()
    for depth, traced in span_tree(turn.trace):
        path = (*path[:depth], traced.name)
        groups.setdefault(path, []).append(traced)
        order.setdefault(path, (*order.get(path[:-1], ()), len(order)))
    longest = sorted(groups, key=lambda path: -sum(each.seconds for each in groups[path]))
    shown = {path[:n] for path in longest[:_ROWS_A_TRACE] for n in range(1, len(path) + 1)}
    for path in sorted(shown, key=order.__getitem__):
        yield _traced_row(turn, indent + len(path) - 1, groups[path], end)
    if hidden := len(turn.trace) - sum(len(groups[path]) for path in shown):
        more = _("… and {count:,} more: --timing=full").format(count=hidden)
        yield ["  " * indent + more, "", ""]


def span_tree(trace: Iterable[TraceSpan]) -> Iterator[tuple[int, TraceSpan]]:
    """Each span once, with its depth, even if its parent is missing or is its own descendant."""
    spans = sorted(trace, key=lambda span: span.start)
    ids = {span.id for span in spans}
    children: defaultdict[str | None, list[int]] = defaultdict(list)
    for index, span in enumerate(spans):
        children[span.parent if span.parent in ids else None].append(index)
    seen: set[int] = set()
    stack = [(0, index) for index in reversed([*children[None], *range(len(spans))])]
    while stack:
        depth, index = stack.pop()
        if index not in seen:
            seen.add(index)
            yield depth, spans[index]
            below = reversed(children.pop(spans[index].id, []))
            stack += ((min(depth + 1, _DEEPEST_TRACE), child) for child in below)


def _traced_row(turn: Span, indent: int, group: list[TraceSpan], end: float) -> list[str]:
    name = one_line(group[0].name, 50) + (f" ×{len(group)}" if len(group) > 1 else "")
    if any(each.failed for each in group):
        name += " " + _("(error)")
    placed = (attrs.evolve(each, start=turn.start + each.start) for each in group)
    seconds = sum(each.seconds for each in group)
    return ["  " * indent + name, format_duration(seconds), _bar(placed, end)]


def _turn_name(span: Span) -> str:
    return "" if span.turn is None else _("turn {number}").format(number=span.turn + 1)


def _bar(spans: Iterable[Span | TraceSpan], end: float) -> str:
    bar = ["·"] * _BAR_WIDTH
    for span in spans:
        first = min(_BAR_WIDTH - 1, max(0, int(span.start / end * _BAR_WIDTH)))
        last = min(
            _BAR_WIDTH, max(first + 1, round((span.start + span.seconds) / end * _BAR_WIDTH))
        )
        bar[first:last] = "█" * (last - first)
    return "".join(bar)

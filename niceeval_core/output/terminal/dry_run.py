"""What `exp --dry` says, for people and as JSON."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from niceeval_core.i18n import _, ngettext, translated
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.durations import format_duration
from niceeval_core.model.runs import Forecast
from niceeval_core.model.usage import Cost, total_cost
from niceeval_core.model.values import Json
from niceeval_core.output.json.documents import document, forecast_document, milliseconds
from niceeval_core.output.terminal.screen import Screen
from niceeval_core.planning.preview import Preview
from niceeval_core.planning.regrading import Refusal
from niceeval_core.planning.reuse import PREDECESSOR, Decision
from niceeval_core.text.wording import (
    and_more,
    describe_change,
    forecast_words,
    money,
    one_line,
    printable,
)

_MOST_SLOTS_A_REASON = 12
_MOST_CHANGES = 6
_MOST_LOCATORS = 200


def dry_run_document(previews: Sequence[Preview], forecast: Forecast) -> dict[str, Json]:
    count, cost, seconds = _saving(previews)
    return {
        "total": len(previews),
        "reused": sum(not each.executes for each in previews),
        "forecast": forecast_document(forecast),
        "regrade": {
            "count": count,
            "savedCostUSD": cost.usd,
            "savedDurationMs": milliseconds(seconds),
        },
        "matrix": [
            {
                "experimentId": each.experiment_id,
                "evalId": each.eval_id,
                "attempt": each.attempt,
                "action": each.action,
                "reason": each.decision.reason,
                "changed": [change.part for change in each.decision.changes],
                "drifted": [change.part for change in each.drift],
                "locator": _locator(each) or None,
                "locked": each.is_locked,
                "regradable": isinstance(each.regrade, AttemptResult),
                "regradeRefusal": each.regrade.code if isinstance(each.regrade, Refusal) else None,
                "restart": document(each.decision.restart),
            }
            for each in previews
        ],
    }


def _saving(previews: Sequence[Preview]) -> tuple[int, Cost, float]:
    """How many attempts could be regraded, and what they cost and took when they ran."""
    originals = [each.regrade for each in previews if isinstance(each.regrade, AttemptResult)]
    cost = total_cost(
        total_cost(filter(None, (it.agent_cost, it.user_cost)))
        if (it := each.regraded)
        else each.cost
        for each in originals
    )
    return len(originals), cost, sum(each.duration_seconds for each in originals)


def print_dry_run(
    screen: Screen, previews: Sequence[Preview], forecast: Forecast, command: str
) -> None:
    repeats = any(each.attempt for each in previews)
    for experiment_id, own in itertools.groupby(previews, lambda each: each.experiment_id):
        screen.write(screen.styled(printable(experiment_id), "bold"))
        _print_by_reason(screen, own, repeats)
        screen.write("")
    actions = Counter(each.action for each in previews)
    if only_regrades := any(each.only_regrades for each in previews):
        totals = _("In all: reuse {reused:,}, regrade {regraded:,}, leave {left:,}.")
    else:
        totals = _("In all: reuse {reused:,}, execute {executed:,}.")
    reused, executed = actions["reuse"], actions["execute"]
    regraded, left = actions["regrade"], actions["leave"]
    screen.write(totals.format(reused=reused, executed=executed, regraded=regraded, left=left))
    if executed:
        screen.write(forecast_words(forecast))
    count, cost, seconds = _saving(previews)
    if count:
        saving = ngettext(
            "`--regrade` can grade {count:,} attempt again with no agent, if its prompts and"
            " workdir are the same. It took {time}; its cost was {cost}.",
            "`--regrade` can grade {count:,} attempts again with no agent, if their prompts and"
            " workdirs are the same. They took {time}; their cost was {cost}.",
            count,
        )
        screen.write(saving.format(count=count, time=format_duration(seconds), cost=money(cost)))
    if only_regrades:
        return
    if stale := [_locator(each) for each in previews if each.is_acceptable]:
        screen.write(
            _("If the changes cannot have affected them, keep the stale results:"),
            f"  {command} accept {' '.join(stale[:_MOST_LOCATORS])}",
        )
        if len(stale) > _MOST_LOCATORS:
            more = _("… and {count:,} more; `--json` has them all")
            screen.write("  " + more.format(count=len(stale) - _MOST_LOCATORS))


def _print_by_reason(screen: Screen, previews: Iterable[Preview], repeats: bool) -> None:
    """Slots that share a reason are listed under it, so that each cause is read once."""
    by_reason: defaultdict[tuple[str, tuple[str, ...]], list[Preview]] = defaultdict(list)
    for each in previews:
        why = _why(each.decision)
        if each.drift and each.decision.reuses:
            why = (_("it has only drifted"),)
        if each.action == "leave" and isinstance(each.regrade, Refusal):
            why = (one_line(each.regrade.message),)
        by_reason[each.action, why].append(each)
    titles = {
        "reuse": (_("reuse {count:,}"), "green"),
        "regrade": (_("regrade {count:,}"), "cyan"),
        "execute": (_("execute {count:,}"), "yellow"),
        "leave": (_("leave {count:,}"), "yellow"),
    }
    for action, (words, style) in titles.items():
        for (its_action, (first, *rest)), slots in by_reason.items():
            if its_action == action:
                title = screen.styled(words.format(count=len(slots)), style)
                screen.write(f"  {title}: {first}", *(f"    {_('and')} {x}" for x in rest))
                _print_slots(screen, slots, repeats)


def _why(decision: Decision) -> tuple[str, ...]:
    if decision.reason == "stale":
        chained = _("the evals before it in its chain have changed, or have other attempts")
        lines = [
            chained if change == PREDECESSOR else describe_change(change)
            for change in decision.changes[:_MOST_CHANGES]
        ]
        if (more := len(decision.changes) - _MOST_CHANGES) > 0:
            lines.append(_("{count:,} more changes").format(count=more))
        return tuple(lines)
    if decision.restart:
        return (printable(decision.restart.message),)
    if decision.reason == "not-reusable" and decision.candidate:
        text = _("the stored attempt may not be reused: {reason}")
        reason = translated(decision.candidate.result.no_reuse_reason or "")
        return (text.format(reason=one_line(reason)),)
    words = {
        "unchanged": _("nothing changed"),
        "accepted": _("accepted under today's identity"),
        "early-exit": _("not needed, since an attempt has passed"),
        "new": _("no result yet"),
        "errored": _("the last attempt errored"),
        "skipped": _("the last attempt was skipped"),
        "over-timeout": _("the stored attempt took longer than today's time-out"),
        "rerun": _("a fresh run was asked for"),
        "retired": _("`--rerun all` retired the stored attempt"),
        "unversioned-agent": _("the agent may have changed unseen; give it a `version=`"),
        "grade-lost": _("a check for points was unavailable"),
        "damaged": _("the stored attempt is damaged"),
    }
    return (words[decision.reason],)


def _print_slots(screen: Screen, slots: list[Preview], repeats: bool) -> None:
    shown = sorted(slots, key=lambda each: not each.is_locked)[:_MOST_SLOTS_A_REASON]
    screen.table(
        (),
        (
            [
                f"      {each.eval_id}" + (f" #{each.attempt}" if repeats else ""),
                (_locator(each), "dim"),
                (_("locked: another invocation is running it") if each.is_locked else "", "cyan"),
            ]
            for each in shown
        ),
    )
    if len(shown) < len(slots):
        screen.write("      " + and_more(len(slots) - len(shown)))


def _locator(slot: Preview) -> str:
    return slot.decision.candidate.result.locator if slot.decision.candidate else ""

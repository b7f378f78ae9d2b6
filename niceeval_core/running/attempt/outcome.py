"""What is stored of an attempt that has ended: its result, its evidence and its inputs."""

from collections.abc import Sequence

import attrs

from niceeval_core.authoring.reference_agents import Nop
from niceeval_core.i18n import _
from niceeval_core.model.attempts import MOST_UNMET, AttemptResult, Evidence, Regraded, RerunFor
from niceeval_core.model.checks import GRADED, Check, Verdict, is_ungraded, lost_grades, total_score
from niceeval_core.model.failures import Diagnostic, ErrorInfo
from niceeval_core.model.identity import GRADING, InputLog
from niceeval_core.model.turns import Exchange, UserTurn, agent_seconds
from niceeval_core.model.usage import total_cost, total_usage
from niceeval_core.planning.regrading import HINDERED, Original
from niceeval_core.record.locators import new_locator
from niceeval_core.running.attempt.attempt import Attempt
from niceeval_core.running.attempt.verdict import conclude
from niceeval_core.running.context.metrics import Measurement, added_up


def inputs_of(attempt: Attempt) -> list[InputLog]:
    """What this attempt alone depends on."""
    own, host, logs = attempt.state.log.inputs, attempt.host, []
    if own or attempt.reader.inputs:
        # What came after the last turn, and a grader's own prompt, the agent cannot have seen.
        last = host.inputs_seen if host else len(own)
        seen = dict.fromkeys(each for each in own[:last] if each.kind != "installed")
        rest = dict.fromkeys(each for each in own if each not in seen) | attempt.reader.inputs
        logs += [InputLog.of(list(seen)), InputLog.of(list(rest), GRADING)]
    logs += (InputLog.of(user.identity.inputs()) for user in (host.users if host else ()))
    logs += attempt.handover.inputs() if attempt.handover else ()
    return [*logs, *(attempt.original.inputs if attempt.original else ())]


def _warn(attempt: Attempt, verdict: Verdict, lost: Sequence[Check]) -> None:
    """Warn of a lost grade, a broken task, and what it leaves for the rest of a chain."""
    state = attempt.state
    if lost:
        message = _(
            "the check `{label}` is unavailable, so the attempt has no score: {reason};"
            " `niceeval exp --regrade` grades it again"
        ).format(label=lost[0].label, reason=lost[0].detail)
        state.ctx.diagnostic("grade-lost", message)
    agent, each, is_graded = state.plan.experiment.agent, state.job.eval, verdict in GRADED
    has_solution = each.definition.solution is not None
    if is_graded and has_solution and isinstance(agent, Nop) and verdict != agent.expected:
        message = _("the task {name} is broken: {why}")
        state.ctx.diagnostic("broken-task", message.format(name=each.id, why=agent.why_broken()))
    if attempt.handover and attempt.host:
        for warning in attempt.handover.warnings(attempt.host.exchanges, is_graded=is_graded):
            state.sink.diagnose(warning)


def _evidence_of(attempt: Attempt) -> Evidence:
    state, host, checks = attempt.state, attempt.host, tuple(attempt.ledger.checks)
    sources = attempt.project.importer.sources
    paths = {state.job.eval.path, *(check.source.path for check in checks if check.source)}
    return Evidence(
        checks=checks,
        exchanges=tuple(host.exchanges) if host else (),
        user_turns=tuple(host.user_turns) if host else (),
        gradings=tuple(sorted(host.gradings, key=lambda each: each.check)) if host else (),
        commands=tuple(state.log.commands),
        spans=tuple(state.timeline.spans),
        diagnostics=tuple(state.sink.diagnostics),
        installed=state.sink.installed,
        sources={path: sources[path] for path in paths if path in sources},
    )


def outcome_of(
    attempt: Attempt, run_id: str, rerun_for: RerunFor | None
) -> tuple[AttemptResult, Evidence]:
    """What is to be stored. Call it once: it lets go of the attempt's output."""
    state, checks = attempt.state, tuple(attempt.ledger.checks)
    verdict, error = conclude(attempt.ledger, attempt.error)
    lost = [] if error else lost_grades(checks)
    _warn(attempt, verdict, lost)
    hindrance = state.sink.hindrance
    # An errored one is never reused, but may be regraded.
    if hindrance and verdict in ("passed", "errored") and not attempt.has_unmet_checks:
        state.sink.diagnostics.append(Diagnostic(code=HINDERED, message=hindrance))
        hindrance = None
    evidence = _evidence_of(attempt)
    exchanges = evidence.exchanges
    judge, user = attempt.shares.get("judge"), attempt.shares.get("user")
    result = AttemptResult(
        locator=new_locator(),
        run_id=run_id,
        experiment_id=state.plan.experiment.id,
        eval_id=state.job.eval.id,
        attempt=state.attempt,
        verdict=verdict,
        started_at=attempt.started_at,
        duration_seconds=state.stopwatch.seconds_used,
        score=None if error else total_score(checks),
        usage=total_usage(exchange.usage for exchange in exchanges),
        cost=attempt.cost,
        error=error,
        retries=state.retries.count,
        skip_reason=attempt.ledger.skip_reason,
        no_reuse_reason=state.sink.no_reuse_reason or hindrance,
        unmet=_unmet(checks, error)[:MOST_UNMET],
        agent_seconds=agent_seconds(exchanges) if exchanges or error else 0.0,
        agent_cost=total_cost(turn.cost for turn in exchanges) if judge or user else None,
        metrics=_metrics(evidence, state.sink.measurements),
        has_lost_grade=bool(lost),
        rerun_for=rerun_for,
        judge_usage=judge.usage if judge else None,
        judge_cost=judge.cost if judge else None,
        user_usage=user.usage if user else None,
        user_cost=user.cost if user else None,
    )
    if attempt.original is not None:
        result = _as_regraded(result, attempt.original)
    state.timeline.forget_errors()
    state.log.commands.clear()
    return result, evidence


def _unmet(checks: tuple[Check, ...], error: ErrorInfo | None) -> tuple[Check, ...]:
    """The checks that explain the verdict."""
    unmet = tuple(check for check in checks if check.outcome != "passed" and check.decides)
    return checks if error and not unmet and is_ungraded(checks) else unmet


def _metrics(evidence: Evidence, outside_turns: Sequence[Measurement]) -> dict[str, float]:
    """The total of each metric whose every value is known."""
    turns: list[Exchange | UserTurn] = [*evidence.exchanges, *evidence.user_turns]
    totals = added_up([*(each for turn in turns for each in turn.metrics.items()), *outside_turns])
    return {name: total for name, total in totals.items() if total is not None}


def _as_regraded(result: AttemptResult, original: Original) -> AttemptResult:
    paid = total_cost(turn.cost for turn in original.turns)
    regraded = original.result.regraded or Regraded(
        original=original.result.locator, agent_cost=paid, user_cost=original.result.user_cost
    )
    seconds = original.result.duration_seconds
    if original.result.error and original.result.error.code == "timeout":
        # The grading that hung is left out, or it would never fit today's time-out.
        seconds = original.agent_seconds + result.duration_seconds
    return attrs.evolve(result, regraded=regraded, duration_seconds=seconds)

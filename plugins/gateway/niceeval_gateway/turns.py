"""Taking a turn through the gateway, whose account of it goes before the agent's."""

import math
from collections.abc import Set
from typing import Any, cast

import attrs
import trio

import niceeval_core as ne
from niceeval_core.extend import (
    Agent,
    ClassifiesFailures,
    CliAgent,
    FailedRequestTurn,
    Send,
    supports,
)
from niceeval_gateway import faults
from niceeval_gateway.ledger import TOO_MANY_REQUESTS, Ledger, OpenTurn
from niceeval_gateway.requests import Fault
from niceeval_gateway.treatments import Treatments

# A system prompt and one question, as for a title. A request with more carries a conversation.
_MESSAGES_OF_AN_ASIDE = 2
_NOTHING = ne.Usage(input_tokens=0, output_tokens=0, requests=0)


class GatewayError(Exception):
    """The gateway's own code failed, or it carried none of the agent's requests, or no more."""


class ProviderError(Exception):
    """The model's provider was failing when the turn ran out of time."""


class _AgentsAccount:
    """The `ctx` that the agent gets. It holds back what the agent says that it has used.

    `models_requested` are the names in the attempt's requests so far, for an adapter to check.
    """

    def __init__(self, ctx: ne.AgentContext, models_requested: Set[str]) -> None:
        self.models_requested = models_requested
        self.usages: list[ne.Usage] = []
        self._ctx = ctx

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ctx, name)

    @property
    def has_tokens(self) -> bool:
        return any(usage.total_tokens for usage in self.usages)

    def add_usage(self, usage: ne.Usage) -> None:
        self.usages.append(usage)

    def diagnostic(self, code: str, message: str) -> None:
        if code != "usage-partial":
            self._ctx.diagnostic(code, message)


class Turns:
    """The turns of one attempt."""

    def __init__(self, agent: Agent, send: Send, ledger: Ledger, treatments: Treatments) -> None:
        self._agent, self._send, self._ledger, self._treatments = agent, send, ledger, treatments
        # An agent that stops to ask reports its cost at the end, for those turns too.
        self._usd_before_asking: float | None = None

    async def take(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        ledger, account, said = self._ledger, _AgentsAccount(ctx, self._ledger.models), None
        usd_before = ledger.spent_usd
        self._treatments.note_prompt(prompt)
        with ledger.turn(prompt, ctx) as turn:
            try:
                with turn.scope:
                    if not (ledger.is_spent or ledger.is_full or ledger.defect):
                        reply = await self._send(prompt, cast(ne.AgentContext, account))
                        said = _without_usage(reply, account)
                await ledger.wait_for_endings()
            except BaseException as raised:
                # A read from a process is cancelled inside a nursery, which raises a group.
                is_late = trio.current_effective_deadline() == -math.inf
                if is_late and not isinstance(raised, Exception):
                    self._refuse_to_grade_a_time_out(turn)
                raise
            finally:
                self._keep_reported(account, turn, usd_before)
        if ledger.defect:
            raise GatewayError(f"the gateway itself failed: {ledger.defect!r}") from ledger.defect
        if ledger.is_full:
            raise GatewayError(f"{TOO_MANY_REQUESTS}; see whether the agent is in a loop")
        if ledger.refusal and not (
            ledger.request_count or account.has_tokens or ledger.unenforceable
        ):
            raise GatewayError(f"no request got past the gateway to the model: {ledger.refusal}")
        return self._ending(turn, said)

    def _ending(self, turn: OpenTurn, said: ne.Turn | None) -> ne.Turn:
        """`said` is how the agent ended the turn, or None if the gateway did."""
        ledger = self._ledger
        if ledger.unenforceable:
            raise ne.ExperimentFatalError(f"`max_cost` cannot be kept: {ledger.unenforceable}")
        if said is None and not ledger.is_spent:  # its key was refused
            found = (each.fault for each in reversed(turn.requests) if each.offers_tools)
            return self._failed(next(filter(None, found)), turn, said)
        if said and (fault := faults.final_fault(turn.requests, is_shared=turn.is_shared)):
            return self._failed(fault, turn, said)
        if (
            said
            and said.status == "completed"
            and (fault := faults.silence_given_up_on(turn.requests))
        ):
            return self._failed(fault, turn, said)
        if said and said.status == "failed":
            return said
        self._warn_of_lesser_faults(turn)
        self._verify_treatments(turn)
        if said:
            return self._mended(said, turn)
        spent = f"the attempt has spent ${ledger.spent_usd:.4f}, which is past its max_cost"
        return ne.Turn(status="stopped", error=spent)

    def _mended(self, said: ne.Turn, turn: OpenTurn) -> ne.Turn:
        if (message := faults.without_false_starts(said.message, turn.requests)) is not None:
            return attrs.evolve(said, message=message)
        doubt = "the provider broke off the last reply, and the agent joined its half to the next"
        self._ledger.warn("provider-fault", doubt)
        turn.ctx.forbid_reuse(doubt)
        return said

    def _failed(self, fault: Fault, turn: OpenTurn, said: ne.Turn | None) -> ne.Turn:
        if fault.is_hopeless:
            raise ne.ExperimentFatalError(str(fault))
        events = said.events if said else ()
        # The adapter knows best which of a provider's objections are to what the agent asked.
        if said and said.status == "stopped" and fault.may_be_objection:
            return said
        if fault.is_full_context:
            self._verify_treatments(turn)
            return ne.Turn(status="stopped", error=str(fault), events=events)
        if said and said.status == "failed" and self._is_classified(said):
            return said
        return FailedRequestTurn(
            error=str(fault),
            events=events,
            http_status=fault.status,
            was_retried=sum(each.fault == fault for each in turn.requests) > 1,
            retry_after_seconds=fault.retry_after_seconds,
        )

    def _is_classified(self, said: ne.Turn) -> bool:
        failure = ne.Failure(text=said.error or "", phase="agent.run", turn=said)
        return supports(self._agent, ClassifiesFailures) and bool(self._agent.classify(failure))

    def _refuse_to_grade_a_time_out(self, turn: OpenTurn) -> None:
        """A turn that runs out of time is graded, unless the fault was never the agent's."""
        fault = faults.fault_at_time_out(turn.requests)
        if fault and not fault.is_full_context:
            # If the limit was the eval's own cancel scope, this error does not reach it.
            turn.ctx.forbid_reuse(f"time ran out during an outage: {fault}", unless_passed=True)
            raise ProviderError(f"{fault}; time ran out, and the agent {CliAgent.GAVE_UP}")
        if faults.took_most_of(trio.current_time() - turn.started, turn.requests):
            reason = (
                "the turn ran out of time, and the provider failed or was silent for most of it"
            )
            self._ledger.warn("provider-fault", reason)
            turn.ctx.forbid_reuse(reason, unless_passed=True)
        self._warn_of_lesser_faults(turn)
        self._verify_treatments(turn)

    def _warn_of_lesser_faults(self, turn: OpenTurn) -> None:
        for fault in faults.unmended(turn.requests):
            message = f"the agent went on without a reply that the provider failed: {fault}"
            self._ledger.warn("provider-fault", message)
        needed = [
            it for it in turn.requests if it.offers_tools or it.length > _MESSAGES_OF_AN_ASIDE
        ]
        for fault in faults.unmended(needed)[:1]:
            reason = f"the provider failed a request that was part of the work: {fault}"
            turn.ctx.forbid_reuse(reason, unless_passed=True)

    def _verify_treatments(self, turn: OpenTurn) -> None:
        if turn.requests:
            self._treatments.verify()

    def _keep_reported(self, account: _AgentsAccount, turn: OpenTurn, usd_before: float) -> None:
        ledger, reported = self._ledger, sum(account.usages, ne.Usage())
        is_elsewhere = turn.is_shared or not (turn.requests or account.has_tokens)
        if is_elsewhere and not turn.has_usage and (latest := ledger.latest_usage):
            # With no usage at all, its cost would be unknown, and the attempt's partial.
            turn.ctx.add_usage(attrs.evolve(_NOTHING, model=latest.model))
        if account.has_tokens and not ledger.request_count:
            message = (
                "the agent used a model without passing the gateway, so its tokens are its own "
                "count, and `max_cost` did not hold"
            )
            ledger.warn("gateway-bypassed", message)
            for usage in account.usages:
                turn.ctx.add_usage(usage)
        elif turn.is_shared and ledger.is_priced:
            pass  # The agent's figure is for tokens that another turn may have been given.
        elif reported.cost_usd is not None:
            since = self._usd_before_asking
            counted = 0.0 if since is None else usd_before - since
            turn.ctx.add_usage(ne.Usage(cost_usd=max(0.0, reported.cost_usd - counted)))
            self._usd_before_asking = None
        elif self._usd_before_asking is None:
            self._usd_before_asking = usd_before


def _without_usage(reply: str | ne.Turn | None, account: _AgentsAccount) -> ne.Turn:
    if not isinstance(reply, ne.Turn):
        return ne.Turn(reply or "")
    if reply.usage is not None:
        account.add_usage(reply.usage)
    return attrs.evolve(reply, usage=None)

"""A task's network policies, and the gateway that keeps those which a container alone cannot."""

import contextlib
import importlib.util
from collections.abc import AsyncIterator, Iterable
from contextvars import ContextVar
from pathlib import Path

import niceeval_core as ne
from niceeval_harbor.config import NO_NETWORK, PUBLIC, Policy
from niceeval_harbor.messages import UNSUPPORTED, _, mistake

_attempts_ctx: ContextVar[ne.Context] = ContextVar("ctx")


def needs_proxy(policies: Iterable[Policy], file: Path) -> bool:
    """Whether one container that has these policies in turn needs the gateway for it."""
    distinct = set(policies)
    if distinct in ({PUBLIC}, {NO_NETWORK}):
        return False
    if importlib.util.find_spec("niceeval_gateway") is None:
        cause = _("this task's network rules need niceeval-gateway, which is not installed")
        fix = _("run `{command}` in a checkout of niceeval, or leave the task out with `evals=`")
        command = "pip install ./plugins/gateway './plugins/harbor[gateway]'"
        raise mistake(file, cause, fix.format(command=command), UNSUPPORTED)
    from niceeval_gateway import Phase

    for policy in distinct:
        try:
            Phase(allow=policy.hosts)
        except ne.ConfigError as error:
            raise mistake(file, f"allowed_hosts: {error.cause}", error.fix, UNSUPPORTED) from None
    return True


class Policies:
    """The plugin of a task that needs the gateway. `baseline` holds outside the other phases."""

    def __init__(self, baseline: Policy | None) -> None:
        self._baseline = baseline

    def niceeval_identity(self) -> None:
        """The policies are in task.toml, an input, and the agent's also in `SetUp`'s identity."""

    @contextlib.asynccontextmanager
    async def niceeval_wrap_attempt(
        self, sandbox: ne.Sandbox, ctx: ne.Context
    ) -> AsyncIterator[None]:
        _attempts_ctx.set(ctx)  # Each attempt is a task with a context of its own.
        async with keeping(self._baseline, sandbox):
            yield


def plugins_for(baseline: Policy | None) -> list[object]:
    """With no `baseline`, only a separate verifier is behind the proxy."""
    from niceeval_gateway import Gateway

    return [*([Gateway()] if baseline else []), Policies(baseline)]


def doubt_a_failure(reason: str) -> None:
    """Have the attempt run again, unless it passes. Only for a task that needs the gateway."""
    _attempts_ctx.get().forbid_reuse(reason, unless_passed=True)


def keeping(
    policy: Policy | None,
    sandbox: ne.Sandbox,
    ctx: ne.Context | None = None,
    *,
    for_agent: bool = False,
) -> contextlib.AbstractAsyncContextManager[None]:
    """A block in which the sandbox has this policy. None is for one that needs no proxy."""
    if policy is None:
        return contextlib.nullcontext()
    from niceeval_gateway import Phase

    return Phase(allow=policy.hosts, for_agent=for_agent).open(sandbox, ctx or _attempts_ctx.get())

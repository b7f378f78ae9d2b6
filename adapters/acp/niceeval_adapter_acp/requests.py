"""What an agent's requests through the gateway must show, where the protocol shows nothing."""

from collections.abc import Set

import niceeval_core as ne
from niceeval_adapter_acp.program import Program
from niceeval_core.extend import TreatmentError


def models_requested(ctx: ne.AgentContext) -> Set[str] | None:
    """The models that the attempt's requests have named so far. None with no gateway."""
    return getattr(ctx, "models_requested", None)


def verify_model(program: Program, model: str | None, ctx: ne.AgentContext) -> None:
    """`model` was given only in a variable, which the agent may have ignored."""
    if not (model and (named := models_requested(ctx))):
        return
    # An agent may drop the name of the provider, or add one.
    endings = {model, model.partition("/")[2], model.partition(":")[2]} - {""}
    if not any(name in endings or name.endswith(f"/{model}") for name in named):
        raise ne.ExperimentFatalError(
            f"{program.title} does not take model={model!r}: it asked for "
            f"{', '.join(sorted(named))}. If an argument or a variable sets it, write {{model}} "
            "there, in command= or env="
        )


def verify_route(program: Program, model: str | None, ctx: ne.AgentContext) -> None:
    """An agent that has answered with no request calls no model, or has its own way to one."""
    if (named := models_requested(ctx)) is None or named:
        return
    text = f"{program.title} sent no request through the gateway"
    fix = "If it calls a model, see that it reads the URL: set api=, or write {url} in env="
    if program.treatments:
        given = ", ".join(program.treatments)
        raise TreatmentError(f"{text}, so no model was seen to get its {given}. {fix}")
    if model:
        raise ne.ExperimentFatalError(f"{text}, so it was not seen to use model={model!r}. {fix}")
    ctx.diagnostic("gateway-bypassed", f"{text}, so its tokens and faults are unknown. {fix}")

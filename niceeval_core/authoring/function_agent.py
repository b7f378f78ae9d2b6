"""`@ne.agent`: an agent that is one Python function."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, TypedDict, Unpack, overload

from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Capabilities, Send
from niceeval_core.interfaces.context import AgentContext, Context
from niceeval_core.model.turns import Turn
from niceeval_core.model.values import Json
from niceeval_core.usercode import arguments as valid


class Options(TypedDict, total=False):
    """The keywords of `@ne.agent`."""

    name: str
    version: str
    inputs: Sequence[str]
    reports_tools: bool
    reports_skills: bool
    native_schema: bool


class FunctionAgent:
    """An agent whose every turn is one call of a user's function."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        valid.function("@ne.agent", function)
        valid.strings("inputs", options.get("inputs", ()))
        valid.text("name", options.get("name") or None)
        valid.json_value("version", options.get("version"))
        for ability in ("reports_tools", "reports_skills", "native_schema"):
            if options.get(ability) not in (0, 1):
                valid.boolean(ability, options.get(ability))
        self.function = function
        self.name: str = options.get("name") or getattr(function, "__name__", None) or "agent"
        self.version = options.get("version")
        self.inputs = tuple(options.get("inputs", ()))
        self.capabilities = Capabilities(
            reports_tools=options.get("reports_tools", False),
            reports_skills=options.get("reports_skills", False),
            native_schema=options.get("native_schema", False),
        )
        self._takes_context = _takes_context(function)

    def identity(self) -> Json:
        return {"version": self.version}

    def open(self, sandbox: object, ctx: Context) -> AbstractAsyncContextManager[Send]:
        return nullcontext(self._send)

    async def _send(self, prompt: str, ctx: AgentContext) -> str | Turn:
        arguments = (prompt, ctx) if self._takes_context else (prompt,)
        reply: str | Turn = await ctx.call(self.function, *arguments)
        return reply

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The function itself, so that one agent can be built on another."""
        return self.function(*args, **kwargs)


def _takes_context(function: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:  # a builtin, such as str.upper, may not describe itself
        return False
    second = list(signature.parameters.values())[1:2]
    # `def bot(prompt, temperature=0)` must keep its default.
    if second and second[0].default is not second[0].empty and second[0].name != "ctx":
        return False
    for arguments in (("prompt", "ctx"), ("prompt",)):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return len(arguments) == 2
    raise valid.mistake(
        _("the agent's parameters do not fit: {signature}").format(signature=signature),
        _("take `(prompt)` or `(prompt, ctx)`"),
    )


@overload
def agent(function: Callable[..., Any], /, **options: Unpack[Options]) -> FunctionAgent: ...
@overload
def agent(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], FunctionAgent]: ...
def agent(
    function: Callable[..., Any] | None = None, /, **options: Unpack[Options]
) -> FunctionAgent | Callable[[Callable[..., Any]], FunctionAgent]:
    """Make `fn(prompt)` or `fn(prompt, ctx)` an agent. It returns a string or an `ne.Turn`.

    An `async def` runs on a shared asyncio loop, and a plain `def` on a thread of its own.
    """
    valid.known_names("@ne.agent", options, list(Options.__annotations__))
    if function is None:
        return lambda decorated: FunctionAgent(decorated, options)
    return FunctionAgent(function, options)

"""What graders and simulated users have in common: how one is called, and what it depends on."""

import inspect
from collections.abc import Callable
from typing import Any

from niceeval_core.fingerprint.code import Fingerprints
from niceeval_core.interfaces.context import Context
from niceeval_core.interfaces.grader import HasPromptModule
from niceeval_core.model.abilities import supports
from niceeval_core.model.identity import Input


async def ask(asked: Callable[..., Any], subject: object, ctx: Context) -> Any:
    """An object's `async def __call__` runs on trio, and all else as the user's code does."""
    if inspect.iscoroutinefunction(type(asked).__call__):
        return await asked(subject, ctx)
    return await ctx.call(asked, subject, ctx)


def prompts_of(asked: object, fingerprints: Fingerprints) -> list[Input]:
    """The library's module that holds its prompts, if it names one."""
    if supports(asked, HasPromptModule) and (module := asked.prompt_module):
        return [Input("installed", module, (), fingerprints.installed(module))]
    return []

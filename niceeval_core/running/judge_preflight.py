"""Trying the judges that an experiment's evals will ask, before any agent is paid."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from inspect import getattr_static
from types import CodeType, FunctionType, ModuleType
from typing import Any

from niceeval_core.running.context.contexts import RunContext


async def check_judges(ctx: RunContext) -> None:
    """Each `check_judge` is awaited once for each distinct set of settings."""
    owns = ctx.journal.services.project.importer.owns
    done = []
    for job in {job.eval.definition: job for job in ctx.plan.jobs}.values():
        for check in _checks_in([job.eval.definition.function, job.eval.case], owns):
            if (check, job.conditions.judge) not in done:
                done.append((check, job.conditions.judge))
                await check(RunContext(ctx.journal, ctx.plan, job))


def _checks_in(values: list[Any], owns: Callable[[str], bool]) -> Iterator[Any]:
    """Follows the names in the project's own functions. It runs none of their code."""
    seen = set()
    for value in values:
        if isinstance(value, str | int | float) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict | list | tuple):
            values += value.values() if isinstance(value, dict) else value
        elif getattr_static(value, "check_judge", None) and not isinstance(value, type):
            yield value.check_judge
        elif isinstance(value, functools.partial):
            values += [value.func, value.args, value.keywords]
        elif isinstance(value, FunctionType):
            values.append(vars(value).get("__wrapped__"))
            if owns(value.__code__.co_filename):
                values += _named_by(value)


def _named_by(function: FunctionType) -> list[object]:
    codes = [function.__code__]
    for code in codes:
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    found: list[object] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable has no value yet
            found.append(cell.cell_contents)
    scopes = [function.__globals__]
    for scope in scopes:
        for value in (scope[name] for name in names if name in scope):
            if not isinstance(value, ModuleType):
                found.append(value)
            elif not any(vars(value) is known for known in scopes):
                scopes.append(vars(value))
    return found

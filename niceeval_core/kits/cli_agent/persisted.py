"""The paths of an agent's home that go from each eval of a chain to the next."""

import os
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import PurePosixPath

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import CarriedHome, CarriesHomes, Context
from niceeval_core.kits.cli_agent.home import CliHome
from niceeval_core.kits.cli_agent.settings import strings_of
from niceeval_core.model.abilities import supports
from niceeval_core.model.failures import ExperimentFatalError
from niceeval_core.sandbox.handle import StrPath
from niceeval_core.usercode.arguments import mistake


def paths_to_persist(given: Sequence[StrPath]) -> tuple[str, ...]:
    """An adapter's `persist=`, checked. Neither order nor spelling changes an identity."""
    paths = [PurePosixPath(each) for each in strings_of("persist", given)]
    for path in paths:
        if path.parts[:1] != ("~",) or len(path.parts) < 2 or ".." in path.parts:
            cause = _("persist= takes paths inside the agent's home, and {path!r} is none")
            fix = _('write it as "~/.memo"; the workdir stays from eval to eval by itself')
            raise mistake(cause.format(path=os.fspath(path)), fix)
    return tuple(sorted(set(map(str, paths))))


def persisting(
    paths: Sequence[str], routine: Sequence[str], home: CliHome, ctx: Context
) -> AbstractAsyncContextManager[CarriedHome | None]:
    """Put the paths in a fresh home as the previous eval left them, and keep them afterwards."""
    if supports(ctx, CarriesHomes):
        return ctx.carry_home(paths, home.sandbox, home.path, home.temp, routine)
    if paths and ctx.group is not None:
        raise ExperimentFatalError(
            _(
                "niceeval cannot see this agent's persist=, so nothing would be carried. "
                "An agent that wraps an adapter must pass on its `persist` attribute and its `ctx`"
            )
        )
    return nullcontext()

"""Entering the context managers that objects in `plugins=[...]` return."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from niceeval_core.i18n import _
from niceeval_core.running.context.journal import Journal


async def enter_plugins(
    stack: AsyncExitStack,
    wrappers: Iterable[AbstractAsyncContextManager[object]],
    journal: Journal,
) -> None:
    warn = journal.cleanup_warning(_("a plugin's clean-up"))
    for wrapper in wrappers:
        await stack.enter_async_context(journal.services.cleanups.guard(wrapper, warn))

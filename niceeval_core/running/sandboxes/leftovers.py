"""Acting on sandboxes that outlived their run: entering, and destroying them."""

import contextlib
import os
import sys
from collections.abc import Awaitable, Callable

import trio

from niceeval_core.i18n import _
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import ConfigError
from niceeval_core.planning.environments import resolve_environment
from niceeval_core.project.project import Project
from niceeval_core.record.coordination import sandboxes
from niceeval_core.record.coordination.sandboxes import StoredSandbox
from niceeval_core.record.writer import Writer
from niceeval_core.registry import drivers
from niceeval_core.running.context.failures import summary
from niceeval_core.sandbox.commands import communicate
from niceeval_core.sandbox.provider import (
    OpensTerminals,
    ProvidedSandbox,
    SandboxProvider,
    SharesHost,
    Suspends,
)
from niceeval_core.usercode.bridge import call_blocking

_DESTROY_SECONDS = 120.0


def provider_of(project: Project, stored: StoredSandbox) -> SandboxProvider:
    """A sandbox's provider: from its stored settings if whole, as the project may have changed."""
    origin = stored.origin
    provider = None
    if origin.settings is not None:
        provider = drivers.get_sandbox(origin.provider, **origin.settings).provider
    else:
        for experiment in project.experiments([origin.experiment_id]):
            layer = experiment.layer
            if layer is not None and layer.provider_name == origin.provider:
                provider = layer.provider
            for each in () if provider else project.evals:
                found = resolve_environment(experiment, each) if each.id == origin.eval_id else None
                if found is not None and found.provider_name == origin.provider:
                    provider = found.provider
    if provider is None:
        raise ConfigError(
            where=stored.name,
            cause=_("{experiment} no longer uses the provider {provider}").format(
                experiment=origin.experiment_id, provider=origin.provider
            ),
            fix=_("put that back for a moment; its settings were secret, and so were not stored"),
        )
    return provider


async def destroy(project: Project, writer: Writer, stored: StoredSandbox) -> str | None:
    """Destroy and forget a sandbox. Returns what went wrong, if anything did."""
    try:
        with trio.fail_after(_DESTROY_SECONDS):
            await provider_of(project, stored).destroy(stored.name)
    except Exception as error:
        return summary(error)
    await writer.run(sandboxes.forget, [stored.name])
    return None


async def enter(project: Project, writer: Writer, stored: StoredSandbox, *, suspend: bool) -> int:
    """Give the user a shell, and return its exit code."""
    provider, id = provider_of(project, stored), stored.id or ""
    if supports(provider, Suspends):
        id = await provider.resume(id)
        await writer.run(sandboxes.keep, stored.name, id)
    try:
        return await _shell(provider, await provider.attach(id))
    finally:
        if suspend and supports(provider, Suspends):
            with trio.move_on_after(_DESTROY_SECONDS, shield=True):
                await writer.run(sandboxes.keep, stored.name, await provider.suspend(id))


async def _shell(provider: SandboxProvider, sandbox: ProvidedSandbox) -> int:
    is_terminal = sys.stdin.isatty()
    argv, cwd = None, None
    if is_terminal and supports(provider, OpensTerminals):
        argv = provider.terminal_command(sandbox.id)
    elif is_terminal and supports(sandbox, SharesHost):
        argv, cwd = [os.environ.get("SHELL", "sh")], sandbox.workdir
    if argv:
        return (await trio.run_process(list(argv), cwd=cwd, stdin=None, check=False)).returncode
    argv = ["sh", "-i"] if is_terminal else ["sh"]
    async with sandbox.open_process(argv, cwd=sandbox.workdir, env={}, user=None) as process:
        return await communicate(process, _feed_stdin, _copy_to(1), _copy_to(2)) or 0


async def _feed_stdin(stream: trio.abc.SendStream) -> None:
    while data := await call_blocking(os.read, 0, 2**16):
        await stream.send_all(data)


def _copy_to(descriptor: int) -> Callable[[trio.abc.ReceiveStream], Awaitable[None]]:
    async def copy(stream: trio.abc.ReceiveStream) -> None:
        with open(descriptor, "wb", closefd=False) as file, contextlib.suppress(BrokenPipeError):
            async for chunk in stream:
                file.write(chunk)
                file.flush()

    return copy

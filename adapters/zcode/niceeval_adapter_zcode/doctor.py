"""What `niceeval doctor` shows of the CLI on this machine."""

import uuid
from collections.abc import Mapping

import trio

import niceeval_core as ne
from niceeval_adapter_zcode.cli import find_cli
from niceeval_adapter_zcode.modes import Chooser
from niceeval_adapter_zcode.providers import Provider
from niceeval_adapter_zcode.servers import Server, Setup, local
from niceeval_core.extend import Diagnostic, SandboxSpec, invocation_nursery


async def examine_cli(
    executable: str | None, env: Mapping[str, str], pin: str, provider: Provider, model: str
) -> list[Diagnostic]:
    """In a HOME that is thrown away, and with no prompt."""
    name = f"zcode-doctor-{uuid.uuid4().hex}"
    try:
        sandbox = ne.Sandbox(await local().create(name, SandboxSpec(), {}))
        cli = await find_cli(sandbox, executable, None)
        if not cli.stamp:
            text = (
                f"ZCode was not found at {cli.path} on this machine\n"
                "fix: give executable= the path of its zcode.cjs, unless the sandbox's image has it"
            )
            return [Diagnostic(code="zcode-cli", message=text)]
        home = await sandbox.scratch("zcode-home")
        setup = Setup(cli=cli, env=env, provider=provider, model=model)
        async with invocation_nursery() as nursery:
            await (server := Server(setup, nursery, sandbox, home)).prepare()
            version = await cli.version(sandbox, {**cli.environment(home), **env})
            choice = await Chooser().choose(pin, cli, server.probe)
    finally:
        with trio.CancelScope(shield=True):
            await local().destroy(name)
    found = f"ZCode {version or '(no version)'} at {cli.path}"
    mode = f"mode: {choice.mode}" + ("" if pin == "auto" else " (pinned)")
    if choice.fallback:
        mode += f" ({choice.fallback}: {choice.detail})"
        mode += '\nfix: use a build whose app-server works, or set mode="spawn"'
    return [
        Diagnostic(code="zcode-cli", message=found, level="info"),
        Diagnostic(code="zcode-mode", message=mode, level="warning" if choice.fallback else "info"),
    ]

"""Hook specifications. A plugin implements one by having a function or method of that name.

Hooks only register and observe: work that awaits is done by the context managers they return.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pluggy

if TYPE_CHECKING:
    import click

    from niceeval_core.interfaces.agent import Agent
    from niceeval_core.interfaces.context import Context, TurnTrace
    from niceeval_core.model.sandboxes import SandboxSpec
    from niceeval_core.model.values import Json
    from niceeval_core.sandbox.handle import Sandbox

hookspec = pluggy.HookspecMarker("niceeval")


class InstalledHooks(Protocol):
    """The hooks of a module in the entry point group `niceeval.plugins`. Each is optional.

    If the module has `ChecksJudge`'s member, `doctor` tries with it a judge that no eval names.
    """

    @hookspec
    def niceeval_commands(self) -> Iterable[click.Command] | None:
        """Add commands. Called for `--help`, and for a command that the core does not have."""

    @hookspec
    def niceeval_init(self) -> Iterable[click.Command] | None:
        """Add options to `niceeval init`: those of the commands that are returned.

        Each callback is called before anything is written. It returns None if it was not asked
        for; or else the text of the files to create, by path, and the arguments to run next,
        a line for each command.
        """

    @hookspec
    def niceeval_compare(self) -> Iterable[click.Command] | None:
        """Add options to `niceeval compare`: those of the commands that are returned.

        Each callback returns None if it was not asked for; or else `correct(pairs, metric)`, which
        makes a `Correction` of some `EvalPair`s. That is called for each candidate, and for each
        way of counting attempts that gives other pairs. Its JSON key is the command's name.
        A `compare` with only its own flags loads no plugin.
        """

    @hookspec
    def niceeval_collect_start(self) -> None:
        """Forget what was cached about the project, which one process may discover many times.

        Called once in each discovery, before its first `niceeval_collect`.
        """

    @hookspec
    def niceeval_collect(self, path: Path) -> Iterable[Any] | None:
        """Return the `@ne.evaluation` objects that a file under `evals/` stands for.

        Called during discovery for every file that the core does not import. Their ids start
        with the path of the file's folder, and end with the function's name unless it is empty.

        An edit to the file makes them all stale, but for those that are `SelfContained`.
        """

    @hookspec
    def niceeval_owns_folder(self, path: Path) -> bool | None:
        """Whether the folder of a file that was collected holds nothing but that file's data.

        If so, no file in or below it is imported, and none below it is collected.
        """


class ExperimentHooks(Protocol):
    """The hooks of an object in `plugins=[...]`. Each is optional.

    What they return is entered in order and left in reverse, on trio.
    """

    @hookspec
    def niceeval_identity(self) -> Json:
        """Return the settings that can change a result. Called while planning."""

    @hookspec
    def niceeval_wrap_agent(self, agent: Agent, spec: SandboxSpec | None) -> Agent | None:
        """Return an agent to `open` in place of this one, for evals whose sandbox has `spec`.

        Called while planning, with what the plugins before it returned. It does no I/O, and may
        raise `ConfigError`. If it has a `preflight`, that is called in place of the agent's.
        All else is still asked of the experiment's own agent.
        """

    @hookspec
    def niceeval_wrap_experiment(self, ctx: Context) -> AbstractAsyncContextManager[object] | None:
        """Surrounds the experiment's set-up, attempts and teardown, if anything will execute."""

    @hookspec
    def niceeval_wrap_group(self, ctx: Context) -> AbstractAsyncContextManager[object] | None:
        """Surrounds all the attempts of one group."""

    @hookspec
    def niceeval_wrap_sandbox(
        self, sandbox: Sandbox, ctx: Context
    ) -> AbstractAsyncContextManager[object] | None:
        """Entered after a sandbox's set-up steps, and left before its teardown steps."""

    @hookspec
    def niceeval_wrap_attempt(
        self, sandbox: Sandbox | None, ctx: Context
    ) -> AbstractAsyncContextManager[object] | None:
        """Surrounds the agent and the eval, after the sandbox's `prepare` steps."""

    @hookspec
    def niceeval_wrap_copy(
        self, sandbox: Sandbox, ctx: Context
    ) -> AbstractAsyncContextManager[object] | None:
        """Surrounds the use of each sandbox that `t.open_copy` makes, after its `prepare` steps."""

    @hookspec
    def niceeval_trace_turn(self, trace: TurnTrace, ctx: Context) -> None:
        """Called before each try of a turn, with the `ctx` that `niceeval_wrap_attempt` had."""

"""What one attempt of a chain is given by the eval before it, and what it leaves for the next."""

import math
import posixpath
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.abilities import persisted_by
from niceeval_core.interfaces.context import CarriedHome
from niceeval_core.model.abilities import supports
from niceeval_core.model.attempts import AttemptResult, Evidence
from niceeval_core.model.chains import Link, SavedState
from niceeval_core.model.errors import SandboxError
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Input, InputLog, Stamp, digest_of, is_grading_log
from niceeval_core.model.turns import Exchange
from niceeval_core.model.values import Json
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.running.chains import files, storing
from niceeval_core.running.chains.files import TooLargeError, Tree
from niceeval_core.running.chains.home import Home
from niceeval_core.running.context.state import AttemptState
from niceeval_core.sandbox.commands import run_script
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.sandbox.provider import ProvidedSandbox, SharesHost
from niceeval_core.text.redaction import Redactor

if TYPE_CHECKING:
    from niceeval_core.planning.regrading import Original
    from niceeval_core.sandbox.workspace.changes import Workspace

_LOOKING_SECONDS = 20.0
_REMOVE = 'rm -rf "$@" 2>/dev/null || { chmod -R u+rwx "$@"; rm -rf "$@"; }'


@attrs.frozen(kw_only=True)
class Inheritance:
    """What an attempt starts from: the `link` before it, and the persisted part of the `home`.

    A `workdir` is to be put into a new sandbox. In one that goes on, `traces` are how it began,
    `set_up` has the digests of its workdir's files then, and `scratch` the folders that served
    only the attempt before.
    """

    link: Link | None = None
    home: Tree = attrs.Factory(Tree)
    workdir: Tree | None = None
    traces: frozenset[str] | None = None
    set_up: frozenset[str] = frozenset()
    scratch: frozenset[str] = frozenset()


class Handover:
    """Gives one attempt its inheritance, and gathers what it leaves.

    `problem` says why the agent's persisted paths cannot go on, once the attempt has ended.
    """

    def __init__(self, plan: ExperimentPlan, job: Job, given: Inheritance) -> None:
        self.given = given
        self._job, self._is_replay = job, plan.regrade
        self._home, self._workdir, self._traces = Tree(), Tree(), given.traces
        self._set_up, self._scratch = given.set_up, set[str]()
        self._carried: Home | None = None
        self._workdir_digest: str | None = None if job.conditions.environment else ""
        self._moving_workdir: str | None = None
        self._warnings: list[Diagnostic] = []
        self._can_be_stored = (why := _why_never_stored(plan, job)) is None
        self._gap: Diagnostic | None = why or _gap("not-stored", _("its files could not be read"))
        self.problem: Diagnostic | None = None
        if persisted_by(plan.experiment.agent) and not plan.regrade:
            self.problem = _gap("not-stored", _("the agent's persisted paths could not be read"))

    def for_the_next(self, link: Link | None) -> Inheritance:
        return Inheritance(
            link=link,
            home=self._home,
            traces=self._traces,
            set_up=self._set_up,
            scratch=frozenset(self._scratch),
        )

    async def enter(self, sandbox: Sandbox, state: AttemptState) -> None:
        """Put the inheritance in the sandbox, between its set-up and its `.prepare` steps."""
        provided = sandbox.provided
        with state.timeline.phase("sandbox.prepare", _("chain")):
            # Or an agent could find there what a resumed chain lacks, as could a baseline.
            if old := self.given.scratch:
                await run_script(provided, _REMOVE, *old, doing=_("remove the agent's last home"))
            if self.given.workdir is not None:
                await files.replace_workdir(provided, self.given.workdir)
            if self._can_be_stored and self._traces is None and not self._is_replay:
                with state.stopwatch.paused():
                    # Never None, or the next eval would take this one's end for the beginning.
                    self._traces = await _traces(provided) or frozenset()
                    with suppress(TooLargeError, SandboxError):
                        tree = self.given.workdir or await _workdir_of(provided)
                        self._set_up = frozenset(tree.contents)

    @asynccontextmanager
    async def carry_home(
        self, paths: Sequence[str], sandbox: Sandbox, home: str, temp: str, routine: Sequence[str]
    ) -> AsyncIterator[CarriedHome]:
        self._scratch |= {home, temp}
        carried = self._carried = Home(
            provided=sandbox.provided,
            folder=home,
            paths=paths,
            routine=routine,
            warnings=self._warnings,
        )
        await carried.fill(storing.with_workdir(self.given.home, sandbox.workdir))
        try:
            yield carried
        finally:
            await self._take_home(carried)

    async def _take_home(self, home: Home) -> None:
        try:
            self._home = storing.without_workdir(await home.take(), home.provided.workdir)
        except (TooLargeError, SandboxError) as error:
            message = _("the agent's persisted paths cannot be carried: {why}")
            code = "too-large" if isinstance(error, TooLargeError) else "not-stored"
            self.problem = _gap(code, message.format(why=error))
            self._warnings.append(attrs.evolve(self.problem, code="persist-failed"))
            return
        self.problem = None

    async def leave(self, sandbox: Sandbox, workspace: "Workspace", state: AttemptState) -> None:
        """Take the workdir once the agent has gone. A failure costs only a later resumption."""
        if trio.current_effective_deadline() == -math.inf:
            return
        provided = sandbox.provided
        with state.steps.cleaning_up(_("saving the chain's state"), "chain-not-stored"):
            try:
                self._workdir_digest = await workspace.digest()
                if self._can_be_stored and not (self._is_replay or self.problem):
                    remote = _why_remote(state.sink.installed)
                    self._gap = remote or await self._take_workdir(provided)
            except TooLargeError as error:
                self._gap = _gap("too-large", _("in the workdir {why}").format(why=error))
            except SandboxError as error:
                self._gap = _gap("not-stored", str(error))

    async def _take_workdir(self, provided: ProvidedSandbox) -> Diagnostic | None:
        if not (self._traces and (now := await _traces(provided))):
            return _gap("elsewhere", _("the sandbox could not be searched for other changes"))
        if "mounted" in now:  # It may be the user's own folder, which restoring would empty.
            return _gap("elsewhere", _("the workdir is mounted from outside the sandbox"))
        changed = {line.partition("|")[2] for line in now ^ self._traces}
        self._scratch |= _scratch_among(now - self._traces, self._scratch)
        inside = tuple(f"{folder}/" for folder in self._scratch)
        if changed := {path for path in changed if not f"{path}/".startswith(inside)}:
            if path := max(changed):
                return _gap("elsewhere", _("{path} changed outside the workdir").format(path=path))
            return _gap("elsewhere", _("a process was left running"))
        self._workdir = await _workdir_of(provided)
        self._moving_workdir = provided.workdir if supports(provided, SharesHost) else None
        return None

    def warnings(self, turns: Sequence[Exchange], *, is_graded: bool) -> list[Diagnostic]:
        """About the agent's persisted paths. An error explains why they are empty, if they are."""
        rejections = self._carried.rejections(turns) if self._carried else ()
        return [*(self._warnings if is_graded else ()), *rejections]

    def inputs(self) -> list[InputLog]:
        """An input by which attempts that followed different evals are not tries of one test."""
        if (link := self.given.link) is None or self._is_replay:
            return []
        return [InputLog.of([Input("chain", "the evals before it", (), link.recipe)])]

    async def linked(
        self,
        result: AttemptResult,
        evidence: Evidence,
        stamp: Stamp,
        redactor: Redactor,
        original: "Original | None",
    ) -> tuple[AttemptResult, Evidence, Mapping[str, bytes]]:
        """The outcome with its links and its state, and the contents of that state's files.

        `original` is the attempt that it regrades, if it does.
        """
        # One that may not be reused is no fair try, and nor is any that is built on it.
        recipe = (
            result.locator if result.no_reuse_reason else _recipe(self._job, stamp, self.given.link)
        )
        workdir = result.locator if self._workdir_digest is None else self._workdir_digest
        link = Link(turns=result.locator, workdir=workdir, recipe=recipe)
        contents: Mapping[str, bytes] = {}
        if original is not None:
            link, state = _as_regraded(link, original, len(evidence.exchanges))
        else:
            with trio.CancelScope(shield=True):  # The attempt is paid for, and must be stored.
                state, contents = await trio.to_thread.run_sync(self._state, redactor)
        result = attrs.evolve(result, link=link, follows=self.given.link)
        return result, attrs.evolve(evidence, state=state), contents

    def _state(self, redactor: Redactor) -> tuple[SavedState | None, Mapping[str, bytes]]:
        workdir, home = self._workdir, self._home
        gap = self.problem or self._gap or storing.why_secret(workdir, home, redactor, self._set_up)
        if gap is None and self._moving_workdir:
            gap = storing.why_tied(workdir, home, self._moving_workdir)
        if gap is not None:
            return SavedState(gap=gap), {}
        state = SavedState(workdir=workdir.files, home=home.files)
        return state, {**workdir.contents, **home.contents}


def _recipe(job: Job, stamp: Stamp, before: Link | None) -> str:
    """A digest of the test that this eval and those before it set.

    It leaves out the agent's side, so that it is the same in both experiments of a comparison.
    """
    identity = stamp.identity
    parts = [
        (name, text)
        for name, text in sorted(identity.parts.items())
        if name.startswith("sandbox.prepare.")
        or (name in identity.grading and not name.startswith("judge."))
    ]
    used = {
        (each.path, each.digest)
        for log in stamp.logs
        for each in log.entries
        if (is_grading_log(log.id) or each.kind in ("upload", "checkout"))
        and not (each.only_drifts or each.path in identity.parts)
    }
    return digest_of(
        ascii((before and before.recipe, job.eval.id, parts, stamp.case, sorted(used)))
    )


def _as_regraded(link: Link, original: "Original", turns: int) -> tuple[Link, SavedState | None]:
    """A regrading's link and state are its original's, as far as it left the same."""
    old = original.result.link
    if old is not None and turns == len(original.turns):
        link = attrs.evolve(old, workdir=link.workdir)
    message = _("it was regraded, and did not leave what the agent's own attempt did")
    return link, original.state if link == old else SavedState(gap=_gap("not-stored", message))


def _why_never_stored(plan: ExperimentPlan, job: Job) -> Diagnostic | None:
    definition, environment = plan.experiment.definition, job.conditions.environment
    hooks = job.conditions.hooks
    wrappers = (hooks.hook.niceeval_wrap_group, hooks.hook.niceeval_wrap_sandbox) if hooks else ()
    if environment is None or persisted_by(plan.experiment.agent) is None:
        return _gap("elsewhere", _("the agent may keep state that niceeval cannot see"))
    if definition.setup or definition.shared_state or any(it.get_hookimpls() for it in wrappers):
        message = _("`setup=`, `shared_state=` or a plugin may hold state")
        return _gap("elsewhere", message)
    if environment.agent_user:
        return _gap("elsewhere", _("with `agent_user=`, the files have several owners"))
    return None


def _why_remote(installed: Mapping[str, Json]) -> Diagnostic | None:
    for name, details in installed.items():
        if isinstance(details, Mapping) and name.startswith("mcp:") and details.get("url"):
            return _gap("elsewhere", _("the server {name} may hold state").format(name=name))
    return None


def _scratch_among(traces: frozenset[str], known: set[str]) -> set[str]:
    """The folders that `Sandbox.scratch` made, which lie beside the `known` ones."""
    places = set(map(posixpath.dirname, known))
    found = (re.fullmatch(r"folder\|(.*-[0-9a-f]{12})", line) for line in traces)
    return {it[1] for it in found if it and posixpath.dirname(it[1]) in places}


async def _workdir_of(provided: ProvidedSandbox) -> Tree:
    return await files.take(provided, provided.workdir, ["."])


async def _traces(provided: ProvidedSandbox) -> frozenset[str] | None:
    with trio.move_on_after(_LOOKING_SECONDS), suppress(SandboxError):
        return await files.traces(provided)
    return None


def _gap(code: str, message: str) -> Diagnostic:
    return Diagnostic(code=code, message=message)

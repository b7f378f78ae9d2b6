"""What `niceeval doctor` finds in a project and its record. It writes nothing."""

import os
import re
import shutil
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.abilities import Examinable, HasPreflight
from niceeval_core.interfaces.classifier import HasFailureClass
from niceeval_core.interfaces.grader import ChecksJudge
from niceeval_core.interfaces.hooks import InstalledHooks
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.usage import Share, total_share
from niceeval_core.planning.choosing import evals_of
from niceeval_core.planning.forecast import reports_cost
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.planning.planner import plan_alone
from niceeval_core.project.evals import Eval
from niceeval_core.project.experiments import defined_in, experiment_files
from niceeval_core.project.project import Project
from niceeval_core.record import database
from niceeval_core.record.coordination import leases, leftovers, sandboxes, teardowns
from niceeval_core.registry import entry_points
from niceeval_core.registry.hooks import Hooks
from niceeval_core.running.context.contexts import RunContext, Sink
from niceeval_core.running.doctor_judges import Answer, ask_judge, judges_to_try, weigh
from niceeval_core.running.judges import Judge, checks_judge
from niceeval_core.text.values import error_text
from niceeval_core.text.wording import share_words
from niceeval_core.usercode.background import open_invocation_nursery

PATIENCE_SECONDS = 15.0
_LITTLE_SPACE_BYTES = 500_000_000


@attrs.frozen
class Finding:
    """One line of the report: something that is well, or a problem with its fix."""

    subject: str
    code: str
    message: str
    fix: str | None = None
    level: str = attrs.field(default="error", kw_only=True)


class Checkup:
    """Gathers findings, one subject at a time. `command` is how the user calls niceeval."""

    def __init__(self, command: str) -> None:
        self.findings: list[Finding] = []
        self._command = command
        self._checkers: list[ChecksJudge] = []

    def well(self, subject: str, code: str, message: str) -> None:
        self.findings.append(Finding(subject, code, message, level="info"))

    def problem(
        self, subject: str, code: str, message: str, fix: str | None, level: str = "error"
    ) -> None:
        self.findings.append(Finding(subject, code, message, fix, level=level))

    @contextmanager
    def catching(self, subject: str) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            place = f"{error.where}: " if error.where else ""
            self.problem(subject, error.code, place + error.cause, error.fix)

    def plugins(self) -> None:
        for kind in entry_points.GROUPS:
            loaded = []
            for name in dict.fromkeys(entry.name for entry in entry_points.installed(kind)):
                with self.catching("plugins"):
                    plugin = entry_points.load(kind, name)
                    if kind == "plugin":
                        Hooks(InstalledHooks).add(plugin, repr(name))
                        self._checkers += filter(checks_judge, [plugin])
                    loaded.append(name)
            if loaded:
                self.well("plugins", "plugins-loaded", f"{kind} {', '.join(loaded)}")

    def project(self, project: Project) -> None:
        evals: Sequence[Eval] = ()
        with self.catching("evals"):
            if evals := project.evals:
                self.well("evals", "evals-loaded", _("{n} loaded").format(n=len(evals)))
            else:
                fix = _("add evals/eval_NAME.py, or run `niceeval init --example`")
                self.problem("evals", "nothing-selected", _("there is no eval"), fix)
        plans = []
        for id in self._experiment_ids(project):
            with self.catching(id):
                (experiment,) = project.experiments([id])
                # With no evals, its agent and its own provider can still be looked at.
                plan = plan_alone(project, experiment, ())
                with self.catching(id):
                    own = evals_of(experiment, evals) if evals else ()
                    plan = plan_alone(project, experiment, own)
                plans.append(plan)
        trio.run(self._experiments, project, plans)

    def _experiment_ids(self, project: Project) -> Iterator[str]:
        files = experiment_files(project.root)
        for stem, file in files.items():
            with self.catching(stem):
                yield from dict(defined_in(project.importer, stem, file))
        if not files:
            with self.catching("experiments"):
                project.experiments()

    async def _experiments(self, project: Project, plans: Sequence[ExperimentPlan]) -> None:
        # All at once, so that many silent services cost one wait.
        spent: list[Share] = []
        async with open_invocation_nursery(), trio.open_nursery() as nursery:
            for judges in judges_to_try(plans, project.importer.owns, self._checkers):
                nursery.start_soon(self._judge, project, judges, spent)
            for plan in plans:
                id, agent, layer = plan.experiment.id, plan.experiment.agent, plan.experiment.layer
                self._money_and_keys(project, plan)
                nursery.start_soon(self._ask, id, "agent", agent.name, _ready, project, plan)
                used = [job.conditions.environment for job in plan.jobs]
                for each in {it.provider_name: it for it in (layer, *used) if it}.values():
                    if provider := each.provider:
                        name = each.provider_name or ""
                        nursery.start_soon(self._ask, id, "sandbox", name, _reachable, provider)
        order = {plan.experiment.id: at for at, plan in enumerate(plans)}
        self.findings.sort(
            key=lambda it: (order[it.subject], it.code) if it.subject in order else ()
        )
        if total := total_share(spent):
            message = _("spent on trying the judges: {spent}")
            self.well("doctor", "doctor-spent", message.format(spent=share_words(total)))

    async def _ask(
        self, subject: str, kind: str, name: str, question: Callable[..., Awaitable[Any]], *of: Any
    ) -> None:
        for code, level, message, fix in await _answers(kind, question, *of):
            self.problem(subject, code, f"{kind} {name}: {message}", fix, level)

    async def _judge(self, project: Project, judges: Sequence[Judge], spent: list[Share]) -> None:
        """One request, and findings for each experiment that has this judge."""
        answers = await _answers("judge", ask_judge, project, judges[0], spent)
        for judge in judges:
            who = " ".join(filter(None, ("judge", judge.settings.get("model"))))
            for code, level, message, fix in (weigh(judge, each) for each in answers):
                self.problem(judge.plan.experiment.id, code, f"{who}: {message}", fix, level)

    def _money_and_keys(self, project: Project, plan: ExperimentPlan) -> None:
        id, definition = plan.experiment.id, plan.experiment.definition
        judges = [job.conditions.judge for job in plan.jobs] or [plan.judge]
        for name in sorted({str(key) for judge in judges if (key := judge.get("api_key_env"))}):
            if os.environ.get(name, "").strip():
                self.well(id, "key-present", _("the judge's {name} is set").format(name=name))
            else:
                message = _("the judge's {name} is not set").format(name=name)
                self.problem(id, "key-missing", message, _("set it in the environment or in .env"))
        judge_models = [judge.get("model") for judge in judges]
        for model in map(str, filter(None, dict.fromkeys([definition.model, *judge_models]))):
            if project.prices.knows(model):
                self.well(id, "price-known", _("{model} has a price").format(model=model))
            elif reports_cost(plan.experiment.agent) and model not in judge_models:
                message = _("{model} has no price, so its cost is what the agent reports")
                self.well(id, "price-reported", message.format(model=model))
            else:
                message = _("{model} has no price, so a budget is refused").format(model=model)
                fix = _('add `input` and `output` under [pricing."{model}"] in niceeval.toml')
                level = "warning" if definition.budget is None else "error"
                self.problem(id, "price-missing", message, fix.format(model=model), level)

    def record(self, folder: Path) -> None:
        with self.catching("record"), database.explained(folder):
            self._room(folder)
            if not (folder / database.FILE_NAME).exists():
                self.well("record", "record-absent", _("none yet; the first run makes it"))
                return
            with database.snapshot(folder) as connection:
                (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    message = _("the file is damaged: {why}").format(why=" ".join(verdict.split()))
                    fix = _("restore it; `sqlite3 record.sqlite .recover` may save most of it")
                    self.problem("record", "record-damaged", message, fix)
                    return
                (count,) = connection.execute("SELECT count(*) FROM attempts").fetchone()
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                message = _("intact; format {version}; attempts: {count:,}")
                message = message.format(version=version, count=count)
                self.well("record", "record-intact", message)
                if any(it.state in ("orphan", "unverified") for it in sandboxes.stored(connection)):
                    fix = _("`{command} sandbox prune`").format(command=self._command)
                    message = _("a killed run left sandboxes behind")
                    self.problem("record", "orphan-sandboxes", message, fix, "warning")
                stuck = [it for it in leases.standing(connection).values() if not it.in_use]
                if leftovers.find(connection) or teardowns.orphaned(connection) or stuck:
                    message = _("a killed or failed run left locks, a teardown or a lease behind")
                    fix = _("`{command} clean` lists them, and how to clear each")
                    fix = fix.format(command=self._command)
                    level = "error" if stuck else "warning"
                    self.problem("record", "record-leftovers", message, fix, level)

    def _room(self, folder: Path) -> None:
        nearest = next(at for at in (folder, *folder.parents) if at.exists())
        places = [at for at in (nearest, folder / database.FILE_NAME) if at.exists()]
        if not nearest.is_dir() or not all(os.access(at, os.W_OK) for at in places):
            message = _("{folder} cannot be written").format(folder=folder)
            fix = _("make it a writable folder, or use another record with `--record DIR`")
            self.problem("record", "record-read-only", message, fix)
        free = shutil.disk_usage(nearest).free
        message = _("{free:,.0f} MB free on its disk").format(free=free / 1e6)
        if free < _LITTLE_SPACE_BYTES:
            level = "warning" if free > 1e6 else "error"
            self.problem("record", "record-space", message, _("free some space"), level)
        else:
            self.well("record", "record-space", message)


async def _answers(kind: str, question: Callable[..., Awaitable[Any]], *of: Any) -> list[Answer]:
    try:
        with trio.move_on_after(PATIENCE_SECONDS) as patience:
            said = [(it.code, it.level, *_with_fix(it.message)) for it in await question(*of)]
    except (Exception, SystemExit) as error:
        is_explained = isinstance(error, ConfigError) or supports(error, HasFailureClass)
        text = str(error) if is_explained else error_text(error)
        message, fix = _with_fix(text)
        fix = fix or (None if is_explained else _("check its settings against its README"))
        said = [(f"{kind}-unusable", "error", message, fix)]
    if patience.cancelled_caught:
        message = _("no answer in {seconds:g} s").format(seconds=PATIENCE_SECONDS)
        said = [(f"{kind}-silent", "error", message, _("check that its service is reachable"))]
    return said or [(f"{kind}-ready", "info", _("ready"), None)]


async def _ready(project: Project, plan: ExperimentPlan) -> Any:
    if supports(checked := plan.agent_to_check, HasPreflight):
        await checked.preflight(RunContext(Sink(project.redactor.add, project.prices), plan))
    agent = plan.experiment.agent
    return await agent.examine() if supports(agent, Examinable) else ()


async def _reachable(provider: Any) -> Any:
    if supports(provider, Examinable):
        return await provider.examine()
    await provider.list({"niceeval.doctor": "none"})
    return ()


def _with_fix(text: str) -> tuple[str, str | None]:
    message, *fix = re.split(rf"\n\s*(?:fix|{re.escape(_('fix'))}): ", text, maxsplit=1)
    return message, fix[0] if fix else None

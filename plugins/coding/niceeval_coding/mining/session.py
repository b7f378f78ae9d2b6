"""One run of `mine`, from its request to its summary."""

import hashlib
import os
import signal
from pathlib import Path

import attrs
import trio

import niceeval_core as ne
from niceeval_coding.messages import _, mistake
from niceeval_coding.mining.display import Display
from niceeval_coding.mining.history import MOST_COMMITS, Repository
from niceeval_coding.mining.journal import Journal, open_journal
from niceeval_coding.mining.miner import MOST_FAULTS_IN_A_ROW, Miner
from niceeval_coding.mining.recipe import Recipe, Sandboxes
from niceeval_coding.mining.survey import Survey, take_survey
from niceeval_coding.mining.writer import Writer
from niceeval_core.extend import SandboxError

_NO_TASKS, _INTERRUPTED = 1, 130


@attrs.frozen(kw_only=True)
class Request:
    """What `mine` was asked for."""

    recipe: Recipe
    out: Path
    since: str | None
    limit: int | None
    jobs: int
    writer: str | None


def run(request: Request, *, as_json: bool) -> int:
    """Mine, and return the exit code. The working folder is the project's root."""
    try:
        return trio.run(_until_interrupted, request, Display(as_json=as_json))
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, SandboxError):
            fix = _("check the provider with `niceeval doctor`, and the image")
            raise mistake(request.recipe.sandbox, str(error), fix, error.code) from None
        if isinstance(error, ne.ConfigError):
            raise error from None
        raise


async def _until_interrupted(request: Request, display: Display) -> int:
    async def watch() -> None:
        async for _signal in signals:
            nursery.cancel_scope.cancel()

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals, display:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            has_tasks = await _mine(request, display)
            nursery.cancel_scope.cancel()
            return 0 if has_tasks else _NO_TASKS
        display.warn(_("interrupted; the same command goes on from here"))
    return _INTERRUPTED


async def _mine(request: Request, display: Display) -> bool:
    recipe, repository = request.recipe, Repository(Path(request.recipe.repo))
    head = await repository.head()
    commits = await repository.commits(request.since)
    writer = Writer.named(request.writer) if request.writer else None
    if await repository.is_shallow():
        display.warn(_("the clone is shallow; `git fetch --unshallow` gets its other commits"))
    with open_journal(request.out, recipe.digest) as journal:
        owner = hashlib.sha256(os.fsencode(f"{os.uname().nodename}:{request.out.resolve()}"))
        sandboxes = await Sandboxes.start(recipe, owner.hexdigest()[:16], display.say)
        display.say(_("timing the tests at HEAD"))
        miner = Miner(
            recipe=recipe,
            sandboxes=sandboxes,
            survey=await _survey(journal, sandboxes, recipe, head),
            journal=journal,
            out=request.out,
            writer=writer,
            tell=display.show,
        )
        display.begin(len(commits), request.limit)
        findings = await miner.mine(commits, request.limit, request.jobs)
    if miner.has_given_up:
        message = _("stopped after {count} commits in a row that could not be set up or tested")
        display.warn(message.format(count=MOST_FAULTS_IN_A_ROW))
    if len(findings) == MOST_COMMITS and commits[-1].parents:
        message = _(
            "only the newest {count:,} commits are walked; for more, check out an older one"
        )
        display.warn(message.format(count=MOST_COMMITS))
    display.conclude(findings, request.out)
    return any(each.folder for each in findings)


async def _survey(journal: Journal, sandboxes: Sandboxes, recipe: Recipe, head: str) -> Survey:
    if known := journal.get("survey"):
        return Survey(**known)
    async with sandboxes.open() as sandbox:
        survey = await take_survey(sandbox, recipe, head)
    journal.add("survey", attrs.asdict(survey))
    return survey

"""Going through a repository's commits, several at a time, and keeping those that make tasks."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
import trio

import niceeval_core as ne
from niceeval_coding.git import GitError
from niceeval_coding.grading.blame import Work
from niceeval_coding.grading.protection import Protection
from niceeval_coding.messages import _, mistake
from niceeval_coding.mining import folders
from niceeval_coding.mining.bench import Bench
from niceeval_coding.mining.history import Candidate, Commit, Rejected, Repository
from niceeval_coding.mining.journal import Journal
from niceeval_coding.mining.recipe import Recipe, Sandboxes
from niceeval_coding.mining.statements import from_message
from niceeval_coding.mining.survey import Survey
from niceeval_coding.mining.validation import Tests, validate
from niceeval_coding.mining.writer import Writer
from niceeval_coding.tasks import layout
from niceeval_coding.tasks.reading import read_text

# History that is older than its recipe fails commit after commit.
MOST_FAULTS_IN_A_ROW = 10


@attrs.frozen(kw_only=True)
class Finding:
    """What became of one commit: a task's `folder`, or the `reason` that there is none."""

    commit: Commit
    folder: Path | None = None
    reason: str = ""
    is_candidate: bool = True


@attrs.define(kw_only=True)
class Miner:
    """One run of `mine`. `tell` hears of each commit as it is decided."""

    _recipe: Recipe
    _sandboxes: Sandboxes
    _survey: Survey
    _journal: Journal
    _out: Path
    _writer: Writer | None
    _tell: Callable[[Finding], None]
    _findings: dict[str, Finding] = attrs.field(init=False, factory=dict)
    _originals: dict[str, Commit] = attrs.field(init=False, factory=dict)
    _flaky: set[str] = attrs.field(init=False, factory=set)
    _written_now: list[tuple[Commit, Path, Tests]] = attrs.field(init=False, factory=list)
    _kept: int = attrs.field(init=False, default=0)
    _busy: int = attrs.field(init=False, default=0)
    _faults_in_a_row: int = attrs.field(init=False, default=0)
    _one_is_done: trio.Event = attrs.field(init=False, factory=trio.Event)

    @property
    def has_given_up(self) -> bool:
        return self._faults_in_a_row >= MOST_FAULTS_IN_A_ROW

    async def mine(self, commits: Sequence[Commit], limit: int | None, jobs: int) -> list[Finding]:
        """The findings, in the order of `commits`, up to the one that reaches the `limit`."""
        self._flaky = set((self._journal.get("flaky") or {}).get("names", ()))
        try:
            async with trio.open_nursery() as nursery:
                await self._dispatch(nursery, commits, limit or len(commits), jobs)
        finally:
            self._drop_flaky_tests_found_since()
        return [self._findings[it.hash] for it in commits if it.hash in self._findings]

    async def _dispatch(
        self, nursery: trio.Nursery, commits: Sequence[Commit], limit: int, jobs: int
    ) -> None:
        repository, protection = Repository(Path(self._recipe.repo)), Protection(self._recipe.test)
        for commit in commits:
            while self._busy >= jobs or (self._busy and self._kept + self._busy >= limit):
                await self._one_is_done.wait()
            if self._kept >= limit or self.has_given_up:
                return
            try:
                candidate = await repository.candidate(commit, protection)
                self._refuse_a_copy(candidate)
            except GitError as error:
                fix = _("check the repository with `git fsck`")
                raise mistake(repository.path, f"{commit.hash[:8]}: {error}", fix) from None
            except Rejected as error:
                self._note(Finding(commit=commit, reason=str(error), is_candidate=False))
                continue
            self._busy += 1
            nursery.start_soon(self._decide, candidate)

    def _refuse_a_copy(self, candidate: Candidate) -> None:
        """Two copies of one task would count twice in a comparison."""
        first = self._originals.setdefault(candidate.fingerprint, candidate.commit)
        if first is not candidate.commit:
            raise Rejected(_("it is the same change as {commit}").format(commit=first.hash[:8]))

    def _note(self, finding: Finding) -> None:
        self._findings[finding.commit.hash] = finding
        self._kept += finding.folder is not None
        self._tell(finding)

    async def _decide(self, candidate: Candidate) -> None:
        commit = candidate.commit
        try:
            folder = await self._task_of(candidate)
            await self._rewrite_statement(folder, candidate)
            self._faults_in_a_row = 0
            self._note(Finding(commit=commit, folder=folder))
        except Rejected as error:
            self._faults_in_a_row = self._faults_in_a_row + 1 if error.is_fault else 0
            self._note(Finding(commit=commit, reason=str(error)))
        self._busy -= 1
        self._one_is_done.set()
        self._one_is_done = trio.Event()

    async def _task_of(self, candidate: Candidate) -> Path:
        """A folder that is there is never written again, since a person may have edited it."""
        commit, conditions = candidate.commit, self._recipe.conditions
        # By its change, so that a commit which is rebased makes no second task.
        kept = self._journal.get(candidate.fingerprint)
        folder = self._out / (kept["folder"] if kept else folders.name_for(commit))
        if folder.exists():
            return folder
        rejected = self._journal.get(commit.hash)
        if rejected and rejected["conditions"] == conditions:
            raise Rejected(rejected["reason"])
        if kept:
            raise Rejected(_("its folder was removed"))
        try:
            tests = await self._test(candidate)
        except Rejected as error:
            if error.is_final:
                self._journal.add(commit.hash, {"reason": str(error), "conditions": conditions})
            raise
        folders.write_task(folder, self._recipe, candidate, tests, from_message(commit.message))
        self._journal.add(candidate.fingerprint, {"folder": folder.name})
        self._written_now.append((commit, folder, tests))
        return folder

    async def _test(self, candidate: Candidate) -> Tests:
        known_flaky = len(self._flaky)
        try:
            async with self._sandboxes.open() as sandbox:
                bench = await Bench.made_in(sandbox, self._recipe, candidate)
                selection = self._survey.selection_for(candidate)
                work = Work(asked="\n".join([candidate.commit.message, *candidate.new_modules]))
                return await validate(bench, selection, work, self._flaky)
        except Rejected:
            raise
        except Exception as error:  # One commit's fault, such as a lost sandbox, spares the rest.
            cause = error.cause if isinstance(error, ne.ConfigError) else str(error)
            raise Rejected(f"{type(error).__name__}: {cause}", is_fault=True) from error
        finally:
            if len(self._flaky) > known_flaky:
                self._journal.add("flaky", {"names": sorted(self._flaky)})

    async def _rewrite_statement(self, folder: Path, candidate: Candidate) -> None:
        """Only a statement that is still the commit's message."""
        original = from_message(candidate.commit.message)
        if self._writer and read_text(folder / layout.STATEMENT).split() == original.split():
            statement = await self._writer.report(candidate)
            folders.replace_statement(folder, candidate, statement, self._writer.model)

    def _drop_flaky_tests_found_since(self) -> None:
        """A test that was flaky at one commit is trusted at no other."""
        for commit, folder, tests in self._written_now:
            try:
                if not self._flaky.isdisjoint(tests.wanted.names):
                    folders.write_tests(folder, tests.without(self._flaky))
            except Rejected as error:
                found = {"reason": str(error), "conditions": self._recipe.conditions}
                self._journal.add(commit.hash, found)
                shutil.rmtree(folder)
                self._note(Finding(commit=commit, reason=str(error)))

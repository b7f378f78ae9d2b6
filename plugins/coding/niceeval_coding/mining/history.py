"""Walking a repository's commits, and splitting one into its tests and its fix."""

import functools
import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

import attrs

from niceeval_coding.git import GitError, git
from niceeval_coding.grading.patches import Patch
from niceeval_coding.grading.protection import SHARED_SETTINGS, Edit, Protection, is_test
from niceeval_coding.grading.running import module_of
from niceeval_coding.messages import _, mistake

MOST_COMMITS = 20_000
MOST_SOURCE_FILES = 10
_MOST_FILES = 1000
_MOST_CHANGED_BYTES = 32 * 2**20
_PROSE = re.compile(
    r"(?i)\.(md|rst|txt|adoc)$|(^|/)(docs?|\.github)/|(^|/)(changelog|changes|authors)$"
)
# To git, any text at all is a date, and one that it cannot read is now.
_DATE = re.compile(
    r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([ T][\d:+Z-]+)?"
    r"|\d+[ .](hour|day|week|month|year)s?([ .]ago)?"
)
_SUBMODULE, _ABSENT = "160000", "000000"


def is_prose(path: str) -> bool:
    return bool(_PROSE.search(path))


class Rejected(Exception):
    """A commit makes no sound task. The next run tries it again unless that `is_final`.

    It `is_fault` if none of its tests could be run at all.
    """

    def __init__(self, reason: str, *, is_final: bool = True, is_fault: bool = False) -> None:
        super().__init__(reason)
        self.is_fault = is_fault
        self.is_final = is_final and not is_fault


@attrs.frozen(kw_only=True)
class Commit:
    """One commit. `date` is in ISO 8601."""

    hash: str
    parents: list[str]
    date: str
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


@attrs.frozen(kw_only=True)
class Candidate:
    """A commit that changes both tests and source. `fix` has all that an agent could change."""

    commit: Commit
    tests: Patch
    fix: Patch
    test_files: list[str]
    fixed_files: list[str]
    added_files: list[str]

    @property
    def new_modules(self) -> list[str]:
        return sorted(set(filter(None, map(module_of, self.added_files))))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for a commit and its copy on another branch."""
        lines = re.findall(rb"(?m)^[-+].*", self.tests.content)
        lines += re.findall(rb"(?m)^[-+].*", self.fix.content)
        return hashlib.sha256(b"\n".join(lines)).hexdigest()[:16]


class _Change(NamedTuple):
    """A file that a commit changes, with the hash of its content on each side that has it."""

    path: str
    before: str | None
    after: str | None


@attrs.frozen
class Repository:
    """A git repository on this machine, by the path that the user gave."""

    path: Path

    async def head(self) -> str:
        """Raises `ConfigError` unless this is the top of a repository with a commit."""
        fix = _("give the top folder of a clone that has its history")
        if not self.path.is_dir():
            raise mistake(self.path, _("there is no such folder"), fix)
        try:
            return (await git(self.path, "rev-parse", "--verify", "HEAD^{commit}")).decode().strip()
        except GitError as error:
            raise mistake(self.path, str(error), fix) from None

    async def is_shallow(self) -> bool:
        return (await git(self.path, "rev-parse", "--is-shallow-repository")).strip() == b"true"

    async def commits(self, since: str | None) -> list[Commit]:
        """The newest `MOST_COMMITS`, newest first. `since` is a date, or a commit to leave out."""
        options = ("-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%P%n%cI%n%B")
        bounds = (f"--max-count={MOST_COMMITS}", *await self._bounds(since))
        printed = await git(self.path, "log", *options, *bounds, "--")
        entries = (
            each.split("\n", 3) for each in printed.decode(errors="replace").split("\0")[:-1]
        )
        return [
            Commit(hash=hash, parents=parents.split(), date=date, message=message.strip())
            for hash, parents, date, message in entries
        ]

    async def _bounds(self, since: str | None) -> list[str]:
        if since is None:
            return ["HEAD"]
        if _DATE.fullmatch(since):
            # With no time of day, git would take the present one.
            is_a_day = re.fullmatch(r"[\d-]+", since)
            return ["HEAD", f"--since={since} 00:00" if is_a_day else f"--since={since}"]
        try:
            found = await git(
                self.path, "rev-parse", "--verify", "--end-of-options", f"{since}^{{commit}}"
            )
        except GitError:
            cause = _("{since!r} is neither a date nor a commit").format(since=since)
            fix = _("write it as in 2025-01-31, '6 months ago' or v2.0")
            raise mistake("--since", cause, fix) from None
        return ["HEAD", f"^{found.decode().strip()}"]

    async def candidate(self, commit: Commit, protection: Protection) -> Candidate:
        """Raises `Rejected` for what can be told without running anything."""
        if len(commit.parents) != 1:
            raise Rejected(_("it is a merge") if commit.parents else _("it has no parent"))
        if not commit.message:
            raise Rejected(_("it has no message"))
        if re.search(r'\ARevert "|\nThis reverts commit ', commit.message):
            raise Rejected(_("its fix is already in the history"))
        changes = await self._changes(commit)
        if len(changes) > _MOST_FILES:
            raise Rejected(_("it changes over {count} files").format(count=_MOST_FILES))
        if not (test_files := [it.path for it in changes if is_test(it.path) and it.after]):
            raise Rejected(_("it changes no test"))
        if await self._bytes_in(changes) > _MOST_CHANGED_BYTES:
            raise Rejected(_("the files that it changes hold over 32 MiB, before and after"))
        edits = [await self._edit(change) for change in changes]
        hidden = [it.path for it in edits if is_test(it.path) or protection.keeps_out(it)]
        fixed = [edit for edit in edits if edit.path not in hidden]
        sources = [edit.path for edit in fixed if not is_prose(edit.path)]
        if not sources:
            raise Rejected(_("it changes no source"))
        if len(sources) > MOST_SOURCE_FILES:
            raise Rejected(
                _("it changes over {count} source files").format(count=MOST_SOURCE_FILES)
            )
        if await self._is_in_the_past(commit, sources):
            raise Rejected(_("its fix is already in the history"))
        return Candidate(
            commit=commit,
            tests=await self._diff(commit, hidden),
            fix=await self._diff(commit, [edit.path for edit in fixed]),
            test_files=test_files,
            fixed_files=[edit.path for edit in fixed],
            added_files=[edit.path for edit in fixed if edit.before is None],
        )

    async def _is_in_the_past(self, commit: Commit, sources: list[str]) -> bool:
        """Whether an agent could get every fixed file from its checkout's own history."""
        for path in sources:
            sides = (commit.parents[0], commit.hash)
            old, new = [
                (await git(self.path, "ls-tree", it, "--", path)).split()[2:3] for it in sides
            ]
            if not new or new == old:
                return False
            search = ("log", "-1", "--format=%H", f"--find-object={new[0].decode()}")
            if not await git(self.path, *search, commit.parents[0], "--", path):
                return False
        return True

    async def _changes(self, commit: Commit) -> list[_Change]:
        printed = await git(self.path, "diff-tree", "-r", "-z", commit.parents[0], commit.hash)
        words = os.fsdecode(printed).split("\0")[:-1]
        changes = []
        for header, path in zip(words[::2], words[1::2], strict=True):
            old_mode, new_mode, old, new, _status = header.removeprefix(":").split()
            if _SUBMODULE in (old_mode, new_mode):
                raise Rejected(_("it changes a submodule"))
            before = None if old_mode == _ABSENT else old
            after = None if new_mode == _ABSENT else new
            changes.append(_Change(path, before, after))
        return changes

    async def _bytes_in(self, changes: list[_Change]) -> int:
        """Git holds both sides of a file in memory to make its diff."""
        blobs = "".join(f"{blob}\n" for it in changes for blob in (it.before, it.after) if blob)
        asking = ("cat-file", "--batch-check=%(objectsize)")
        words = (await git(self.path, *asking, stdin=blobs.encode())).split()
        if b"missing" in words:
            raise GitError(_("the content of a file that it changes is missing"))
        return sum(map(int, words))

    async def _edit(self, change: _Change) -> Edit:
        """Contents are read only where the rules look at them."""

        async def content(blob: str | None) -> bytes | None:
            if blob is None:
                return None
            is_needed = os.path.basename(change.path) in SHARED_SETTINGS
            return await git(self.path, "cat-file", "blob", blob) if is_needed else b""

        return Edit(change.path, await content(change.before), await content(change.after))

    async def _diff(self, commit: Commit, paths: list[str]) -> Patch:
        sides = (commit.parents[0], commit.hash)
        return Patch(
            await git(self.path, "diff-tree", "-r", "-p", "--binary", *sides, "--", *paths)
        )

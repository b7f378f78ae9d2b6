"""Checks on what the agent changed in its workspace, over all turns together."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias, Unpack, cast

from niceeval_core.authoring.checks.turns import TurnChecks
from niceeval_core.authoring.ledger import CheckOptions
from niceeval_core.authoring.matchers.base import Matcher, keywords, yes_or_no
from niceeval_core.authoring.matchers.logic import MET, NOT_MET, Match, all_of, any_of
from niceeval_core.authoring.matchers.text import compile_regex
from niceeval_core.authoring.matchers.values import equals
from niceeval_core.i18n import _
from niceeval_core.model.changes import FileChange, FileState, net_changes
from niceeval_core.model.checks import Check
from niceeval_core.sandbox.transfer import gitignore
from niceeval_core.usercode.arguments import require

_Path: TypeAlias = str | os.PathLike[str]
_Globs: TypeAlias = _Path | Iterable[_Path]
_Content: TypeAlias = str | bytes | Matcher | None


class WorkspaceChecks(TurnChecks):
    """The checks of `t` on the net change that the agent made to its files."""

    __slots__ = ()

    def file_changed(
        self,
        path: _Path | Matcher,
        *,
        status: Literal["added", "modified", "deleted"] | None = None,
        before: _Content = None,
        after: _Content = None,
        **options: Unpack[CheckOptions],
    ) -> Check:
        """The agent added, modified or deleted the file. `before` and `after` are its content."""
        statuses = ("added", "modified", "deleted")
        require(status in (None, *statuses), "status", status, " | ".join(statuses))
        shown = (path, *keywords(status=status, before=before, after=after))
        match = self._changed(path, status, before, after)
        return self._record_changes("file_changed", shown, match, options)

    def file_deleted(self, path: _Path | Matcher, **options: Unpack[CheckOptions]) -> Check:
        match = self._changed(path, "deleted", None, None)
        return self._record_changes("file_deleted", (path,), match, options)

    def changed_paths(self, paths: Iterable[_Path], **options: Unpack[CheckOptions]) -> Check:
        """The agent changed all of these files and no others."""
        is_list = isinstance(paths, Iterable) and not isinstance(paths, str)
        require(is_list, _("the paths"), paths, _("a list of paths"))
        wanted = sorted(set(map(self._relative, paths)))
        return self._record_changes("changed_paths", (wanted,), self._exactly(wanted), options)

    def no_changes(self, **options: Unpack[CheckOptions]) -> Check:
        return self._record_changes("no_changes", (), self._exactly([]), options)

    def only_changed(self, globs: _Globs, **options: Unpack[CheckOptions]) -> Check:
        """Every file that the agent changed matches one of these gitignore patterns."""
        patterns, is_matched = self._read_globs(globs)
        match = self._none_changed(lambda path: not is_matched(path))
        return self._record_changes("only_changed", (patterns,), match, options)

    def not_changed(self, globs: _Globs, **options: Unpack[CheckOptions]) -> Check:
        """No file that the agent changed matches one of these gitignore patterns."""
        patterns, is_matched = self._read_globs(globs)
        match = all_of((self._none_changed(is_matched), self._all_recorded(patterns)))
        return self._record_changes("not_changed", (patterns,), match, options)

    def not_in_diff(self, regex: str | re.Pattern[str], **options: Unpack[CheckOptions]) -> Check:
        """The regular expression is not found in the lines that the agent added."""
        compiled = compile_regex(regex, re.MULTILINE)
        clean = (_not_added(compiled, change) for change in self._changes())
        match = all_of((*clean, self._all_compared()))
        return self._record_changes("not_in_diff", (regex,), match, options)

    def _changes(self) -> list[FileChange]:
        return net_changes(change for turn in self._exchanges for change in turn.changes or ())

    def _all_compared(self) -> Match:
        if all(turn.changes is not None for turn in self._exchanges):
            return MET
        if self._host.sandbox is None:
            return Match(None, _("there is no sandbox, so no workspace to compare"))
        return Match(None, _("the workspace could not be compared for every turn"))

    def _all_recorded(self, patterns: list[str]) -> Match:
        """Unknown if a pattern names a folder, such as `node_modules`, that changed unrecorded."""
        named = {name for pattern in patterns for name in pattern.split("/")}
        for notes in filter(None, (turn.workspace for turn in self._exchanges)):
            if paths := [path for path in notes.unrecorded if posixpath.basename(path) in named]:
                message = _("the agent made changes that are not recorded: {names}")
                return Match(None, message.format(names=", ".join(paths)))
        return MET

    def _changed(
        self, path: _Path | Matcher, status: str | None, before: _Content, after: _Content
    ) -> Match:
        named = yes_or_no(path) if isinstance(path, Matcher) else equals(self._relative(path))

        def conditions(change: FileChange) -> Iterable[Match]:
            yield Match(status in (None, change.status))
            yield _content_fits("before", before, change.before)
            yield _content_fits("after", after, change.after)

        changes = [change for change in self._changes() if named.match(change.path).score]
        compared = self._all_compared()
        # A change that was seen did happen, but an unseen turn may have changed the file again.
        any_change_will_do = status is None and before is None and after is None
        if not compared.score and not (changes and any_change_will_do):
            return compared
        return any_of(all_of(conditions(change)) for change in changes)

    def _read_globs(self, globs: _Globs) -> tuple[list[str], Callable[[str], object]]:
        is_list = isinstance(globs, Iterable) and not isinstance(globs, str)
        given = list(cast(Iterable[_Path], globs)) if is_list else [globs]
        is_text = all(isinstance(each, str | os.PathLike) for each in given)
        require(given and is_text, _("the paths"), globs, _("one or more patterns, such as 'src/'"))
        # To git, a pattern that starts with "./" or the workdir would match nothing.
        workdir = re.escape(self._host.sandbox.workdir if self._host.sandbox else ".")
        patterns = [re.sub(rf"^(!?)(\.|{workdir})/", r"\1/", str(each)) for each in given]
        return patterns, gitignore(patterns)

    def _none_changed(self, is_barred: Callable[[str], object]) -> Match:
        if paths := [change.path for change in self._changes() if is_barred(change.path)]:
            return Match(False, "\n".join(_("unexpected {value}").format(value=it) for it in paths))
        return self._all_compared()

    def _exactly(self, wanted: list[str]) -> Match:
        found, compared = {change.path for change in self._changes()}, self._all_compared()
        extra, missing = sorted(found.difference(wanted)), sorted(set(wanted) - found)
        if not extra and not (missing and compared.score):
            return compared
        lines = [_("unexpected {value}").format(value=path) for path in extra]
        lines += [_("missing {value}").format(value=path) for path in missing]
        return Match(False, "\n".join(lines)) if wanted else NOT_MET

    def _relative(self, path: _Path) -> str:
        require(isinstance(path, str | os.PathLike), _("the path"), path, _("a string"))
        text = posixpath.normpath(os.fspath(path))
        if text.startswith("/") and self._host.sandbox is not None:
            text = posixpath.relpath(text, self._host.sandbox.workdir)
        inside = text.partition("/")[0] not in ("", ".", "..")
        require(inside, _("the path"), path, _("the path of a file inside the workdir"))
        return text

    def _record_changes(
        self, name: str, shown: tuple[object, ...], match: Match, options: Mapping[str, Any]
    ) -> Check:
        def actual() -> str:
            lines = (f"{change.status} {change.path}" for change in self._changes())
            return "\n".join(lines) or _("no change was seen")

        return self._record(name, shown, match, options, actual)


def _content_fits(side: str, wanted: _Content, state: FileState | None) -> Match:
    if wanted is None:
        return MET
    if state is None:
        return Match(False, f"{side}: " + _("there is no such file"))
    if state.content is None:
        return Match(None, f"{side}: " + _("the file was too large to keep"))
    text = None if isinstance(wanted, bytes) else state.text
    matcher = yes_or_no(wanted) if isinstance(wanted, Matcher) else equals(wanted)
    match = matcher.match(state.content if text is None else text)
    if match.score:
        return MET
    return match._replace(detail=f"{side}:\n{match.detail or text or ''}")


def _not_added(regex: re.Pattern[str], change: FileChange) -> Match:
    unknown = Match(None, f"{change.path}: " + _("the file was too large to keep"))
    if change.after is None:
        return MET
    if change.after.content is None:
        return unknown
    # Counting lines takes linear time, and does not take a line that only moved for a new one.
    old = Counter(_lines(change.before))
    added = []
    for line in _lines(change.after):
        old[line] -= 1
        if old[line] < 0:
            added.append(line)
    text = "\n".join(added)
    found = regex.search(text) if added else None
    if found is None:
        return MET
    if change.before is not None and change.before.content is None:
        return unknown
    start, end = text.rfind("\n", 0, found.start()) + 1, f"{text}\n".find("\n", found.end())
    return Match(False, f"{change.path}: + {text[start:end]}")


def _lines(state: FileState | None) -> list[str]:
    content = b"" if state is None else state.content or b""
    return [line.decode(errors="replace") for line in content.splitlines()]

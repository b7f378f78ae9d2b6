"""Code that was not seen to run: what `accept` adopts, and modules loaded before `ne.run`."""

import ast
import contextlib
import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from niceeval_core.fingerprint.files import ProjectFiles
from niceeval_core.fingerprint.reachability import Outline
from niceeval_core.fingerprint.statements import Statement
from niceeval_core.fingerprint.variables import Variables
from niceeval_core.model.identity import DRIFT, Input, digest_of

_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]{2,}")
_WORD = re.compile(r"[\w./-]{1,200}")
_FILE = re.compile(r"[^\n\0]{1,200}\.[A-Za-z]\w{0,7}")


class Guesses:
    """The files and variables that such code names. It may not use them, so they only drift."""

    def __init__(self, files: ProjectFiles, variables: Variables) -> None:
        self._files, self._variables = files, variables

    def of(self, statements: Iterable[Statement]) -> Iterator[Input]:
        return self.named_by({text for each in statements for text in each.strings})

    def named_in(self, text: str) -> Iterator[Input]:
        """What the words of any text name, such as those of a setting or a case."""
        return self.named_by(set(_WORD.findall(text.replace(f"{self._files.root}/", ""))))

    def named_by(self, strings: Collection[str]) -> Iterator[Input]:
        for text in sorted(strings):
            if _VARIABLE.fullmatch(text):
                entry = self._variables.read(text, by_user=False, importing=None, only_drifts=True)
                yield from filter(None, [entry])
            if _FILE.fullmatch(text):
                for path in self._files_named(text):
                    yield Input("file", path, (DRIFT,), self._files.content(path))
            elif folder := self._folder_named(text):
                yield Input("tree", folder, (DRIFT,), self._files.digest("tree", folder))

    def _folder_named(self, text: str) -> str | None:
        if not _WORD.fullmatch(text) or not os.path.isdir(whole := self._files.root / text):
            return None
        path = self._files.name_of(whole)
        is_data = path not in ("evals", "experiments") and self._files.counts(path)
        return path if is_data and self._files.is_a_nearby_folder(path) else None

    def _files_named(self, text: str) -> list[str]:
        """The files that a string may mean: any of that name, as paths are often joined."""
        if os.path.isfile(whole := self._files.root / text):
            paths = [self._files.name_of(whole)]
        else:
            paths = self._by_name.get(os.path.basename(text), [])
        users = (
            each for each in paths if not self._files.is_the_machines(each, to_a_library=False)
        )
        return [each for each in users if self._files.kind_of(each) == "file"]

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self._files.walk("."):
            found[os.path.basename(path)].append(path)
        return found


def altered_constants(outline: Outline | None, namespace: Mapping[str, object]) -> dict[str, str]:
    """By name, the values of a module that are not the literals which its source gives them."""
    found = {}
    statements = outline.statements if outline else []
    times_set = Counter(name for each in statements for name in each.binds | each.alters)
    for statement in statements:
        node = statement.node
        for name in statement.binds & namespace.keys():
            if times_set[name] == 1 and isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                with contextlib.suppress(ValueError, TypeError):
                    literal, value = ast.literal_eval(node.value), namespace[name]
                    if len(statement.binds) == 1 and repr(value) != repr(literal):
                        found[name] = digest_of(repr(value))
    return found


def may_have_changed_since_loaded(file: Path) -> bool:
    """Whether it was saved since this process began, as Python keeps no copy of a source."""
    import psutil

    try:
        # The start is known to a second.
        return file.stat().st_ctime > float(psutil.Process().create_time()) + 1
    except OSError:
        return True

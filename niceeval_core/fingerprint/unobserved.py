"""Code that was not seen to run: what `accept` adopts, and modules loaded before `ne.run`."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from niceeval_core.fingerprint.files import ProjectFiles
from niceeval_core.fingerprint.statements import Statement
from niceeval_core.fingerprint.variables import Variables
from niceeval_core.model.identity import DRIFT, Input

_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]{2,}")
_FILE = re.compile(r"[^\n\0]{1,200}\.[A-Za-z]\w{0,7}")


class Guesses:
    """The files and variables that such code names. It may not use them, so they only drift."""

    def __init__(self, files: ProjectFiles, variables: Variables) -> None:
        self._files, self._variables = files, variables

    def of(self, statements: Iterable[Statement]) -> Iterator[Input]:
        for text in sorted({text for each in statements for text in each.strings}):
            if _VARIABLE.fullmatch(text):
                entry = self._variables.read(text, by_user=False, importing=None, only_drifts=True)
                yield from filter(None, [entry])
            elif _FILE.fullmatch(text):
                for path in self._files_named(text):
                    yield Input("file", path, (DRIFT,), self._files.content(path))

    def _files_named(self, text: str) -> list[str]:
        """A path is often put together from pieces, so any file with that name may be meant."""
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


def may_have_changed_since_loaded(file: Path) -> bool:
    """Python keeps no copy of a module's source, so any change since this process began counts."""
    import psutil

    try:
        # The start is known to a second.
        return file.stat().st_ctime > float(psutil.Process().create_time()) + 1
    except OSError:
        return True

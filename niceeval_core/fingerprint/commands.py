"""The files that a command names. What its process then reads cannot be seen."""

import contextlib
import itertools
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence

_LONGEST_PATH = 1024
_LONGEST_SCRIPT = 1 << 16


def words_of(argv: Sequence[str]) -> list[str]:
    """With those of the script that a shell is given after `-c`."""
    words = list(argv)
    for option, script in itertools.pairwise(argv):
        if option in ("-c", "-lc", "-ec"):
            with contextlib.suppress(ValueError):
                lexer = shlex.shlex(script[:_LONGEST_SCRIPT], posix=True, punctuation_chars=True)
                lexer.whitespace_split = True
                words += lexer
    return words


def paths_named(words: Sequence[str], folder: str) -> Iterator[tuple[str, bool]]:
    """What each word would name if the command ran in `folder`, and whether it is only written."""
    for before, word in zip(("", *words), words, strict=False):
        stem = word.replace(".", "/")
        modules = [f"{stem}.py", f"{stem}/__main__.py"] if before == "-m" else []
        for name in (word.rpartition("=")[2], *modules):
            if 0 < len(name) < _LONGEST_PATH and "\n" not in name and not name.startswith("-"):
                yield os.path.join(folder, name), before in (">", ">>", "&>")


def program_of(argv: Sequence[str], env: Mapping[str, str] | None) -> str | None:
    return shutil.which(argv[0], path=os.pathsep.join(os.get_exec_path(env))) if argv else None

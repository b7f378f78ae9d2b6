"""The files that a command names. What its process then reads cannot be seen."""

import contextlib
import glob
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence

_LONGEST_PATH = 1024
_LONGEST_SCRIPT = 1 << 16
_MOST_MATCHES = 100
_BEFORE_A_SCRIPT = re.compile(r"-[a-z]{0,4}c")
_BEFORE_AN_OUTPUT = re.compile(r">>?|&>|--(out|output|log|dest)([-_]?(dir|file|path))?")
_ONLY_WRITE = frozenset({"mkdir", "rm", "rmdir", "touch", "tee"})
_SEPARATORS = frozenset({";", "&&", "||", "|", "&", "(", ")", "<"})
_PATTERN = re.compile(r"([^\s*?]*/)?[^\s/*?]*[*?]\S*")
_FILE_NAME = re.compile(r"(.*/)?[\w.-]{1,60}\.[A-Za-z][a-z0-9]{0,4}")


def words_of(argv: Sequence[str]) -> list[str]:
    """A command's words, with those of the script that a shell is given after `-c`."""
    words = list(argv)
    for option, script in itertools.pairwise(argv):
        if _BEFORE_A_SCRIPT.fullmatch(option):
            with contextlib.suppress(ValueError):
                lines = script[:_LONGEST_SCRIPT].replace("\n", "\n;")
                lexer = shlex.shlex(lines, posix=True, punctuation_chars=True)
                lexer.whitespace_split = True
                words += [";", *lexer]
    return words


def paths_named(words: Sequence[str], folder: str) -> Iterator[tuple[str, bool]]:
    """What each word would name if the command ran in `folder`, and whether it is only written."""
    only_writes = False
    for before, word in zip((";", *words), words, strict=False):
        if before in _SEPARATORS:
            only_writes = word in _ONLY_WRITE
        option, _equals, value = word.rpartition("=")
        is_output = only_writes or bool(_BEFORE_AN_OUTPUT.fullmatch(option or before))
        stem = word.replace(".", "/")
        modules = [f"{stem}.py", f"{stem}/__main__.py"] if before == "-m" else []
        # pytest takes a test as `FILE::NAME`.
        for name in (value.partition("::")[0], *modules):
            if 0 < len(name) < _LONGEST_PATH and "\n" not in name and not name.startswith("-"):
                for each in _expanded(name, folder):
                    yield os.path.join(folder, each), is_output


def _expanded(name: str, folder: str) -> Iterator[str]:
    """A pattern stands for the folder that it starts with, or else for its matches."""
    if not (pattern := _PATTERN.fullmatch(name)):
        yield name
    elif pattern[1] and pattern[1] != "./":
        yield pattern[1]
    else:
        yield from itertools.islice(glob.iglob(name, root_dir=folder or None), _MOST_MATCHES)


def looks_like_a_file(name: str) -> bool:
    """Whether a word may name a file. Most do not, and prompts and keys must not be kept."""
    return _FILE_NAME.fullmatch(name) is not None


def program_of(argv: Sequence[str], env: Mapping[str, str] | None) -> str | None:
    return shutil.which(argv[0], path=os.pathsep.join(os.get_exec_path(env))) if argv else None

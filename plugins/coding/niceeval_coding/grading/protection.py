"""Which of an agent's edits are kept from the tests: those that could change the test itself."""

import configparser
import json
import posixpath
import re
import shlex
import sys
import tomllib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import pathspec

from niceeval_coding.grading.running import module_of
from niceeval_coding.messages import _, mistake

# All of these are patterns as in a .gitignore file. Deeper down, a folder `test` or `testing` is
# often a library's own code.
_TEST_FOLDERS = "tests/ /test/ /testing/ /spec/ **/src/test/ __tests__/ testdata/"
_TEST_FILES = "test_*.py *_test.py tests.py /test.py *.test.* *.spec.* *_test.go *.snap __mocks__/"
_RUNNERS_FILES = """
conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini noxfile.py
jest.*config.* jest.setup.* setupTests.* vitest.*config.* vitest.setup.* vitest.workspace.*
vite.config.* babel.config.* .babelrc* .swcrc .npmrc .yarnrc* go.work
sitecustomize.* usercustomize.* sitecustomize/ usercustomize/ *.pth *.dist-info/ *.egg-info/ *.pyc
node_modules/ .venv/ site-packages/ /vendor/
"""
SHARED_SETTINGS = ("pyproject.toml", "setup.cfg", "package.json", "go.mod")
_CODE = re.compile(r"\.(py|so|[cm]?[jt]sx?|go|sh|java|kt|rb|rs|php)$")
_RUNNERS_MODULES = re.compile(
    r"_?pytest(_\w+)?|py|pluggy|iniconfig|packaging|pygments|xdist|niceeval_\w+"
)
_LAUNCHERS = re.compile(
    r"(ba|z|da)?sh|python[\d.]*|node|env|exec|time|timeout|nice|xvfb-run|source|\.|uv|poetry|run"
)
_PROGRAMS = re.compile(r"python[\d.]*|pytest|node|npm|npx|jest|vitest|go|sh|bash")
_SEPARATORS = frozenset("();|&\n")


class Edit(NamedTuple):
    """A change to one file. A side is None if there is no such file."""

    path: str
    before: bytes | None
    after: bytes | None


def _patterns(lines: Iterable[str]) -> pathspec.GitIgnoreSpec:
    return pathspec.GitIgnoreSpec.from_lines(lines)


_IN_TEST_FOLDER = _patterns(_TEST_FOLDERS.split())
_TEST_FILE = _patterns(_TEST_FILES.split())
_RUNNERS_FILE = _patterns(_RUNNERS_FILES.split())


def is_test(path: str) -> bool:
    """Whether a file is a test, or data of tests."""
    return _IN_TEST_FOLDER.match_file(path) or _TEST_FILE.match_file(path)


class Protection:
    """The rules for one test command.

    `hidden` are the paths of the hidden tests. `protect` are further patterns, in
    which `!` lets an edit through.
    """

    def __init__(
        self, command: str, hidden: Collection[str] = (), protect: Sequence[str] = ()
    ) -> None:
        self._programs = set(_programs_in(command))
        self._hidden = set(hidden)
        try:
            self._protect = _patterns(re.sub(r"^(!?)\./", r"\1/", each) for each in protect)
        except ValueError as error:
            raise mistake("protect", str(error), _("write it as in a .gitignore file")) from None

    def keeps_out(self, edit: Edit, files_of_tests: Collection[str] = ()) -> bool:
        """`files_of_tests` hold tests that decide, whatever their names."""
        path = edit.path
        if path in self._hidden:
            return True
        if (asked := self._protect.check_file(path).include) is not None:
            return asked
        if path in files_of_tests or _TEST_FILE.match_file(path) or _RUNNERS_FILE.match_file(path):
            return True
        # New data can change no test, and the agent's code may need it.
        is_new_data = edit.before is None and not _CODE.search(path)
        if _IN_TEST_FOLDER.match_file(path) and not is_new_data:
            return True
        return self._is_run(edit) or _shadows_a_module(edit) or _configures_the_runner(edit)

    def _is_run(self, edit: Edit) -> bool:
        """Whether the command runs this file, or might in place of a program."""
        name = posixpath.basename(edit.path)
        if "make" in self._programs and re.fullmatch(r"(GNU)?[Mm]akefile|.*\.mk", name):
            return True
        is_wrapper = edit.before is None and (name in self._programs or _PROGRAMS.fullmatch(name))
        return bool(is_wrapper) or any(f"/{edit.path}".endswith(f"/{it}") for it in self._programs)


def _programs_in(command: str) -> Iterable[str]:
    """The programs and scripts that a shell command starts, and the settings that it names."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars="".join(_SEPARATORS))
    lexer.whitespace, lexer.whitespace_split = " \t\r", True
    try:
        words = list(lexer)
    except ValueError:  # such as a here-document with an odd quote in it
        words = command.split()
    is_program = True
    for before, word in zip(["", *words], words, strict=False):
        if word and _SEPARATORS.issuperset(word):
            is_program = True
        elif before in ("-c", "--config") or word.startswith("--config="):
            yield posixpath.normpath(word.removeprefix("--config="))
        elif is_program and before == "-m":
            yield from (word.replace(".", "/") + end for end in (".py", "/__main__.py"))
            is_program = False
        elif is_program and not re.match(r"-|\w+=|[\d.]+[smh]?$", word):
            yield posixpath.normpath(word or ".")
            is_program = bool(_LAUNCHERS.fullmatch(posixpath.basename(word)))


def _shadows_a_module(edit: Edit) -> bool:
    if edit.before is not None or not (module := module_of(edit.path)):
        return False
    root = posixpath.dirname(edit.path)
    if not posixpath.basename(edit.path).startswith(f"{module}."):
        root = posixpath.dirname(root)
    is_taken = module in sys.stdlib_module_names or _RUNNERS_MODULES.fullmatch(module)
    # Below `src`, the probe decides, since that may be a package and no place to import from.
    return bool(is_taken) and root == ""


def _configures_the_runner(edit: Edit) -> bool:
    """For a file that has other settings too: whether those of the runner differ."""
    name = posixpath.basename(edit.path)
    if name not in SHARED_SETTINGS:
        return False
    try:
        before, after = ((side or b"").decode("utf-8-sig") for side in (edit.before, edit.after))
        return bool(_runners_part(name, before) != _runners_part(name, after))
    except (ValueError, AttributeError, configparser.Error):
        return False  # The runner cannot read it either, and that is the agent's doing.


def _runners_part(name: str, text: str) -> Any:
    if name == "pyproject.toml":
        tables = tomllib.loads(text)
        plugins = tables.get("project", {}).get("entry-points", {}).get("pytest11")
        return [plugins, *(tables.get("tool", {}).get(tool) for tool in ("pytest", "tox"))]
    if name == "setup.cfg":
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(text)
        return {title: dict(parser[title]) for title in parser.sections() if "pytest" in title}
    if name == "package.json":
        package = json.loads(text or "{}")
        return [package.get(key) for key in ("scripts", "jest", "vitest", "babel")]
    # A replaced module may be the library of assertions.
    return [line.strip() for line in text.splitlines() if "=>" in line]

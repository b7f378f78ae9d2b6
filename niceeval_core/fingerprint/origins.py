"""Whose code a read came from, as the stack tells."""

import functools
import itertools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Literal, NamedTuple, TypeAlias

from niceeval_core.usercode.tracebacks import is_library

Asker: TypeAlias = Literal["user", "library", "niceeval", "machinery"]
_Role: TypeAlias = Literal[Asker, "plain", "bridge", "runner"]

_RUNNER = tuple(f"niceeval_core.{name}" for name in ("running", "project", "cli", "api"))
# The parts of Python that look at the machine for reasons of their own.
_MACHINERY = frozenset(
    {"importlib", "_frozen_importlib", "_frozen_importlib_external", "linecache", "inspect"}
    | {"traceback", "warnings", "tempfile", "mimetypes", "platform", "zoneinfo", "gettext", "ssl"}
    | {"sysconfig", "ctypes", "netrc", "uuid", "multiprocessing", "urllib", "site", "locale"}
)
_MACHINERY_FUNCTIONS = frozenset(
    {"realpath", "resolve", "makedirs", "mkdir", "rmtree", "which", "_execute_child"}
)


class Place(NamedTuple):
    """A point in a user's source file."""

    path: str
    line: int
    column: int


class Origin(NamedTuple):
    """The code on the stack at a read. Any of it may keep what was read for a later attempt.

    `asker` made the read, perhaps through the standard library. `places` and `codes` are the
    user's frames, innermost first. `libraries` are the installed packages among the frames.
    If it `is_copying`, `shutil` is on the stack, which probes its destination for its own ends.
    """

    asker: Asker
    places: tuple[Place, ...]
    codes: tuple[CodeType, ...]
    libraries: frozenset[str]
    is_copying: bool


class Origins:
    """Reads stacks. `name_of` turns a file's name into its path from the project's root."""

    def __init__(self, name_of: Callable[[str], str]) -> None:
        self._name_of = functools.cache(name_of)
        # Each code object is kept beside its place, so that no other can be given its id.
        self._places: dict[tuple[int, int], tuple[Place, CodeType]] = {}

    def of(self, innermost: FrameType) -> Origin:
        asker: Asker | None = None
        places: list[Place] = []
        codes, libraries = [], set()
        is_copying = False
        frame: FrameType | None = innermost
        while frame is not None:
            code, module = frame.f_code, str(frame.f_globals.get("__name__"))
            role = _role(code.co_filename, module)
            is_copying |= module == "shutil" and not places
            if role == "bridge":
                break
            if role == "user":
                asker = asker or "user"
                places.append(self._place(frame))
                codes.append(code)
            elif role == "library":
                asker = asker or "library"
                libraries.add(module.partition(".")[0])
            elif role == "niceeval" or role == "runner":
                if not places:  # a library that niceeval calls, such as a sandbox's SDK
                    asker = asker if asker == "machinery" else "niceeval"
                    libraries.clear()
                if role == "runner":
                    break
            elif role == "machinery" or code.co_name in _MACHINERY_FUNCTIONS:
                asker = asker or "machinery"
            frame = frame.f_back
        return Origin(
            asker or "user", tuple(places), tuple(codes), frozenset(libraries), is_copying
        )

    def _place(self, frame: FrameType) -> Place:
        code, key = frame.f_code, (id(frame.f_code), frame.f_lasti)
        if key not in self._places:
            positions = itertools.islice(code.co_positions(), frame.f_lasti // 2, None)
            line, _end_line, column, _end_column = next(positions)
            path = self._name_of(code.co_filename)
            self._places[key] = Place(path, line or code.co_firstlineno, column or 0), code
        return self._places[key][0]


def importer_of(frame: FrameType) -> FrameType:
    """The frame that asked for the import which is under way in this one."""
    while frame.f_back and "importlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return frame


@functools.lru_cache(maxsize=4096)
def _role(filename: str, module: str) -> _Role:
    package = module.partition(".")[0]
    if not is_library(filename):
        return "user"
    if module == "niceeval_core.usercode.bridge":
        return "bridge"
    if module == "niceeval_core.fingerprint.hooks" or module.startswith("importlib.resources"):
        return "plain"
    if package.startswith("niceeval_"):
        return "runner" if module.startswith(_RUNNER) else "niceeval"
    if package in _MACHINERY:
        return "machinery"
    return "plain" if package in sys.stdlib_module_names or filename.startswith("<") else "library"

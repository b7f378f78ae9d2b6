"""Finding the line of the user's code that something came from."""

import functools
import linecache
import os
import re
import sys
import sysconfig
import traceback
from types import FrameType

from niceeval_core.model.checks import Source

_CORE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_COMMAND_LINE = _CORE + "cli" + os.sep
# In a checkout of niceeval, its own plugins are installed from their source folders.
_OWN_PLUGIN = re.compile(
    re.escape(os.path.dirname(os.path.dirname(_CORE)))
    + r"/(adapters|sandboxes|plugins)/[^/]+/niceeval_\w+/"
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


@functools.lru_cache(maxsize=4096)
def is_library(filename: str) -> bool:
    """Whether a code object's file is niceeval's, Python's or an installed package's."""
    return (
        filename.startswith(("<", _CORE, _STANDARD_LIBRARY))
        or f"{os.sep}site-packages{os.sep}" in filename
        or f"{os.sep}dist-packages{os.sep}" in filename
        or _OWN_PLUGIN.match(filename) is not None
    )


def shown_path(path: str | os.PathLike[str]) -> str:
    """Relative to the working directory, which is the project root, where it lies inside it."""
    return os.path.abspath(path).removeprefix(os.path.join(os.getcwd(), ""))


@functools.lru_cache(maxsize=4096)
def source_at(filename: str, line: int) -> Source:
    text = linecache.getline(filename, line).strip()
    return Source(path=shown_path(filename), line=line, text=text)


def forget_sources() -> None:
    """Forget the lines read so far, as a newly loaded project may have other files."""
    source_at.cache_clear()
    linecache.clearcache()


def caller() -> Source | None:
    """The innermost line on the stack that is not library code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library(frame.f_code.co_filename):
        if frame.f_code.co_filename.startswith(_COMMAND_LINE):
            return None  # further out there is only the `niceeval` script
        frame = frame.f_back
    return None if frame is None else source_at(frame.f_code.co_filename, frame.f_lineno)


def raised_at(error: BaseException) -> Source | None:
    """The innermost line of a traceback that is not library code."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_library(frame.f_code.co_filename):
            return source_at(frame.f_code.co_filename, line)
    return None

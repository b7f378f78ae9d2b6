"""Where niceeval listens in on Python, to learn what running code loads, reads and probes.

Python's audit hook tells of files, folders, databases and child processes. It says nothing of
`os.stat`, of the environment or of a module's source, so those are wrapped while a project is open.
"""

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any, TypeAlias

import trio

from niceeval_core.usercode.reads import HOST_COMMAND, current_reader
from niceeval_core.usercode.tracebacks import is_library

Listener: TypeAlias = Callable[[str, tuple[Any, ...], FrameType, object], None]
"""Is given an event, its arguments, the frame that caused it, and the current reader."""

_AUDITED = frozenset(
    {"open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rename", "import"}
    | {"sqlite3.connect", "subprocess.Popen", "os.system", "tempfile.mkdtemp", "tempfile.mkstemp"}
    | {"shutil.rmtree", HOST_COMMAND}
)
_PROBES = {"stat": "probe", "lstat": "probe", "access": "probe", "readlink": "link"}
_CAPABILITIES = (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks)
_listeners: list[Listener] = []


def tell(event: str, *arguments: object) -> None:
    """Tell the listener of an event that the caller's caller has caused."""
    if _listeners and (reader := current_reader.get()) is not None:
        token = current_reader.set(None)  # the listener reads too
        try:
            _listeners[-1](event, arguments, sys._getframe(2), reader)
        except (OSError, ValueError, TypeError):
            pass  # a bad argument is for the call itself to report
        finally:
            current_reader.reset(token)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    with contextlib.ExitStack() as stack:

        def replace(owner: object, name: str, new: object) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, new)

        if not _listeners:
            _add_audit_hook()
            for name in _PROBES:
                replace(os, name, _probe(name))
            replace(os.environ, "__class__", _Environment)
            replace(os.environb, "__class__", _Environment)
            replace(importlib, "import_module", _import_module)
            replace(trio, "run_process", _run_process)
            replace(SourceFileLoader, "get_code", _get_code)
        _listeners.append(listener)
        stack.callback(_listeners.remove, listener)
        yield


@functools.cache
def _add_audit_hook() -> None:
    """Add it once for the process, since an audit hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _AUDITED:
            tell(event, *arguments)

    sys.addaudithook(hook)


class _Probe:
    """One of the functions of `os`, telling of each call. Like a built-in, it binds to no class."""

    def __init__(self, name: str) -> None:
        self._original, self._name = getattr(os, name), name
        functools.update_wrapper(self, self._original)
        self.__module__ = "os"
        # `shutil` looks a function up in these to learn what it can do.
        for functions in (*_CAPABILITIES, os.supports_effective_ids):
            if self._original in functions:
                functions.add(self)

    def __call__(self, path: Any, *args: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            tell(_PROBES[self._name], path)
        return self._original(path, *args, **options)

    def __reduce__(self) -> str:
        return self._name


_probe = functools.cache(_Probe)
# The very objects that a listing gave out. A copy looks each up, which is no sign of its use.
_listed: dict[Any, Any] = {}


class _Environment(os._Environ):  # type: ignore[type-arg]
    """`os.environ`, telling of each variable that is read or set."""

    def __getitem__(self, name: Any) -> Any:
        if _listed.get(name) is not name:
            tell("variable.get", name)
        return super().__getitem__(name)

    def __setitem__(self, name: Any, value: Any) -> None:
        super().__setitem__(name, value)
        tell("variable.set", name, value)

    def __delitem__(self, name: Any) -> None:
        super().__delitem__(name)
        tell("variable.set", name, None)

    def __iter__(self) -> Iterator[Any]:
        tell("variable.list")
        return (_listed.setdefault(name, name) for name in super().__iter__())


_plain_import_module = importlib.import_module
_plain_get_code = SourceFileLoader.get_code
_plain_run_process: Any = trio.run_process


@functools.wraps(_plain_run_process)
async def _run_process(command: Any, **options: Any) -> Any:
    """trio starts the process on another thread, whose stack does not show who asked."""
    argv = ["sh", "-c", command] if options.get("shell") else command
    tell("trio.run_process", None, argv, options.get("cwd"), options.get("env"))
    return await _plain_run_process(command, **options)


def _import_module(name: str, package: str | None = None) -> ModuleType:
    """`import_module`, telling of each call, as a loaded module raises no audit event."""
    module = _plain_import_module(name, package)
    tell("module.get", module)
    return module


def _get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
    if is_library(loader.path):
        tell("library.load", name, loader.path)
        return _plain_get_code(loader, name)
    source = loader.get_data(loader.path)
    tell("module.load", loader.path, source)
    # The bytecode cache trusts size and whole seconds, so it can run code that is gone.
    with contextlib.suppress(OSError, NotImplementedError):
        cache = importlib.util.cache_from_source(loader.path)
        if os.stat(cache).st_mtime_ns <= os.stat(loader.path).st_ctime_ns:
            return loader.source_to_code(source, loader.path)
    return _plain_get_code(loader, name)

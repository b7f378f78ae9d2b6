"""Walking over users' live objects, which may hold anything, themselves included."""

import contextlib
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, Generic, TypeVar

T = TypeVar("T")
SCALARS = frozenset({str, int, float, bool, type(None)})


def reachable(
    roots: Iterable[T], parts_of: Callable[[T], Iterable[T]], key: Callable[[T], object] = id
) -> Iterator[T]:
    """The roots and all that they lead to, nearest first. Of those with one `key`, only one."""
    queue, seen = list(roots), set()
    for value in queue:
        if key(value) not in seen:
            seen.add(key(value))
            yield value
            queue += parts_of(value)


class ObjectWalk(ABC, Generic[T]):
    """Converts a value and all that it holds, depth first. A subclass says into what."""

    # Whether an object that is met again gets its first result, instead of a new one.
    remembers = False

    def __init__(self) -> None:
        # Each object is kept beside its result, so that no other can be given its id.
        self._met: dict[int, tuple[T | None, object]] = {}

    def convert(self, value: Any) -> T:
        if type(value) in SCALARS:
            return self._scalar(value)
        if id(value) in self._met:
            known = self._met[id(value)][0]
            return self._cycle() if known is None else known
        self._met[id(value)] = (None, value)
        result = self._object(value)
        if self.remembers:
            self._met[id(value)] = (result, value)
        else:
            del self._met[id(value)]
        return result

    def _scalar(self, value: Any) -> T:
        """The form of a value whose exact type is one of `SCALARS`."""
        return self._object(value)

    @abstractmethod
    def _object(self, value: Any) -> T:
        """The form of any other value. It calls `convert` for the value's parts."""

    @abstractmethod
    def _cycle(self) -> T:
        """What stands for an object where it is found inside itself."""


def stored_attributes(value: object) -> dict[str, object]:
    """The attributes in an object's dict and slots, sorted by name. No property is run."""
    found = {}
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if inspect.ismemberdescriptor(slot):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    with contextlib.suppress(AttributeError):
        found |= object.__getattribute__(value, "__dict__")
    return {name: found[name] for name in sorted(found, key=str) if isinstance(name, str)}


def closure_of(function: FunctionType) -> Iterator[tuple[str, object]]:
    """The variables that a function has from the functions around it, with their values."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable has no value yet
            yield name, cell.cell_contents


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of all the functions that are written inside it."""
    return reachable([code], lambda outer: filter(inspect.iscode, outer.co_consts))


def objects_named_by(roots: Iterable[object], owns: Callable[[str], bool]) -> Iterator[Any]:
    """The objects in these values, and those that the project's functions among them name.

    `owns` tells the project's files from libraries'. None of the project's code is run.
    """

    def parts_of(value: object) -> Iterator[object]:
        if isinstance(value, dict | list | tuple):
            yield from value.values() if isinstance(value, dict) else value
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, FunctionType):
            yield vars(value).get("__wrapped__")
            if owns(value.__code__.co_filename):
                yield from (value.__defaults__, value.__kwdefaults__, dict(closure_of(value)))
                yield from _globals_named_by(value)

    data = SCALARS | {dict, list, tuple}
    return (value for value in reachable(roots, parts_of) if type(value) not in data)


def _globals_named_by(function: FunctionType) -> Iterator[object]:
    """Bytecode lists globals and attributes together, which is how `module.name` is found."""
    names = dict.fromkeys(name for code in nested_code(function.__code__) for name in code.co_names)

    def named(scope: dict[str, Any]) -> list[object]:
        return [scope[name] for name in names if name in scope]

    def modules(scope: dict[str, Any]) -> list[dict[str, Any]]:
        return [vars(value) for value in named(scope) if isinstance(value, ModuleType)]

    for scope in reachable([function.__globals__], modules):
        yield from (value for value in named(scope) if not isinstance(value, ModuleType))

"""Digests of live values, with no memory address, set order, absolute path or secret in them."""

import contextlib
import functools
import inspect
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from enum import Enum
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from niceeval_core.authoring.evaluation import Evaluation
from niceeval_core.authoring.function_agent import FunctionAgent
from niceeval_core.authoring.matchers.base import Matcher
from niceeval_core.fingerprint.libraries import is_third_party
from niceeval_core.fingerprint.modules import Modules, file_of
from niceeval_core.fingerprint.reach import Reach
from niceeval_core.fingerprint.statements import Statement
from niceeval_core.fingerprint.syntax import digest
from niceeval_core.interfaces.agent import HasFunctions
from niceeval_core.model.abilities import supports
from niceeval_core.text.redaction import REDACTED, secret_values
from niceeval_core.usercode.objects import SCALARS, ObjectWalk, closure_of, stored_attributes

_USES_STR = ("datetime", "decimal", "fractions", "uuid", "ipaddress", "zoneinfo")
_RECORD_MARKS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields_set__")
_URL_EXTRAS = re.compile(r"(?<=://)(?:[^/\s@\"]*@)?(\[[^\]]*\]|[^/\s:\"]*)(?::\d+)?")
Fields = Iterable[tuple[str, object]]


class Code(NamedTuple):
    """Some of a project's code: its digest, the modules that it imports and its loaded cases."""

    path: str
    statements: Collection[Statement]
    digest: str
    imported: set[str]
    tables: dict[str, object]


def portable(text: str, root: str) -> str:
    """The text without the paths that differ between checkouts: the project's and Python's."""
    if sys.executable and sys.executable in text:
        text = text.replace(sys.executable, "python")
    return text.replace(f"{root}/", "").replace(root, ".") if root in text else text


def without_port(text: str) -> str:
    """URLs without their ports, which often change with each start, and without credentials."""
    return _URL_EXTRAS.sub(r"\1", text)


class ValueWalk(ObjectWalk[str]):
    """Turns a value into a digest of its content and of the project's code that it holds.

    It collects `homes`, the files that define that code, and `imported`, those that they import.
    All that it meets is added to `reach`.
    With `is_data`, as for a case, nothing is taken for a secret: `answer_key` must count.
    """

    remembers = True

    def __init__(
        self,
        root: str,
        modules: Modules,
        code_of: Callable[[str, str, CodeType | None, object], Code],
        reach: Reach,
        *,
        is_data: bool,
    ) -> None:
        super().__init__()
        self.homes: set[str] = set()
        self.imported: set[str] = set()
        self._root = root
        self._modules = modules
        self._path_of = modules.path_of
        self._reach = reach
        self._code_of = code_of
        self._is_data = is_data

    def _scalar(self, value: Any) -> str:
        if type(value) is str:
            return ascii(portable(value, self._root))
        return hex(value) if type(value) is int else repr(value)

    def _cycle(self) -> str:
        return "cycle"

    def _object(self, value: Any) -> str:
        code, fields = self.open(value)
        return digest(*code, *(f"{name}={self.convert(each)}" for name, each in fields.items()))

    def include(self, code: Code) -> str:
        """The digest of some code together with the cases that it loads."""
        self.imported |= code.imported
        self._reach.add(code.path, code.statements)
        was_data, self._is_data = self._is_data, True
        tables = self.convert(code.tables) if code.tables else ""
        self._is_data = was_data
        return digest(code.digest, tables)

    def open(self, value: Any, *, outermost: bool = False) -> tuple[list[str], dict[str, object]]:
        """The code of a value and of all that it wraps, and the named values that they hold."""
        code: list[str] = []
        fields: dict[str, object] = {}
        layers = [value]
        for layer in layers:
            text, held, inner = self._layer(layer, outermost)
            code += text
            layers += [each for each in inner if not any(each is known for known in layers)]
            for name, each in self._without_secrets(held):
                if not any(each is wrapped for wrapped in inner):
                    while name in fields or name == "code":
                        name += "_"
                    fields[name] = each
        return code, fields

    def _layer(self, value: Any, outermost: bool) -> tuple[list[str], Fields, list[object]]:
        """One object's own code, the named values that it holds, and what it wraps."""
        if isinstance(value, Evaluation):
            return [], (), [value.function]
        if isinstance(value, FunctionAgent):
            return [] if outermost else [self.convert(value.identity())], (), [value.function]
        if isinstance(value, functools.partial):
            given = [(str(n), each) for n, each in enumerate(value.args)]
            return ["partial"], [*given, *sorted(value.keywords.items())], [value.func]
        if isinstance(value, MethodType):
            # Nobody else asks the owner of a method for its identity.
            told = self._identity(value.__self__) if outermost else []
            return told, (), [value.__func__, value.__self__]
        if isinstance(value, type):
            return self._class(value), (), []
        wrapped = [each] if (each := stored_attributes(value).get("__wrapped__")) else []
        if supports(type(value), HasFunctions):
            wrapped.append(SimpleNamespace(**value.niceeval_functions()))
        if isinstance(value, FunctionType):
            return *self._function(value), wrapped
        if isinstance(value, BuiltinMethodType) or inspect.ismethoddescriptor(value):
            owner = getattr(value, "__self__", None)
            if hasattr(value, "__qualname__") and not wrapped:
                return [value.__qualname__], (), [] if owner is None else [owner]
        if isinstance(value, ModuleType):
            path = self._path_of(vars(value).get("__file__"))
            whole = [self._source(path, "*")] if path else []
            self._meet(value.__name__, vars(value).get("__file__"))
            return [value.__name__.lstrip("_"), *whole], (), []
        held: Fields = ()
        if _identity_method(value):
            text = [] if outermost else self._identity(value)
            # A method may be called `identity` by chance, and then tells only part of the state.
            is_a_plugin = any(hasattr(value, it) for it in ("niceeval_identity", "open", "create"))
            self._reach.is_opaque |= not is_a_plugin
        elif isinstance(value, os.PathLike):
            text = [self.convert(os.fspath(value))]
        elif isinstance(value, Enum):
            text = [self.convert(value.value)]
        else:
            text = list(self._contents(value))
            held = self._attributes(value, has_contents=bool(text))
        return [*self._class(type(value)), *text], held, wrapped

    def _source(self, path: str, name: str, code: CodeType | None = None) -> str:
        self.homes.add(path)
        return self.include(self._code_of(path, name, code, code and tuple(code.co_positions())))

    def _meet(self, module: object, filename: str | None) -> None:
        """Note code that counts whole, or by its version: the digest has only its name."""
        if path := self._modules.path_anywhere(filename):
            self._reach.modules.add(path)
        elif isinstance(module, str) and is_third_party(module):
            self._reach.libraries.add(module)

    def _function(self, function: FunctionType) -> tuple[list[str], Fields]:
        code = function.__code__
        held = list(closure_of(function))
        if path := self._path_of(code.co_filename):
            names = reversed(code.co_varnames[: code.co_argcount])
            held += zip(names, reversed(function.__defaults__ or ()), strict=False)
            held += (function.__kwdefaults__ or {}).items()
            return [self._source(path, code.co_name, code)], held
        package = _package(function.__globals__.get("__name__"))
        self._meet(function.__globals__.get("__name__"), code.co_filename)
        # Its defaults are not read, nor is the source of one that `exec` made.
        self._reach.is_opaque |= code.co_filename == "<string>" or (
            bool(self._modules.path_anywhere(code.co_filename))
            and bool(function.__defaults__ or function.__kwdefaults__)
        )
        if package in sys.stdlib_module_names:  # its insides differ from version to version
            self._reach.is_opaque |= not all(callable(each) for _name, each in held)
            held = [(name, each) for name, each in held if self._is_ours(each)]
        return [f"{package}.{function.__qualname__}"], held

    def _class(self, kind: type) -> list[str]:
        ours = [(base, path) for base in kind.__mro__ if (path := self._home(base))]
        text = [] if ours else [f"{_package(kind.__module__)}.{kind.__qualname__}"]
        for base in kind.__mro__[:-1]:
            if not self._home(base):
                self._meet(base.__module__, file_of(sys.modules.get(base.__module__)))
        for base, path in ours:
            text.append(self._source(path, base.__name__))
            if "<locals>" in base.__qualname__:  # it may hold its factory's arguments
                members = {n: getattr(v, "fget", v) for n, v in sorted(vars(base).items())}
                held = {n: v for n, v in members.items() if n[0] != "_" or self._is_ours(v)}
                text.append(self.convert(held))
        return text

    def _attributes(self, value: object, *, has_contents: bool) -> Fields:
        """Those that count. A library's object is full of state, such as a client's connections."""
        held, kind = stored_attributes(value).items(), type(value)
        if self._home(kind) or isinstance(value, SimpleNamespace | Matcher):
            return [(name, each) for name, each in held if not name.startswith("__")]
        fields = getattr(kind, "__attrs_attrs__", ())
        later = {field.name for field in fields if field.metadata.get("niceeval_added_later")}
        held = {n: v for n, v in held if v is not None or n not in later}.items()
        is_record = any(hasattr(kind, mark) for mark in _RECORD_MARKS)
        is_data = is_record or (self._is_data and not has_contents)
        kept = {n: v for n, v in held if (is_data and n[0] != "_") or self._is_ours(v)}
        is_plain = has_contents or isinstance(value, Mapping | Set | list | tuple | deque)
        if not (is_plain or kind.__module__.startswith("niceeval_")):
            unread = (v for n, v in held if n not in kept and n != "__pydantic_fields_set__")
            self._reach.is_opaque |= not held or any(each is not None for each in unread)
        return kept.items()

    def _contents(self, value: Any) -> Iterator[str]:
        if value is os.environ:
            return
        if isinstance(value, Mapping):
            for key, each in self._without_secrets(value.items()):
                yield from (self.convert(key), self.convert(each))
        elif isinstance(value, Set):
            yield from sorted(map(self._describe_apart, value))
        elif isinstance(value, list | tuple | deque):
            yield from map(self.convert, value)
        elif isinstance(value, re.Pattern):
            yield ascii((value.pattern, int(value.flags)))
        elif isinstance(value, bytes | bytearray):
            yield value.hex()
        elif isinstance(value, str):
            yield self.convert(str.__str__(value))
        elif isinstance(value, int | float):
            yield self.convert(int(value) if isinstance(value, int) else float(value))
        elif isinstance(value, complex | range) or _package(type(value).__module__) in _USES_STR:
            yield str(value)
        elif self._home(type(value)) is None:  # an array, a data frame or an image
            for name in ("to_dict", "tolist", "tobytes"):
                if hasattr(type(value), name):
                    with contextlib.suppress(Exception):
                        yield self.convert(getattr(value, name)())
                        return

    def _describe_apart(self, value: object) -> str:
        """A set's member. Where members refer to each other, their order must not matter."""
        if type(value) in SCALARS:
            return self.convert(value)
        met, self._met = self._met, dict(self._met)
        described = self.convert(value)
        self._met = met
        return described

    def _identity(self, value: object) -> list[str]:
        method = _identity_method(value)
        return [self.convert(method())] if method else []

    def _without_secrets(self, named: Iterable[tuple[Any, object]]) -> Iterator[tuple[Any, object]]:
        for name, value in named:
            if isinstance(value, str) and not self._is_data:
                secrets = list(secret_values({name if isinstance(name, str) else "": value}))
                if value in secrets:
                    self._reach.hidden.append((str(name), value))
                    continue
                value = functools.reduce(lambda v, s: v.replace(s, REDACTED), secrets, value)
            yield name, value

    def _home(self, kind: type) -> str | None:
        return self._path_of(getattr(sys.modules.get(kind.__module__), "__file__", None))

    def _is_ours(self, value: object) -> bool:
        value = value.__func__ if isinstance(value, MethodType) else value
        return isinstance(value, FunctionType) and bool(self._path_of(value.__code__.co_filename))


def _package(module: object) -> str:
    """A module's top-level package, since libraries move their code among private modules."""
    return str(module).partition(".")[0].lstrip("_")


def _identity_method(value: object) -> Callable[[], object] | None:
    for name in ("niceeval_identity", "identity"):
        method = getattr(type(value), name, None)
        if isinstance(method, FunctionType) and method.__code__.co_argcount == 1:
            return MethodType(method, value)
    return None

"""Validating a value, or the JSON in a reply, against a JSON Schema or a Python type."""

import dataclasses
import enum
import functools
import itertools
import json
import operator
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import MISSING
from typing import Any, NamedTuple

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.values import Json
from niceeval_core.text.values import error_text, fields_of, literal
from niceeval_core.usercode.arguments import mistake, require

_MOST_PROBLEMS = 10
# Each failed parse counts the lines before it, so an unbounded search would be quadratic.
_MOST_CANDIDATES = 200


class Reading(NamedTuple):
    """The validated value, or the reason why there is none."""

    data: Any = None
    problem: str | None = None


class Schema:
    """A validator, made from a JSON Schema or from a type. `text` is its JSON Schema, as JSON."""

    def __init__(self, text: str, parse: Callable[[str], Reading]) -> None:
        self.text = text
        self._parse = parse

    @property
    def document(self) -> Json:
        """A copy of its own for each caller, since schemas are cached."""
        return json.loads(self.text)

    def read(self, value: object) -> Reading:
        try:
            text = json.dumps(value, default=_plain, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            return Reading(problem=_("not JSON: {error}").format(error=error))
        return self._parse(text)

    def read_reply(self, reply: str) -> Reading:
        """The last JSON in the reply that fits, or else the problem with the longest."""
        candidates = _json_in(reply)
        if not candidates:
            return Reading(problem=_("the reply holds no complete JSON value"))
        for candidate in reversed(candidates[-_MOST_CANDIDATES:]):
            if (reading := self._parse(candidate)).problem is None:
                return reading
        return self._parse(max(candidates, key=len))


def load_schema(schema: Any) -> Schema:
    is_type = isinstance(schema, type) or typing.get_origin(schema) or hasattr(schema, "__value__")
    require(is_type or isinstance(schema, Mapping), "schema", schema, _("a JSON Schema or a type"))
    try:
        if is_type:
            return _from_type(schema, repr(schema))
        return _from_document(json.dumps(schema, default=_plain, ensure_ascii=False))
    except ConfigError:
        raise
    except Exception as error:
        raise mistake(
            _("cannot use {schema} as a schema: {error}").format(
                schema=literal(schema), error=getattr(error, "message", None) or error_text(error)
            ),
            _("give a valid JSON Schema, or a type whose every part can be written as JSON"),
        ) from None


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if (fields := fields_of(value)) is None:
        raise TypeError(type(value).__name__)
    return fields


def _problems(found: Iterable[tuple[Iterable[object], str]]) -> str | None:
    lines = (
        "$" + "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in path) + f": {text}"
        for path, text in itertools.islice(found, _MOST_PROBLEMS)
    )
    return "\n".join(lines) or None


@functools.lru_cache(maxsize=256)
def _from_document(text: str) -> Schema:
    import jsonschema
    import referencing.jsonschema

    document = json.loads(text)
    kind = jsonschema.validators.validator_for(document, default=jsonschema.Draft202012Validator)
    kind.check_schema(document)
    # An empty registry retrieves nothing; the default one would fetch a remote $ref.
    registry: referencing.Registry[Any] = referencing.Registry()
    resource = referencing.Resource.from_contents(document, referencing.jsonschema.DRAFT202012)
    _check_references(resource, registry.resolver_with_root(resource))
    validator = kind(document, registry=registry)

    def parse(text: str) -> Reading:
        data = json.loads(text)
        try:
            errors = validator.iter_errors(data)
            return Reading(data, _problems((it.absolute_path, it.message) for it in errors))
        except RecursionError:
            return Reading(problem=_("the value is nested too deeply"))

    return Schema(text, parse)


def _check_references(resource: Any, resolver: Any) -> None:
    """Find a broken `$ref` now, and not after a turn has been paid for."""
    from referencing.exceptions import Unresolvable

    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        try:
            resolver.lookup(resource.contents["$ref"])
        except Unresolvable:
            raise mistake(
                _("the schema's $ref {ref!r} is not in it").format(ref=resource.contents["$ref"]),
                _("put what it refers to under $defs: references are never fetched"),
            ) from None
    for inner in resource.subresources():
        _check_references(inner, resolver.in_subresource(inner))


@functools.lru_cache(maxsize=256)
def _from_type(hint: Any, _spelling: str) -> Schema:
    # `_spelling` is for the cache: `A | B` equals `B | A`, but their prompts differ.
    import pydantic

    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(_portable(hint, set()))

    def parse(text: str) -> Reading:
        try:
            return Reading(adapter.validate_json(text, strict=True))
        except pydantic.ValidationError as error:
            # Not str(error): it shortens the input, which could leave half a secret.
            return Reading(problem=_problems((it["loc"], it["msg"]) for it in error.errors()))

    return Schema(json.dumps(adapter.json_schema(), ensure_ascii=False), parse)


def _portable(hint: Any, defined: set[type]) -> Any:
    """The hint, with help for what pydantic refuses: attrs classes and `typing.TypedDict`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is None:
        is_record = isinstance(hint, type) and (
            attrs.has(hint) or typing.is_typeddict(hint) or dataclasses.is_dataclass(hint)
        )
        if not is_record or hasattr(hint, "__pydantic_core_schema__"):
            return hint
        describe = _RecordSchema(hint, defined).core_schema
        return type(hint.__name__, (), {"__get_pydantic_core_schema__": describe})
    inner = tuple(_portable(argument, defined) for argument in arguments)
    if origin in (typing.Required, typing.NotRequired):
        return inner[0]
    if all(map(operator.is_, inner, arguments)):
        return hint
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, inner)
    return origin[inner]


class _RecordSchema:
    """Tells pydantic the fields of a class, and how to make one from them."""

    def __init__(self, kind: type, defined: set[type]) -> None:
        self._kind = kind
        self._defined = defined

    def core_schema(self, _source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema as core

        name = f"{self._kind.__module__}.{self._kind.__name__}:{id(self._kind)}"
        reference = core.definition_reference_schema(name)
        if self._kind in self._defined:
            return reference
        self._defined.add(self._kind)
        fields = {
            key: core.typed_dict_field(
                handler.generate_schema(_portable(hint, self._defined)), required=required
            )
            for key, hint, required in self._fields()
        }
        record = core.typed_dict_schema(fields)
        made = core.no_info_after_validator_function(self._make, record, ref=name)
        return core.definitions_schema(reference, [made])

    def _fields(self) -> Iterator[tuple[str, Any, bool]]:
        kind: Any = self._kind
        hints = typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
        if attrs.has(kind):
            for it in attrs.fields(kind):
                if it.init:
                    yield it.alias, hints.get(it.name, it.type or Any), it.default is attrs.NOTHING
        elif dataclasses.is_dataclass(kind):
            for field in dataclasses.fields(kind):
                required = field.default is MISSING and field.default_factory is MISSING
                if field.init:
                    yield field.name, hints[field.name], required
        else:
            for key, hint in hints.items():
                # With postponed annotations, __required_keys__ does not see these two marks.
                mark = typing.get_origin(hint)
                by_default = key in kind.__required_keys__ and mark is not typing.NotRequired
                yield key, hint, by_default or mark is typing.Required

    def _make(self, fields: dict[str, Any]) -> Any:
        try:
            return self._kind(**fields)
        except (TypeError, ValueError) as error:
            # The validators of attrs put the message first among several arguments.
            raise ValueError(error.args[0] if error.args else error_text(error)) from error


def _refuse_constant(name: str) -> None:
    raise ValueError(name)


def _json_in(reply: str) -> list[str]:
    """The whole reply, or else its code blocks, or else the objects and arrays in its prose."""
    decoder = json.JSONDecoder(parse_constant=_refuse_constant)

    def is_json(text: str) -> bool:
        try:
            decoder.decode(text)
        except (ValueError, RecursionError):
            return False
        return True

    if is_json(reply):
        return [reply]
    blocks = re.split(r"(?m)^[ \t]*```[^`\n]*$", reply)[1::2]
    if found := list(filter(is_json, blocks)):
        return found
    opening, at, failures = re.compile(r'\{\s*["}]|\[\s*[-\d"\[\]{tfn]'), 0, 0
    while failures < _MOST_CANDIDATES and (start := opening.search(reply, at)):
        try:
            at = decoder.raw_decode(reply, start.start())[1]
            found.append(reply[start.start() : at])
        except json.JSONDecodeError as error:
            # Past the error, so that a piece of a broken value is not taken for the answer.
            at, failures = max(error.pos, start.start() + 1), failures + 1
        except (ValueError, RecursionError):
            break
    return found

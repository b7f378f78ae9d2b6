"""Turning the model's values into JSON documents with camelCase keys, and back."""

import functools
import hashlib
import json
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs
from cattrs import Converter
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from niceeval_core.model.events import EVENT_CLASSES, Event
from niceeval_core.model.runs import RunInfo
from niceeval_core.model.values import Id, Json
from niceeval_core.record.storable import storable, storable_bytes, storable_text
from niceeval_core.text.redaction import Redactor

T = TypeVar("T")
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def dump(document: Json) -> bytes:
    # Three times as quick as `json`. Imported here, so that commands which only read start sooner.
    import pydantic_core

    try:
        return pydantic_core.to_json(document)
    except ValueError:  # a lone surrogate
        return _encode(document).encode(errors="surrogatepass")


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def _renames(kind: type) -> dict[str, Any]:
    return {field.name: override(rename=camel_case(field.name)) for field in attrs.fields(kind)}


class Encoder:
    """Turns values into the documents that are stored.

    All text passes the redactor and is cut to size. Bytes go to `blobs`, and leave a digest. With
    `sparse`, a field that has its default is left out.
    """

    def __init__(self, redactor: Redactor, *, sparse: bool = True) -> None:
        self.blobs: dict[str, bytes] = {}
        self.stand_ins = 0
        self._redactor = redactor
        converter = self._converter = Converter(unstruct_collection_overrides={tuple: list})

        def text(value: object) -> str:
            # Users' agents are not held to the annotations.
            if isinstance(value, str):
                return storable_text(value, redactor)
            plain = storable(value, redactor)
            return plain if isinstance(plain, str) else _encode(plain)

        def anything(value: object) -> Json:
            return storable(value, redactor, self._count_stand_in)

        def event(value: Event) -> Json:
            return {"type": value.type, **converter.unstructure(value)}

        converter.register_unstructure_hook(str, text)
        converter.register_unstructure_hook(bytes, self._blob)
        for kind, hook in ((Id, str), (Any, anything), (Event, event)):
            converter.register_unstructure_hook_func(functools.partial(operator.eq, kind), hook)
        converter.register_unstructure_hook_factory(
            attrs.has,
            lambda kind: make_dict_unstructure_fn(
                kind, converter, _cattrs_omit_if_default=sparse, **_renames(kind)
            ),
        )

    def document(self, value: object) -> Json:
        return self._converter.unstructure(value)

    def run(self, info: RunInfo) -> Json:
        """A run's document, without the long list of its evals, which is stored apart."""
        return self.document(attrs.evolve(info, eval_ids=()))

    def take_blobs(self) -> dict[str, bytes]:
        blobs, self.blobs = self.blobs, {}
        return blobs

    def _count_stand_in(self) -> None:
        self.stand_ins += 1

    def _blob(self, data: bytes) -> Json:
        data = storable_bytes(data, self._redactor)
        digest = hashlib.sha256(data).hexdigest()
        self.blobs[digest] = data
        return digest


class Decoder:
    """Turns stored documents back into values. `read_blob` gives the bytes for a digest.

    Only evidence holds bytes, so a decoder of runs and results needs none.
    """

    def __init__(self, read_blob: Callable[[Json], bytes] = lambda _digest: b"") -> None:
        converter = self._converter = Converter(detailed_validation=False)

        def event(document: Mapping[str, Any], _kind: object) -> object:
            return converter.structure(document, EVENT_CLASSES[document["type"]])

        converter.register_structure_hook(bytes, lambda digest, _kind: read_blob(digest))
        converter.register_structure_hook(Event, event)
        converter.register_structure_hook_factory(
            attrs.has, lambda kind: make_dict_structure_fn(kind, converter, **_renames(kind))
        )

    def value(self, document: Json, kind: type[T]) -> T:
        return self._converter.structure(document, kind)

"""What a result depends on, in named parts, so that a stale one can say what changed."""

import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

import attrs

InputKind: TypeAlias = Literal[
    "file", "module", "installed", "listing", "upload", "folder", "checkout"
]
GRADING = "eval-"


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


@attrs.frozen(kw_only=True, slots=False)
class Identity:
    """What an attempt depends on that is known beforehand, but for its case, as JSON by part.

    `provenance` names the flags that were declared not to matter. `grading` names the parts that
    only the eval or the judge has, so that a change in them can be regraded.
    """

    parts: Mapping[str, str]
    provenance: tuple[str, ...] = ()
    grading: tuple[str, ...] = ()

    @functools.cached_property
    def text(self) -> str:
        return json.dumps(attrs.asdict(self, recurse=False), sort_keys=True)

    @functools.cached_property
    def digest(self) -> str:
        return digest_of(self.text)


class Input(NamedTuple):
    """Something that an attempt turned out to use. `path` is relative to the project root.

    `detail` is a folder's ignore patterns, or a checkout's ref.
    """

    kind: InputKind
    path: str
    detail: tuple[str, ...]
    digest: str


@attrs.define(eq=False)
class InputLog:
    """Inputs in order of discovery. It only grows, so many attempts can each name a start of it.

    Otherwise n cases that each read a file of their own would store n² entries.
    """

    id: str
    entries: list[Input] = attrs.field(factory=list)

    @classmethod
    def of(cls, entries: list[Input], prefix: str = "") -> "InputLog":
        """A finished log. Equal ones have one id, and so are stored once."""
        return cls(prefix + digest_of(json.dumps(entries)), entries)


def is_grading_log(id: str) -> bool:
    """Whether its inputs were the eval's alone, and could reach no agent but through a prompt."""
    return id.startswith(GRADING)


@attrs.frozen
class Stamp:
    """All that an attempt depends on: its identity, its case's digest, and its inputs so far."""

    identity: Identity
    case: str | None
    logs: tuple[InputLog, ...]


@attrs.frozen
class Change:
    """A part of an identity that differs. A side is None if absent, or known only by digest."""

    part: str
    before: str | None = None
    after: str | None = None

"""What a result depends on, in named parts, so that a stale one can say what changed."""

import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

import attrs

InputKind: TypeAlias = Literal[
    "file",  # what Python read,
    "database",  # opened with sqlite3,
    "settings",  # or read as pyproject.toml or an .env file, of which only a part counts
    "path",  # whether a path is absent, a file or a folder
    "link",  # where a symbolic link leads
    "listing",  # the names in a folder
    "tree",  # the files in a folder that a command names
    "upload",  # a file that went into a sandbox
    "folder",  # the names in a folder that did
    "handover",  # a file that an eval wrote and its agent read
    "checkout",  # the commit that a ref resolved to
    "module",  # a user's source file
    "package",  # where a name is imported from, if that is outside the project
    "effects",  # the statements of another file that alter such modules
    "installed",  # a module of a plugin, such as the one with a judge's prompts
    "library",  # the version of an installed library
    "variable",  # an environment variable
    "variables",  # which variables are set, of those that some files name
    "program",  # the version of an agent's CLI
    "image",  # the id of a sandbox's image
    "chain",  # the evals before it, which only tells two stored attempts apart
    "part",  # a further part of an identity, which older results lack
]
GRADING = "eval-"
"""Starts the id of a log whose inputs were the eval's alone."""
REWRITTEN = "rewritten-"
"""Starts the id of a log that lists no inputs, but the files that its run read and changed."""
DRIFT = "drift"
MAYBE_OUTPUT = "named"
"""Marks an absent path that a command named. If the run then makes it, it was no input."""
UNSET = "unset"


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def short_digest(text: str) -> str:
    """What is stored and shown for a value that may be a secret."""
    return f"#{digest_of(text)[:6]}"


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

    For what is no file, `path` is its name. `detail` is what else it takes to find today's digest,
    such as a folder's ignore patterns or a checkout's ref.
    """

    kind: InputKind
    path: str
    detail: tuple[str, ...]
    digest: str

    def without_checksum(self) -> "Input":
        """A module's detail is a checksum of its bytes, which even a comment changes."""
        return self._replace(detail=()) if self.kind == "module" else self

    @property
    def only_drifts(self) -> bool:
        """Whether a change leaves a result reusable, with a warning."""
        may_be_marked = self.kind in ("file", "path", "tree", "variable", "part")
        return (may_be_marked and DRIFT in self.detail) or self.kind == "library"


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

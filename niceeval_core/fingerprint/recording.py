"""Turning a read into an observation, for whoever may depend on it."""

import functools
import os
from collections.abc import Collection, Sequence
from types import CodeType, FrameType
from typing import Any

import attrs

from niceeval_core.fingerprint.files import ProjectFiles
from niceeval_core.fingerprint.observations import Observation, Observations
from niceeval_core.fingerprint.origins import Origin, Origins, Place
from niceeval_core.fingerprint.variables import Variables
from niceeval_core.fingerprint.writes import Writes
from niceeval_core.model.identity import Input, InputKind
from niceeval_core.usercode.reads import ANYONE, IMPORT

# These hand what they read to their caller, and keep no copy for a later call.
_KEEP_NO_FILES = frozenset(
    {"pandas", "numpy", "polars", "pyarrow", "scipy", "openpyxl", "PIL", "pypdf", "docx", "yaml"}
)


@attrs.frozen(eq=False)
class AttemptReader:
    """The reader for one attempt. What `own_code` reads by itself is that attempt's `inputs` alone.

    All else may have filled a cache, and is observed for its `evaluation`.
    """

    evaluation: object
    own_code: Collection[CodeType]
    inputs: dict[Input, None] = attrs.field(factory=dict)


class Event:
    """Who caused an event, and for which `reader`. Most are dismissed with no look at the stack."""

    def __init__(self, origins: Origins, frame: FrameType, reader: object) -> None:
        self.reader = reader
        self._origins, self._frame = origins, frame

    @functools.cached_property
    def origin(self) -> Origin:
        return self._origins.of(self._frame)

    @property
    def asks_for_time_or_size(self) -> bool:
        """Whether a user's code wants a file's status itself, and not only whether it exists."""
        frame: FrameType | None = self._frame
        if self._frame.f_code.co_name in ("stat", "getmtime", "getsize"):
            frame = self._frame.f_back
        return frame is not None and self.origin.codes[:1] == (frame.f_code,)

    def count_as_the_users(self) -> None:
        libraries = self.origin.libraries - {"dotenv"}
        self.origin = self.origin._replace(asker="user", libraries=libraries)


class Recorder:
    """Decides whether a read can be an input, and files it under an attempt or `observations`."""

    def __init__(
        self, files: ProjectFiles, variables: Variables, writes: Writes, observations: Observations
    ) -> None:
        self._files, self._variables = files, variables
        self._writes, self._observations = writes, observations

    def add(self, event: Event, entry: Input) -> None:
        origin, reader = event.origin, event.reader
        if origin.places and entry.kind in ("file", "path"):
            origin = origin._replace(libraries=origin.libraries - _KEEP_NO_FILES)
        if isinstance(reader, AttemptReader):
            if entry.kind not in ("module", "library", "variables") and _is_own(origin, reader):
                reader.inputs[entry] = None
                return
            reader = reader.evaluation
        if reader is ANYONE and not origin.places and not self._is_a_users_file(entry):
            return  # a library's background thread
        self._observations.add(Observation(entry, reader, origin.places, origin.libraries))

    def _is_a_users_file(self, entry: Input) -> bool:
        is_file = entry.kind in ("file", "listing", "database")
        return is_file and not self._files.is_the_machines(entry.path, to_a_library=True)

    def input_at(self, event: Event, given: Any) -> str | None:
        """The path from the root, if what lies there can be an input of this code."""
        path, origin = self._files.name_of(os.fsdecode(given or ".")), event.origin
        if path.startswith(".."):
            if origin.asker == "niceeval" or (origin.asker == "machinery" and not origin.places):
                return None
            if self._files.is_the_machines(path, to_a_library=origin.asker != "user"):
                return None
        return None if self._writes.was_made_here(path) else path

    def read(self, event: Event, kind: InputKind, path: str, *detail: str) -> None:
        # Hashing a database again for each attempt that writes to it would tell nothing new.
        entry = self._writes.first_read(kind, path) if kind == "database" else None
        detail = (*detail, *self._files.anchor_of(path))
        entry = entry or Input(kind, path, detail, self._files.digest(kind, path))
        self._writes.note_read(entry)
        self.add(event, entry)

    def read_and_maybe_written(self, event: Event, kind: InputKind, name: str) -> None:
        if (path := self.input_at(event, name)) and self._files.counts(path):
            self.read(event, kind, path)
            self._writes.note(path, is_new=False, is_sure=False)
            if kind == "database":
                self._files.note_connection(path)

    def read_variable(self, event: Event, name: str | bytes) -> None:
        asker = event.origin.asker
        # python-dotenv looks at every variable that it might set.
        if asker in ("user", "library") and "dotenv" not in event.origin.libraries:
            by_user, importing = asker == "user", importing_file(event.reader, event.origin.places)
            if self._variables.was_set_by(event.reader, name := os.fsdecode(name)):
                return
            entry = self._variables.read(name, by_user=by_user, importing=importing)
            if entry is not None and not self._is_scratch(self._variables.values.get(entry.path)):
                self.add(event, entry)

    def _is_scratch(self, value: str | None) -> bool:
        """Whether it is the path of a temporary folder, which is another in each run."""
        if value is None or not os.path.isabs(value):
            return False
        return self._writes.is_temporary(self._files.name_of(value))


def importing_file(reader: object, places: Sequence[Place]) -> str | None:
    """The innermost of the user's files on the stack, if this happens during the imports."""
    if reader is not IMPORT:
        return None
    return places[0].path if places else ""


def _is_own(origin: Origin, attempt: AttemptReader) -> bool:
    if origin.libraries or not (origin.codes or origin.asker == "user"):
        return False
    return all(any(code is own for own in attempt.own_code) for code in origin.codes)

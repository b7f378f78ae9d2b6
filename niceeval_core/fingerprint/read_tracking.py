"""What a project's code has been seen to load, read and probe in this process."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import CodeType, FrameType, ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

import attrs

from niceeval_core.fingerprint import commands, hooks
from niceeval_core.fingerprint.files import ProjectFiles
from niceeval_core.fingerprint.libraries import is_third_party
from niceeval_core.fingerprint.modules import file_of
from niceeval_core.fingerprint.observations import Observation, Observations
from niceeval_core.fingerprint.origins import Origin, Origins, Place, importer_of
from niceeval_core.fingerprint.unobserved import Guesses
from niceeval_core.fingerprint.variables import Variables
from niceeval_core.fingerprint.writes import Writes
from niceeval_core.model.identity import DRIFT, Input, InputKind
from niceeval_core.usercode.reads import ANYONE, HOST_COMMAND, IMPORT, untracked_reads
from niceeval_core.usercode.tracebacks import is_library

_IN_A_FOLDER_ABOVE = re.compile(r"(\.\./)*[^/]*")


@attrs.frozen(eq=False)
class AttemptReader:
    """The reader for one attempt. What `own_code` reads by itself is that attempt's `inputs` alone.

    All else may have filled a cache, and is observed for its `evaluation`.
    """

    evaluation: object
    own_code: Collection[CodeType]
    inputs: dict[Input, None] = attrs.field(factory=dict)


class _Event:
    """Who caused an event, and for which `reader`. Most are dismissed with no look at the stack."""

    def __init__(self, origins: Origins, frame: FrameType, reader: object) -> None:
        self.reader = reader
        self._origins, self._frame = origins, frame

    @functools.cached_property
    def origin(self) -> Origin:
        return self._origins.of(self._frame)

    def count_as_the_users(self) -> None:
        libraries = self.origin.libraries - {"dotenv"}
        self.origin = self.origin._replace(asker="user", libraries=libraries)


class Reads:
    """The observations of an open project, in order. `sources` has each module as it was loaded."""

    def __init__(self, files: ProjectFiles, variables: Variables) -> None:
        self.observations = Observations()
        self.sources: dict[str, bytes] = {}
        self.writes = Writes(files)
        self.guesses = Guesses(files, variables)
        self.files = files
        self._variables = variables
        self._origins = Origins(files.name_of)
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "probe": self._probed,
            "link": self._followed_link,
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "os.mkdir": self._made_folder,
            "os.remove": self._removed,
            "os.rename": self._renamed,
            "tempfile.mkdtemp": self._made_temporary,
            "tempfile.mkstemp": self._made_temporary,
            "sqlite3.connect": self._connected,
            "subprocess.Popen": self._started,
            "os.system": self._started_shell,
            HOST_COMMAND: self._started_in_sandbox,
            "variable.get": self._got_variable,
            "variable.set": self._set_variable,
            "variable.list": self._listed_variables,
            "import": self._loaded_extension,
            "library.load": self._loaded_library,
            "module.load": self._loaded_module,
            "module.get": self._got_module,
            "module.miss": self._missed_module,
        }

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with untracked_reads(), hooks.listening(self._observe):
            yield

    def _observe(
        self, event: str, arguments: tuple[Any, ...], frame: FrameType, reader: object
    ) -> None:
        if event.startswith(("module.", "library.", "import")):
            frame = importer_of(frame)
        elif event == "subprocess.Popen":  # raised in a function that counts as machinery
            frame = frame.f_back or frame
        elif arguments and isinstance(arguments[0], int):  # a file that is already open
            return
        self._handlers[event](_Event(self._origins, frame, reader), *arguments)

    def _add(self, event: _Event, entry: Input) -> None:
        origin, reader = event.origin, event.reader
        if isinstance(reader, AttemptReader):
            if entry.kind not in ("module", "library", "variables") and _is_own(origin, reader):
                reader.inputs[entry] = None
                return
            reader = reader.evaluation
        if reader is ANYONE and not origin.places and not self._is_a_users_file(entry):
            return  # a library's background thread
        self.observations.add(Observation(entry, reader, origin.places, origin.libraries))

    def _is_a_users_file(self, entry: Input) -> bool:
        is_file = entry.kind in ("file", "listing", "database")
        return is_file and not self.files.is_the_machines(entry.path, to_a_library=True)

    def _input_at(self, event: _Event, given: Any) -> str | None:
        """The path from the root, if what lies there can be an input of this code."""
        path, origin = self.files.name_of(os.fsdecode(given or ".")), event.origin
        if path.startswith(".."):
            if origin.asker == "niceeval" or (origin.asker == "machinery" and not origin.places):
                return None
            if self.files.is_the_machines(path, to_a_library=origin.asker != "user"):
                return None
        return None if self.writes.was_made_here(path) else path

    def _read(self, event: _Event, kind: InputKind, path: str, *detail: str) -> None:
        # Hashing a database again for each attempt that writes to it would tell nothing new.
        entry = self.writes.first_read(kind, path) if kind == "database" else None
        detail = (*detail, *self.files.anchor_of(path))
        entry = entry or Input(kind, path, detail, self.files.digest(kind, path))
        self.writes.note_read(entry)
        self._add(event, entry)

    def _opened(self, event: _Event, given: Any, mode: object, flags: int) -> None:
        access, name = flags & os.O_ACCMODE, os.fsdecode(given)
        # Python reads source to import it or to show a traceback, and keeps bytecode beside it.
        is_code = name.endswith(".py") or ".pyc" in name
        if "__pycache__" in name or (is_code and event.origin.asker == "machinery"):
            return
        # `rmtree` opens each name from its folder's descriptor, which the event leaves out.
        if mode is None and not os.path.isabs(name) and event.origin.asker == "machinery":
            return
        if access != os.O_RDONLY:
            is_new, is_sure = bool(flags & (os.O_TRUNC | os.O_EXCL)), access == os.O_WRONLY
            self._written(event, self.files.name_of(name), is_new=is_new, is_sure=is_sure)
        if access == os.O_WRONLY or not (path := self._input_at(event, name)):
            return
        if path == ".env":
            if not event.origin.libraries or not _is_loading_dotenv():
                event.count_as_the_users()
                self._listed_variables(event)
        elif kind := self.files.kind_of(path):
            self._read(event, kind, path)

    def _written(self, event: _Event, path: str, *, is_new: bool, is_sure: bool) -> None:
        if event.reader is IMPORT and is_new:
            self.writes.note_generated(path)
        else:
            self.writes.note(path, is_new=is_new, is_sure=is_sure)

    def _followed_link(self, event: _Event, given: Any) -> None:
        """What is then read has the target's path, in which the link does not show."""
        path = self.files.name_of(os.fsdecode(given))
        is_the_users = not self.files.is_the_machines(path, to_a_library=True)
        is_input = is_the_users and self.files.counts(path) and not self.writes.was_made_here(path)
        if is_input and event.origin.places and os.path.islink(given):
            self._read(event, "link", path)

    def _probed(self, event: _Event, given: Any) -> None:
        if event.origin.asker in ("niceeval", "machinery") or event.origin.is_copying:
            return
        if (path := self._input_at(event, given)) is None or not self.files.counts(path):
            return
        if not path.startswith(".."):
            self._read(event, "path", path)
        # Many libraries look for a settings file or a repository in each folder above.
        elif event.origin.asker == "user" or not _IN_A_FOLDER_ABOVE.fullmatch(path):
            # Programs leave locks and signals for each other in the temporary folder.
            is_signal = os.path.isabs(given) and self.files.is_temporary(path)
            self._read(event, "path", path, *([DRIFT] if is_signal else []))

    def _listed(self, event: _Event, given: Any) -> None:
        if event.origin.asker == "machinery":
            return
        if (path := self._input_at(event, given)) and self.files.counts(path):
            self._read(event, "listing", path)

    def _connected(self, event: _Event, given: Any) -> None:
        name = os.fsdecode(given)
        if name.startswith("file:"):
            name = "" if "mode=memory" in name else unquote(urlsplit(name).path)
        if name not in ("", ":memory:") and event.origin.asker != "niceeval":
            self._read_and_maybe_written(event, "database", name)

    def _read_and_maybe_written(self, event: _Event, kind: InputKind, name: str) -> None:
        if (path := self._input_at(event, name)) and self.files.counts(path):
            self._read(event, kind, path)
            self.writes.note(path, is_new=False, is_sure=False)
            if kind == "database":
                self.files.note_connection(path)

    def _started(self, event: _Event, _program: object, argv: Any, cwd: Any, env: Any) -> None:
        """What a child process reads is not seen, so count what its command names."""
        origin = event.origin
        if origin.asker == "niceeval" or not (origin.places or origin.asker == "user"):
            return
        event.count_as_the_users()
        words = commands.words_of([os.fsdecode(each) for each in argv])
        names = list(commands.paths_named(words, os.fsdecode(cwd or "")))
        if (program := commands.program_of(words, env)) and self.files.inside(program):
            names.append((program, False))
        scripts = " ".join(map(self.files.start_of, self._given_to_a_child(event, names)))
        self.writes.note_script(scripts)
        for name in self._variables.among(" ".join((*words, scripts))):
            self._got_variable(event, name)

    def _started_in_sandbox(self, event: _Event, argv: Sequence[str], is_the_users: bool) -> None:
        """Only an absolute path leads out of a sandbox, and no variable leads into it."""
        if is_the_users or event.origin.places:
            event.count_as_the_users()
            names = commands.paths_named(commands.words_of(argv), "")
            self._given_to_a_child(event, (each for each in names if os.path.isabs(each[0])))

    def _given_to_a_child(self, event: _Event, names: Iterable[tuple[str, bool]]) -> list[str]:
        """Returns the user's files among them that it may read."""
        found = []
        for name, is_output in names:
            path = self.files.name_of(name)
            if not os.path.lexists(name):
                self.writes.note_expected(path)
            elif is_output:
                self.writes.note(path, is_new=False, is_sure=True)
            elif self.files.is_the_machines(path, to_a_library=True):
                continue
            elif os.path.isfile(name):
                self._read_and_maybe_written(event, "file", name)
                found.append(path)
            elif self.files.is_a_nearby_folder(path):
                self._read_and_maybe_written(event, "tree", name)
        return found

    def _started_shell(self, event: _Event, command: Any) -> None:
        self._started(event, None, ["sh", "-c", command], None, None)

    def _made_folder(self, event: _Event, given: Any, _mode: int, folder: int) -> None:
        if folder == -1:
            path = self.files.name_of(os.fsdecode(given))
            self.writes.note_folder(path, is_generated=event.reader is IMPORT)

    def _made_temporary(self, _event: _Event, given: Any) -> None:
        self.writes.note_temporary(self.files.name_of(os.fsdecode(given)))

    def _removed(self, _event: _Event, given: Any, folder: int) -> None:
        if folder == -1:
            self.writes.note_removal(self.files.name_of(os.fsdecode(given)))

    def _renamed(self, event: _Event, source: Any, target: Any, *_folders: object) -> None:
        if ".pyc" not in os.fsdecode(source):
            self._opened(event, source, None, os.O_RDONLY)
            self._removed(event, source, -1)
            path = self.files.name_of(os.fsdecode(target))
            self._written(event, path, is_new=True, is_sure=True)

    def _got_variable(self, event: _Event, name: str | bytes) -> None:
        asker = event.origin.asker
        # python-dotenv looks at every variable that it might set.
        if asker in ("user", "library") and "dotenv" not in event.origin.libraries:
            by_user, importing = asker == "user", importing_file(event.reader, event.origin.places)
            entry = self._variables.read(os.fsdecode(name), by_user=by_user, importing=importing)
            if entry is not None and not self._is_scratch(self._variables.values.get(entry.path)):
                self._add(event, entry)

    def _is_scratch(self, value: str | None) -> bool:
        """Whether it is the path of a temporary folder, which is another in each run."""
        if value is None or not os.path.isabs(value):
            return False
        return self.writes.is_temporary(self.files.name_of(value))

    def _set_variable(self, event: _Event, name: str | bytes, value: str | bytes | None) -> None:
        importing = None
        if event.reader is IMPORT:
            frames = zip(event.origin.places, event.origin.codes, strict=True)
            importing = [place.path for place, code in frames if code.co_name == "<module>"]
        elif "dotenv" in event.origin.libraries:
            return  # it sets only what is unset, so the value at the start still counts
        text = None if value is None else os.fsdecode(value)
        self._variables.set(os.fsdecode(name), text, importing)

    def _listed_variables(self, event: _Event) -> None:
        origin = event.origin
        if origin.asker in ("user", "library") and "dotenv" not in origin.libraries:
            self._add(event, Input("variables", "", (), ""))

    def _loaded_library(self, event: _Event, name: str, _file: str) -> None:
        parent = sys.modules.get(name.rpartition(".")[0])
        is_outermost = parent is None or file_of(parent) is None
        if is_outermost and is_third_party(name) and event.origin.asker != "niceeval":
            self._add(event, Input("library", name, (), ""))

    def _loaded_extension(self, event: _Event, name: str, file: str | None, *_rest: Any) -> None:
        if file and is_library(file):
            self._loaded_library(event, name, file)
        elif file:
            self._read(event, "file", self.files.name_of(file))

    def _loaded_module(self, event: _Event, file: str, source: bytes) -> None:
        path = self.files.name_of(file)
        if not self.writes.was_made_here(path):
            self.sources[path] = source
            if event.origin.places or event.reader is not IMPORT:  # not an eval's or experiment's
                self._add(event, Input("module", path, (), ""))

    def _got_module(self, event: _Event, module: ModuleType) -> None:
        name = getattr(module, "__name__", "")
        while name and event.origin.asker != "niceeval":
            if (file := file_of(sys.modules.get(name))) and is_library(file):
                self._loaded_library(event, name, file)
            elif file and not self.writes.was_made_here(path := self.files.name_of(file)):
                self._add(event, Input("module", path, (), ""))
            name = name.rpartition(".")[0]

    def _missed_module(self, event: _Event, name: str, folders: Collection[str]) -> None:
        """An import that failed, and that the code may be prepared for."""
        if event.origin.asker == "user" and event.origin.places and is_third_party(name):
            for stem in (os.path.join(folder, name.rpartition(".")[2]) for folder in folders):
                for file in (f"{stem}.py", f"{stem}/__init__.py"):
                    if not is_library(file) and not os.path.exists(file):
                        self._read(event, "path", self.files.name_of(file))


def importing_file(reader: object, places: Sequence[Place]) -> str | None:
    """The innermost of the user's files on the stack, if this happens during the imports."""
    if reader is not IMPORT:
        return None
    return places[0].path if places else ""


def _is_own(origin: Origin, attempt: AttemptReader) -> bool:
    if origin.libraries or not (origin.codes or origin.asker == "user"):
        return False
    return all(any(code is own for own in attempt.own_code) for code in origin.codes)


def _is_loading_dotenv() -> bool:
    """`load_dotenv` only fills the environment, from which each variable is then read by name."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "load_dotenv":
        frame = frame.f_back
    return frame is not None

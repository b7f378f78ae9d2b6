"""What a project's code has been seen to load, read and probe in this process."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from types import FrameType, ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from niceeval_core.fingerprint import hooks
from niceeval_core.fingerprint.children import Children
from niceeval_core.fingerprint.files import ProjectFiles
from niceeval_core.fingerprint.libraries import is_third_party
from niceeval_core.fingerprint.modules import file_of
from niceeval_core.fingerprint.observations import Observations
from niceeval_core.fingerprint.origins import Origins, importer_of
from niceeval_core.fingerprint.recording import AttemptReader, Event, Recorder
from niceeval_core.fingerprint.unobserved import Guesses
from niceeval_core.fingerprint.variables import Variables
from niceeval_core.fingerprint.writes import Writes
from niceeval_core.model.identity import DRIFT, Input
from niceeval_core.usercode.reads import HOST_COMMAND, IMPORT, untracked_reads
from niceeval_core.usercode.tracebacks import is_library

_IN_A_FOLDER_ABOVE = re.compile(r"(\.\./)*[^/]*")


class Reads:
    """The observations of an open project, in order. `sources` has each module as it was loaded."""

    def __init__(self, files: ProjectFiles, variables: Variables) -> None:
        self.observations = Observations()
        self.sources: dict[str, bytes] = {}
        self.writes = Writes(files)
        self.guesses = Guesses(files, variables)
        self.files = files
        self.variables = variables
        self._origins = Origins(files.name_of)
        self._written_by: dict[str, AttemptReader] = {}
        self._recorder = Recorder(files, variables, self.writes, self.observations)
        children = Children(files, variables, self.writes, self._recorder)
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "probe": self._probed,
            "link": self._followed_link,
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "os.mkdir": self._made_folder,
            "os.remove": self._removed,
            "shutil.rmtree": self._removed,
            "os.rename": self._renamed,
            "tempfile.mkdtemp": self._made_temporary,
            "tempfile.mkstemp": self._made_temporary,
            "sqlite3.connect": self._connected,
            "subprocess.Popen": children.started,
            "trio.run_process": children.started,
            "os.system": children.started_shell,
            HOST_COMMAND: children.started_in_sandbox,
            "variable.get": self._recorder.read_variable,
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
        self._handlers[event](Event(self._origins, frame, reader), *arguments)

    def _opened(self, event: Event, given: Any, mode: object, flags: int) -> None:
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
        elif self._written_by and not isinstance(event.reader, AttemptReader):
            self._note_handover(self.files.name_of(name))
        if access == os.O_WRONLY or not (path := self._recorder.input_at(event, name)):
            return
        if path == ".env":
            if not event.origin.libraries or not _is_loading_dotenv():
                event.count_as_the_users()
                self._listed_variables(event)
        elif kind := self.files.kind_of(path):
            self._recorder.read(event, kind, path)

    def _note_handover(self, path: str) -> None:
        """A regrade could not tell whether today's eval gives its agent the same file."""
        if writer := self._written_by.pop(path, None):
            writer.inputs[Input("handover", "", (), "")] = None

    def _written(self, event: Event, path: str, *, is_new: bool, is_sure: bool) -> None:
        if isinstance(event.reader, AttemptReader) and event.origin.asker == "user":
            self._written_by[path] = event.reader
        if event.reader is IMPORT and is_new:
            self.writes.note_generated(path)
        else:
            self.writes.note(path, is_new=is_new, is_sure=is_sure)

    def _followed_link(self, event: Event, given: Any) -> None:
        """What is then read has the target's path, in which the link does not show."""
        path = self.files.name_of(os.fsdecode(given))
        is_the_users = not self.files.is_the_machines(path, to_a_library=True)
        is_input = is_the_users and self.files.counts(path) and not self.writes.was_made_here(path)
        if is_input and event.origin.places and os.path.islink(given):
            self._recorder.read(event, "link", path)

    def _probed(self, event: Event, given: Any) -> None:
        if event.origin.asker in ("niceeval", "machinery") or event.origin.is_copying:
            return
        if (path := self._recorder.input_at(event, given)) is None or not self.files.counts(path):
            return
        if event.asks_for_time_or_size and os.path.isfile(given):
            # Code that compares times, to know if a cache is out of date, cares for the content.
            if kind := self.files.kind_of(path):
                self._recorder.read(event, kind, path)
        elif not path.startswith(".."):
            self._recorder.read(event, "path", path)
        # Many libraries look for a settings file or a repository in each folder above.
        elif event.origin.asker == "user" or not _IN_A_FOLDER_ABOVE.fullmatch(path):
            # Programs leave locks and signals for each other in the temporary folder.
            is_signal = os.path.isabs(given) and self.files.is_temporary(path)
            self._recorder.read(event, "path", path, *([DRIFT] if is_signal else []))

    def _listed(self, event: Event, given: Any) -> None:
        if event.origin.asker == "machinery":
            return
        if (path := self._recorder.input_at(event, given)) and self.files.counts(path):
            self._recorder.read(event, "listing", path)

    def _connected(self, event: Event, given: Any) -> None:
        name = os.fsdecode(given)
        if name.startswith("file:"):
            name = "" if "mode=memory" in name else unquote(urlsplit(name).path)
        if name not in ("", ":memory:") and event.origin.asker != "niceeval":
            self._recorder.read_and_maybe_written(event, "database", name)

    def _made_folder(self, event: Event, given: Any, _mode: int, folder: int) -> None:
        if folder == -1:
            path = self.files.name_of(os.fsdecode(given))
            self.writes.note_folder(path, is_generated=event.reader is IMPORT)

    def _made_temporary(self, _event: Event, given: Any) -> None:
        self.writes.note_temporary(self.files.name_of(os.fsdecode(given)))

    def _removed(self, _event: Event, given: Any, folder: int | None) -> None:
        if folder in (-1, None):
            self.writes.note_removal(self.files.name_of(os.fsdecode(given)))

    def _renamed(self, event: Event, source: Any, target: Any, *_folders: object) -> None:
        if ".pyc" not in os.fsdecode(source):
            self._opened(event, source, None, os.O_RDONLY)
            self._removed(event, source, -1)
            path = self.files.name_of(os.fsdecode(target))
            self._written(event, path, is_new=True, is_sure=True)

    def _set_variable(self, event: Event, name: str | bytes, value: str | bytes | None) -> None:
        importing = None
        if event.reader is IMPORT:
            frames = zip(event.origin.places, event.origin.codes, strict=True)
            importing = [place.path for place, code in frames if code.co_name == "<module>"]
        elif "dotenv" in event.origin.libraries:
            return  # it sets only what is unset, so the value at the start still counts
        text = None if value is None else os.fsdecode(value)
        self.variables.set(os.fsdecode(name), text, importing, event.reader)

    def _listed_variables(self, event: Event) -> None:
        origin = event.origin
        if origin.asker in ("user", "library") and "dotenv" not in origin.libraries:
            self._recorder.add(event, Input("variables", "", (), ""))

    def _loaded_library(self, event: Event, name: str, _file: str) -> None:
        parent = sys.modules.get(name.rpartition(".")[0])
        is_outermost = parent is None or file_of(parent) is None
        if is_outermost and is_third_party(name) and event.origin.asker != "niceeval":
            self._recorder.add(event, Input("library", name, (), ""))

    def _loaded_extension(self, event: Event, name: str, file: str | None, *_rest: Any) -> None:
        if file and is_library(file):
            self._loaded_library(event, name, file)
        elif file:
            self._recorder.read(event, "file", self.files.name_of(file))

    def _loaded_module(self, event: Event, file: str, source: bytes) -> None:
        path = self.files.name_of(file)
        if not self.writes.was_made_here(path):
            self.sources[path] = source
            if event.origin.places or event.reader is not IMPORT:  # not an eval's or experiment's
                self._recorder.add(event, Input("module", path, (), ""))

    def _got_module(self, event: Event, module: ModuleType) -> None:
        name = getattr(module, "__name__", "")
        while name and event.origin.asker != "niceeval":
            if (file := file_of(sys.modules.get(name))) and is_library(file):
                self._loaded_library(event, name, file)
            elif file and not self.writes.was_made_here(path := self.files.name_of(file)):
                self._recorder.add(event, Input("module", path, (), ""))
            name = name.rpartition(".")[0]

    def _missed_module(self, event: Event, name: str, folders: Collection[str]) -> None:
        """An import that failed, and that the code may be prepared for."""
        if event.origin.asker == "user" and event.origin.places and is_third_party(name):
            for stem in (os.path.join(folder, name.rpartition(".")[2]) for folder in folders):
                for file in (f"{stem}.py", f"{stem}/__init__.py"):
                    if not is_library(file) and not os.path.exists(file):
                        self._recorder.read(event, "path", self.files.name_of(file))


def _is_loading_dotenv() -> bool:
    """Whether this is in `load_dotenv`, which only sets variables that are then read by name."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "load_dotenv":
        frame = frame.f_back
    return frame is not None

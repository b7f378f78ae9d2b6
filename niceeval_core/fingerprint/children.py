"""The child processes that users' code starts, as far as their commands tell what they use."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from niceeval_core.fingerprint import commands
from niceeval_core.fingerprint.files import ProjectFiles
from niceeval_core.fingerprint.recording import Event, Recorder
from niceeval_core.fingerprint.variables import Variables
from niceeval_core.fingerprint.writes import Writes
from niceeval_core.model.identity import MAYBE_OUTPUT


class Children:
    """Counts the files, folders and variables that each command names."""

    def __init__(
        self, files: ProjectFiles, variables: Variables, writes: Writes, recorder: Recorder
    ) -> None:
        self._files, self._variables = files, variables
        self._writes, self._recorder = writes, recorder

    def started(self, event: Event, _program: object, argv: Any, cwd: Any, env: Any) -> None:
        """Count what a child's command names, since what it reads is not seen."""
        origin = event.origin
        if origin.asker == "niceeval" or not (origin.places or origin.asker == "user"):
            return
        event.count_as_the_users()
        words = commands.words_of([os.fsdecode(each) for each in argv])
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in (env or {}).items()}
        own = (value for name, value in given.items() if self._variables.values.get(name) != value)
        names = list(commands.paths_named([*words, ";", *own], os.fsdecode(cwd or "")))
        if (program := commands.program_of(words, env)) and self._files.inside(program):
            names.append((program, False))
        scripts = " ".join(map(self._files.start_of, self._given_to_a_child(event, names)))
        self._writes.note_child()
        for name in self._variables.among(" ".join((*words, scripts))):
            self._recorder.read_variable(event, name)

    def started_shell(self, event: Event, command: Any) -> None:
        self.started(event, None, ["sh", "-c", command], None, None)

    def started_in_sandbox(self, event: Event, argv: Sequence[str], is_the_users: bool) -> None:
        """The same in a sandbox, which only an absolute path leaves, and no variable enters."""
        if is_the_users or event.origin.places:
            event.count_as_the_users()
            names = commands.paths_named(commands.words_of(argv), "")
            self._given_to_a_child(event, (each for each in names if os.path.isabs(each[0])))

    def _given_to_a_child(self, event: Event, names: Iterable[tuple[str, bool]]) -> list[str]:
        """Count these paths, and return the user's files among them that it may read."""
        found = []
        for name, is_output in names:
            path = self._files.name_of(name)
            if not os.path.lexists(name):
                self._named_and_absent(event, name, is_output=is_output)
            elif is_output:
                self._writes.note(path, is_new=False, is_sure=True)
            elif self._files.is_the_machines(path, to_a_library=True):
                continue
            elif os.path.isfile(name):
                self._recorder.read_and_maybe_written(event, "file", name)
                found.append(path)
            elif self._files.is_a_nearby_folder(path):
                self._recorder.read_and_maybe_written(event, "tree", name)
        return found

    def _named_and_absent(self, event: Event, name: str, *, is_output: bool) -> None:
        path = self._files.name_of(name)
        is_in_the_project = not path.startswith("..") and self._files.counts(path)
        may_be_input = is_in_the_project and not is_output and commands.looks_like_a_file(path)
        if may_be_input and not self._writes.was_made_here(path):
            self._recorder.read(event, "path", path, MAYBE_OUTPUT)
        self._writes.note_expected(path)

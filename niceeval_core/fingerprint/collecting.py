"""Picking, from all that was observed, what one agent or one eval depends on."""

import uuid
from collections.abc import Callable, Collection, Iterator

from niceeval_core.fingerprint.code import Fingerprints
from niceeval_core.fingerprint.construction import Effects
from niceeval_core.fingerprint.observations import ANY_MODULE, Observation, Topic
from niceeval_core.fingerprint.origins import Place
from niceeval_core.fingerprint.reach import Reach
from niceeval_core.fingerprint.read_tracking import Reads
from niceeval_core.fingerprint.recording import importing_file
from niceeval_core.fingerprint.statements import Statement
from niceeval_core.fingerprint.unobserved import may_have_changed_since_loaded
from niceeval_core.fingerprint.variables import Variables
from niceeval_core.model.identity import Input, InputLog, digest_of
from niceeval_core.text.credentials import looks_secret
from niceeval_core.usercode.reads import IMPORT

_NOT_FILES = ("module", "library", "variable", "variables")
_OF_THE_CODE = ("module", "library", "variables")


class Collector:
    """The log of one agent or one eval function, which `update` keeps in step with the run.

    A read counts if it was made for one of `readers`. It also counts if it was made by code in
    `reach`, for whomever, since it may have filled a cache. So does a file that one of `importers`
    read on import. The files in `others` count as far as importing them alters that code, and so
    do the reads of their functions that alter it.
    A variable whose value `is_ignored` never does.

    One function may serve many evals. They share its log, and `update_for` adds each one's own.
    """

    def __init__(
        self,
        reads: Reads,
        fingerprints: Fingerprints,
        reach: Reach,
        *,
        readers: Collection[object] = (),
        importers: Collection[str] = (),
        others: Collection[str] = (),
        is_ignored: Callable[[str], bool] = lambda _value: False,
        prefix: str = "",
    ) -> None:
        self._log = InputLog(prefix + uuid.uuid4().hex)
        self._prefix = prefix
        self._own_logs: dict[int, InputLog] = {}
        self._bookmarks: dict[Topic, int] = {}
        self._own_bookmarks: dict[Topic, int] = {}
        self._reads, self._variables, self._fingerprints = reads, reads.variables, fingerprints
        self._modules = fingerprints.modules
        self._readers = {id(reader): reader for reader in readers}
        self._importers = importers
        self._others = others
        self._is_ignored = is_ignored
        self._reach = Reach()
        self._taken: dict[tuple[str, Input], None] = {}
        self._passed_over: list[Observation] = []
        self._fillers: dict[str, list[Statement]] = {}
        self._examined: set[str] = set()
        self._position = 0
        self._has_grown = self._imports_anything = self._has_all_variables = False
        self._grow(reach)

    def update(self) -> InputLog:
        """The log, with what has been observed since the last call."""
        observations = self._reads.observations
        while self._has_grown or self._position < len(observations):
            self._position = len(observations)
            waiting = observations.unread(self._topics(), self._bookmarks)
            if self._has_grown:
                waiting, self._passed_over = self._passed_over + waiting, []
                self._has_grown = False
            for each in waiting:
                if self._concerns(each):
                    self._take(each)
                else:
                    self._passed_over.append(each)
            for path in sorted({*self._others} - self._examined):
                self._examine(path)
        return self._log

    def update_for(self, reader: object) -> tuple[InputLog, InputLog]:
        """The shared log, and a log of what was read for this reader by code that is not in it."""
        if (own := self._own_logs.get(id(reader))) is None:
            own = self._own_logs[id(reader)] = InputLog(self._prefix + uuid.uuid4().hex)
        unread = self._reads.observations.unread([("reader", id(reader))], self._own_bookmarks)
        for each in unread:
            if each.entry.kind in _OF_THE_CODE:
                self._take(each)
        self.update()
        for each in unread:
            is_shared = each.entry.kind in _OF_THE_CODE or (self._log.id, each.entry) in self._taken
            if not is_shared:
                self._add(each.entry, own)
        return self._log, own

    def _topics(self) -> Iterator[Topic]:
        """Every observation that concerns it is under one of these."""
        reach = self._reach
        yield from (("reader", each) for each in self._readers)
        yield from (("library", name) for name in reach.libraries)
        for paths in (reach.modules, reach.statements, self._importers, self._fillers):
            yield from (("source", path) for path in paths)
        if self._imports_anything:
            yield ANY_MODULE

    def _concerns(self, seen: Observation) -> bool:
        entry, reach = seen.entry, self._reach
        if id(seen.reader) in self._readers or not reach.libraries.isdisjoint(seen.libraries):
            return True
        if entry.kind == "module" and (entry.path in reach.modules or self._imports_anything):
            return True
        is_loading_a_file = seen.reader is IMPORT and entry.kind not in _NOT_FILES
        if is_loading_a_file and any(place.path in self._importers for place in seen.places):
            return True
        return any(map(self._reaches, seen.places))

    def _reaches(self, place: Place) -> bool:
        statements = (
            *self._reach.statements.get(place.path, ()),
            *self._fillers.get(place.path, ()),
        )
        return place.path in self._reach.modules or any(
            each.covers(place.line, place.column) for each in statements
        )

    def _take(self, seen: Observation) -> None:
        entry = seen.entry
        if entry.kind == "module":
            source = self._reads.sources.get(entry.path)
            self._add(self._modules.as_loaded(entry.path, source))
            if entry.path not in self._reach.modules:
                self._grow(Reach(modules={entry.path}))
        elif entry.kind == "library":
            if entry.path.partition(".")[0] not in self._reach.libraries or "." in entry.path:
                self._grow(Reach(libraries={entry.path}))
        elif entry.kind == "variables":
            self._take_all_variables(importing_file(seen.reader, seen.places))
        else:
            self._add(entry)

    def _take_all_variables(self, importing: str | None) -> None:
        """Take the variables that the code names, since its use of a copy of all is not seen."""
        if not self._has_all_variables:
            self._has_all_variables = True
            for _log, entry in list(self._taken):
                self._take_variables_in(entry)
        statements = self._modules.statements_in(self._reach)
        for name in self._variables.named_in({word for s in statements for word in s.words}):
            self._add(self._variables.read(name, by_user=False, importing=importing))
        files = tuple(sorted({*self._reach.modules, *self._reach.statements}))
        digest = variables_named(files, self._fingerprints, self._variables)
        self._add(Input("variables", "", files, digest))

    def _take_variables_in(self, entry: Input) -> None:
        if entry.kind == "file":
            for name in self._variables.among(self._reads.files.start_of(entry.path)):
                self._add(self._variables.read(name, by_user=False, importing=None))

    def _examine(self, path: str) -> None:
        self._examined.add(path)
        if path in self._reach.modules or path in self._reach.statements:
            return
        effects = Effects(self._fingerprints, path, self._reach)
        if effects.targets:
            self._add(Input("effects", path, effects.targets, effects.digest))
            self._fillers[path] = effects.fillers
            self._grow(effects.reach)

    def _grow(self, more: Reach) -> None:
        reach, more = self._reach, self._modules.completed(more)
        for library in sorted(more.libraries):
            self._add(self._modules.libraries.input_for(library))
        # The identity holds those of the project.
        for path in sorted({*more.modules, *more.statements} - reach.modules):
            if path.startswith("../"):
                self._add(self._modules.package_of(path))
                if path not in self._reads.sources:
                    self._add(self._modules.as_loaded(path, None))
            if path not in self._reads.sources and self._modules.was_loaded_earlier(path):
                self._take_loaded_earlier(path)
        more.libraries = {library.partition(".")[0] for library in more.libraries}
        reach.add_code_of(more)
        statements = self._modules.statements_in(more)
        self._imports_anything |= any(each.imports_anything for each in statements)
        self._has_grown = True

    def _take_loaded_earlier(self, path: str) -> None:
        """A module that the program which calls `ne.run` had imported, unobserved."""
        if may_have_changed_since_loaded(self._reads.files.root / path):
            self._add(Input("module", path, (), "edited while it was loaded"))
        statements = self._modules.statements_in(Reach(modules={path}))
        for entry in self._reads.guesses.of(statements):
            # The module may still hold what the file had before, unless it has read it again.
            is_unread = entry.kind == "file" and not self._reads.writes.was_read(entry.path)
            if is_unread and may_have_changed_since_loaded(self._reads.files.root / entry.path):
                entry = entry._replace(digest="saved after the program started")
            self._add(entry)

    def _add(self, entry: Input | None, own: InputLog | None = None) -> None:
        log = own or self._log
        if entry is None or (log.id, entry) in self._taken:
            return
        self._taken[log.id, entry] = None
        value = self._variables.values.get(entry.path) if entry.kind == "variable" else None
        # One that may be a secret is redacted for its name alone, which declares nothing.
        is_safe = looks_secret(entry.path) or self._variables.mirrors_a_credential(entry)
        if value is None or is_safe or not self._is_ignored(value):
            log.entries.append(entry)
        if self._has_all_variables:
            self._take_variables_in(entry)


def variables_named(files: Collection[str], prints: Fingerprints, variables: Variables) -> str:
    """A digest of the names that these files mention and that are set, to notice a new one."""
    statements = prints.modules.statements_in(Reach(modules=set(files)))
    words = {word for each in statements for word in each.words}
    return digest_of(" ".join(variables.named_in(words, at_start=True)))

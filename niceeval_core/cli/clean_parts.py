"""What `niceeval clean` can remove. Each part has a `count` and `bytes`, and can `free` itself."""

import contextlib
import math
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import trio

from niceeval_core.cli.common import Call
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.record import database
from niceeval_core.record.coordination import leases, leftovers, teardowns
from niceeval_core.record.pruning import Pruning
from niceeval_core.record.reader import Reader
from niceeval_core.registry import entry_points
from niceeval_core.results import superseded
from niceeval_core.sandbox import caches
from niceeval_core.sandbox.provider import RemovesSnapshots

_PROVIDER_SECONDS = 600.0


class Remains:
    """What killed runs left in the record. Owed teardowns and leases are listed, and stay."""

    bytes = 0

    def __init__(self, folder: Path, command: str) -> None:
        self._folder, self._command = folder, command
        with database.snapshot(folder) as connection:
            self._found, self._owed = leftovers.find(connection), teardowns.orphaned(connection)
            self._stuck = [it for it in leases.standing(connection).values() if not it.in_use]

    @property
    def count(self) -> int:
        return len(self._found.owners) + len(self._found.runs)

    def free(self) -> None:
        if self.count:
            with database.writing(self._folder) as connection:
                self._found = leftovers.remove(connection, self._found)

    def lines(self) -> Iterator[str]:
        for id, locks in self._found.owners.items():
            line = _("to remove: the dead invocation {id} (locks: {locks})")
            yield line.format(id=id, locks=locks)
        for id in self._found.runs:
            yield _("to mark incomplete: the killed run {id}").format(id=id)
        for id in self._owed:
            if all(lease.experiment_id != id for lease in self._stuck):
                yield _("kept: the teardown of {id} is still owed").format(id=id)
                yield f"  {self._command} exp {shlex.quote(id)} --teardown"
        for lease in self._stuck:
            yield _("kept: {lease}").format(lease=lease.describe())
            yield f"  {lease.recovery_command(self._command)}"

    def document(self) -> dict[str, object]:
        owners = self._found.owners
        return {
            "deadOwners": [{"invocationId": id, "locks": locks} for id, locks in owners.items()],
            "killedRunIds": list(self._found.runs),
            "owedTeardowns": self._owed,
            "leases": [{"key": it.key, "experimentId": it.experiment_id} for it in self._stuck],
        }


class Results:
    """The superseded results of the record. An experiment that the project lacks must be named."""

    def __init__(self, call: Call, named: Sequence[str], age_seconds: float | None) -> None:
        before = math.inf if age_seconds is None else time.time() - age_seconds
        folder = call.record_folder()
        self._found: dict[str, superseded.Superseded] = {}
        with call.project() as project, Reader(folder) as reader:
            revision, stored = reader.revision(), reader.experiment_ids()
            for id in sorted(set(named).difference(stored)):
                cause = _("it has no experiment {selector!r}").format(selector=id)
                fix = _("give a whole id, as `niceeval clean --superseded` lists them")
                raise ConfigError(where=folder, cause=cause, fix=fix, code="nothing-selected")
            defined = {each.id: each for each in project.experiments()}
            for id in named or stored:
                if id in defined:
                    self._found[id] = superseded.in_project(project, reader, defined[id], before)
                elif named:
                    self._found[id] = superseded.outside_project(reader, id, before)
            self._strangers = [id for id in named or stored if id not in self._found]
            locators = [each for found in self._found.values() for each in found.locators]
            self._pruning = Pruning(folder, revision, locators)
        self.count, self.bytes = len(locators), self._pruning.expected_bytes()

    def free(self) -> None:
        self.bytes = self._pruning.carry_out()

    def lines(self) -> Iterator[str]:
        for id, found in self._found.items():
            if found.locators:
                line = _("to remove: superseded attempts of {id}: {count:,}")
                yield line.format(id=id, count=len(found.locators))
            if found.of_gone_evals:
                line = _("  of evals that it no longer has: {count:,}")
                yield line.format(count=found.of_gone_evals)
            if found.unreplaced:
                line = _("kept: attempts of {id} that no graded result has replaced: {count:,}")
                yield line.format(id=id, count=found.unreplaced)
        if self.count:
            line = _("old runs that go: {emptied:,}; that become incomplete: {thinned:,}")
            pruning = self._pruning
            yield line.format(emptied=len(pruning.emptied_runs), thinned=len(pruning.thinned_runs))
        for id in self._strangers:
            line = _("kept: {id}, which is not in the project; `--experiment {id}` removes it")
            yield line.format(id=id)

    def document(self) -> dict[str, object]:
        return {
            "attempts": self.count,
            "bytes": self.bytes,
            "removedRunIds": sorted(self._pruning.emptied_runs),
            "thinnedRunIds": sorted(self._pruning.thinned_runs),
            "keptExperimentIds": self._strangers,
            "experiments": [
                {
                    "experimentId": id,
                    "attempts": len(found.locators),
                    "ofGoneEvals": found.of_gone_evals,
                    "unreplaced": found.unreplaced,
                }
                for id, found in self._found.items()
            ],
        }


class Cache:
    """A folder of the user's cache, or with a `provider` its snapshots.

    `count` and `bytes` are what can go, and after `free` what went. `kept` says why some did not.
    """

    def __init__(self, name: str, provider: Callable[[], RemovesSnapshots] | None = None) -> None:
        self._name, self._provider = name, provider
        self._visit(removing=False)

    def free(self) -> None:
        if self.count:
            self._visit(removing=True)

    def _visit(self, *, removing: bool) -> None:
        self._sizes: list[int] = []
        self.kept: str | None = None
        try:
            with caches.lock_out_runs(caches.SNAPSHOTS if self._provider else self._name) as lock:
                if not removing:
                    lock.close()  # No run need wait for a mere look.
                if self._provider:
                    trio.run(self._visit_snapshots, self._provider(), removing)
                else:
                    self._visit_folders(removing)
        except BlockingIOError:
            self.kept = _("a run is using it")
        except Exception as error:  # One provider's failure does not stop the other caches.
            self.kept = str(error).partition("\n")[0] or type(error).__name__
        self.count, self.bytes = len(self._sizes), sum(self._sizes)

    def _visit_folders(self, removing: bool) -> None:
        for name, size in caches.entries(self._name).items():
            if removing:
                caches.remove(self._name, name)
            self._sizes.append(size)

    async def _visit_snapshots(self, provider: RemovesSnapshots, removing: bool) -> None:
        with trio.fail_after(_PROVIDER_SECONDS):
            for key, size in (await provider.unused_snapshots()).items():
                if removing:
                    await provider.remove_snapshot(key)
                self._sizes.append(size)

    def lines(self) -> Iterator[str]:
        if self.count:
            line = _("to remove: the cache of {name} (entries: {count:,}, {size})")
            yield line.format(name=self._name, count=self.count, size=format_bytes(self.bytes))
        if self.kept:
            yield self.why_kept()

    def why_kept(self) -> str:
        return _("kept: the cache of {name}: {why}").format(name=self._name, why=self.kept)

    def document(self) -> dict[str, object]:
        return {"name": self._name, "entries": self.count, "bytes": self.bytes, "kept": self.kept}


def every_cache() -> Iterator[Cache]:
    yield from map(Cache, caches.FOLDER_CACHES)
    for entry in entry_points.installed("sandbox"):
        with contextlib.suppress(ConfigError):  # `niceeval plugins` reports a broken one.
            provider: Any = entry_points.load("sandbox", entry.name)
            if hasattr(provider, "unused_snapshots"):
                yield Cache(f"{entry.name} snapshots", provider)


def format_bytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"

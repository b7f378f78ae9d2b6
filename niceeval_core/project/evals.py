"""Finding a project's evals and giving each its id."""

import copy
import functools
import os
from collections.abc import Iterator, Mapping
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import attrs

from niceeval_core.authoring.evaluation import Evaluation, is_eval_file
from niceeval_core.i18n import _
from niceeval_core.interfaces.abilities import YieldsEvals
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import MOST_ATTEMPTS
from niceeval_core.project.case_keys import case_key
from niceeval_core.project.importing import Importer, blamed_on
from niceeval_core.usercode.arguments import strings
from niceeval_core.usercode.objects import SCALARS

_NEVER_SEARCHED = ("__pycache__", "node_modules")


@attrs.frozen(eq=False)
class Eval:
    """One eval: a function with one of its cases. An `evals=` predicate is given these."""

    id: str
    definition: Evaluation
    path: str
    case: Any = None
    tags: tuple[str, ...] = attrs.field(init=False)

    @tags.default
    def _tags_of_the_case(self) -> tuple[str, ...]:
        tags = self.definition.tags
        if not callable(tags):
            return tuple(tags)
        found = tags(self.fresh_case())
        if isinstance(found, str | None):
            found = [found or ""]
        elif isinstance(found, Iterator):
            found = list(found)
        strings("tags(case)", found)
        # An empty cell of a table is no tag, and a space after a comma is no part of one.
        return tuple(dict.fromkeys(filter(None, map(str.strip, found))))

    @property
    def description(self) -> str:
        return self.definition.description

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.definition.metadata

    @property
    def where(self) -> str:
        return str(self.definition.source or self.path)

    def fresh_case(self) -> Any:
        """A copy, so that an attempt which writes into its case changes no other's."""
        if isinstance(self.case, dict) and SCALARS.issuperset(map(type, self.case.values())):
            return copy.copy(self.case)
        try:
            return copy.deepcopy(self.case)
        except (TypeError, copy.Error):  # it holds a lock, a client or the like
            return self.case


def discover_evals(importer: Importer) -> list[Eval]:
    found: dict[str, Eval] = {}
    for path, name, definition in _definitions(importer):
        with blamed_on(str(definition.source or path)):
            for each in _expand(path, name, definition):
                if (first := found.setdefault(each.id, each)) is not each:
                    raise _duplicate(first, each)
                if len(found) > MOST_ATTEMPTS:
                    raise too_many_attempts(each.where)
    return list(found.values())


def too_many_attempts(where: str) -> ConfigError:
    return ConfigError(
        where=where,
        cause=_("a plan may have at most {limit:,} attempts").format(limit=MOST_ATTEMPTS),
        fix=_("use fewer cases, experiments or attempts in one run"),
    )


def files_under(folder: Path) -> Iterator[Path]:
    """A folder's files in order, without hidden folders, caches and virtual environments."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen or "pyvenv.cfg" in files:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in _NEVER_SEARCHED)
        yield from (Path(parent, name) for name in sorted(files) if name[0] != ".")


def _definitions(importer: Importer) -> Iterator[tuple[str, str, Evaluation]]:
    """Each definition with its file and the id that it has before any case key."""
    top, owned = importer.root / "evals", None
    hooks = functools.cache(_start_collecting)
    for folder, in_folder in groupby(files_under(top), lambda file: file.parent):
        if owned and folder.is_relative_to(owned):
            continue
        paths = {file: file.relative_to(importer.root).as_posix() for file in in_folder}
        prefix = folder.relative_to(top).parts
        collected: dict[Path, list[Evaluation]] = {}
        for file, path in paths.items():
            if not is_eval_file(file.name):
                with blamed_on(path):
                    collected[file] = list(chain(*hooks().hook.niceeval_collect(path=file)))
                    if collected[file] and any(hooks().hook.niceeval_owns_folder(path=file)):
                        owned = folder
        for file, path in paths.items():
            for definition in collected.get(file, ()):
                name = "/".join(filter(None, (*prefix, definition.function.__name__)))
                yield path, name or file.stem, definition
            if is_eval_file(file.name) and folder != owned:
                stem = () if file.name == "eval.py" else (file.stem.removeprefix("eval_"),)
                for name, definition in _defined_in(vars(importer.load(file)), path):
                    yield path, "/".join((*prefix, *stem, name)), definition


def _start_collecting() -> Any:
    # Imported here, since a project with only eval files needs neither pluggy nor the plugins.
    from niceeval_core.registry.hooks import installed_hooks

    hooks = installed_hooks()
    hooks.hook.niceeval_collect_start()
    return hooks


def _defined_in(namespace: Mapping[str, Any], path: str) -> Iterator[tuple[str, Evaluation]]:
    seen = set()
    for name, value in namespace.items():
        # Asked after the import, so that what it reads is not an input of every eval.
        if supports(type(value), YieldsEvals):
            with blamed_on(path):
                members = dict(value.niceeval_evals())
            yield from ((f"{name}/{key}", each) for key, each in members.items())
        if not isinstance(value, Evaluation) or value in seen:
            continue
        # One imported from another eval file belongs to that file.
        home = value.source.path if value.source else path
        if home == path or not is_eval_file(os.path.basename(home)):
            seen.add(value)
            yield name, value


def _expand(path: str, name: str, definition: Evaluation) -> Iterator[Eval]:
    cases = definition.cases
    if cases is None:
        yield Eval(name, definition, path)
        return
    named = cases.items() if isinstance(cases, Mapping) else ((None, case) for case in cases)
    count = 0
    for count, (given, case) in enumerate(named, 1):
        yield Eval(f"{name}/{case_key(case, definition.key, given, count)}", definition, path, case)
    if count == 0:
        cause = _("the eval {name} has no cases, so it would test nothing").format(name=name)
        raise ConfigError(where="", cause=cause, fix=_("add a case, or remove the eval"))


def _duplicate(first: Eval, second: Eval) -> ConfigError:
    if first.definition is second.definition:
        fix = _("remove the repeated case, or give `key=` a column that is unique")
    else:
        fix = _("rename it or the one at {where}").format(where=first.where)
    cause = _("two evals have the id {id!r}").format(id=second.id)
    return ConfigError(where=second.where, cause=cause, fix=fix)

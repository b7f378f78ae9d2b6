"""Finding a project's experiments. Only files that a selector can mean are imported."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from niceeval_core.authoring.experiment import Experiment
from niceeval_core.authoring.layers import Layer, SandboxChoice
from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Agent
from niceeval_core.interfaces.classifier import Classifier
from niceeval_core.model.errors import ConfigError
from niceeval_core.project import selectors
from niceeval_core.project.evals import files_under
from niceeval_core.project.importing import Importer, blamed_on
from niceeval_core.registry import drivers
from niceeval_core.usercode.arguments import suggestion


@attrs.frozen(kw_only=True, eq=False)
class LoadedExperiment:
    """An experiment with its id, and with the plugins that it names by string made."""

    id: str
    path: str
    definition: Experiment
    agent: Agent
    layer: Layer | None
    classifiers: tuple[Classifier, ...]

    @property
    def where(self) -> str:
        return str(self.definition.source or self.path)


def as_layer(choice: SandboxChoice) -> Layer:
    if isinstance(choice, str):
        return drivers.get_sandbox(choice)
    if isinstance(choice, Layer):
        return choice
    return Layer(provider=choice, provider_name=type(choice).__name__)


def experiment_files(root: Path) -> dict[str, Path]:
    """Each experiment file, by its id. A file with several experiments adds "/KEY" to that."""
    folder = root / "experiments"
    named = ((file.relative_to(folder), file) for file in files_under(folder))
    return {
        name.with_suffix("").as_posix(): file
        for name, file in named
        if name.suffix == ".py" and not any(part.startswith("_") for part in name.parts)
    }


def discover_experiments(importer: Importer, wanted: Sequence[str]) -> list[LoadedExperiment]:
    files = experiment_files(importer.root)
    defined: dict[str, dict[str, Experiment]] = {}

    def ids_in(stems: Sequence[str]) -> set[str]:
        for stem in stems:
            if stem not in defined:
                defined[stem] = dict(defined_in(importer, stem, files[stem]))
        return {id for stem in stems for id in defined[stem]}

    def known_ids() -> Iterator[str]:
        for stem in files:
            try:
                yield from ids_in([stem])
            except ConfigError:
                yield stem

    chosen: set[str] = set()
    for selector in wanted or [""]:
        ids = ids_in([stem for stem in files if f"{selector}/".startswith(f"{stem}/")])
        if selector not in ids:
            ids |= ids_in([stem for stem in files if stem.startswith(selector)])
        if selectors.unmatched([selector], ids):
            raise _no_such_experiment(selector, sorted(known_ids()))
        chosen.update(filter(selectors.matcher([selector], ids), ids))

    found: dict[str, LoadedExperiment] = {}
    for stem, file in files.items():
        path = file.relative_to(importer.root).as_posix()
        for id, definition in defined.get(stem, {}).items():
            if id in found:
                raise ConfigError(
                    where=path,
                    cause=_("two experiments have the id {id!r}").format(id=id),
                    fix=_("rename it or the one at {where}").format(where=found[id].where),
                )
            if id in chosen:
                found[id] = _load(id, path, definition)
    return list(found.values())


def defined_in(importer: Importer, stem: str, file: Path) -> Iterator[tuple[str, Experiment]]:
    namespace = vars(importer.load(file))
    several = namespace.get("experiments")
    named = {stem: namespace["experiment"]} if "experiment" in namespace else {}
    if isinstance(several, Mapping):
        named |= {f"{stem}/{key}": value for key, value in several.items()}
    if not named or not all(isinstance(value, Experiment) for value in named.values()):
        raise ConfigError(
            where=file.relative_to(importer.root),
            cause=_("this file does not define its experiments"),
            fix=_(
                "assign `experiment = ne.Experiment(...)`, or a dict of them to `experiments`; "
                "a helper's file name starts with `_`"
            ),
        )
    yield from named.items()


def _load(id: str, path: str, definition: Experiment) -> LoadedExperiment:
    where = str(definition.source or path)
    if not id.isprintable() or "," in id:
        raise ConfigError(
            where=where,
            cause=_("{id!r} cannot be an experiment's id").format(id=id),
            fix=_("name it with one line of text that has no comma"),
        )
    agent, sandbox = definition.agent, definition.sandbox
    with blamed_on(where):
        return LoadedExperiment(
            id=id,
            path=path,
            definition=definition,
            agent=drivers.get_adapter(agent) if isinstance(agent, str) else agent,
            layer=None if sandbox is None else as_layer(sandbox),
            classifiers=tuple(
                drivers.get_classifier(each) if isinstance(each, str) else each
                for each in definition.classifiers
            ),
        )


def _no_such_experiment(selector: str, known: Sequence[str]) -> ConfigError:
    if known:
        cause = _("no experiment matches {selector!r}").format(selector=selector)
        fix = suggestion(selector, known) + _("There are: {ids}").format(ids=", ".join(known))
    else:
        cause = _("there is no experiment")
        fix = _("add a file that assigns `experiment`, or run `niceeval init --example`")
    return ConfigError(where="experiments/", cause=cause, fix=fix, code="nothing-selected")

"""An open project: its root, its settings, and the evals and experiments in it."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from niceeval_core.fingerprint.code import Fingerprints
from niceeval_core.fingerprint.files import ProjectFiles
from niceeval_core.fingerprint.read_tracking import Reads
from niceeval_core.fingerprint.variables import Variables
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.project.env_file import load_env_file
from niceeval_core.project.evals import Eval, discover_evals
from niceeval_core.project.experiments import LoadedExperiment, discover_experiments
from niceeval_core.project.importing import Importer
from niceeval_core.project.pricing import PriceTable
from niceeval_core.project.settings import load_settings
from niceeval_core.text.redaction import Redactor, secret_values

RECORD_FOLDER = ".niceeval"


class Project:
    """A folder that holds `experiments/`, with its settings and what was imported from it."""

    def __init__(self, root: Path, redactor: Redactor, env_file: Collection[str] = ()) -> None:
        self.root = root
        self.redactor = redactor
        self.settings = load_settings(root)
        self.prices = PriceTable(self.settings.pricing)
        self.files = ProjectFiles(root, self.settings.source)
        self.variables = Variables(str(root), env_file)
        self.reads = Reads(self.files, self.variables)
        self.importer = Importer(root)
        self.fingerprints = Fingerprints(self.importer)
        # Of programs and images, by whoever was asked for them.
        self.versions: dict[object, Mapping[str, str]] = {}
        # Of the experiments that have been loaded, by id.
        self.budgets: dict[str, float | None] = {}

    @functools.cached_property
    def evals(self) -> list[Eval]:
        return discover_evals(self.importer)

    def experiments(self, selectors: Sequence[str] = ()) -> list[LoadedExperiment]:
        found = discover_experiments(self.importer, selectors)
        self.budgets.update((each.id, each.definition.budget) for each in found)
        return found


def find_root(start: Path) -> Path | None:
    start = start.resolve()
    return next((at for at in (start, *start.parents) if (at / "experiments").is_dir()), None)


def require_root(start: Path) -> Path:
    root = find_root(start)
    if root is None:
        raise ConfigError(
            where=start.resolve(),
            cause=_("neither this folder nor one above it holds `experiments/`"),
            fix=_("run `niceeval init --example` here, or name the project with `-C DIR`"),
        )
    return root


@contextlib.contextmanager
def open_project(start: Path, redactor: Redactor, record: Path | None = None) -> Iterator[Project]:
    """Work from the project's root, with it on `sys.path` and its `.env` loaded, until the end."""
    root = require_root(start)
    set_before = set(os.environ)
    with contextlib.chdir(root):
        from_file = load_env_file(root)
        try:
            # A user's own agent reads its key from the environment without telling us.
            in_force = {
                name: value
                for name, value in os.environ.items()
                if name in from_file or name.endswith("_API_KEY")
            }
            for named in (from_file, in_force):
                redactor.add_guesses(secret_values(named), named.items())
            project = Project(root, redactor, from_file)
            project.files.exclude(record or root / RECORD_FOLDER)
            with redactor.in_force(), project.reads.watching(), project.importer.installed():
                yield project
        finally:
            for name in from_file.keys() - set_before:
                os.environ.pop(name, None)

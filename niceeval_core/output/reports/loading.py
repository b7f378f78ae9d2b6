"""Finding the report that `--report`, or the `report` setting, names."""

import contextlib
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.output.reports.attempt import attempt
from niceeval_core.output.reports.comparison import comparison
from niceeval_core.output.reports.report import Report
from niceeval_core.output.reports.standard import run, standard
from niceeval_core.project.importing import Importer
from niceeval_core.project.project import Project, find_root
from niceeval_core.usercode.tracebacks import shown_path

_BUILT_IN = {"standard": standard, "run": run, "attempt": attempt, "comparison": comparison}


def load_report(
    name: str | None, open_project: Callable[[], AbstractContextManager[Project]]
) -> Report:
    """A file in the settings is found from the project's root, and `name` from where we are."""
    base, named_in = Path.cwd(), "--report"
    if name is None:
        # Results must stay readable without a project, and while it is broken.
        with contextlib.suppress(ConfigError), open_project() as project:
            name, base = project.settings.report, project.root
            named_in = project.settings.source or ""
    name = name or "standard"
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    file = Path(os.path.abspath(base / name))
    if file.suffix != ".py" or not os.path.isfile(file):
        names = ", ".join(_BUILT_IN)
        raise ConfigError(
            where=named_in,
            cause=_("{name!r} is neither a built-in report nor a Python file").format(name=name),
            fix=_("give the path of a .py file, or one of: {names}").format(names=names),
        )
    root = find_root(file.parent)
    importer = Importer(root if root and file.is_relative_to(root) else file.parent)
    with importer.installed():
        report = getattr(importer.load(file), "report", None)
    if not isinstance(report, Report):
        raise ConfigError(
            where=shown_path(file),
            cause=_("it has no Report named `report`"),
            fix=_("add `report = Report(pages=[...])`, with Report from niceeval_core.reports"),
        )
    return report

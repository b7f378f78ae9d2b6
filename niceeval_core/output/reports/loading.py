"""Finding the report that `--report`, or the `report` setting, names."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from types import ModuleType

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.output.reports.attempt import attempt
from niceeval_core.output.reports.blocks import Block
from niceeval_core.output.reports.comparison import comparison
from niceeval_core.output.reports.report import Page, Report
from niceeval_core.output.reports.standard import run, standard
from niceeval_core.project.importing import Importer
from niceeval_core.project.project import Project, find_root
from niceeval_core.results.selection import Selection
from niceeval_core.usercode.tracebacks import shown_path

_BUILT_IN = {"standard": standard, "run": run, "attempt": attempt, "comparison": comparison}


class _Modules:
    """A report's file and the modules that it imported, which exist only while its code runs.

    In between, the project is imported afresh for each selection, and must not find them.
    """

    def __init__(self, importer: Importer) -> None:
        self._importer = importer
        self._own: dict[str, ModuleType] = {}

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        during = self._own
        try:
            with self._importer.installed():
                sys.modules.update(self._own)
                try:
                    yield
                finally:
                    during = dict(sys.modules)
        finally:
            self._own = {name: it for name, it in during.items() if name not in sys.modules}


@attrs.frozen(kw_only=True)
class _ReportFromFile(Report):
    """A report whose pages can import what its file can."""

    written: Report
    modules: _Modules

    def blocks(self, page: Page, selection: Selection) -> list[Block]:
        with self.modules.restored():
            return self.written.blocks(page, selection)


def load_report(
    name: str | None, open_project: Callable[[], AbstractContextManager[Project]]
) -> Report:
    """The report `name`, found from where we are; or the settings', from the project's root."""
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
    modules = _Modules(importer)
    with modules.restored():
        report = getattr(importer.load(file), "report", None)
    if not isinstance(report, Report):
        raise ConfigError(
            where=shown_path(file),
            cause=_("it has no Report named `report`"),
            fix=_("add `report = Report(pages=[...])`, with Report from niceeval_core.reports"),
        )
    return _ReportFromFile(
        pages=report.pages,
        theme=report.theme,
        pricing=report.pricing,
        written=report,
        modules=modules,
    )

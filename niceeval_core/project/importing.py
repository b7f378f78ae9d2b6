"""Importing a project's own modules: always from source, with the asserts of evals rewritten."""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from niceeval_core.authoring.evaluation import is_eval_file
from niceeval_core.fingerprint import hooks
from niceeval_core.fingerprint.modules import file_of
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.usercode.reads import IMPORT, reading_for
from niceeval_core.usercode.tracebacks import (
    caller,
    forget_sources,
    is_library,
    raised_at,
    shown_path,
)


class Importer:
    """An import finder for the project's modules.

    `sources` has the bytes that each module was compiled from, by its path in the project.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.sources: dict[str, bytes] = {}
        self._names: list[str] = []

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Be Python's finder. Then forget the modules, so that a next run here sees edits."""
        forget_sources()
        importlib.invalidate_caches()
        before = set(sys.modules)
        sys.path.insert(0, str(self.root))
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            sys.path.remove(str(self.root))
            # Another finder may have loaded some, as that of an editable install does.
            new = {
                name: file_of(sys.modules.get(name)) or "" for name in sys.modules.keys() - before
            }
            users = (name for name, at in new.items() if at.endswith(".py") and not is_library(at))
            for name in (*self._names, *users):
                sys.modules.pop(name, None)

    def owns(self, filename: str) -> bool:
        return filename.startswith(f"{self.root}/") and not is_library(filename)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None:
            hooks.tell("module.miss", name, path or [str(self.root)])
            return None
        if type(spec.loader) is SourceFileLoader and self.owns(spec.loader.path):
            spec.loader = _Loader(name, spec.loader.path, self)
            self._names.append(name)
        elif not all(map(is_library, _places_of(spec))):
            self._names.append(name)
        return spec

    def load(self, file: Path) -> ModuleType:
        """Import a file, whatever its folders are called. Any failure is a definition error."""
        name = ".".join(file.relative_to(self.root).with_suffix("").parts)
        if getattr(sys.modules.get(name), "__file__", None) == str(file):
            return sys.modules[name]
        loader = _Loader(name, str(file), self)
        spec = importlib.util.spec_from_file_location(name, file, loader=loader)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        self._names.append(name)
        try:
            with blamed_on(shown_path(file)), reading_for(IMPORT):
                loader.exec_module(module)
        except ConfigError:
            del sys.modules[name]
            raise
        return module


class _Loader(SourceFileLoader):
    """A loader that compiles one of the project's modules, and keeps its source."""

    def __init__(self, name: str, path: str, importer: Importer) -> None:
        super().__init__(name, path)
        self._importer = importer

    def get_code(self, fullname: str) -> CodeType:
        # No bytecode cache: it trusts size and whole seconds, so it can run code that is gone.
        source = self.get_data(self.path)
        relative = Path(self.path).relative_to(self._importer.root)
        self._importer.sources[relative.as_posix()] = source
        hooks.tell("module.load", self.path, source)
        tree = ast.parse(source, self.path)
        if relative.parts[0] == "evals" and is_eval_file(relative.name) and b"assert" in source:
            from niceeval_core.authoring.checks.assert_rewriter import rewrite_asserts

            tree = rewrite_asserts(tree, importlib.util.decode_source(source))
        return compile(tree, self.path, "exec", dont_inherit=True, optimize=0)


def _places_of(spec: ModuleSpec) -> Sequence[str]:
    """Its source file, or the folders of a namespace. An extension cannot be loaded twice."""
    if spec.origin is None:
        return spec.submodule_search_locations or ()
    return [spec.origin] if type(spec.loader) is SourceFileLoader else ()


@contextmanager
def blamed_on(where: str) -> Iterator[None]:
    """Turn whatever the user's code raises into a definition error that has a file and a line."""
    try:
        yield
    except ConfigError as error:
        # A line outside this block, such as the one that called `ne.run`, is not at fault.
        if error.where in ("", str(caller())):
            error.where = str(raised_at(error) or where)
        raise
    except SyntaxError as error:
        raise ConfigError(
            where=f"{shown_path(error.filename or where)}:{error.lineno or 1}",
            cause=f"{type(error).__name__}: {error.msg}",
            fix=_("correct the syntax, and save the file as UTF-8"),
        ) from error
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        source = raised_at(error)
        line = f"\n    {source.text}" if source and source.text else ""
        raise ConfigError(
            where=str(source or where),
            cause=f"{type(error).__name__}: {error}{line}",
            fix=_("this ran while {file} was being loaded; make it succeed").format(file=where),
        ) from error

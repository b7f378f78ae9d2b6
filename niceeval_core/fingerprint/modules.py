"""A project's modules: their digests, what they import, and the tables that they loaded."""

import ast
import hashlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import Protocol

from niceeval_core.fingerprint.libraries import Libraries, is_third_party
from niceeval_core.fingerprint.reach import Reach
from niceeval_core.fingerprint.reachability import Outline, joint_digest
from niceeval_core.fingerprint.statements import Import, Statement, imports_in
from niceeval_core.fingerprint.syntax import Function, digest
from niceeval_core.model.identity import Input
from niceeval_core.usercode.objects import reachable
from niceeval_core.usercode.tracebacks import is_library


class ProjectSource(Protocol):
    """A project's own code. `sources` has the bytes of each imported module, by its path."""

    root: Path
    sources: dict[str, bytes]

    def owns(self, filename: str) -> bool:
        """Whether a file is the project's, and not a library's."""


class Modules:
    """A project's modules, each read and parsed once. Paths are relative to the project's root."""

    def __init__(self, project: ProjectSource) -> None:
        self._project = project
        self.source = cache(self._read)
        self.outline = cache(self._parse)
        self.digest = cache(self._digest)
        self.files = cache(self._files)
        self.namespace = cache(self._namespace)
        self._imports = cache(self._find_imports)
        self.place_of = cache(self._place_of)
        self._search_path = cache(self._find_search_path)
        self.libraries = Libraries()
        self._loaded_files = set(map(file_of, list(sys.modules.values())))

    def path_of(self, filename: str | None) -> str | None:
        """A file's path from the root, or None if it is not the project's own."""
        if filename and self._project.owns(filename := os.path.abspath(filename)):
            return os.path.relpath(filename, self._project.root)
        return None

    def path_anywhere(self, filename: str | None) -> str | None:
        """The same for a user's file wherever it lies, or None if it is a library's."""
        if filename and not filename.startswith("<") and not is_library(os.path.abspath(filename)):
            return os.path.relpath(filename, self._project.root)
        return None

    def as_loaded(self, path: str, source: bytes | None) -> Input:
        """A module as an input. Its file may have been edited since it was first read here."""
        if source is None or source == self.source(path):
            return Input("module", path, (self.checksum(path),), self.digest(path))
        return Input("module", path, (), _digest_of(source, _outline_of(source)))

    def was_loaded_earlier(self, path: str) -> bool:
        """Whether it was imported before the project was opened."""
        return os.path.normpath(self._project.root / path) in self._loaded_files

    def package_of(self, path: str) -> Input | None:
        """Where the module's outermost package is found, since another checkout could shadow it."""
        for name in filter(str.isidentifier, path.removesuffix(".py").split("/")):
            place = self.place_of(name)
            if place and (path == place or path.startswith(f"{place}/")):
                return Input("package", name, (), place)
        return None

    def _place_of(self, name: str) -> str | None:
        """The file or the folder that a top-level name is imported from. It is not imported."""
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return None
        if spec is None or not spec.has_location or not spec.origin:
            return None
        return os.path.relpath(spec.origin.removesuffix("/__init__.py"), self._project.root)

    def statements_in(self, reach: Reach) -> Iterator[Statement]:
        for path in reach.modules:
            yield from self._statements(path)
        for statements in reach.statements.values():
            yield from statements

    def completed(self, reach: Reach) -> Reach:
        """The reach with all that its code imports: modules wherever they lie, and libraries."""
        whole = Reach()
        whole.add_code_of(reach)
        pending = [(path, self._imports(path)) for path in reach.modules]
        for path, statements in reach.statements.items():
            pending.append((path, [each for one in statements for each in one.imports]))
        for path, imports in pending:
            for wanted in imports:
                files = self.files(path, wanted, anywhere=True)
                pending += [(file, self._imports(file)) for file in {*files} - whole.modules]
                whole.modules.update(files)
                if not (files or wanted.level) and is_third_party(wanted.module):
                    whole.libraries.add(".".join(filter(None, (wanted.module, wanted.name))))
        return whole

    def checksum(self, path: str) -> str:
        """A digest of a module's bytes, which spares parsing one that has not been touched."""
        return hashlib.sha256(self.source(path) or b"").hexdigest()[:16]

    def _find_imports(self, path: str) -> Sequence[Import]:
        source = self.source(path) if path.endswith(".py") else None
        return _imports_of(source) if source and b"import" in source else ()

    def imported(self, path: str, statements: Iterable[Statement]) -> set[str]:
        """The modules that these statements of `path` import, directly or not."""

        def files(home: str, some: Iterable[Statement]) -> set[str]:
            return {f for one in some for each in one.imports for f in self.files(home, each)}

        direct = files(path, statements)
        return set(reachable(direct, lambda file: files(file, self._statements(file)), key=str))

    def tables(self, path: str, statements: Collection[Statement]) -> dict[str, object]:
        """The values that these statements got from `load_cases`, whose files no identity holds."""
        found: dict[str, object] = {}
        loading = [(path, each) for each in self._loading(path, statements)]
        for home, statement in reachable(loading, self._loading_behind, key=tuple):
            if not isinstance(statement.node, Function | ast.Import | ast.ImportFrom):
                names = (statement.binds | statement.alters) & self.namespace(home).keys()
                found |= {f"{home}:{name}": self.namespace(home)[name] for name in names}
        return dict(sorted(found.items()))

    def _loading_behind(self, place: tuple[str, Statement]) -> Iterator[tuple[str, Statement]]:
        """The statements of other files that load cases for what this statement imports."""
        home, statement = place
        for each in statement.imports:
            for file in self.files(home, each):
                outline, reached = self.outline(file), self._statements(file)
                if outline and each.name and any(each.name in s.binds for s in reached):
                    reached = outline.reach([each.name])
                yield from ((file, loading) for loading in self._loading(file, reached))

    def _loading(self, path: str, statements: Collection[Statement]) -> set[Statement]:
        """Those that call `load_cases`, by themselves or through others."""
        found: set[Statement] = set()
        more = {
            each
            for each in statements
            if each.loads_cases
            or any(s.loads_cases for f in self.imported(path, [each]) for s in self._statements(f))
        }
        while more:
            found |= more
            names = {name for each in more for name in each.binds}
            more = {each for each in statements if each.uses & names} - found
        return found

    def _statements(self, path: str) -> Collection[Statement]:
        return outline.statements if (outline := self.outline(path)) else ()

    def _read(self, path: str) -> bytes | None:
        if path in self._project.sources:
            return self._project.sources[path]
        try:
            with open(os.path.join(self._project.root, path), "rb") as file:
                return file.read()
        except OSError:
            return None

    def _parse(self, path: str) -> Outline | None:
        if not path.endswith(".py") or (source := self.source(path)) is None:
            return None
        return _outline_of(source)

    def _digest(self, path: str) -> str:
        source = self.source(path)
        return "missing" if source is None else _digest_of(source, self.outline(path))

    def _files(self, path: str, wanted: Import, *, anywhere: bool = False) -> list[str]:
        """Every project file that an import in `path` may run, packages included.

        With `anywhere`, also a user's files outside the project.
        """
        path_of = self.path_anywhere if anywhere else self.path_of
        parts = [part for part in (*wanted.module.split("."), wanted.name) if part]
        if wanted.level:
            above = PurePosixPath(path).parents[wanted.level - 1 : wanted.level]
            folders = list(map(str, above))
            files = [f"{folder}/__init__.py" for folder in folders]
        else:
            folders = list(self._search_path(path_of, *sys.path))
            # An editable install may map a package to its folder without using `sys.path`.
            package = path_of(file_of(sys.modules.get(parts[0]))) if parts else None
            if package and package.endswith(f"{parts[0]}/__init__.py"):
                folders.append(str(PurePosixPath(package).parent.parent))
            files = []
        for stem in ("/".join((f, *parts[: n + 1])) for f in folders for n in range(len(parts))):
            files += (f"{stem}/__init__.py", f"{stem}.py")
        candidates = sorted({file.removeprefix("./") for file in files})
        found = (file for file in candidates if self.source(file) is not None)
        # niceeval and its plugins are no user's code, even when installed from a folder of source.
        root = self._project.root
        return [file for file in found if not anywhere or self.path_anywhere(str(root / file))]

    def _find_search_path(self, path_of: Callable[[str], str | None], *folders: str) -> list[str]:
        """The root and those of `folders` to whose files `path_of` gives a path."""
        marks = (os.path.join(each, "_") for each in (str(self._project.root), *folders))
        return [os.path.dirname(mark) or "." for mark in map(path_of, marks) if mark]

    def _namespace(self, path: str) -> Mapping[str, object]:
        filename = os.path.normpath(self._project.root / path)
        return next((vars(m) for m in list(sys.modules.values()) if file_of(m) == filename), {})


@lru_cache(maxsize=64)
def _outline_of(source: bytes) -> Outline | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return Outline(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


@lru_cache(maxsize=64)
def _imports_of(source: bytes) -> Sequence[Import]:
    """A source's imports, found much quicker than an outline, which most modules never need."""
    try:
        with warnings.catch_warnings(action="ignore"):
            by_name = b"import_module" in source or b"__import__" in source
            return list(imports_in(ast.parse(source), also_calls=by_name))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()


def _digest_of(source: bytes, outline: Outline | None) -> str:
    return joint_digest(outline.statements) if outline else digest(source.decode("latin-1"))


def file_of(module: object) -> str | None:
    # Not getattr, which would make a lazy module load itself.
    try:
        file = object.__getattribute__(module, "__file__")
    except AttributeError:
        return None
    return file if isinstance(file, str) else None

"""The parts of an identity that come from code and from the values that code holds."""

import ast
import contextlib
import importlib.util
import inspect
import sys
import uuid
from collections.abc import Collection
from functools import cache
from types import CodeType
from typing import Any

from niceeval_core.authoring.cases.rows import Row
from niceeval_core.authoring.evaluation import Evaluation
from niceeval_core.fingerprint.modules import Modules, ProjectSource, file_of
from niceeval_core.fingerprint.reach import Reach
from niceeval_core.fingerprint.reachability import joint_digest
from niceeval_core.fingerprint.statements import Statement
from niceeval_core.fingerprint.syntax import Function, digest
from niceeval_core.fingerprint.values import Code, ValueWalk, portable
from niceeval_core.interfaces.abilities import SelfContained
from niceeval_core.model.abilities import supports
from niceeval_core.model.identity import digest_of
from niceeval_core.model.values import Json
from niceeval_core.usercode.objects import SCALARS, nested_code

_DEEPEST_QUICK_DATA = 5
_TEXT = frozenset({str})


class Fingerprints:
    """Makes the digests of a project's evals, agents, cases and modules.

    Use it while the importer is installed, and before any attempt has altered a value.
    A method that takes a `reach` adds to it the code that its digests came from.
    """

    def __init__(self, project: ProjectSource) -> None:
        self._root = str(project.root)
        self._ascii_root = ascii(self._root)[1:-1]
        self.modules = Modules(project)
        self._code = cache(self._definition)
        self._shared = cache(self._shared_by_evals)
        self.own_code = cache(self._own_code)
        self._table_digests: dict[str, str | None] = {}

    def module(self, path: str) -> str:
        """A project's Python file: by syntax, by bytes if it does not parse, or "missing"."""
        return self.modules.digest(path)

    def installed(self, name: str) -> str:
        """An installed module, wherever it is."""
        with contextlib.suppress(ImportError):
            if (spec := importlib.util.find_spec(name)) and spec.origin:
                return self.module(spec.origin)
        return "missing"

    def evaluation(
        self, definition: Evaluation, path: str, reach: Reach | None = None
    ) -> dict[str, Json]:
        """`eval.code`, `eval.NAME` for each closure value, and each imported module by its path."""
        if (outline := self.modules.outline(path)) is None:  # a plugin collected it
            function = definition.function
            parts = self._parts("eval", function, reach)
            if supports(function, SelfContained) and function.niceeval_self_contained:
                return parts
            return parts | {path: self.module(path)}
        names, shared = self._shared(path)
        own = self._with_dependencies(path, outline.reach(names.get(definition, ())))
        around = Code(
            path,
            (*own.statements, *shared.statements),
            digest(own.digest, shared.digest),
            own.imported | shared.imported,
            own.tables | shared.tables,
        )
        return self._parts("eval", definition.function, reach, around)

    def value(
        self, name: str, value: object, within: str | None = None, reach: Reach | None = None
    ) -> dict[str, Json]:
        """`NAME.code`, `NAME.FIELD` for each value that it holds, and each module by its path.

        `within` is the file that gave the value. What it alters in the value's modules counts too.
        """
        return self._parts(name, value, reach, within=within)

    def case(self, case: object, reach: Reach | None = None) -> str:
        """The digest of one case, with any code that it holds."""
        if plain := self._json_digest(case):
            return plain
        walk = self._walk(reach, is_data=True)
        try:
            described = walk.convert(case)
        except RecursionError:
            return _never_equal()
        return digest(described, *map(self.module, sorted(walk.imported)))

    def statements(self, path: str, statements: Collection[Statement], reach: Reach) -> str:
        """The digest of some statements of a file, with all that they import and load."""
        walk = self._walk(reach)
        own = walk.include(self._with_dependencies(path, statements))
        return digest(own, *map(self.module, sorted(walk.imported)))

    def _own_code(self, definition: Evaluation) -> Collection[CodeType]:
        """An eval function's code, or none of it if it may keep a read for another attempt."""
        function = inspect.unwrap(definition.function)
        if not isinstance(code := getattr(function, "__code__", None), CodeType):
            return ()
        path = self.modules.path_of(code.co_filename)
        if path is None or (outline := self.modules.outline(path)) is None:
            return ()
        own = outline.definitions(code.co_name, code)
        called = (function.__globals__.get(name) for each in own for name in each.calls)
        may_keep = (
            any(each.alters for each in outline.closure(own) if isinstance(each.node, Function))
            or any(isinstance(n, ast.Nonlocal) for each in own for n in ast.walk(each.node))
            or not all(type(each) in SCALARS for each in function.__defaults__ or ())
            or any(map(self._may_be_a_cache, called))
        )
        return () if may_keep else list(nested_code(code))

    def _may_be_a_cache(self, value: object) -> bool:
        """A memoised function, or an object of a user's class."""
        home = file_of(sys.modules.get(type(value).__module__))
        return hasattr(type(value), "cache_info") or bool(self.modules.path_anywhere(home))

    def _json_digest(self, value: object) -> str | None:
        """The quick way, for the plain data that most cases are."""
        if _is_json(value, _DEEPEST_QUICK_DATA):
            try:
                # Several times quicker than JSON and, unlike `repr`, the same in every Python.
                return digest_of(portable(ascii(value), self._ascii_root))
            except ValueError:  # an integer that is too long to print
                pass
        return None

    def _tables(self, path: str, statements: Collection[Statement]) -> dict[str, object]:
        tables = self.modules.tables(path, statements)
        for name in tables.keys() - self._table_digests.keys():
            self._table_digests[name] = self._json_digest(tables[name])
        return {name: self._table_digests[name] or each for name, each in tables.items()}

    def _walk(self, reach: Reach | None, *, is_data: bool = False) -> ValueWalk:
        return ValueWalk(self._root, self.modules, self._code, reach or Reach(), is_data=is_data)

    def _parts(
        self,
        name: str,
        value: object,
        reach: Reach | None,
        around: Code | None = None,
        within: str | None = None,
    ) -> dict[str, Json]:
        walk = self._walk(reach)
        try:
            code, fields = walk.open(value, outermost=True)
            parts = {f"{name}.{field}": self._shown(each, walk) for field, each in fields.items()}
            around = around or self._alterations(within, walk)
            if around:
                code.append(walk.include(around))
        except RecursionError:
            return {f"{name}.code": _never_equal()}
        modules = {path: self.module(path) for path in sorted(walk.imported)}
        return {f"{name}.code": digest(*code), **parts, **modules}

    def _shown(self, value: object, walk: ValueWalk) -> Json:
        if type(value) is str:
            text = portable(value, self._root)
            return text if text.encode(errors="replace").decode() == text else digest(text)
        fits_json = not isinstance(value, int | float) or -(2**63) < value < 2**63
        return value if type(value) in SCALARS and fits_json else digest(walk.convert(value))

    def _definition(self, path: str, name: str, code: CodeType | None, line: object) -> Code:
        """A function or a class, with all that it reaches in its module.

        `line` is for the cache: code objects from different places may compare equal.
        """
        outline = self.modules.outline(path)
        if outline is None:
            return Code(path, (), self.module(path), set(), {})
        own = outline.definitions(name, code)
        # With no `def` or `class` to be found, a call made it, as `namedtuple` does.
        reached = outline.closure(own) if own else outline.reach([name]) or outline.statements
        text = digest(*(each.digest for each in own), joint_digest(set(reached).difference(own)))
        return self._with_dependencies(path, reached)._replace(digest=text)

    def _with_dependencies(self, path: str, statements: Collection[Statement]) -> Code:
        imported = self.modules.imported(path, statements)
        return Code(
            path, statements, joint_digest(statements), imported, self._tables(path, statements)
        )

    def _shared_by_evals(self, path: str) -> tuple[dict[Evaluation, list[str]], Code]:
        """The names of a file's evals, and what counts for all of them."""
        outline = self.modules.outline(path)
        assert outline is not None
        names: dict[Evaluation, list[str]] = {}
        for name, each in self.modules.namespace(path).items():
            if isinstance(each, Evaluation):
                names.setdefault(each, []).append(name)
        shared = outline.shared_by_evals({name for some in names.values() for name in some})
        felt = outline.closure([each for each in shared if outline.alters_only_imports(each)])
        imported = self.modules.imported(path, shared)
        return names, Code(path, shared, joint_digest(shared), imported, self._tables(path, felt))

    def _alterations(self, path: str | None, walk: ValueWalk) -> Code | None:
        """The statements of a file that alter the modules which a walk has met."""
        if path is None or (outline := self.modules.outline(path)) is None:
            return None
        used = walk.homes | walk.imported
        names = {
            name
            for statement in outline.statements
            if any(used.intersection(self.modules.files(path, i)) for i in statement.imports)
            for name in statement.binds
        }
        altering = outline.reach((), names)
        return self._with_dependencies(path, altering) if altering else None


def _is_json(value: Any, depth: int) -> bool:
    kind = type(value)
    if (kind is dict or kind is Row) and _TEXT.issuperset(map(type, value)):
        value = value.values()
    elif kind is not list:
        return kind in SCALARS
    if SCALARS.issuperset(map(type, value)):
        return True
    return depth > 0 and all(_is_json(each, depth - 1) for each in value)


def _never_equal() -> str:
    """A value nested too deeply to be read may have changed, so its results are stale."""
    return uuid.uuid4().hex

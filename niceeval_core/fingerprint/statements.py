"""What a piece of code binds, uses, alters and imports, as far as its syntax tells."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from niceeval_core.fingerprint.syntax import Function, syntax_digest

_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_ALTERING_METHODS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem"}
    | {"popleft", "register", "remove", "reverse", "set", "setdefault", "sort", "update"}
)
_PASS_ITEMS_ON = frozenset({"enumerate", "getattr", "iter", "next", "reversed", "sorted", "zip"})
# A lambda counts as this many functions deep, so that a depth also tells whether it is in one.
_IN_LAMBDA = 100


class Import(NamedTuple):
    """One imported module, or one name from it. `level` counts the dots of a relative import."""

    module: str
    level: int = 0
    name: str | None = None


class Statement:
    """A statement of a module, with its digest and what it does to the module's names.

    Locals and parameters are left out. `alters` are the names whose values it changes in place.
    `left_out` are expressions that were taken out of it, such as an eval's cases.
    """

    def __init__(self, node: ast.AST, position: int = 0) -> None:
        self.node = node
        self.position = position
        self.digest = syntax_digest(node)
        self.binds = set(_bound(node))
        self.uses: set[str] = set()
        self.calls: set[str] = set()
        self.decorators: set[str] = set()
        self.alters: set[str] = set()
        self.alters_when_called: set[str] = set()
        self.imports: list[Import] = []
        self.loads_cases = False
        self.left_out: Sequence[ast.expr] = ()
        pending: list[tuple[ast.AST, frozenset[str], int]] = [(node, frozenset(), 0)]
        while pending:
            self._note(*(place := pending.pop()))
            pending += _inside(*place)

    def covers(self, line: int, column: int) -> bool:
        """Whether a point of its file lies in it."""
        decorators = getattr(self.node, "decorator_list", ())
        return any(_spans(each, line, column) for each in (self.node, *decorators)) and not any(
            _spans(each, line, column) for each in self.left_out
        )

    @cached_property
    def aliases(self) -> dict[str, set[str]]:
        """For each name that it assigns, the names whose values that may be a part of."""
        found: dict[str, set[str]] = {}
        for node in _in_scope(self.node):
            if isinstance(node, ast.Assign):
                targets, value = node.targets, node.value
            elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
                targets, value = [node.target], node.value
            elif isinstance(node, ast.For):
                targets, value = [node.target], node.iter
            elif isinstance(node, ast.withitem) and node.optional_vars:
                targets, value = [node.optional_vars], node.context_expr
            else:
                continue
            for name in _bound(*targets):
                found.setdefault(name, set()).update(_wholes_of(value))
        return found

    @property
    def imports_anything(self) -> bool:
        """Whether it gives `__import__` a computed name. Nothing tells what that then returns."""
        if "__import__" not in self.uses:
            return False
        nodes = list(ast.walk(self.node))
        known = {each.func for each in nodes if isinstance(each, ast.Call) and any(_imports(each))}
        return any(getattr(each, "id", "") == "__import__" and each not in known for each in nodes)

    @cached_property
    def words(self) -> set[str]:
        """Its names, and the words in its strings, in lower case."""
        texts = (it for node in ast.walk(self.node) for _field, it in ast.iter_fields(node))
        return set(re.findall(r"\w+", " ".join(it for it in texts if type(it) is str).lower()))

    @cached_property
    def strings(self) -> set[str]:
        constants = (node.value for node in ast.walk(self.node) if isinstance(node, ast.Constant))
        return {each for each in constants if isinstance(each, str)}

    def _note(self, node: ast.AST, local: frozenset[str], depth: int) -> None:
        if isinstance(node, ast.Name) and node.id not in local:
            if depth or not isinstance(node.ctx, ast.Store):
                self.uses.add(node.id)
        elif isinstance(node, ast.Call):
            self.calls |= _roots(node.func) - local
        elif isinstance(node, Function | ast.ClassDef) and not depth:
            self.decorators |= _roots(*node.decorator_list)
        self.imports += _imports(node)
        self.loads_cases |= "load_cases" in (getattr(node, f, 0) for f in ("id", "attr", "name"))
        # A lambda that alters something must not make the whole `Experiment(...)` around it count.
        if depth < _IN_LAMBDA and (altered := _altered(node, at_import=not depth) - local):
            self.alters |= altered
            if depth == 1 and isinstance(self.node, Function):
                self.alters_when_called |= altered


def _spans(node: Any, line: int, column: int) -> bool:
    if getattr(node, "end_lineno", None) is None:  # an import, split off from others
        return False
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return start <= (line, column) < end


def _inside(
    node: ast.AST, local: frozenset[str], depth: int
) -> Iterator[tuple[ast.AST, frozenset[str], int]]:
    """Each child, with the names that are local there and the number of functions around it."""
    if isinstance(node, Function | ast.Lambda):
        body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
        names = {n.arg for n in ast.iter_child_nodes(node.args) if isinstance(n, ast.arg)}
        shared = {name for n in _in_scope(*body) if isinstance(n, ast.Global) for name in n.names}
        inner = local.union(names, _bound(*body)) - shared
        deeper = depth + (_IN_LAMBDA if isinstance(node, ast.Lambda) else 1)
        yield from ((child, inner, deeper) for child in body)
        in_body = set(body)
        yield from ((n, local, depth) for n in ast.iter_child_nodes(node) if n not in in_body)
        return
    if isinstance(node, _Comprehension):
        yield node.generators[0].iter, local, depth
        local = local.union(_bound(*(each.target for each in node.generators)))
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.Constant | ast.expr_context):
            yield child, local, depth


def _in_scope(*nodes: ast.AST) -> Iterator[ast.AST]:
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += (node.iter, *node.ifs)
        elif not isinstance(node, Function | ast.Lambda | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def _bound(*nodes: ast.AST) -> Iterator[str]:
    for node in _in_scope(*nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            yield name


def _roots(*nodes: ast.AST) -> set[str]:
    """For `a.b[0].c()`, `a`."""
    roots = set()
    for node in nodes:
        while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
            node = node.func if isinstance(node, ast.Call) else node.value
        if isinstance(node, ast.Name):
            roots.add(node.id)
    return roots


def _wholes_of(value: ast.expr) -> set[str]:
    """For `a.b[0]`, `(a, c)` or `enumerate(a)`, the names that the value comes out of."""
    if isinstance(value, ast.Tuple | ast.List):
        return {name for each in value.elts for name in _wholes_of(each)}
    if isinstance(value, ast.Call) and getattr(value.func, "id", None) in _PASS_ITEMS_ON:
        return {name for each in value.args for name in _wholes_of(each)}
    return _roots(value)


def _altered(node: ast.AST, *, at_import: bool) -> set[str]:
    if isinstance(node, ast.Global):
        return set(node.names)
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return _roots(node)
    if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _ALTERING_METHODS:
        return _roots(node)
    if at_import and isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        # A call whose result is dropped is made for its effect, on the callee or an argument.
        given = (*call.args, *(each.value for each in call.keywords))
        return _roots(call, *(each for each in given if not isinstance(each, ast.Call)))
    return set()


def imports_in(tree: ast.AST, *, also_calls: bool) -> Iterator[Import]:
    pending = [tree]
    while pending:
        yield from _imports(node := pending.pop())
        inside = ast.iter_child_nodes(node)
        pending += (each for each in inside if also_calls or not isinstance(each, ast.expr))


def _imports(node: ast.AST) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(each.name) for each in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (Import(node.module or "", node.level, each.name) for each in node.names)
    elif isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
        callee = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if callee in ("import_module", "__import__"):
            name = str(node.args[0].value)
            yield Import(name.lstrip("."), len(name) - len(name.lstrip(".")))

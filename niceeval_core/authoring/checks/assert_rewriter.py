"""Rewriting the asserts of an eval file into checks.

`assert f(x) == 1, message` becomes, with a name that no program can spell:

    from niceeval_core.authoring.checks.assert_runtime import Assertion as @assert
    @assert = @assert(line, parts)
    if not @assert.truth(0, @assert.keep(1, f(@assert.keep(2, x))) == @assert.keep(3, 1)):
        raise @assert.failed(message)
    @assert.passed()
    del @assert
"""

import ast
import re
from collections.abc import Iterable
from typing import Any

_NAME = "@assert"
_RUNTIME = "niceeval_core.authoring.checks.assert_runtime"
# What runs in a scope of its own, perhaps many times or later, is kept only as a whole.
_OPAQUE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.JoinedStr)
_TRANSPARENT = (ast.Starred, ast.Slice, ast.keyword)
_DISPLAYS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp)


def rewrite_asserts(tree: ast.Module, source: str) -> ast.Module:
    """Change the tree in place and return it. The result holds no assert, so `-O` leaves it."""
    if "assert" not in source:
        return tree
    return ast.fix_missing_locations(_Rewriter(source).visit(tree))  # type: ignore[no-any-return]


class _Rewriter(ast.NodeTransformer):
    """Rewrites each assert. `_parts` describes the current one, as `Assertion` takes it."""

    def __init__(self, source: str) -> None:
        self._lines = re.split(r"\r\n?|\n", source.removeprefix("\ufeff"))
        self._parts: list[Any] = []

    def visit(self, node: ast.AST) -> Any:
        # No expression holds a statement, and a case table can be a huge or deep one.
        return node if isinstance(node, ast.expr) else super().visit(node)

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        self._parts = []
        test = self._condition(node.test)
        parts: Any = tuple(self._parts)
        start = ast.Call(_name(), [ast.Constant(node.lineno), ast.Constant(parts)], [])
        failure = ast.Raise(_method("failed", *([node.msg] if node.msg else [])))
        statements = [
            _import("Assertion"),
            ast.Assign([ast.Name(_NAME, ast.Store())], start),
            ast.If(ast.UnaryOp(ast.Not(), test), [failure], []),
            ast.Expr(_method("passed")),
            ast.Delete([ast.Name(_NAME, ast.Del())]),
        ]
        return [ast.copy_location(statement, node) for statement in statements]

    def visit_Try(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        return self._catching(node, (handler.type for handler in node.handlers))

    def visit_With(self, node: ast.With | ast.AsyncWith) -> ast.stmt:
        return self._catching(node, (item.context_expr for item in node.items))

    visit_TryStar = visit_Try
    visit_AsyncWith = visit_With

    def _catching(
        self, node: ast.Try | ast.TryStar | ast.With | ast.AsyncWith, by: Iterable[ast.expr | None]
    ) -> ast.stmt:
        """Where the author catches `AssertionError` by name, a failed assert must raise one."""
        self.generic_visit(node)
        inner = (part for catcher in by if catcher for part in ast.walk(catcher))
        if any(isinstance(part, ast.Name) and part.id == "AssertionError" for part in inner):
            block = ast.With([ast.withitem(ast.Call(_name(), [], []))], node.body)
            node.body = [ast.copy_location(new, node) for new in (_import("catching"), block)]
        return node

    def _condition(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression of which only the truth matters."""
        index, text = self._reserve(), self._text(node)
        children = []
        if isinstance(node, ast.BoolOp):
            for position, operand in enumerate(node.values):
                children.append(len(self._parts))
                node.values[position] = self._condition(operand)
            kind = "and" if isinstance(node.op, ast.And) else "or"
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            children.append(len(self._parts))
            node.operand, kind = self._condition(node.operand), "not"
        else:
            return self._kept("truth", node, index)
        self._parts[index] = (kind, text, tuple(children), ())
        return node

    def _kept(self, method: str, node: ast.expr, index: int) -> ast.expr:
        """Wrap an expression in a call that hands its value to this method of `Assertion`."""
        text, kind, notes = self._text(node), "value", []
        if isinstance(node, ast.Compare):
            kind, notes = "compare", list(map(_symbol, node.ops))
        elif isinstance(node, ast.Call):
            kind, notes = "call", [getattr(node.func, "attr", getattr(node.func, "id", ""))]
        elif isinstance(node, ast.Tuple) and node.elts and index == 0:
            kind = "tuple"
        elif isinstance(node, _DISPLAYS) and _is_literal(node):
            kind = "literal"
        children: list[int] = []
        if kind != "literal":
            self._keep_inside(node, children)
        self._parts[index] = (kind, text, tuple(children), tuple(notes))
        return ast.copy_location(_method(method, ast.Constant(index), node), node)

    def _keep_inside(self, node: ast.AST, children: list[int]) -> None:
        if isinstance(node, _OPAQUE) or type(node).__name__ == "TemplateStr":
            return
        for field, value in ast.iter_fields(node):
            if field == "func" or (isinstance(node, ast.Await) and isinstance(value, ast.Call)):
                # A bound method or a coroutine tells the reader nothing; what it was made of does.
                self._keep_inside(value, children)
            elif isinstance(value, list):
                value[:] = [self._keep(item, children) for item in value]
            elif field != "target":
                setattr(node, field, self._keep(value, children))

    def _keep(self, node: Any, children: list[int]) -> Any:
        holds_slice = isinstance(node, ast.Tuple) and ast.Slice in map(type, node.elts)
        if isinstance(node, _TRANSPARENT) or holds_slice:
            self._keep_inside(node, children)
        elif isinstance(node, ast.expr):
            children.append(self._reserve())
            return self._kept("keep", node, children[-1])
        return node

    def _reserve(self) -> int:
        self._parts.append(None)
        return len(self._parts) - 1

    def _text(self, node: ast.expr) -> str:
        if node.lineno != node.end_lineno:
            return ast.unparse(node)
        line = self._lines[node.lineno - 1].encode(errors="replace")
        return line[node.col_offset : node.end_col_offset].decode(errors="replace")


def _symbol(operator: ast.cmpop) -> str:
    """An operator as it is written, such as `not in`."""
    return ast.unparse(ast.Compare(ast.Name(""), [operator], [ast.Name("")])).strip()


def _is_literal(node: ast.expr) -> bool:
    return all(isinstance(part, _DISPLAYS) for part in ast.walk(node) if isinstance(part, ast.expr))


def _name() -> ast.Name:
    return ast.Name(_NAME, ast.Load())


def _method(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(_name(), name, ast.Load()), list(arguments), [])


def _import(name: str) -> ast.stmt:
    return ast.ImportFrom(_RUNTIME, [ast.alias(name, _NAME)], 0)

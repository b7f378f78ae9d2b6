"""Digests of syntax that are equal on every Python version. No walk here recurses."""

import ast
from collections.abc import Iterator

from niceeval_core.model.identity import digest_of

_NO_MEANING = frozenset({"ctx", "kind", "type_comment", "type_ignores"})
_NOT_IN_IDENTITY = frozenset(
    {"cases", "key", "tags", "timeout", "metadata", "min_pass_rate", "solution"}
)
Function = ast.FunctionDef | ast.AsyncFunctionDef


def digest(*texts: str) -> str:
    return digest_of("\0".join(texts))


def syntax_digest(tree: ast.AST) -> str:
    """A digest that comments, formatting and positions do not change."""
    tokens = []
    pending: list[object] = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, ast.JoinedStr):
            pending.append(_pieces(item))
        elif isinstance(item, ast.Constant):
            tokens.append(hex(item.value) if type(item.value) is int else ascii(item.value))
        elif isinstance(item, ast.AST):
            # Each new version of Python adds fields, which are empty for older syntax.
            fields = {
                name: value
                for name, value in sorted(ast.iter_fields(item))
                if name not in _NO_MEANING and value not in (None, [])
            }
            tokens.append(f"{type(item).__name__}({','.join(fields)})")
            pending += fields.values()
        elif isinstance(item, list):
            tokens.append(f"[{len(item)}]")
            pending += item
        else:
            tokens.append(ascii(item))
    return digest(*tokens)


def _pieces(string: ast.JoinedStr) -> list[object]:
    """An f-string as text and fields in turn. Pythons differ in where they split the text."""
    pieces: list[object] = [""]
    for piece in string.values:
        if isinstance(piece, ast.Constant):
            pieces[-1] = f"{pieces[-1]}{piece.value!s}"
        elif isinstance(piece, ast.FormattedValue) and isinstance(piece.format_spec, ast.Constant):
            spec = ast.JoinedStr([piece.format_spec])
            pieces += (ast.FormattedValue(piece.value, piece.conversion, spec), "")
        else:
            pieces += (piece, "")
    return pieces


class EvalStripper:
    """Takes out of a module what `@ne.evaluation` is given but an eval's identity leaves out."""

    def __init__(self, module: ast.Module) -> None:
        self._spellings = set(_spellings_of_evaluation(module))
        self._reads_docstrings = any(getattr(n, "attr", "") == "__doc__" for n in ast.walk(module))

    def is_eval(self, node: ast.AST) -> bool:
        return isinstance(node, Function) and any(
            self._is_evaluation(each.func if isinstance(each, ast.Call) else each)
            for each in node.decorator_list
        )

    def strip(self, statement: ast.stmt) -> list[ast.expr]:
        """Take them out of one statement, and return the arguments that were removed."""
        removed = []
        # Innermost first, so that a decorator has lost its arguments when its function is met.
        for node in reversed(list(ast.walk(statement)) if self._spellings else ()):
            if isinstance(node, ast.Call) and self._is_evaluation(node.func):
                removed += [each.value for each in node.keywords if each.arg in _NOT_IN_IDENTITY]
                node.keywords = [each for each in node.keywords if each.arg not in _NOT_IN_IDENTITY]
            elif isinstance(node, Function) and self.is_eval(node):
                node.decorator_list = [self._bare(each) for each in node.decorator_list]
                if ast.get_docstring(node) is not None and not self._reads_docstrings:
                    del node.body[0]
        return removed

    def _bare(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Call) and self._is_evaluation(node.func) and not node.keywords:
            return ast.copy_location(node.func, node)
        return node

    def _is_evaluation(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            return f"{node.value.id}.{node.attr}" in self._spellings
        return isinstance(node, ast.Name) and node.id in self._spellings


def _spellings_of_evaluation(module: ast.Module) -> Iterator[str]:
    for node in module.body:
        if isinstance(node, ast.Import):
            ours = (each for each in node.names if each.name == "niceeval_core")
            yield from (f"{each.asname or each.name}.evaluation" for each in ours)
        elif isinstance(node, ast.ImportFrom) and node.module == "niceeval_core":
            ours = (each for each in node.names if each.name in ("evaluation", "*"))
            yield from (each.asname or "evaluation" for each in ours)

"""A module as its top-level statements, and which of them some code depends on."""

import ast
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from types import CodeType

from niceeval_core.fingerprint.statements import Statement
from niceeval_core.fingerprint.syntax import EvalStripper, Function, digest
from niceeval_core.usercode.objects import nested_code

_REACH_ANYTHING = frozenset({"globals", "eval", "exec"})


def joint_digest(statements: Iterable[Statement]) -> str:
    """One digest for several statements, taken in the order of their file."""
    return digest(*(each.digest for each in sorted(statements, key=lambda each: each.position)))


class Outline:
    """A module's top-level statements, indexed by the names that they bind, alter and call."""

    def __init__(self, tree: ast.Module) -> None:
        self.statements: list[Statement] = []
        self._tree = tree
        self._options: list[ast.expr] = []
        self._binding: dict[str, list[Statement]] = defaultdict(list)
        self._altering: dict[str, list[Statement]] = defaultdict(list)
        self._calling: dict[str, list[Statement]] = defaultdict(list)
        self._origins: dict[str, str] = {}
        self._stripper = stripper = EvalStripper(tree)
        for node in _one_import_each(tree.body):
            self._options += (options := stripper.strip(node))
            self.statements.append(statement := Statement(node, len(self.statements)))
            statement.left_out = options
            if isinstance(node, ast.Import | ast.ImportFrom):
                origin = statement.imports[0].module.partition(".")[0]
                self._origins |= dict.fromkeys(statement.binds, origin)
        if ast.get_docstring(tree) is not None:
            self.statements[0].binds.add("__doc__")
        for statement in self.statements:
            for name in statement.binds:
                self._binding[name].append(statement)
            if not stripper.is_eval(statement.node):
                for name in statement.calls:
                    self._calling[name].append(statement)
                registries = filter(self._may_register, statement.decorators)
                for name in statement.alters.union(registries):
                    self._altering[name].append(statement)

    def is_eval(self, statement: Statement) -> bool:
        return self._stripper.is_eval(statement.node)

    def for_cases(self) -> set[Statement]:
        """The options that `@ne.evaluation` is given, such as its cases, and all behind them."""
        return self.closure([Statement(each, -1 - n) for n, each in enumerate(self._options)])

    def _may_register(self, decorator: str) -> bool:
        origin = self._origins.get(decorator, "")
        return origin not in sys.stdlib_module_names and not origin.startswith("niceeval_")

    def reach(self, names: Iterable[str], altered: Iterable[str] = ()) -> set[Statement]:
        """The statements behind the values of `names`, and those that alter `altered`.

        A name is followed in three ways: "use" finds the statements that bind it, "watch" those
        that alter it, and "call" those that call it, if it is a function that alters something.
        """
        found: set[Statement] = set()
        pending = [("use", name) for name in names] + [("watch", name) for name in altered]
        done = set()
        while pending:
            if (step := pending.pop()) in done:
                continue
            done.add(step)
            how, name = step
            if how == "use" and name in _REACH_ANYTHING and name not in self._binding:
                return set(self.statements)
            if how == "use":
                new = self._binding.get(name, [])
                # Names from one package may share its state, as `seed` and `choice` do.
                kin = (n for n, o in self._origins.items() if o == self._origins.get(name))
                pending += [("use", "*"), *(("watch", each) for each in (name, *kin))]
            elif how == "watch":
                new = self._altering.get(name, [])
                callers = (each for each in new if name in each.alters_when_called)
                pending += [("call", bound) for each in callers for bound in each.binds]
            else:
                new = self._calling.get(name, [])
                callers = (each for each in new if isinstance(each.node, Function))
                pending += [("call", bound) for each in callers for bound in each.binds]
            for statement in set(new) - found:
                found.add(statement)
                pending += [("use", each) for each in statement.uses]
                pending += [("watch", each) for each in statement.binds]
        return found

    def closure(self, statements: Collection[Statement]) -> set[Statement]:
        """These statements and all that they depend on."""
        uses = {name for each in statements for name in each.uses}
        binds = {name for each in statements for name in each.binds}
        return self.reach(uses, binds).union(statements)

    def shared_by_evals(self, evals: Collection[str]) -> set[Statement]:
        """All but the evals with these names, the docstring, and what only makes their cases."""
        for_cases = self.reach(name for each in self._options for name in Statement(each).uses)
        return self.closure(
            [
                each
                for each in self.statements
                if not (each.binds and all(n in evals or n == "__doc__" for n in each.binds))
                and (each not in for_cases or self.alters_only_imports(each))
            ]
        )

    def alters_only_imports(self, statement: Statement) -> bool:
        """Such as `os.environ[name] = value`, which any code may feel."""
        altered = statement.alters & self._binding.keys() - statement.binds
        is_definition = isinstance(statement.node, Function | ast.ClassDef)
        return bool(altered) and altered <= self._origins.keys() and not is_definition

    def definitions(self, name: str, code: CodeType | None = None) -> list[Statement]:
        """The classes with this name, or the function that `code` was compiled from."""
        nodes = self._definitions.get((name, code.co_firstlineno if code else 0), [])
        if code and len(nodes) > 1:  # lambdas on one line; on a tie, all of them count
            best = max(_likeness(node, code) for node in nodes)
            nodes = [node for node in nodes if _likeness(node, code) == best]
        found = [Statement(node) for node in nodes]
        for statement in found:
            if isinstance(statement.node, Function):  # a lambda may itself lie in a case
                statement.left_out = self._options
        return found

    @cached_property
    def _definitions(self) -> dict[tuple[str, int], list[ast.AST]]:
        found: dict[tuple[str, int], list[ast.AST]] = defaultdict(list)
        for node in (node for tree in (self._tree, *self._options) for node in ast.walk(tree)):
            if isinstance(node, Function):
                first = node.decorator_list[0] if node.decorator_list else node
                found[node.name, first.lineno].append(node)
            elif isinstance(node, ast.Lambda):
                found["<lambda>", node.lineno].append(node)
            elif isinstance(node, ast.ClassDef):
                found[node.name, 0].append(node)
        return found


def _one_import_each(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.Import):
            yield from (ast.Import([each]) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [each], node.level) for each in node.names)
        else:
            yield node


def _likeness(node: ast.AST, code: CodeType) -> tuple[int, bool, bool]:
    """How well a lambda fits the code: instructions within it, equal nesting, equal constant."""
    assert isinstance(node, ast.Lambda)
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    within = sum(
        start <= (line, column) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    )
    compiled = sum(each.co_name == "<lambda>" for each in nested_code(code))
    written = sum(isinstance(each, ast.Lambda) for each in ast.walk(node))
    # Python 3.12 gives no position to the code of a lambda that only returns a constant.
    same_constant = isinstance(node.body, ast.Constant) and any(
        (type(each), each) == (type(node.body.value), node.body.value)
        for each in code.co_consts[-1:]
    )
    return within, written == compiled, same_constant

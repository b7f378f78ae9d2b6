"""Whether an eval's code acted on a grade, as its stored source shows. In doubt it did.

A label can stand in for a grade only as long as the eval would have gone on in the same way.
"""

import ast
import functools
from collections.abc import Mapping
from typing import Literal, TypeAlias

from niceeval_judge.labels.judged import Judged

Use: TypeAlias = Literal["none", "stop", "any"]
"""Nothing else depends on the grade; the eval ends if it misses the bar; or anything may."""


def use_of(judged: Judged) -> Use:
    if judged.is_an_expectation:
        return "none"  # A suite only counts those that are met.
    source = judged.check.source
    code = source and (judged.attempt.sources() or {}).get(source.path)
    if not (source and code):
        return "any"
    return _uses(code, judged.check.decides).get(source.line, "any")


@functools.lru_cache(maxsize=256)
def _uses(code: bytes, decides: bool) -> Mapping[int, Use]:
    """By line, for a `t.judge` that was called there."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):
        return {}
    functions = [node for node in nodes if isinstance(node, ast.AsyncFunctionDef)]
    endings = {_last(it.body) for it in functions if "evaluation" in map(_name, it.decorator_list)}
    starts = [node.lineno for node in nodes if isinstance(node, ast.stmt)]
    uses: dict[int, Use] = {}
    for node in nodes:
        if isinstance(node, ast.Expr) and _awaits(node.value, "judge", "gather"):
            options = {each.arg for each in ast.walk(node) if isinstance(each, ast.keyword)}
            # None is `**options`.
            may_stop = not options.isdisjoint(["stop", None]) and node not in endings
        elif isinstance(node, ast.Assert) and _awaits(node.test, "judge"):
            # With a message, or of a check that decides nothing, it makes a check of its own.
            may_stop = node not in endings or node.msg is not None or not decides
        else:
            continue
        if starts.count(node.lineno) == 1:
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            uses |= dict.fromkeys(lines, "stop" if may_stop else "none")
    return uses


def _awaits(node: ast.expr, *names: str) -> bool:
    call = node.value if isinstance(node, ast.Await) else None
    return isinstance(call, ast.Call) and _name(call) in names


def _last(body: list[ast.stmt]) -> ast.stmt:
    return _last(body[-1].body) if isinstance(body[-1], ast.With) else body[-1]


def _name(node: ast.expr) -> str:
    """Of a function, whether or not it is called, and without what it is a member of."""
    return ast.unparse(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2]

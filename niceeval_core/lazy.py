"""Re-exports that load on first use, so that `niceeval --help` does not import trio."""

import ast
import functools
import importlib
import inspect
import sys
from collections.abc import Callable


def exports(module: str) -> Callable[[str], object]:
    """A `__getattr__` that does, name by name, the imports that `module` shows type checkers."""

    @functools.cache
    def homes() -> dict[str, str]:
        statements = ast.walk(ast.parse(inspect.getsource(sys.modules[module])))
        imports = (each for each in statements if isinstance(each, ast.ImportFrom))
        return {alias.name: str(each.module) for each in imports for alias in each.names}

    def load(name: str) -> object:
        if name not in sys.modules[module].__all__:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(homes()[name]), name)
        setattr(sys.modules[module], name, value)
        return value

    return load

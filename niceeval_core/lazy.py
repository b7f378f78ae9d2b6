"""Re-exports that load on first use, so that `niceeval --help` does not import trio."""

import ast
import importlib
import sys
from collections.abc import Callable
from pathlib import Path


def exports(module: str, file: str) -> tuple[list[str], Callable[[str], object]]:
    """The `__all__` and `__getattr__` that offer what the `.pyi` stub beside `file` imports.

    Type checkers and editors read that stub, so each public name is listed in one place.
    """
    stub = ast.parse(Path(file).with_suffix(".pyi").read_bytes())
    imports = (each for each in stub.body if isinstance(each, ast.ImportFrom))
    homes = {alias.name: str(each.module) for each in imports for alias in each.names}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(homes[name]), name)
        setattr(sys.modules[module], name, value)
        return value

    return sorted(homes), load

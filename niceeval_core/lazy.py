"""Re-exports that load on first use, so that `niceeval --help` does not import trio."""

import importlib
import sys
from collections.abc import Callable


def exports(module: str, sources: dict[str, str]) -> Callable[[str], object]:
    """Return a `__getattr__` for `module`. `sources` maps a core module to the names it gives."""
    homes = {name: home for home, names in sources.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"niceeval_core.{homes[name]}"), name)
        setattr(sys.modules[module], name, value)
        return value

    return load

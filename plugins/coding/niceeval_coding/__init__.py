"""Coding tasks: mined from a repository's history, and graded by their tests."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from niceeval_coding.grading.trial import run_tests
    from niceeval_coding.tasks.loading import load_tasks

__all__ = ["load_tasks", "run_tests"]

# `niceeval --help` imports this package for its hooks, and needs neither.
_MODULES = {"load_tasks": "tasks.loading", "run_tests": "grading.trial"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

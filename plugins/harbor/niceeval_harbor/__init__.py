"""Harbor's task folders as evals."""

from niceeval_harbor.suite import load_tasks

__all__ = ["load_tasks"]

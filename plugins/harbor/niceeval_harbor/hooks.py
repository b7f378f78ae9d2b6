"""What the core asks of an installed plugin. `niceeval --help` loads this, so imports are late."""

import os
from pathlib import Path

from niceeval_harbor.suite import is_task


def niceeval_collect(path: Path) -> list[object] | None:
    if not niceeval_owns_folder(path):
        return None
    from niceeval_harbor.evals import evaluation_of

    return [evaluation_of(Path(os.path.relpath(path.parent)), {})]


def niceeval_owns_folder(path: Path) -> bool:
    return path.name == "task.toml" and is_task(path.parent)

"""Finding task folders. Every command loads this module, so all else is imported late."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SIGNS_OF_A_TASK = ("instruction.md", "steps", "environment", "tests/test.sh")


def is_task(folder: Path) -> bool:
    """Other tools have a task.toml too."""
    return (folder / "task.toml").is_file() and any(
        (folder / name).exists() for name in _SIGNS_OF_A_TASK
    )


class Suite:
    def __init__(self, folder: str, options: dict[str, Any]) -> None:
        self._folder = folder
        self._options = options

    def niceeval_evals(self) -> Iterator[tuple[str, object]]:
        from niceeval_harbor.evals import evaluation_of
        from niceeval_harbor.messages import _, mistake

        top = Path(os.path.relpath(os.path.expanduser(self._folder)))
        folders = list(_tasks_under(top, set()))
        if not folders:
            raise mistake(
                top,
                _("there is no Harbor task in this folder"),
                _("give a folder of tasks, each with a task.toml, from the project's root"),
            )
        for folder in folders:
            name = top.resolve().name if folder == top else folder.relative_to(top).as_posix()
            yield name, evaluation_of(folder, self._options)


def load_tasks(
    folder: str | os.PathLike[str], *, pass_at: float | None = None, regrade: bool | None = None
) -> Suite:
    """The tasks in or below a folder. Give the result a name at the top of an eval file.

    The options go before those in a task's `[metadata.niceeval]`.
    """
    given = {"pass_at": pass_at, "regrade": regrade}
    return Suite(os.fspath(folder), {name: it for name, it in given.items() if it is not None})


def _tasks_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if not folder.is_dir() or folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if is_task(folder):
        yield folder
        return
    for child in sorted(folder.iterdir()):
        if not child.name.startswith("."):
            yield from _tasks_under(child, seen)

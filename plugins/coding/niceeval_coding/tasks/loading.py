"""`load_tasks`: SWE-bench rows, and task folders that are not under `evals/`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_coding.messages import _, mistake
from niceeval_coding.tasks.evals import evaluation_of
from niceeval_coding.tasks.layout import tasks_under
from niceeval_coding.tasks.reading import read_folder
from niceeval_coding.tasks.task import Task, task_from


@attrs.frozen
class Suite:
    """The tasks at a path, each of which is an eval. `given` fields go before their own."""

    _path: str
    _given: Mapping[str, Any]

    def niceeval_evals(self) -> Iterator[tuple[str, object]]:
        path = Path(os.path.relpath(os.path.expanduser(self._path)))
        seen: dict[str, Task] = {}
        for task in self._in_folder(path) if path.is_dir() else self._in_rows(path):
            if (first := seen.setdefault(task.instance_id, task)) is not task:
                cause = _("{other} has the same instance_id").format(other=first.where)
                raise mistake(task.where, cause, _("rename one of them, or remove it"))
            yield task.instance_id, evaluation_of(task)
        if not seen:
            fix = _("give a folder of tasks, each with a task.yaml, or a file of SWE-bench rows")
            raise mistake(path, _("there is no task here"), fix)

    def _in_folder(self, top: Path) -> Iterator[Task]:
        return (read_folder(folder, self._given) for folder in tasks_under(top))

    def _in_rows(self, file: Path) -> Iterator[Task]:
        rows = ne.load_cases(file)
        named = rows.items() if isinstance(rows, Mapping) else ((None, row) for row in rows)
        for number, (name, row) in enumerate(named, 1):
            where = _("{file}, row {number}").format(file=file, number=number)
            yield task_from({"instance_id": name, **row, **self._given}, where)


def load_tasks(
    path: str | os.PathLike[str],
    *,
    test: str | None = None,
    setup: str | None = None,
    image: str | None = None,
    repo: str | os.PathLike[str] | None = None,
) -> Suite:
    """The tasks in a file of SWE-bench rows, or in or below a folder.

    Give the result a name at the top of an eval file. The options go before each task's own
    fields. A classic row does not say how to run its tests, so it needs `test`.
    """
    given = {"eval_script": test, "setup": setup, "image": image, "repo": repo and os.fspath(repo)}
    return Suite(os.fspath(path), {name: value for name, value in given.items() if value})

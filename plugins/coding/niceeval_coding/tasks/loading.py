"""`load_tasks`: SWE-bench rows, and task folders that are not under `evals/`."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_coding.messages import _, mistake
from niceeval_coding.tasks.evals import evaluation_of, refused_evaluation
from niceeval_coding.tasks.layout import tasks_under
from niceeval_coding.tasks.reading import read_folder
from niceeval_coding.tasks.task import task_from

# An eval's name, where its task is written, and the eval.
_Member = tuple[str, str, object]


@attrs.frozen
class Suite:
    """The tasks at a path, each of which is an eval. `given` fields go before their own."""

    _path: str
    _given: Mapping[str, Any]

    def niceeval_evals(self) -> Iterator[tuple[str, object]]:
        path = Path(os.path.relpath(os.path.expanduser(self._path)))
        places: dict[str, str] = {}
        for name, where, evaluation in (
            self._in_folder(path) if path.is_dir() else self._in_rows(path)
        ):
            if (first := places.setdefault(name, where)) != where:
                cause = _("{other} has the same instance_id").format(other=first)
                raise mistake(where, cause, _("rename one of them, or remove it"))
            yield name, evaluation
        if not places:
            fix = _("give a folder of tasks, each with a task.yaml, or a file of SWE-bench rows")
            raise mistake(path, _("there is no task here"), fix)

    def _in_folder(self, top: Path) -> Iterator[_Member]:
        for task in (read_folder(folder, self._given) for folder in tasks_under(top)):
            yield task.instance_id, task.where, evaluation_of(task)

    def _in_rows(self, file: Path) -> Iterator[_Member]:
        """One unusable row of a public data set stops only a run that selects it."""
        rows = _load_rows(file)
        named = rows.items() if isinstance(rows, Mapping) else ((None, row) for row in rows)
        for number, (key, row) in enumerate(named, 1):
            where = _("{file}, row {number}").format(file=file, number=number)
            if not isinstance(row, Mapping):
                cause = _("it is not a mapping of keys to values")
                raise mistake(where, cause, _("write it as in another task"))
            fields = {"instance_id": key, **row, **self._given}
            try:
                task = task_from(fields, where)
                yield task.instance_id, where, evaluation_of(task)
            except ne.ConfigError as error:
                if not fields["instance_id"]:
                    raise
                yield str(fields["instance_id"]), where, refused_evaluation(error)


def _load_rows(file: Path) -> Any:
    try:
        return ne.load_cases(file)
    except ne.ConfigError as error:
        if re.search(r"\w=", error.fix):  # an option of `load_cases`, which nobody can give here
            error.fix = _("save the rows in UTF-8: as JSON Lines, or as CSV with one row of names")
        raise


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

"""What the core asks of an installed plugin. `niceeval --help` loads this, so imports are late."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from niceeval_coding.tasks.layout import SETTINGS, TESTS, is_task

if TYPE_CHECKING:
    import click


def niceeval_collect(path: Path) -> list[object] | None:
    if not niceeval_owns_folder(path):
        return None
    from niceeval_coding.tasks.evals import evaluation_of
    from niceeval_coding.tasks.reading import read_folder

    return [evaluation_of(read_folder(Path(os.path.relpath(path.parent)), {}))]


def niceeval_owns_folder(path: Path) -> bool:
    # The bytes of the file that is collected count in the eval's identity, so it is the tests'.
    is_the_one = path.name == TESTS or (
        path.name == SETTINGS and not path.with_name(TESTS).exists()
    )
    return is_the_one and is_task(path.parent)


def niceeval_commands() -> "list[click.Command]":
    from niceeval_coding.mining.command import mine

    return [mine]


def niceeval_init() -> "list[click.Command]":
    from niceeval_coding.ab_test import start_ab_test

    return [start_ab_test]

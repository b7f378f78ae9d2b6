"""The files of a task's folder. Every command loads this module, so it imports nothing."""

from collections.abc import Iterator
from pathlib import Path

SETTINGS = "task.yaml"
TESTS = "tests.json"
STATEMENT = "problem_statement.md"
FIX = "gold.patch"
TEST_PATCH = "test.patch"
SCRIPT = "eval.sh"
ASSETS = "test_assets"


def is_task(folder: Path) -> bool:
    """Other tools have a file of one of these names too. With two, the third is missed."""
    return sum((folder / name).is_file() for name in (SETTINGS, TESTS, STATEMENT)) >= 2


def tasks_under(folder: Path, seen: set[Path] | None = None) -> Iterator[Path]:
    seen = set() if seen is None else seen
    if not folder.is_dir() or folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if is_task(folder):
        yield folder
        return
    for child in sorted(folder.iterdir()):
        if not child.name.startswith("."):
            yield from tasks_under(child, seen)

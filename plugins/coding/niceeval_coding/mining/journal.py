"""What earlier runs of `mine` found, so that no commit is tested twice."""

import contextlib
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from niceeval_coding.messages import _, mistake

_NAME = ".mined.jsonl"


class Journal:
    """A hidden file beside the tasks, with a line for each finding under each recipe."""

    def __init__(self, file: IO[bytes], recipe: str) -> None:
        self._file, self._recipe = file, recipe
        self._own: dict[str, dict[str, Any]] = {}
        self.recipe_of_folder: dict[str, str] = {}
        file.seek(0)
        for line in file:
            # A killed run can leave half a line.
            with contextlib.suppress(ValueError, LookupError, TypeError):
                entry = json.loads(line)
                if entry["recipe"] == recipe:
                    self._own[entry["key"]] = entry["found"]
                if "folder" in entry["found"]:
                    self.recipe_of_folder[entry["found"]["folder"]] = entry["recipe"]

    def get(self, key: str) -> dict[str, Any] | None:
        return self._own.get(key)

    def add(self, key: str, found: dict[str, Any]) -> None:
        self._own[key] = found
        line = json.dumps({"recipe": self._recipe, "key": key, "found": found})
        self._file.write(f"\n{line}".encode())
        self._file.flush()


@contextlib.contextmanager
def open_journal(out: Path, recipe: str) -> Iterator[Journal]:
    """Raises `ConfigError` if the folder is another run's, or holds tasks of another recipe."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        file = (out / _NAME).open("a+b")
    except OSError as error:
        cause = _("it cannot be written: {reason}").format(reason=error.strerror)
        raise mistake(out, cause, _("give another folder with --out")) from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise mistake(out, _("another `mine` is writing here"), _("wait for it")) from None
        journal = Journal(file, recipe)
        # They would pass for tasks that were checked in the way that is asked for now.
        if any(
            it != recipe and (out / name).exists() for name, it in journal.recipe_of_folder.items()
        ):
            cause = _("it holds tasks that were mined with another command, set-up or sandbox")
            raise mistake(out, cause, _("remove it, or give another folder with --out"))
        yield journal

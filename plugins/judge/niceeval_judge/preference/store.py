"""The judge's answers, kept beside the record: one small file each, named by a digest.

Whoever asks for an answer holds a lock on its file. The system frees that when the process ends,
however it ends, so nothing is left to recover.
"""

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import trio

import niceeval_core as ne
from niceeval_core.extend import translator
from niceeval_judge.preference.prompt import GRADES
from niceeval_judge.prompts import Prompt

_ = translator(__name__).gettext
_POLL_SECONDS = 0.05


class Answer(NamedTuple):
    grade: str
    explanation: str


class Store:
    """The answers of one judge, whose `identity` is all of its settings that could change them."""

    def __init__(self, record_folder: Path, identity: str) -> None:
        self._folder, self._identity = record_folder / "preferences", identity

    def key_of(self, prompt: Prompt) -> str:
        return hashlib.sha256(json.dumps([self._identity, *prompt]).encode()).hexdigest()

    def get(self, key: str) -> Answer | None:
        """None also while it is asked for, and if its file is damaged."""
        with self._explained():
            try:
                answer = Answer(**json.loads((self._folder / key).read_bytes()))
            except (FileNotFoundError, ValueError, TypeError):
                return None
        return answer if answer.grade in GRADES and isinstance(answer.explanation, str) else None

    @contextlib.asynccontextmanager
    async def claim(self, key: str) -> AsyncIterator[Callable[[Answer], None]]:
        """Wait until nobody else is asking for this answer. Gives the function that keeps it."""

        def keep(answer: Answer) -> None:
            # No checkpoint lies between an answer's arrival and this, so Ctrl-C cannot lose it.
            with self._explained():
                file.truncate(0)
                file.write(json.dumps(answer._asdict()).encode())
                os.fsync(file.fileno())

        with self._explained():
            self._folder.mkdir(exist_ok=True)
            file = (self._folder / key).open("ab", buffering=0)
        with file:
            while not self._try_to_lock(file.fileno()):
                await trio.sleep(_POLL_SECONDS)
            yield keep

    def _try_to_lock(self, descriptor: int) -> bool:
        with self._explained(), contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = _("the judge's answers cannot be kept here: {reason}")
            raise ne.ConfigError(
                where=self._folder,
                cause=cause.format(reason=error.strerror),
                fix=_("make it a folder that you can write to, on a disk with room"),
            ) from None

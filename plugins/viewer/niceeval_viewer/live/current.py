"""The site as it is now, which is selected again only when something that it used has changed."""

import contextlib
import os
import threading
from http import HTTPStatus
from multiprocessing.connection import Connection
from typing import Self

import click

from niceeval_core import ConfigError
from niceeval_core.extend import Chosen, translator
from niceeval_viewer import assets
from niceeval_viewer.drawing import draw
from niceeval_viewer.links import Links
from niceeval_viewer.live.forking import Forker
from niceeval_viewer.live.worker import Answer, Failure, Order, Worker, work
from niceeval_viewer.site import REVISION

_ = translator(__name__).gettext


class LiveSite:
    """The site of the record and the project as they are now. Any thread may read it.

    Make it before any thread is started. No code of the project ever runs in this process.
    """

    def __init__(self, chosen: Chosen, report_name: str | None) -> None:
        self._chosen = chosen
        self._report_name = report_name
        self._folder = os.getcwd()
        self._forker = Forker(self._work)
        self._asking = threading.Lock()
        self._choosing = threading.Lock()
        self._worker = Worker(self._forker.start())
        self._number = 0
        self._record_revision = self._read_record_revision()
        self._theme = assets.theme({})

    def __enter__(self) -> Self:
        """Make the first selection. If that fails, so does the command."""
        try:
            self._select()
            if (failure := self._worker.failure) and not self._worker.is_outdated():
                if not failure.is_told:
                    click.echo(failure.details, err=True)
                raise click.exceptions.Exit(1)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.close()
        self._forker.close()

    def read(self, path: str, *, is_reload: bool = False) -> Answer:
        """The file at a path. Only a page selects again, so that its data matches it."""
        if path == REVISION:
            return Answer(HTTPStatus.OK, self._next_revision().encode())
        if path == assets.THEME:
            return Answer(HTTPStatus.OK, self._theme)
        if path in assets.files():
            return Answer(HTTPStatus.OK, assets.files()[path].read_bytes())
        with self._asking:
            if path.endswith(".html"):
                # What a program or a service would answer today can be known only by asking.
                is_in_doubt = self._worker.has_asked_outside or self._worker.failure is not None
                if (is_reload and is_in_doubt) or self._next_revision() != self._revision:
                    self._replace_worker()
                    self._select()
            outcome = self._worker.ask(path)
            return self._problem(outcome) if isinstance(outcome, Failure) else outcome

    @property
    def _revision(self) -> str:
        """The revision of the present selection.

        The first is that of an export, so that the two are the same bytes.
        """
        return f"{self._record_revision}.{self._number}" if self._number else self._record_revision

    def _next_revision(self) -> str:
        """The revision that a page would have now. Open pages ask often, so it selects nothing."""
        record_revision = self._read_record_revision()
        with self._choosing:
            if record_revision == self._record_revision and not self._worker.is_outdated():
                return self._revision
            return f"{record_revision}.{self._number + 1}"

    def _work(self, connection: Connection) -> None:
        """What each worker's process runs."""
        self._enter_folder()
        work(self._chosen, self._report_name, connection)

    def _enter_folder(self) -> None:
        """A process stays in its folder even if that is moved away and another takes its name."""
        with contextlib.suppress(OSError):
            os.chdir(self._folder)

    def _read_record_revision(self) -> str:
        self._enter_folder()
        try:
            return self._chosen.revision()
        except (ConfigError, OSError):
            return "unreadable"  # The worker meets the same error, and words it.

    def _replace_worker(self) -> None:
        # Asked first: a result that arrives in between then causes one more update, not one fewer.
        record_revision = self._read_record_revision()
        with self._choosing:
            self._worker.close()
            self._worker = Worker(self._forker.start())
            self._record_revision = record_revision
            self._number += 1

    def _select(self) -> None:
        self._worker.ask(Order(self._revision, is_first=self._number == 0))
        if isinstance(theme := self._worker.ask(assets.THEME), Answer):
            self._theme = theme.body

    def _problem(self, failure: Failure) -> Answer:
        page = draw(
            "pages/problem.html",
            title=_("The results could not be read"),
            details=failure.details,
            links=Links("/", set()),
            tabs={},
            revision=self._revision,
        )
        return Answer(HTTPStatus.INTERNAL_SERVER_ERROR, page)

"""The process that makes one selection and draws its pages, and the server's handle on it.

Each selection gets a new process, so no module, cache or variable of an earlier one is left in it.
"""

import contextlib
import gc
import threading
import traceback
from http import HTTPStatus
from multiprocessing.connection import Connection
from typing import NamedTuple

from niceeval_core import ConfigError
from niceeval_core.extend import Chosen, translator
from niceeval_viewer.live.watching import Sighting, Use, Watcher
from niceeval_viewer.site import NoSuchPageError, Site

_ = translator(__name__).gettext

_LOOK_SECONDS = 2.0
_IDLE_SECONDS = 1.0


class Order(NamedTuple):
    """The first message to a worker. Each later one is the path of a page."""

    revision: str
    is_first: bool


class Answer(NamedTuple):
    status: HTTPStatus
    body: bytes = b""


class Failure(NamedTuple):
    """Why there is no site at all. `is_told`: the worker has printed it."""

    details: str
    is_told: bool = False


class Reply(NamedTuple):
    outcome: Answer | Failure
    has_asked_outside: bool


def work(chosen: Chosen, report_name: str | None, connection: Connection) -> None:
    """The worker's side: select, and then answer until the server hangs up."""
    sending = threading.RLock()  # The project's own threads use files too.

    def send(message: Sighting | Reply) -> None:
        with sending, contextlib.suppress(OSError):
            connection.send(message)

    def reply(outcome: Answer | Failure) -> None:
        watcher.settle()
        send(Reply(outcome, watcher.has_asked_outside))

    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        # On a large record the collector would take a quarter of the time, walking what must stay.
        gc.disable()
        order: Order = connection.recv()
        watcher = Watcher(send)
        try:
            report = chosen.report(report_name)
            site = Site(stack.enter_context(chosen.open()), report, order.revision)
        except ConfigError as error:
            reply(Failure(str(error), is_told=order.is_first))
            if order.is_first:
                raise  # For the command line to print, since only this process knows the secrets.
            return
        reply(Answer(HTTPStatus.OK))
        gc.freeze()
        while True:
            reply(_answer(site, connection.recv()))
            if not connection.poll(_IDLE_SECONDS):
                gc.collect()


def _answer(site: Site, path: str) -> Answer:
    try:
        return Answer(HTTPStatus.OK, site.read(path))
    except NoSuchPageError:
        return Answer(HTTPStatus.NOT_FOUND, site.problem(_("There is no such page"), ""))
    except ConfigError as error:
        details = str(error)
    except Exception:
        traceback.print_exc()
        details = _("niceeval itself crashed. The terminal of `niceeval view` has the details.")
    page = site.problem(_("This page could not be built"), details)
    return Answer(HTTPStatus.INTERNAL_SERVER_ERROR, page)


class Worker:
    """The server's side. One thread at a time may ask, and any may call `is_outdated`."""

    def __init__(self, connection: Connection) -> None:
        self.failure: Failure | None = None
        self.has_asked_outside = False
        self._connection = connection
        self._sightings: dict[Use, Sighting] = {}
        self._is_outdated = False

    def is_outdated(self) -> bool:
        """Whether anything that it has used has changed since."""
        if any(each.is_outdated() for each in self._sightings.copy().values()):
            self._is_outdated = True
        return self._is_outdated

    def ask(self, message: Order | str) -> Answer | Failure:
        if self.failure:
            return self.failure
        try:
            self._connection.send(message)
            outcome = self._receive()
        except (EOFError, OSError):
            outcome = Failure(
                _("The process that loads the project ended. `niceeval show` may say why.")
            )
        if isinstance(outcome, Failure):
            self.failure = outcome
            self.close()
        return outcome

    def close(self) -> None:
        self._connection.close()

    def _receive(self) -> Answer | Failure:
        while True:
            # Code that never returns would otherwise hold up every page, even once it is mended.
            while not self._connection.poll(_LOOK_SECONDS):
                if self._has_edited_code():
                    self._is_outdated = True
                    return Failure(_("The project changed while it was being read."))
            message: Sighting | Reply = self._connection.recv()
            if isinstance(message, Reply):
                self.has_asked_outside = message.has_asked_outside
                return message.outcome
            self._sightings[message.use] = message

    def _has_edited_code(self) -> bool:
        code = (each for use, each in self._sightings.items() if use.path.endswith(".py"))
        return any(each.is_outdated() for each in code)

"""Ctrl-C and SIGTERM: the first cancels, the second hurries the clean-up, the third leaves."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

import trio

INTERRUPTED = 130
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def on_signals(cancel: Callable[[], None], hurry: Callable[[], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    token = trio.lowlevel.current_trio_token()
    responses, pid = [cancel, hurry], os.getpid()

    # Not trio's signal receiver, which is deaf while an eval blocks the loop.
    def handle(number: int, _frame: object) -> None:
        if os.getpid() != pid:  # a child that an agent forked, and that must stay killable
            signal.signal(number, before[signal.Signals(number)])
            signal.raise_signal(number)
            return
        if not responses:
            os._exit(INTERRUPTED)
        token.run_sync_soon(responses.pop(0))

    # Under nohup, a hang-up is meant to be ignored.
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    handled = _SIGNALS[:2] if under_nohup else _SIGNALS
    before = {number: signal.signal(number, handle) for number in handled}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

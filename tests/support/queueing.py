"""Whether a provider's wait counts against an attempt's time."""

import trio

from niceeval_core.running.context.timeline import Stopwatch
from niceeval_core.usercode.waiting import pause_clock


async def waits_untimed(function, *args):
    """For a call that queues for ever: whether it outlasts a time limit shorter than its wait."""
    stopwatch = Stopwatch(0.2)
    token = pause_clock.set(stopwatch.paused)
    try:
        with trio.move_on_after(0.4) as patience, stopwatch.scope:
            await function(*args)
    finally:
        pause_clock.reset(token)
    return patience.cancelled_caught and not stopwatch.scope.cancel_called

"""Reading a byte stream line by line."""

from collections.abc import AsyncIterator

import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import TurnFailedError

LONGEST_LINE_BYTES = 64 * 2**20


def read_lines(stream: trio.abc.ReceiveStream) -> AsyncIterator[bytes]:
    """The lines of a stream, without their `\\n`. Nothing else ends a line but the stream's end.

    Cancelling a read loses nothing, and the loop may be left and entered again.

    Raises:
        TurnFailedError: One line is longer than 64 MiB.
    """
    return _Lines(stream)


# Not a generator: a cancelled read would end one, and trio warns about one that is left unfinished.
class _Lines(AsyncIterator[bytes]):
    def __init__(self, stream: trio.abc.ReceiveStream) -> None:
        self._stream = stream
        self._buffer = bytearray()
        self._searched = 0

    async def __anext__(self) -> bytes:
        while (end := self._buffer.find(b"\n", self._searched)) < 0:
            end = self._searched = len(self._buffer)
            if end > LONGEST_LINE_BYTES:
                break
            chunk = await self._stream.receive_some()
            if not chunk:
                if not self._buffer:
                    raise StopAsyncIteration
                break
            self._buffer += chunk
        if end > LONGEST_LINE_BYTES:
            raise TurnFailedError(_("one line of output is longer than the limit of 64 MiB"))
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        self._searched = 0
        return line

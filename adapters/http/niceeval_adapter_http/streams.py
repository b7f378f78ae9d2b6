"""From the bytes of a response to the data of its events."""

import re

from niceeval_adapter_http.failures import malformed, reported

LARGEST_BYTES = 64 * 2**20
# On bytes, since the line splitters for text also split at U+2028 and U+0085.
_LINE_END = re.compile(rb"\r\n|\r|\n")


class Events:
    """Server-sent events. A line of bare JSON is an event too, as in JSON Lines."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._is_error = False
        self._after_return = False

    def lines(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes."""
        if not chunk:
            return []
        is_rest_of_line_end = self._after_return and chunk.startswith(b"\n")
        self._after_return = chunk.endswith(b"\r")
        *whole, rest = _LINE_END.split(chunk[is_rest_of_line_end:])
        if whole:
            whole[0] = bytes(self._line + whole[0])
            self._line.clear()
        self._line += rest
        self._check_size()
        return whole

    def last_lines(self) -> list[bytes]:
        """An unfinished event is not dropped, because it may be what is left of an error."""
        return [bytes(self._line), b""]

    def data(self, line: bytes) -> str | None:
        """The data of the event that this line completes, if it does."""
        line = line.removeprefix(b"\xef\xbb\xbf")
        if line.startswith(b"{"):
            return line.decode(errors="replace")
        name, _, value = line.partition(b":")
        self._is_error |= name == b"error" or (name == b"event" and value.strip() == b"error")
        if name in (b"data", b"error"):
            self._data.append(value.removeprefix(b" "))
            self._size += len(line)
            self._check_size()
        if line:
            return None
        text = b"\n".join(self._data).decode(errors="replace")
        if self._is_error:
            raise reported(text)
        self._data, self._size = [], 0
        return text or None

    def _check_size(self) -> None:
        if self._size + len(self._line) > LARGEST_BYTES:
            raise malformed("one event is over the limit of 64 MiB")

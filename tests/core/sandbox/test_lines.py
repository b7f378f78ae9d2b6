import pytest
import trio
import trio.testing
from hypothesis import given, strategies as st

from niceeval_core.model.errors import TurnFailedError
from niceeval_core.sandbox.commands import read_lines


class Chunks:
    def __init__(self, chunks):
        self._chunks = iter(chunks)

    async def receive_some(self):
        return next(self._chunks, b"")


async def lines_of(chunks):
    return [line async for line in read_lines(Chunks(chunks))]


@given(st.lists(st.text("a\n\r\u2028", min_size=1).map(str.encode)))
def test_only_a_newline_ends_a_line_however_the_stream_is_cut(chunks):
    *whole, rest = b"".join(chunks).split(b"\n")
    assert trio.run(lines_of, chunks) == whole + ([rest] if rest else [])


async def test_a_line_may_have_64_mib_and_no_more():
    chunks = [b"x" * 2**12] * 2**14
    assert [len(line) for line in await lines_of([*chunks, b"\n"])] == [64 * 2**20]
    with pytest.raises(TurnFailedError, match="64 MiB"):
        await lines_of([*chunks, b"x\n"])


async def test_a_cancelled_read_loses_nothing(autojump_clock):
    send, receive = trio.testing.memory_stream_one_way_pair()
    lines = read_lines(receive)
    await send.send_all(b"half")
    with trio.move_on_after(1):
        await anext(lines)
    await send.send_all(b" a line\n")
    assert await anext(lines) == b"half a line"

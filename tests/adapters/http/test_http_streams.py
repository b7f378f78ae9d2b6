"""Server-sent events as servers really send them."""

import httpx
import pytest
import trio

from niceeval_adapter_http import streams
from niceeval_adapter_http.failures import HttpError


async def events_of(*chunks):
    """The server holds the connection open after its last chunk."""
    taken = []

    async def body():
        for chunk in chunks:
            yield chunk
        await trio.sleep_forever()

    async def take(data):
        taken.append(data)
        return data == "[DONE]"

    with trio.fail_after(60):
        await streams.read_events(httpx.Response(200, content=body()), take)
    return taken


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
async def test_any_line_end_works_wherever_the_stream_is_cut(end, autojump_clock):
    whole = end.join([b"data: a", b"data: b", b"", b"data: [DONE]", b"", b""])
    for cut in range(1, len(whole)):
        assert await events_of(whole[:cut], whole[cut:]) == ["a\nb", "[DONE]"]


async def test_an_error_field_is_an_error_whatever_the_event_is_called(autojump_clock):
    with pytest.raises(HttpError, match="boom"):
        await events_of(b"error: boom\nevent: message\n\n")


@pytest.mark.parametrize("small", [b": still here\n\n", b'{"a": 1}\n'])
async def test_the_limit_is_on_one_event_and_not_on_many(small, monkeypatch, autojump_clock):
    monkeypatch.setattr(streams, "LARGEST_BYTES", 100)

    assert (await events_of(small * 50, b"data: [DONE]\n\n"))[-1] == "[DONE]"
    with pytest.raises(HttpError, match="over the limit"):
        await events_of(b"data: a\n" * 50)

"""The writes to stdout and stderr that have not returned, by which a stall is noticed."""

from collections.abc import Callable

writes_under_way: set[object] = set()


def write_or_drop(write: Callable[..., object], *text: str) -> None:
    """What cannot be written is dropped, so that nothing fails only because it printed."""
    writes_under_way.add(token := object())
    try:
        write(*text)
    except OSError:
        pass
    finally:
        writes_under_way.discard(token)

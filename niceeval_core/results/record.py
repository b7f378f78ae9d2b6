"""Where `api.py` still looks for `open_record`."""

from niceeval_core.results.selection import open_record

__all__ = ["open_record"]

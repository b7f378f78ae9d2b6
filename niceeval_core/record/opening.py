"""Opening a folder of results, whatever kind it is."""

from pathlib import Path

from niceeval_core.record.reader import Reader


def open_reader(folder: Path) -> Reader:
    return Reader(folder)

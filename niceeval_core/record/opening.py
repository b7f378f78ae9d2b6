"""Opening a folder of results, whatever kind it is."""

from pathlib import Path

from niceeval_core.record.database import FILE_NAME
from niceeval_core.record.reader import Reader


def open_reader(folder: Path) -> Reader:
    """A record, or else exported trees. A folder that is not there reads as an empty record."""
    if (folder / FILE_NAME).exists() or not folder.is_dir():
        return Reader(folder)
    from niceeval_core.record.tree.reader import TreeReader

    return TreeReader(folder)

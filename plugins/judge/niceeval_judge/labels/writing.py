"""Writing rows to a file of labels. What the file already holds is never changed."""

import codecs
import csv
import io
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import niceeval_core as ne
from niceeval_core.extend import printable, translator
from niceeval_judge.labels.cells import COLUMNS, as_cell, fits, texts_of
from niceeval_judge.labels.judged import Judged
from niceeval_judge.labels.reading import Cells, read_cells

_ = translator(__name__).gettext


def has_rows(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def folder_for_long_texts(path: Path) -> Path:
    return path.with_name(f"{path.stem}-texts")


def add_rows(path: Path, rows: Sequence[Judged]) -> int:
    """Write the rows after any that the file has. Returns how many texts needed a file each.

    Raises:
        ConfigError: The file cannot be written or added to. It is then as it was.
    """
    folder = folder_for_long_texts(path)
    long_texts: dict[Path, str] = {}
    table = []
    for judged in rows:
        cells = {}
        for column, text in texts_of(judged).items():
            cells[column] = as_cell(text)
            if not fits(cells[column]):
                name = f"{judged.id}-{column}.txt"
                long_texts[folder / name] = printable(text)
                # It is read back with the file, so it is never translated.
                pointer = "[Too long for a cell. Read all {count:,} characters in {file}]"
                cells[column] = pointer.format(count=len(text), file=f"{folder.name}/{name}")
        table.append(cells)
    try:
        before = read_cells(path) if has_rows(path) else []
        data = _extended(path, before, table) if before else _fresh(table)
        path.parent.mkdir(parents=True, exist_ok=True)
        for file, text in long_texts.items():
            folder.mkdir(exist_ok=True)
            file.write_text(text, encoding="utf-8-sig")
        _replace(path, data, before, [cells["id"] for cells in table])
    except OSError as error:
        raise ne.ConfigError(
            where=path,
            cause=_("it cannot be written: {reason}").format(reason=error.strerror or error),
            fix=_("check the path, its permissions and the free space"),
            code="labels-unwritable",
        ) from None
    return len(long_texts)


def _fresh(table: Sequence[Cells]) -> bytes:
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
    header = codecs.BOM_UTF8 + ",".join(COLUMNS).encode() + b"\r\n"
    return header + _lines(table, COLUMNS, ",")


def _extended(path: Path, before: Sequence[Cells], table: Sequence[Cells]) -> bytes:
    """The file's own bytes, and then the rows in its order of columns and with its separator."""
    data = path.read_bytes()
    try:
        text = data.decode()
    except UnicodeDecodeError:
        cause = _("rows can be added only to a file in UTF-8")
        raise _refusal(path, cause, _("save it as CSV UTF-8")) from None
    for column in COLUMNS:
        if column not in before[0] and any(cells.get(column) for cells in table):
            cause = _("new rows need the column {name!r}").format(name=column)
            raise _refusal(path, cause, _("put it back, even empty"))
    names = list(before[0])
    header = re.search(rf'{re.escape(names[0])}"? *([,;\t|]) *"?{re.escape(names[1])}', text)
    start = data if data.startswith(codecs.BOM_UTF8) else codecs.BOM_UTF8 + data
    gap = b"" if data.endswith((b"\n", b"\r")) else b"\r\n"
    return start + gap + _lines(table, names, header[1] if header else ",")


def _lines(table: Sequence[Cells], columns: Sequence[str], separator: str) -> bytes:
    text = io.StringIO()
    # Every cell is quoted, since a spreadsheet may split at tabs and semicolons as well.
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerows([cells.get(name.casefold(), "") for name in columns] for cells in table)
    return text.getvalue().encode()


def _replace(path: Path, data: bytes, before: Sequence[Cells], ids: Sequence[str]) -> None:
    """All at once, and only if the result reads back as the old rows and then the new."""
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".labels-") as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(data)
        if before:
            try:
                after = list(read_cells(draft))
            except ne.ConfigError:
                after = []
            old, new = after[: len(before)], after[len(before) :]
            if old != list(before) or [cells["id"] for cells in new] != list(ids):
                cause = _("new rows would not line up with those that it has")
                raise _refusal(path, cause, _("delete the columns that have no name"))
            shutil.copymode(target, draft)
        os.replace(draft, target)


def _refusal(path: Path, cause: str, fix: str) -> ne.ConfigError:
    fix = _("{fix}, or name a new file; this one was not changed").format(fix=fix)
    return ne.ConfigError(where=path, cause=cause, fix=fix, code="labels-unwritable")

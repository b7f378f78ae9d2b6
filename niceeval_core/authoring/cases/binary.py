"""Case files that are not text: gzip, Excel workbooks and Parquet. Each is given as its bytes."""

import datetime
import io
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from niceeval_core.authoring.cases.rows import MAX_BYTES, Row, make_row, repeated_key, too_large
from niceeval_core.authoring.cases.tables import SAMPLE_ROWS, Record, Table, count_titles
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError


@contextmanager
def _reading(where: str, kind: str, package: str) -> Iterator[None]:
    """The libraries raise errors of many types for a damaged file."""
    try:
        yield
    except ConfigError:
        raise
    except ImportError as error:
        cause = _("reading {kind} needs {package}: {error}")
        cause = cause.format(kind=kind, package=package, error=error)
        fix = _("run `pip install {package}`, or export the file as .csv").format(package=package)
        raise ConfigError(where=where, cause=cause, fix=fix) from None
    except Exception as error:
        cause = _("the file cannot be read as {kind}: {error}").format(kind=kind, error=error)
        fix = _("get a whole copy, correct its extension, or export it as .csv")
        raise ConfigError(where=where, cause=cause, fix=fix) from None


def gunzip(data: bytes, where: str) -> bytes:
    import gzip

    with _reading(where, "gzip", "zlib"), gzip.open(io.BytesIO(data)) as file:
        # The first pass keeps nothing, so a file past the limit is refused in little memory.
        while file.read(256 * 1024):
            if file.tell() > MAX_BYTES:
                raise too_large(where)
        file.seek(0)
        return file.read()


def read_workbook(data: bytes, table: Table, sheet: str | None) -> list[Row]:
    """The rows of a sheet, read as its export to CSV would be: every cell is text."""
    # openpyxl warns of each feature that it would lose on saving.
    with _reading(table.where, "Excel", "openpyxl"), warnings.catch_warnings(action="ignore"):
        records = _sheet_records(data, table.where, sheet)
    if table.header_line is None:
        return table.rows(iter(records[count_titles(records[:SAMPLE_ROWS]) :]))
    return table.rows(record for record in records if record[0] >= table.header_line)


def _sheet_records(data: bytes, where: str, name: str | None) -> list[Record]:
    import zipfile

    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise too_large(where)
    # A program that cannot calculate saves 0 for each formula, and asks Excel to do it.
    is_calculated = b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml")
    sheet = _chosen_sheet(openpyxl.load_workbook(io.BytesIO(data), data_only=True), name, where)
    # Only a second reading tells a formula that has no saved value from an empty cell.
    as_typed: Any = openpyxl.load_workbook(io.BytesIO(data), read_only=True)[sheet.title]
    as_typed.reset_dimensions()
    grid: dict[int, dict[int, str]] = defaultdict(dict)
    for typed in (cell for row in as_typed.rows for cell in row if cell.value is not None):
        cell = sheet[typed.coordinate]
        is_unsaved = cell.value is None or (cell.value == 0 and not is_calculated)
        if cell.data_type == "e" or (
            typed.data_type == "f" and cell.data_type == "n" and is_unsaved
        ):
            cause = _("the cell {cell} holds an error, or a formula with no saved value")
            fix = _("open the workbook in a spreadsheet program, correct any error, and save it")
            raise ConfigError(where=where, cause=cause.format(cell=cell.coordinate), fix=fix)
        grid[cell.row][cell.column] = _cell_text(cell.value, cell.number_format)
    for merged in sheet.merged_cells.ranges:
        for line in grid.keys() & range(merged.min_row, merged.max_row + 1):
            grid[line][merged.min_col] = grid.get(merged.min_row, {}).get(merged.min_col, "")
    columns = range(1, max(map(max, grid.values()), default=0) + 1)
    rows = ((line, [cells.get(at, "") for at in columns]) for line, cells in grid.items())
    return [(line, cells) for line, cells in rows if any(map(str.strip, cells))]


def _chosen_sheet(book: Any, name: str | None, where: str) -> Any:
    filled = [each for each in book.worksheets if any(any(row) for row in each.values)]
    matching = [each for each in filled or book.worksheets if name in (None, each.title)]
    if len(matching) == 1 or (matching and not filled):
        return matching[0]
    cause = _("no sheet with cells is named {name!r}") if name else _("there are several sheets")
    options = " / ".join(f"sheet={each.title!r}" for each in filled)
    fix = _("say which: {0}").format(options)
    raise ConfigError(where=where, cause=cause.format(name=name), fix=fix)


def _cell_text(value: object, number_format: str) -> str:
    """A cell as text. A number is not rounded, but keeps its percent sign and leading zeros."""
    match value:
        case None:
            return ""
        case str():
            return re.sub(r"(?:_x000D_|\r)\n?", "\n", value)  # How Excel stores a carriage return.
        case bool():
            return str(value).upper()
        case int() | float() if number_format.endswith("%"):
            return f"{value * 100:.15g}%"
        case int():
            return str(value).zfill(len(number_format) if re.fullmatch("0+", number_format) else 0)
        case float():
            return f"{value:.15g}"  # Excel's precision: 0.1 + 0.2 is 0.3.
        case datetime.datetime() if value.time() == datetime.time() and "h" not in number_format:
            return str(value.date())
    return str(value)


def read_parquet(data: bytes, where: str, columns: Sequence[str] | None) -> list[Row]:
    with _reading(where, "Parquet", "pyarrow"):
        from pyarrow import parquet  # type: ignore[import-untyped, unused-ignore]

        file = parquet.ParquetFile(io.BytesIO(data))
        names = file.schema_arrow.names
        for name in columns or names:
            if name not in names:
                cause = _("there is no column {name!r}").format(name=name)
                fix = _("use one of: {names}").format(names=", ".join(names))
                raise ConfigError(where=where, cause=cause, fix=fix)
            if names.count(name) > 1:
                raise repeated_key(where, name)
        # The file's own sizes count a repeated value once, so they cannot be asked.
        batches, size = [], 0
        for batch in file.iter_batches(batch_size=256, columns=columns, use_threads=False):
            if (size := size + batch.nbytes) > MAX_BYTES:
                raise too_large(where)
            batches.append(batch)
        rows = (row for batch in batches for row in batch.to_pylist())
        return [make_row(_as_json(row, f"{where}:{n}", ""), where) for n, row in enumerate(rows, 1)]


def _as_json(value: object, where: str, column: str) -> Any:
    """Dates, times and decimals become text."""
    match value:
        case dict():
            return {key: _as_json(item, where, column or key) for key, item in value.items()}
        case list() | tuple():
            return [_as_json(item, where, column) for item in value]
        case None | str() | int():
            return value
        case float() if math.isfinite(value):
            return value
        case bytes() | float():
            cause = _("the column {name!r} holds bytes, NaN or infinity").format(name=column)
            fix = _("store text or null there, or choose the others with columns=[...]")
            raise ConfigError(where=where, cause=cause, fix=fix)
    return str(value)

"""CSV and TSV. The separator and the header are found from the first rows."""

import csv
import itertools
import re
from collections.abc import Iterator

import attrs

from niceeval_core.authoring.cases.rows import MAX_BYTES, Row, make_row
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

_SAMPLE_ROWS = 50
_LINE = re.compile(r".*\n|.+")
_DECLARED = re.compile(r'"?sep=([^\n])"?[,;\t ]*\n', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9]+(?:[.,][0-9]+)?")
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|[合总]计[:：]?", re.IGNORECASE)
_UNIT = re.compile(r"[-–—/%°µμ$€£¥]\w{0,2}|\(\S{1,12}\)|\[\S{1,12}\]|[^\W\d_]{1,4}(?:/\w{1,3})?")
_NAME = re.compile(r"#? ?[^\W\d][\w ./()%#-]{0,60}")

Record = tuple[int, list[str]]
"""The line that a row starts on, and its cells."""


@attrs.frozen
class _Layout:
    """One way to read the file. `fit` is the share of sampled rows as wide as the header."""

    delimiter: str
    header_line: int
    fit: float


@attrs.define
class Table:
    text: str
    where: str
    quoted: bool

    def rows(self, delimiter: str | None, header_line: int | None, *, tabs: bool) -> list[Row]:
        if declared := _DECLARED.match(self.text):
            self.text = self.text[declared.end() - 1 :]
            delimiter = delimiter or declared[1]
        self._check_options(delimiter, header_line)
        # The limit is the whole process's, and by default refuses a cell of over 128 KiB.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        layout = self._layout(delimiter, header_line, tabs)
        if header_line is None:
            self._check_header(layout)
        if self._is_padded(layout):
            self.text = self._unpadded(layout.delimiter)
        records = self._records(layout.delimiter, layout.header_line)
        if (header := next(records, None)) is None:
            return []
        rows = self._body(header, records)
        if header_line is None and _starts_with_units(rows):
            raise self._error(
                self._sample(layout.delimiter, layout.header_line)[1][0],
                _("this row looks like the columns' units, not a case"),
                _("remove it; if it is a case, pass header_line={0}").format(header[0]),
            )
        return rows

    def _error(self, line: int, cause: str, fix: str) -> ConfigError:
        return ConfigError(where=f"{self.where}:{line}", cause=cause, fix=fix)

    def _check_options(self, delimiter: object, header_line: object) -> None:
        if delimiter is not None and not re.fullmatch(r'[^"\r\n]', str(delimiter)):
            cause = _("{text!r} cannot be the separator").format(text=delimiter)
            raise ConfigError(where=self.where, cause=cause, fix=_("give one character"))
        if header_line is not None and (type(header_line) is not int or header_line < 1):
            cause = _("header_line cannot be {value!r}").format(value=header_line)
            raise ConfigError(where=self.where, cause=cause, fix=_("count lines from 1"))

    def _lines(self, first: int) -> Iterator[str]:
        return itertools.islice(map(re.Match.group, _LINE.finditer(self.text)), first - 1, None)

    def _records(self, delimiter: str, first: int, *, strict: bool = True) -> Iterator[Record]:
        """The rows that are not empty, from line `first` on."""
        reader = csv.reader(
            self._lines(first),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            strict=strict,
        )
        line = first
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = first + reader.line_num
        except csv.Error:
            raise self._error(
                line,
                _("a quote in this row is not closed, or text follows the closing one"),
                _('close it, and write a quote inside quotes as ""; or pass quoted=False'),
            ) from None

    def _layout(self, delimiter: str | None, header_line: int | None, tabs: bool) -> _Layout:
        usual = delimiter or ("\t" if tabs else ",")
        others = [] if delimiter else [other for other in ",;\t|" if other != usual]
        found = [layout for each in (usual, *others) if (layout := self._try(each, header_line))]
        if not found:
            lines = (line for line, cells in self._sample(usual, 1) if cells[0][:2] != "# ")
            return _Layout(usual, header_line or next(lines, 1), 1.0)
        best = max(found, key=lambda layout: (layout.fit, -layout.header_line))
        rivals = [it.delimiter for it in found if (it.fit, it.header_line) == (1, best.header_line)]
        if len(rivals) > 1 and not (tabs and "\t" in rivals):
            raise self._error(
                best.header_line,
                _("the separator could be {0!r} or {1!r}").format(*rivals),
                _("say which, as in delimiter={0!r}").format(*rivals),
            )
        return best

    def _sample(self, delimiter: str, first: int) -> list[Record]:
        return list(itertools.islice(self._records(delimiter, first, strict=False), _SAMPLE_ROWS))

    def _try(self, delimiter: str, header_line: int | None) -> _Layout | None:
        """None if this separator gives no table of two columns or more."""
        sample = self._sample(delimiter, header_line or 1)
        titles = 0 if header_line else _count_titles(sample)
        if not sample or len(sample[titles][1]) < 2:
            return None
        (line, header), *body = sample[titles:]
        fitting = sum(len(cells) == len(header) for _line, cells in body)
        fit = fitting / len(body) if body else 1.0
        return None if titles and fit < 0.5 else _Layout(delimiter, line, fit)

    def _check_header(self, layout: _Layout) -> None:
        sample = self._sample(layout.delimiter, layout.header_line)
        if sample and _NUMBER.fullmatch(sample[0][1][0].strip()):
            raise self._error(
                sample[0][0],
                _("this looks like a row of values, not a header"),
                _("add a row of column names above it, or pass header_line= to say where it is"),
            )
        if len(sample) < 3:
            return
        # A title as wide as the table gives itself away only as prose above a blank line.
        (first, title), (second, names), (third, _cells) = sample[:3]
        prose = " " in title[0].strip() if len(title) == 1 else _has_spaces(title)
        plain = not _has_spaces(names) and all(map(_NAME.fullmatch, names))
        if prose and plain and second - first > 1 == third - second:
            raise self._error(
                first,
                _("this line could be a title or the header"),
                _("pass header_line={0} or header_line={1}").format(first, second),
            )

    def _is_padded(self, layout: _Layout) -> bool:
        """Whether spaces are the writer's layout: "id, prompt". In just some rows they are text."""
        rows = [cells for _line, cells in self._sample(layout.delimiter, layout.header_line)]
        if not rows or not _has_spaces(rows[0]):
            return False
        return all(_has_spaces(cells) for cells in rows if any(cells[1:]))

    def _unpadded(self, delimiter: str) -> str:
        mark = re.escape(delimiter)
        quoted = r'"(?:[^"]++|"")*+"|' if self.quoted else ""
        cell = rf"(?m)(?:^|(?<={mark})) *+({quoted}(?: *+[^ \n{mark}]++)*+) *+"
        return re.sub(cell, r"\1", self.text)

    def _body(self, header: Record, records: Iterator[Record]) -> list[Row]:
        names = self._names(header)
        used = max(index for index, name in enumerate(names, 1) if name)
        unnamed = [index for index, name in enumerate(names[:used]) if not name]
        rows: list[Row] = []
        width = 0
        for line, cells in records:
            # Empty cells may end every row. In one row alone, they betray an unquoted separator.
            if len(cells) != width:
                if width or len(cells) < used:
                    raise self._ragged(line, len(cells), width or used, header[0])
                width = len(cells)
            if cells == header[1] and used > 1:  # Files were joined, each with its header.
                continue
            row = make_row(zip(names, cells, strict=False), self.where)
            if unnamed or width > used:
                self._check_unnamed(line, cells, [*unnamed, *range(used, width)], len(rows))
                row.pop("", None)
            rows.append(row)
        if len(rows) > 1 and _is_total(rows[-1]):
            raise self._error(
                line,
                _("the last row looks like a spreadsheet's total, not a case"),
                _("remove it; if it is a case, move it up"),
            )
        return rows

    def _names(self, header: Record) -> list[str]:
        line, cells = header
        names = [cell.replace("\u200b", "").strip() for cell in cells]
        seen = set()
        for name in filter(None, names):
            if name.casefold() in seen:
                cause = _("two columns are named {name!r:.60}").format(name=name)
                raise self._error(line, cause, _("remove or rename one of them"))
            seen.add(name.casefold())
        if not seen:
            raise self._error(line, _("the header is empty"), _("name the columns"))
        return names

    def _check_unnamed(self, line: int, cells: list[str], columns: list[int], row: int) -> None:
        for column in columns:
            value = cells[column].strip()
            # pandas and R number the rows in a first column that has no name.
            if value and not (column == 0 and value in (str(row), str(row + 1))):
                cause = _("column {number} has no name in the header, but holds {value!r:.60}")
                raise self._error(
                    line,
                    cause.format(number=column + 1, value=value),
                    _("name the column, quote the cell before it, or pass header_line="),
                )

    def _ragged(self, line: int, cells: int, expected: int, header_line: int) -> ConfigError:
        cause = _("this row has {cells} cell(s), but the table from line {header} has {expected}")
        return self._error(
            line,
            cause.format(cells=cells, header=header_line, expected=expected),
            _(
                "give each row a cell for each column, and quote a cell that holds the separator or"
                " a line break; if the table is misread, pass delimiter= or header_line="
            ),
        )


def _count_titles(sample: list[Record]) -> int:
    """How many rows stand above the header: titles, comments, or notes before a blank line."""
    for index, (line, cells) in enumerate(sample[:-1]):
        filled = _filled(cells)
        if len(filled) < 2 or not all(map(_NAME.fullmatch, filled)):
            continue
        if index == 0 and not _is_note(sample[0], sample[1]):
            return 0
        above = [cells for _line, cells in sample[:index]]
        after_blank = index > 0 and line > sample[index - 1][0] + 1
        if index > 0 and _are_titles(above, cells, after_blank):
            return index
    return 0


def _filled(cells: list[str]) -> list[str]:
    return list(filter(None, map(str.strip, cells)))


def _has_spaces(cells: list[str]) -> bool:
    """Whether there is a space beside a separator."""
    return any(" " in (left[-1:], right[:1]) for left, right in itertools.pairwise(cells))


def _is_total(row: Row) -> bool:
    label, *rest = row.values()
    return _TOTAL.fullmatch(label.strip()) is not None and "" in rest


def _starts_with_units(rows: list[Row]) -> bool:
    """Whether the first row holds only such as `kg` or `(s)`, one of them above numbers."""
    if len(rows) < 3:
        return False
    first, *below = rows[:_SAMPLE_ROWS]
    units = {name: cell.strip() for name, cell in first.items() if cell.strip()}
    if not all(map(_UNIT.fullmatch, units.values())):
        return False
    # A case has a first cell, such as its id.
    is_marked = not next(iter(first.values())).strip() or all(u[0] in "([-" for u in units.values())
    columns = (_filled([row[name] for row in below]) for name in units)
    return is_marked and any(cells and all(map(_NUMBER.fullmatch, cells)) for cells in columns)


def _is_note(record: Record, below: Record) -> bool:
    (line, cells), (next_line, next_cells) = record, below
    if cells[0].startswith("# "):
        return len(cells) != len(next_cells)
    return next_line > line + 1 and len(_filled(cells)) < len(_filled(next_cells))


def _are_titles(above: list[list[str]], header: list[str], after_blank: bool) -> bool:
    # Bare words may as well head a single column, or a table with another separator.
    if not after_blank and re.fullmatch(r'[\w,;\t|"]+', above[0][0].strip(), re.ASCII):
        return False
    return all(
        len(_filled(cells)) == 1
        or (cells[0].startswith("#") and len(cells) != len(header))
        or (after_blank and len(_filled(cells)) < len(_filled(header)))
        for cells in above
    )

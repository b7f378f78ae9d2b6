"""Tables of cases: finding the separator and the header, and refusing what reads two ways."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from niceeval_core.authoring.cases.rows import MAX_BYTES, Row, make_row
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

SAMPLE_ROWS = 50
_SEPARATORS = ",;\t|"
_LINE = re.compile(r".*\n|.+")
_DECLARED = re.compile(r'"?sep=([^\n])"?[,;\t ]*\n', re.IGNORECASE)
_NAME = re.compile(r"#? ?[^\W\d][\w ./()%#-]{0,60}")
_NUMBER = re.compile(r"[-+]?[0-9]+(?:[.,][0-9]+)?")
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|[合总]计[:：]?", re.IGNORECASE)
_UNIT = re.compile(r"[-–—/%°µμ$€£¥]\w{0,2}|\(\S{1,12}\)|\[\S{1,12}\]|[^\W\d_]{1,4}(?:/\w{1,3})?")

Record = tuple[int, list[str]]
"""A row that is not empty: the line that it starts on, and its cells."""


@attrs.frozen
class Table:
    """A table's file, and the options of `load_cases` that say which of its rows are cases."""

    where: str
    header_line: int | None = None
    columns: Sequence[str] | None = None
    footer_rows: int | None = None

    def error(self, line: int, cause: str, fix: str) -> ConfigError:
        return ConfigError(where=f"{self.where}:{line}", cause=cause, fix=fix)

    def rows(self, records: Iterator[Record]) -> list[Row]:
        """The cases in `records`, which starts with the header unless `header_line` is 0."""
        # To assume a header where names are given could lose the first case.
        if (self.header_line is None) if self.columns else (self.header_line == 0):
            cause = _("columns= needs header_line=, and header_line=0 needs columns=")
            fix = _("give the names, and the line of those that they replace, or 0 for none")
            raise ConfigError(where=self.where, cause=cause, fix=fix)
        header = (1, []) if self.header_line == 0 else next(records, None)
        if header is None:
            return []
        if self.header_line is None and _NUMBER.fullmatch(header[1][0].strip()):
            cause = _("this looks like a row of values, not a header")
            fix = _(
                "if it is the header, pass header_line={0}; if not, header_line=0, columns=[...]"
            )
            raise self.error(header[0], cause, fix.format(header[0]))
        if self.footer_rows:
            records = iter(list(records)[: -self.footer_rows])
        lines, rows = self._body(header, records)
        if self.header_line is None and _starts_with_units(rows):
            cause = _("this row looks like the columns' units, not a case")
            fix = _("if it is a case, pass header_line={0}; if not, header_line={1}, columns={2!r}")
            raise self.error(lines[0], cause, fix.format(header[0], lines[0], header[1]))
        if self.footer_rows is None and len(rows) > 1 and _is_total(rows[-1]):
            cause = _("the last row looks like a spreadsheet's total, not a case")
            fix = _("if it is a case, pass footer_rows=0; if not, footer_rows=1")
            raise self.error(lines[-1], cause, fix)
        return rows

    def _body(self, header: Record, records: Iterator[Record]) -> tuple[list[int], list[Row]]:
        """The line of each case, and the cases."""
        names = self._names(header)
        used = max(index for index, name in enumerate(names, 1) if name)
        unnamed = [index for index, name in enumerate(names[:used]) if not name]
        rows: list[Row] = []
        lines, width = [], 0
        for line, cells in records:
            # Empty cells may end every row. In one row alone, they betray an unquoted separator.
            if len(cells) != width:
                # Below a header of one cell, "Dear Sir," may as well be whole.
                may_be_text = len(names) == 1 and len(cells) > 1 and not _filled(cells[1:])
                if width or len(cells) < used or (may_be_text and self.header_line is None):
                    raise self._ragged(line, len(cells), width or used, header[0])
                width = len(cells)
            if cells == header[1] and used > 1:  # Files were joined, each with its header.
                continue
            row = make_row(zip(names, cells, strict=False), self.where)
            if unnamed or width > used:
                self._check_unnamed(line, cells, [*unnamed, *range(used, width)], len(rows))
                row.pop("", None)
            lines.append(line)
            rows.append(row)
        return lines, rows

    def _names(self, header: Record) -> list[str]:
        line, cells = header
        names = [cell.replace("\u200b", "").strip() for cell in self.columns or cells]
        fix = _("give each column a name of its own, or pass header_line={0}, columns=[...]")
        fix = fix.format(line)
        seen = set()
        for name in filter(None, names):
            if name.casefold() in seen:
                cause = _("two columns are named {name!r:.60}").format(name=name)
                raise self.error(line, cause, fix)
            seen.add(name.casefold())
        if not seen:
            raise self.error(line, _("the header is empty"), fix)
        return names

    def _check_unnamed(self, line: int, cells: list[str], columns: list[int], row: int) -> None:
        for column in columns:
            value = cells[column].strip()
            # pandas and R number the rows in a first column that has no name.
            if value and not (column == 0 and value in (str(row), str(row + 1))):
                cause = _("column {number} has no name in the header, but holds {value!r:.60}")
                fix = _("quote the cell before it, or pass columns=, delimiter= or header_line=")
                raise self.error(line, cause.format(number=column + 1, value=value), fix)

    def _ragged(self, line: int, cells: int, expected: int, header_line: int) -> ConfigError:
        cause = _("this row has {cells} cell(s), but the table from line {header} has {expected}")
        fix = _(
            "give each row a cell for each column, and quote a cell that holds the separator or a"
            " line break; if the table is misread, pass delimiter=, header_line= or footer_rows="
        )
        cause = cause.format(cells=cells, header=header_line, expected=expected)
        return self.error(line, cause, fix)


class _Layout(NamedTuple):
    """One way to read the file. `fit` is the share of sampled rows as wide as the header."""

    delimiter: str
    header_line: int
    fit: float = 1.0


@attrs.define
class DelimitedText:
    """The text of a table whose cells are separated by one character."""

    text: str
    table: Table
    quoted: bool

    def rows(self, delimiter: str | None, *, usual: str) -> list[Row]:
        """The cases. `usual` is the separator that the file's extension stands for."""
        if declared := _DECLARED.match(self.text):
            self.text = self.text[declared.end() - 1 :]
            delimiter = delimiter or declared[1]
        # The limit is the whole process's, and by default refuses a cell of over 128 KiB.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        layout = self._layout(delimiter or usual, "" if delimiter else _SEPARATORS)
        sample = self._sample(layout.delimiter, layout.header_line)
        if self.table.header_line is None:
            if delimiter is None:
                self._check_one_column(layout, sample, usual)
            self._check_title(sample)
        if self.table.header_line != 0 and _is_padded(sample):
            self.text = self._unpadded(layout.delimiter)
        return self.table.rows(self._records(layout.delimiter, layout.header_line))

    def _records(self, delimiter: str, first: int, *, strict: bool = True) -> Iterator[Record]:
        """The rows that are not empty, from line `first` on."""
        reader = csv.reader(
            itertools.islice(map(re.Match.group, _LINE.finditer(self.text)), first - 1, None),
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
            cause = _("a quote in this row is not closed, or text follows the closing one")
            fix = _("close it, and double any inside it; or pass quoted=False or delimiter=")
            raise self.table.error(line, cause, fix) from None

    def _sample(self, delimiter: str, first: int) -> list[Record]:
        return list(itertools.islice(self._records(delimiter, first, strict=False), SAMPLE_ROWS))

    def _layout(self, usual: str, others: str) -> _Layout:
        found = [layout for each in dict.fromkeys(usual + others) if (layout := self._try(each))]
        if not found:
            if self.table.header_line is not None:
                return _Layout(usual, self.table.header_line or 1)
            lines = (line for line, cells in self._sample(usual, 1) if cells[0][:2] != "# ")
            return _Layout(usual, next(lines, 1))
        best = max(found, key=lambda layout: (layout.fit, -layout.header_line))
        rivals = [it.delimiter for it in found if (it.fit, it.header_line) == (1, best.header_line)]
        if len(rivals) > 1 and not (usual == "\t" and usual in rivals):
            cause = _("the separator could be {0!r} or {1!r}").format(*rivals)
            options = " / ".join(f"delimiter={rival!r}" for rival in rivals)
            raise self.table.error(best.header_line, cause, _("say which: {0}").format(options))
        return best

    def _try(self, delimiter: str) -> _Layout | None:
        """The layout under one separator, or None if it gives no table of two columns or more."""
        sample = self._sample(delimiter, self.table.header_line or 1)
        titles = count_titles(sample) if self.table.header_line is None else 0
        if not sample or len(sample[titles][1]) < 2:
            return None
        (line, header), *body = sample[titles:]
        fit = sum(len(cells) == len(header) for _line, cells in body) / len(body) if body else 1.0
        return None if titles and fit < 0.5 else _Layout(delimiter, line, fit)

    def _check_one_column(self, layout: _Layout, sample: list[Record], usual: str) -> None:
        """Refuse a title that may be the header of a single column with separators in its cells."""
        whole = self._sample(layout.delimiter, 1)
        above = [it for it in whole if it[0] < layout.header_line and not it[1][0].startswith("# ")]
        if not above or len(above[0][1]) > 1:
            return
        # "Hello, world" and "ls | wc" are text more often than they are names.
        is_prose = _has_spaces(sample[0][1])
        lines = itertools.islice(_LINE.finditer(self.text), above[0][0], layout.header_line)
        is_set_apart = any(line[0] == "\n" for line in lines)
        single = [
            other
            for other in dict.fromkeys(usual + _SEPARATORS)
            if all(len(cells) == 1 for _line, cells in self._sample(other, above[0][0]))
        ]
        if single and (is_prose or (usual in single and not is_set_apart)):
            cause = _("this line could be a title, or the header of a single column")
            fix = _("for a title, pass header_line={0}; for one column, delimiter={1!r}")
            raise self.table.error(above[0][0], cause, fix.format(layout.header_line, single[0]))

    def _check_title(self, sample: list[Record]) -> None:
        """A title as wide as the table gives itself away only as prose above a blank line."""
        if len(sample) < 3:
            return
        (first, title), (second, names), (third, _cells) = sample[:3]
        prose = " " in title[0].strip() if len(title) == 1 else _has_spaces(title)
        plain = not _has_spaces(names) and all(map(_NAME.fullmatch, names))
        if prose and plain and second - first > 1 and third - second == 1:
            fix = _("pass header_line={0} or header_line={1}").format(first, second)
            raise self.table.error(first, _("this line could be a title or the header"), fix)

    def _unpadded(self, delimiter: str) -> str:
        mark = re.escape(delimiter)
        quoted = r'"(?:[^"]++|"")*+"|' if self.quoted else ""
        # An atomic group: before 3.11.5, `(?:...)*+` keeps part of a repetition that fails.
        cell = rf"(?m)(?:^|(?<={mark})) *+({quoted}(?>(?: *+[^ \n{mark}]++)*)) *+"
        return re.sub(cell, r"\1", self.text)


def _is_padded(sample: list[Record]) -> bool:
    """Whether spaces are the writer's layout: "id, prompt". In just some rows they are text."""
    if not sample or not _has_spaces(sample[0][1]):
        return False
    return all(_has_spaces(cells) for _line, cells in sample if any(cells[1:]))


def _has_spaces(cells: list[str]) -> bool:
    """Whether there is a space beside a separator."""
    return any(" " in (left[-1:], right[:1]) for left, right in itertools.pairwise(cells))


def count_titles(sample: list[Record]) -> int:
    """How many rows stand above the header: titles, comments, or notes before a blank line."""
    for index, (line, cells) in enumerate(sample[:-1]):
        names = _filled(cells)
        if len(names) < 2 or not all(map(_NAME.fullmatch, names)):
            continue
        if index == 0 and not _is_note(sample[0], sample[1]):
            return 0
        above = [cells for _line, cells in sample[:index]]
        if above and _are_titles(above, cells, after_blank=line > sample[index - 1][0] + 1):
            return index
    return 0


def _is_note(record: Record, below: Record) -> bool:
    (line, cells), (next_line, next_cells) = record, below
    if cells[0].startswith("# "):
        return len(cells) != len(next_cells)
    return next_line > line + 1 and len(_filled(cells)) < len(_filled(next_cells))


def _are_titles(above: list[list[str]], header: list[str], *, after_blank: bool) -> bool:
    # Bare words may as well head a single column, or a table with another separator.
    if not after_blank and re.fullmatch(r'[\w,;\t|"]+', above[0][0].strip(), re.ASCII):
        return False
    return all(
        len(_filled(cells)) == 1
        or (cells[0].startswith("#") and len(cells) != len(header))
        or (after_blank and len(_filled(cells)) < len(_filled(header)))
        for cells in above
    )


def _filled(cells: list[str]) -> list[str]:
    return list(filter(None, map(str.strip, cells)))


def _is_total(row: Row) -> bool:
    label, *rest = row.values()
    return _TOTAL.fullmatch(label.strip()) is not None and "" in rest


def _starts_with_units(rows: list[Row]) -> bool:
    """Whether the first row holds only such as `kg` or `(s)`, one of them above numbers."""
    if len(rows) < 3:
        return False
    first, *below = rows[:SAMPLE_ROWS]
    units = {name: cell.strip() for name, cell in first.items() if cell.strip()}
    if not all(map(_UNIT.fullmatch, units.values())):
        return False
    # A case has a first cell, such as its id.
    is_marked = not next(iter(first.values())).strip() or all(u[0] in "([-" for u in units.values())
    columns = (_filled([row[name] for row in below]) for name in units)
    return is_marked and any(cells and all(map(_NUMBER.fullmatch, cells)) for cells in columns)

"""CSV and TSV text. The separator and the header are found from the first rows."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from niceeval_core.authoring.cases.rows import MAX_BYTES, Row
from niceeval_core.authoring.cases.tables import (
    COLUMN_NAME,
    SAMPLE_ROWS,
    Record,
    Table,
    count_titles,
)
from niceeval_core.i18n import _

_SEPARATORS = ",;\t|"
_LINE = re.compile(r".*\n|.+")
_DECLARED = re.compile(r'"?sep=([^\n])"?[,;\t ]*\n', re.IGNORECASE)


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
        """`usual` is the separator that the file's extension stands for."""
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
            fix = _(
                "close it, and double a quote inside quotes; or pass quoted=False or delimiter="
            )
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
        """None if this separator gives no table of two columns or more."""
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
        plain = not _has_spaces(names) and all(map(COLUMN_NAME.fullmatch, names))
        if prose and plain and second - first > 1 and third - second == 1:
            fix = _("pass header_line={0} or header_line={1}").format(first, second)
            raise self.table.error(first, _("this line could be a title or the header"), fix)

    def _unpadded(self, delimiter: str) -> str:
        mark = re.escape(delimiter)
        quoted = r'"(?:[^"]++|"")*+"|' if self.quoted else ""
        cell = rf"(?m)(?:^|(?<={mark})) *+({quoted}(?: *+[^ \n{mark}]++)*+) *+"
        return re.sub(cell, r"\1", self.text)


def _is_padded(sample: list[Record]) -> bool:
    """Whether spaces are the writer's layout: "id, prompt". In just some rows they are text."""
    if not sample or not _has_spaces(sample[0][1]):
        return False
    return all(_has_spaces(cells) for _line, cells in sample if any(cells[1:]))


def _has_spaces(cells: list[str]) -> bool:
    """Whether there is a space beside a separator."""
    return any(" " in (left[-1:], right[:1]) for left, right in itertools.pairwise(cells))

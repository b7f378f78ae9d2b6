"""Reading a file of labels, as a spreadsheet has saved it."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

import niceeval_core as ne
from niceeval_core.extend import decode_text, translator
from niceeval_judge.labels.ids import RowId, parse_id
from niceeval_judge.labels.marks import Mark, parse_mark

_ = translator(__name__).gettext
Cells = Mapping[str, str]
_FORMATS = (".csv", ".tsv", ".txt", ".xlsx")


@attrs.frozen(kw_only=True)
class Row:
    """A row of the file. `id` is None if `id_text` is not one, and `mark` if it has no label."""

    id: RowId | None
    id_text: str
    mark: Mark | None
    question: str = ""
    note: str = ""


def read_rows(path: str | Path) -> list[Row]:
    """Each row once, however often it is in the file.

    Raises:
        ConfigError: The file cannot be read, or a label is unknown or contradicts another.
    """
    rows: dict[object, Row] = {}
    for number, cells in enumerate(read_cells(path), 1):
        id_text, label = cells["id"].strip(), cells["label"].strip()
        if (id := parse_id(id_text)) is None:
            if id_text or label:
                rows[number] = Row(id=None, id_text=id_text, mark=None)
            continue
        place = _("row {number} below the header (id {id})").format(number=number, id=id)
        if (mark := parse_mark(label)) is None and label:
            raise _unknown_label(path, place, label)
        earlier = rows.get(id)
        if earlier and earlier.mark:
            if mark and mark.score != earlier.mark.score:
                cause = _("{place} repeats an earlier row, with another label").format(place=place)
                fix = _("find both rows by that id, and keep one label")
                raise ne.ConfigError(where=path, cause=cause, fix=fix, code="labels-conflict")
            continue
        question, note = cells.get("question", ""), cells.get("note", "")
        rows[id] = Row(id=id, id_text=str(id), mark=mark, question=question, note=note.strip())
    return list(rows.values())


def read_cells(path: str | Path) -> Sequence[Cells]:
    """The rows of a table that has the columns `id` and `label`."""
    if not Path(path).is_file():
        cause, fix = _("there is no such file"), _("`niceeval judge sample FILE.csv` writes one")
        raise ne.ConfigError(where=path, cause=cause, fix=fix, code="labels-unreadable")
    if Path(path).suffix.lower() not in _FORMATS:
        cause = _("labels are read only from {formats}").format(formats=", ".join(_FORMATS))
        raise _unreadable(path, cause)
    try:
        table = _load(Path(path))
    except OSError as error:
        raise _unreadable(path, str(error.strerror), _("check its permissions")) from None
    except ne.ConfigError as error:
        # The reader's own fixes name options of `load_cases`, which nobody can give here.
        fix = error.fix if "pip install" in error.fix else ""
        line = str(error.where).rpartition(Path(path).name)[2]
        raise _unreadable(f"{path}{line}", error.cause, fix) from None
    for column in ("id", "label"):
        if column not in table[0]:
            cause = _("there is no column {name!r}, only {names:.200}")
            names = ", ".join(map(repr, table[0]))
            raise _unreadable(path, cause.format(name=column, names=names))
    return table


def _load(path: Path) -> list[Cells]:
    if path.suffix.lower() == ".xlsx":
        return list(ne.load_cases(path, footer_rows=0))
    # Excel's plain CSV is in a code page. That spoils words in the texts, but no id and no `yes`.
    text = decode_text(path.read_bytes(), where=path.name, errors="replace")
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_text(text, encoding="utf-8")
        return list(ne.load_cases(copy, footer_rows=0))


def _unreadable(where: str | Path, cause: str, fix: str = "") -> ne.ConfigError:
    usual = _(
        "save one sheet as CSV UTF-8, whose first row names every column, `id` and `label` too"
    )
    return ne.ConfigError(where=where, cause=cause, fix=fix or usual, code="labels-unreadable")


def _unknown_label(path: str | Path, place: str, label: str) -> ne.ConfigError:
    if "\N{REPLACEMENT CHARACTER}" in label:
        cause = _("{place} has a label that is not in UTF-8").format(place=place)
        return _unreadable(path, cause, _("save it as CSV UTF-8"))
    return ne.ConfigError(
        where=path,
        cause=_("{place} has the label {label!r:.40}, which is not known").format(
            place=place, label=label
        ),
        fix=_(
            "write yes, no, a grade from the `choices` column or a number from 0 to 1; or leave it"
            " blank, and put remarks in `note`"
        ),
        code="label-unknown",
    )

"""`ne.load_cases`: rows of cases from a table, or from a JSON, YAML or Parquet file."""

import os
import re
from collections.abc import Sequence
from difflib import get_close_matches
from glob import escape, glob
from typing import Any, Literal

from niceeval_core.authoring.cases import binary
from niceeval_core.authoring.cases.json_text import parse_json
from niceeval_core.authoring.cases.rows import MAX_BYTES, as_rows, too_deep, too_large
from niceeval_core.authoring.cases.tables import DelimitedText, Table
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.text.files import decode_text, unreadable
from niceeval_core.usercode.arguments import is_count
from niceeval_core.usercode.reads import reading_cases
from niceeval_core.usercode.tracebacks import shown_path

_DELIMITERS = {"csv": ",", "tsv": "\t", "tab": "\t", "txt": "\t"}
_TABLE = ("header_line", "columns", "footer_rows")
_OPTIONS = {
    **dict.fromkeys(_DELIMITERS, ("encoding", "delimiter", "quoted", *_TABLE)),
    **dict.fromkeys(["json", "jsonl", "ndjson", "yaml", "yml"], ("encoding", "under", "orient")),
    "xlsx": ("sheet", *_TABLE),
    "parquet": ("columns",),
}
# Notepad adds ".txt" to the name that it is given.
_EXTENSION = re.compile(rf"\.({'|'.join(_OPTIONS)})(?:\.txt)?(?:\.gz)?$")
_LFS_POINTER = re.compile(rb"(?:\xef\xbb\xbf)?version https://git-lfs\.github\.com/spec/")


def load_cases(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
    quoted: bool = True,
    under: str | None = None,
    columns: Sequence[str] | None = None,
    footer_rows: int | None = None,
    sheet: str | None = None,
    orient: Literal["columns", "index"] | None = None,
) -> Any:
    """A list of rows, or a dict of them where the file maps ids to rows. Each row is a dict.

    A relative `path` starts at the project root. `encoding` is for a file that is not Unicode.

    In a table, `delimiter` and `header_line` (from 1) settle what cannot be detected, and
    `quoted=False` makes `"` an ordinary character. `columns` replaces the names in `header_line`,
    which is 0 if there are none. `footer_rows` says how many rows at the end are not cases, and
    `sheet` which sheet of a workbook holds them. In Parquet, `columns` chooses those to read.

    In JSON and YAML, `under` names the top-level key that holds the rows, and `orient` says
    whether the outer keys of a mapping are "columns", or ids ("index").

    Raises:
        ConfigError: The file is missing, malformed, ambiguous or past a limit.
    """
    given = {
        "encoding": encoding,
        "delimiter": delimiter,
        "header_line": header_line,
        "quoted": None if quoted is True else quoted,
        "under": under,
        "columns": columns,
        "footer_rows": footer_rows,
        "sheet": sheet,
        "orient": orient,
    }
    where = shown_path(path)
    kind = _format(where)
    for name, value in given.items():
        if value is not None:
            _check_option(name, value, kind, where)
    table = Table(where, header_line, columns, footer_rows)
    rows: Any
    # Each row is part of an eval's identity. The file is not, nor what a parser's import reads.
    with reading_cases():
        if kind == "xlsx":
            rows = binary.read_workbook(_read(path, where), table, sheet)
        elif kind == "parquet":
            rows = binary.read_parquet(_read(path, where), where, columns)
        elif kind in _DELIMITERS:
            file = DelimitedText(_read_text(path, where, encoding), table, quoted)
            rows = file.rows(delimiter, usual=_DELIMITERS[kind])
        else:
            documents = _parse(_read_text(path, where, encoding), kind, where)
            rows = as_rows(documents, where, under, orient, one_a_line=kind in ("jsonl", "ndjson"))
    if not rows:
        cause = _("the file has no cases")
        raise ConfigError(where=where, cause=cause, fix=_("add a row (in a table, below a header)"))
    return rows


def _format(where: str) -> str:
    if extension := _EXTENSION.search(where.lower()):
        return extension[1]
    cause = _("the file's extension is not that of a format for cases")
    fix = _("export or rename it to one of: {names}")
    names = ", ".join(f".{kind}" for kind in _OPTIONS)
    raise ConfigError(where=where, cause=cause, fix=fix.format(names=names))


def _check_option(name: str, value: object, kind: str, where: str) -> None:
    if name not in _OPTIONS[kind]:
        cause = _("this format has no option {name}=").format(name=name)
        raise ConfigError(where=where, cause=cause, fix=_("remove it"))
    match name, value:
        case "encoding" | "under" | "sheet", str():
            return
        case ("quoted", False) | ("orient", "columns" | "index"):
            return
        case "header_line" | "footer_rows", _ if is_count(value):
            return
        case "delimiter", str(text) if re.fullmatch(r'[^"\r\n]', text):
            return
        case "columns", [*names] if names and all(isinstance(each, str) for each in names):
            return
    cause = _("{name} cannot be {value!r:.60}").format(name=name, value=value)
    raise ConfigError(where=where, cause=cause, fix=_("see the options in docs/cases.md"))


def _parse(text: str, kind: str, where: str) -> list[Any]:
    try:
        if kind in ("yaml", "yml"):
            from niceeval_core.authoring.cases.yaml_text import parse_yaml

            return parse_yaml(text, where)
        return parse_json(text, where)
    except RecursionError:
        raise too_deep(where) from None


def _read_text(path: str | os.PathLike[str], where: str, encoding: str | None) -> str:
    fix = _('save it as UTF-8, or name its encoding: encoding="cp1252", encoding="gb18030"')
    text = decode_text(_read(path, where), where=where, encoding=encoding, fix=fix)
    # A file that was copied from a chat has a Markdown fence. Lines keep their numbers.
    opening = re.match(r"```\w*(?=\n)", text)
    if opening and (body := text.rstrip()).endswith("\n```"):
        return body[opening.end() : -3]
    return text


def _read(path: str | os.PathLike[str], where: str) -> bytes:
    """The only access to the file. A library's native code would open it unseen by reuse."""
    try:
        with open(path, "rb") as file:
            # A read reserves all that it asks for. A pipe has no size, so it gets the most.
            size = os.fstat(file.fileno()).st_size or MAX_BYTES
            if size > MAX_BYTES or len(data := file.read(size + 1)) > MAX_BYTES:
                raise too_large(where)
    except FileNotFoundError:
        raise _missing(where) from None
    except OSError as error:
        raise unreadable(where, error) from None
    if _LFS_POINTER.match(data):
        cause = _("this is a Git LFS pointer, not the file that it stands for")
        raise ConfigError(where=where, cause=cause, fix=_("run `git lfs pull`"))
    return binary.gunzip(data, where) if where.lower().endswith(".gz") else data


def _missing(where: str) -> ConfigError:
    folder, name = os.path.split(where)
    nearby = glob(os.path.join(escape(folder), "*"))
    nearby += glob(os.path.join("evals", "**", escape(name)), recursive=True)
    paths = {os.path.basename(path).lower(): path for path in nearby}
    fix = _("give its path from the project root, as in evals/cases.csv")
    if close := get_close_matches(name.lower(), paths, n=1, cutoff=0.75):
        fix = _("did you mean {name!r}?").format(name=paths[close[0]])
    return ConfigError(where=where, cause=_("there is no such file"), fix=fix)

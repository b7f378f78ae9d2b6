"""Rows of cases from a CSV, TSV, JSON, JSON Lines or YAML file."""

import os
import re
from typing import Any

from niceeval_core.authoring.cases.rows import MAX_BYTES, as_rows
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.text.files import decode_text, unreadable
from niceeval_core.usercode.reads import reading_cases
from niceeval_core.usercode.tracebacks import shown_path

_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".txt": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".yaml": "yaml",
    ".yml": "yaml",
}


def load_cases(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_line: int | None = None,
    quoted: bool = True,
    under: str | None = None,
) -> Any:
    """A list of rows, or a dict of them where the file maps ids to rows. Each row is a dict.

    A relative `path` starts at the project root. `encoding` is for a file that is not Unicode.
    In a table, `delimiter` and `header_line` (from 1) settle what cannot be detected, and
    `quoted=False` makes `"` an ordinary character. In JSON and YAML, `under` names the top-level
    key that holds the rows.

    Raises:
        ConfigError: The file is missing, malformed, ambiguous or past a limit.
    """
    where = shown_path(path)
    kind = _format(where)
    is_table = kind in ("csv", "tsv")
    table_options = (delimiter, header_line, quoted) != (None, None, True)
    if (under is not None) if is_table else table_options:
        raise ConfigError(
            where=where,
            cause=_("an option was given that this format does not have"),
            fix=_("use delimiter=, header_line= and quoted= for tables, under= for JSON and YAML"),
        )
    fix = _('save it as UTF-8, or name its encoding: encoding="cp1252", encoding="gb18030"')
    text = decode_text(_read(path, where), where=where, encoding=encoding, fix=fix)
    text = _unfenced(text)
    rows: Any
    if is_table:
        from niceeval_core.authoring.cases.tables import Table

        rows = Table(text, where, quoted=quoted).rows(delimiter, header_line, tabs=kind == "tsv")
    elif kind == "yaml":
        from niceeval_core.authoring.cases.yaml_text import parse_yaml

        rows = as_rows(parse_yaml(text, where), where, under)
    else:
        from niceeval_core.authoring.cases.json_text import parse_json

        rows = as_rows(parse_json(text, where), where, under, one_a_line=kind == "jsonl")
    if not rows:
        cause = _("the file has no cases")
        raise ConfigError(where=where, cause=cause, fix=_("add a row (in a table, below a header)"))
    return rows


def _format(where: str) -> str:
    stem, suffix = os.path.splitext(where.lower())
    if suffix == ".txt" and os.path.splitext(stem)[1] in _FORMATS:  # Notepad adds it.
        suffix = os.path.splitext(stem)[1]
    if suffix not in _FORMATS:
        raise ConfigError(
            where=where,
            cause=_("the file's extension is not that of a format for cases"),
            fix=_("export or rename it to one of: {names}").format(names=", ".join(_FORMATS)),
        )
    return _FORMATS[suffix]


def _unfenced(text: str) -> str:
    """Without the Markdown fence of a file copied from a chat. Lines keep their numbers."""
    opening = re.match(r"```\w*(?=\n)", text)
    if opening and (body := text.rstrip()).endswith("\n```"):
        return body[opening.end() : -3]
    return text


def _read(path: str | os.PathLike[str], where: str) -> bytes:
    """The only access to the file. Each row is part of an eval's identity; the file is not."""
    try:
        with reading_cases(), open(path, "rb") as file:
            # A read reserves all that it asks for. A pipe has no size, so it gets the most.
            size = os.fstat(file.fileno()).st_size or MAX_BYTES
            if size <= MAX_BYTES and len(data := file.read(size + 1)) <= MAX_BYTES:
                return data
    except FileNotFoundError:
        raise _missing(where) from None
    except OSError as error:
        raise unreadable(where, error) from None
    cause = _("the file is over the limit of 512 MiB")
    raise ConfigError(where=where, cause=cause, fix=_("split it into several files"))


def _missing(where: str) -> ConfigError:
    from difflib import get_close_matches
    from glob import escape, glob

    folder, name = os.path.split(where)
    nearby = glob(os.path.join(escape(folder), "*"))
    nearby += glob(os.path.join("evals", "**", escape(name)), recursive=True)
    paths = {os.path.basename(path).lower(): path for path in nearby}
    fix = _("give its path from the project root, as in evals/cases.csv")
    if close := get_close_matches(name.lower(), paths, n=1, cutoff=0.75):
        fix = _("did you mean {name!r}?").format(name=paths[close[0]])
    return ConfigError(where=where, cause=_("there is no such file"), fix=fix)

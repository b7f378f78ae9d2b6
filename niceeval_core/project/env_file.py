"""The project's .env file. Any part of a bad line may be a key, so no message quotes one."""

import io
import os
import re
import sys
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.text.files import line_at, read_settings_text

# With a longer variable in the environment, Linux refuses to start any process.
_MAX_VARIABLE_BYTES = 128 * 1024 - 2
_REFERENCE = re.compile(r"\$\{([^}:$]*)(?::-([^}]*))?\}")


def load_env_file(root: Path) -> dict[str, str]:
    """Add the file's variables to those that the environment lacks, and return all of them."""
    path = root / ".env"
    # A folder of this name is a virtual environment.
    if not path.exists() or path.is_dir():
        return {}
    values = _parse(read_settings_text(path))
    for name, value in values.items():
        try:
            os.environ.setdefault(name, value)
        except UnicodeEncodeError:  # The locale cannot spell it, so it is passed on as UTF-8.
            os.environb.setdefault(name.encode(), value.encode())
    return values


def _parse(text: str) -> dict[str, str]:
    # dotenv_values() would only log a line that it cannot parse, and would expand in single quotes.
    from dotenv.parser import parse_stream

    values: dict[str, str] = {}
    known = ChainMap(os.environ, values)
    for name, value, (written, first_line), failed in parse_stream(io.StringIO(text)):
        line = first_line + line_at(written, len(written) - len(written.lstrip())) - 1
        where = f".env:{line}"
        if failed or (name is not None and not _is_name(name, alone=value is None)):
            cause = _("this line is not NAME=value, or a quote in it is not closed")
            fix = _('write it as NAME=value or NAME="value", or start it with #')
            raise ConfigError(where=where, cause=cause, fix=fix)
        if name is None or value is None:
            continue
        opening = written.partition("=")[2].lstrip(" \t")[:1]
        if opening in ("“", "”", "‘", "„"):
            cause = _("the value is in curly quotes, which would become part of it")
            raise ConfigError(where=where, cause=cause, fix=_("use straight quotes"))
        if opening != "'":
            value = _expanded(value, known)
        if len((name + value).encode(errors="replace")) > _MAX_VARIABLE_BYTES:
            cause = _("the value is over the limit of 128 KiB for an environment variable")
            fix = _("keep it in a file, and put that file's path here")
            raise ConfigError(where=where, cause=cause, fix=fix)
        if values.get(name, value) != value and f"${{{name}}}" not in written:
            message = _("{where}: this line replaces an earlier value of {name}; remove one")
            print(f"{_('warning')}: {message.format(where=where, name=name)}", file=sys.stderr)
        values[name] = value
    return values


def _expanded(value: str, known: Mapping[str, str]) -> str:
    # dotenv's own expansion takes `${a$b}` in a password for a variable, and so drops it.
    end = value.rfind("}") + 1  # Or each unclosed `${` would start a search to the end.
    return _REFERENCE.sub(lambda it: known.get(it[1], it[2] or ""), value[:end]) + value[end:]


def _is_name(name: str, *, alone: bool) -> bool:
    """A name alone on its line is Docker's way to pass a variable on; other text is a slip."""
    return re.fullmatch(r"[A-Z_][A-Z0-9_]*" if alone else r"[\w.-]+", name) is not None

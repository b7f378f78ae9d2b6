"""Reading a task's folder."""

import difflib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import yaml

from niceeval_coding.messages import _, mistake
from niceeval_coding.tasks import layout
from niceeval_coding.tasks.task import Task, task_from
from niceeval_core.extend import decode_text

_LISTS = ("FAIL_TO_PASS", "PASS_TO_PASS")
# Any other key of task.yaml is metadata, and these would then do nothing in silence.
_MISTAKEN = {
    "timeout": "test_timeout",
    "test": layout.SCRIPT,
    "command": layout.SCRIPT,
    "must_pass": "FAIL_TO_PASS",
    "keep_passing": "PASS_TO_PASS",
}


def read_folder(folder: Path, given: Mapping[str, Any]) -> Task:
    """`given` are fields that go before the folder's own."""
    fields = {"instance_id": folder.resolve().name, **read_settings(folder), **_read_tests(folder)}
    fields["problem_statement"] = read_text(folder / layout.STATEMENT)
    if (folder / layout.SCRIPT).exists():
        fields["eval_script"] = read_text(folder / layout.SCRIPT)
    for field, name in (("patch", layout.FIX), ("test_patch", layout.TEST_PATCH)):
        if (folder / name).exists():
            fields[field] = _read_bytes(folder / name)
    if (folder / layout.ASSETS).is_dir():
        fields["assets"] = str(folder / layout.ASSETS)
    if (folder / "Dockerfile").is_file() and not fields.keys() & {"image", "dockerfile"}:
        fields["dockerfile"] = str(folder / "Dockerfile")
    return task_from(fields | dict(given), str(folder))


def read_settings(folder: Path) -> dict[str, Any]:
    file = folder / layout.SETTINGS
    try:
        # Every value stays text: to YAML, a hash such as 0123456 is a number, and in base 8.
        found = yaml.load(text := read_text(file), yaml.BaseLoader)
        settings = _mapping(found, file)
    except (yaml.YAMLError, RecursionError) as error:
        raise mistake(file, str(error), _("correct its YAML")) from None
    pairs = cast(yaml.Node, yaml.compose(text)).value
    _refuse_repeats((key.value for key, _value in pairs), file)
    _refuse_misspelt(settings, Task.model_fields, file, is_open=True)
    return {name: value for name, value in settings.items() if value not in ("null", "~")}


def _read_tests(folder: Path) -> dict[str, Any]:
    file = folder / layout.TESTS
    try:
        found = _mapping(json.loads(text := read_text(file)), file)
    except (ValueError, RecursionError) as error:
        cause = _("this is not valid JSON: {error}").format(error=error)
        fix = _("correct its JSON, which takes no comment and no comma after the last item")
        raise mistake(file, cause, fix) from None
    _refuse_repeats((key for key, _value in json.loads(text, object_pairs_hook=list)), file)
    _refuse_misspelt(found, _LISTS, file, is_open=False)
    return found


def _refuse_repeats(keys: Iterable[str], file: Path) -> None:
    for key, count in Counter(map(str.casefold, keys)).items():
        if count > 1:
            raise mistake(file, _("{name!r} is given twice").format(name=key), _("join the two"))


def _refuse_misspelt(
    keys: Iterable[str], known: Collection[str], file: Path, *, is_open: bool
) -> None:
    """In a file that `is_open` to further keys, only one that is close to a known one."""
    names = {name.casefold(): name for name in known}
    for key in (each for each in keys if each.casefold() not in names):
        close = difflib.get_close_matches(key.casefold(), names, cutoff=0.8 if is_open else 0)
        if meant := _MISTAKEN.get(key) or (close and names[close[0]]):
            cause = _("there is no setting {name!r}").format(name=key)
            raise mistake(file, cause, _("use {name}").format(name=meant))


def _mapping(found: object, file: Path) -> dict[str, Any]:
    if not isinstance(found, dict):
        raise mistake(
            file, _("it is not a mapping of keys to values"), _("write it as in another task")
        )
    return found


def read_text(file: Path) -> str:
    return decode_text(_read_bytes(file), where=str(file))


def _read_bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        cause = _("the file cannot be read: {reason}").format(reason=error.strerror)
        raise mistake(file, cause, _("give the task this file")) from None

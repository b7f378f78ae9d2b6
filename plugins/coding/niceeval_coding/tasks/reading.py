"""Reading a task's folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from niceeval_coding.messages import _, mistake
from niceeval_coding.tasks import layout
from niceeval_coding.tasks.task import Task, task_from
from niceeval_core.extend import decode_text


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
        found = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise mistake(file, str(error), _("correct its YAML")) from None
    settings = _mapping(found, file)
    return {name: value for name, value in settings.items() if value not in ("null", "~")}


def _read_tests(folder: Path) -> dict[str, Any]:
    file = folder / layout.TESTS
    try:
        return _mapping(json.loads(read_text(file)), file)
    except (ValueError, RecursionError) as error:
        raise mistake(file, str(error), _("correct its JSON")) from None


def _mapping(found: object, file: Path) -> dict[str, Any]:
    if not isinstance(found, dict):
        raise mistake(file, _("it holds no names with values"), _("write it as in another task"))
    return found


def read_text(file: Path) -> str:
    return decode_text(_read_bytes(file), where=str(file))


def _read_bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        cause = _("the file cannot be read: {reason}").format(reason=error.strerror)
        raise mistake(file, cause, _("give the task this file")) from None

"""Reading a skill's tasks and trigger queries, in the forms that people and tools write them."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import decode_text, json_fields, translator
from niceeval_judge.skills import layout

_ = translator(__name__).gettext
_LISTS = ("evals", "queries", "triggers", "cases", "test_cases", "tests")
# Any other field is a remark, and these would then do nothing in silence.
_MISTAKEN = {"file": "files", "expectation": "expectations", "assertion": "assertions"}
_PROSE = ("text", "description", "assertion", "expectation", "statement", "criterion", "check")
# A stored grade must not reach the judge.
_BOOKKEEPING = ("id", "name", "weight", "passed", "evidence")
_SETTINGS_OF_A_PROJECT = (".env", ".niceeval")

Row = Mapping[str, Any]


@attrs.frozen(kw_only=True)
class Task:
    """A prompt and what is expected of its answer. `files` maps the workdir's paths to ours."""

    key: str
    prompt: str
    files: Mapping[str, str]
    expectations: tuple[str, ...]


@attrs.frozen(kw_only=True)
class Query:
    """A prompt for which the agent should load the skill, or should not."""

    key: str
    prompt: str
    should_trigger: bool


@attrs.frozen(kw_only=True)
class Unusable:
    """An entry that cannot run. It stops only a run that selects it."""

    key: str
    error: ne.ConfigError
    is_query: bool = False


def read_suite(skill: Path) -> list[Task | Query | Unusable]:
    """Raises `ConfigError` for a file that cannot be read at all."""
    found: dict[str, Task | Query | Unusable] = {}
    for file in layout.suite_files(skill):
        for number, row in enumerate(_rows(file), 1):
            where = _("{file}, entry {number}").format(file=file, number=number)
            for entry in _entries(row, skill, where, is_task_file=file.name == layout.TASKS):
                first = found.setdefault(entry.key, entry)
                # Splits of one set of queries repeat them, and each must count once.
                if first is not entry and not (isinstance(entry, Query) and entry == first):
                    found[entry.key] = _repeated(entry, where)
    return list(found.values())


def _rows(file: Path) -> list[Row]:
    return [row for name in _lists_in(file) or [None] for row in _rows_under(name, file)]


def _lists_in(file: Path) -> Sequence[str | None]:
    """The keys at its top that hold entries. One file may have both tasks and queries."""
    text = decode_text(file.read_bytes(), where=str(file), errors="replace")
    if text.lstrip().startswith("["):
        return []
    try:
        top, _end = json.JSONDecoder().raw_decode(text, text.index("{"))
    except (ValueError, RecursionError):
        return []  # `load_cases` says what is wrong.
    lists = [name for name, value in top.items() if name in _LISTS and isinstance(value, list)]
    return [name for name in lists if json_fields.mappings(top[name])] or lists[:1]


def _rows_under(name: str | None, file: Path) -> list[Row]:
    fix = _('write {"evals": [{"id": 1, "prompt": "...", "expectations": ["..."]}]}')
    if file.name != layout.TASKS:
        fix = _('write [{"query": "...", "should_trigger": true}], or move the file away')
    try:
        rows = ne.load_cases(file, under=name)
    except ne.ConfigError as error:
        # Its own advice is for someone who calls it from Python.
        if "encoding=" in error.fix:
            error.fix = _("save it as UTF-8")
        elif error.where.endswith(file.name):  # With a line, it is about the syntax.
            error.fix = fix
        raise
    if not isinstance(rows, list) or not all(isinstance(row, Mapping) for row in rows):
        raise ne.ConfigError(where=file, cause=_("it holds no list of entries"), fix=fix)
    return rows


def _entries(
    row: Row, skill: Path, where: str, *, is_task_file: bool
) -> Iterator[Task | Query | Unusable]:
    prompt = row.get("prompt") or row.get("query")
    digest = hashlib.sha256(json.dumps(prompt or row).encode()).hexdigest()[:8]
    is_query = not is_task_file or "should_trigger" in row
    is_graded = any(row.get(name) for name in ("expectations", "assertions", "expected_output"))
    if is_task_file and (is_graded or not is_query):
        key = _key(row) or digest
        try:
            _refuse_mistaken_fields(row, where)
            yield Task(
                key=key,
                prompt=_prompt(prompt, where),
                files=dict(_file(name, skill, where) for name in _list(row, "files", where)),
                expectations=_expectations(row, where),
            )
        except ne.ConfigError as error:
            yield Unusable(key=key, error=error)
    if is_query:
        key = f"triggers/{digest}"
        try:
            yield Query(key=key, prompt=_prompt(prompt, where), should_trigger=_label(row, where))
        except ne.ConfigError as error:
            yield Unusable(key=key, error=error, is_query=True)


def _key(row: Row) -> str:
    """It never depends on the entry's position, so that a new entry renames no other."""
    given = (row.get(name) for name in ("id", "name", "eval_name"))
    first = next((it for it in given if isinstance(it, str | int | float) and it != ""), "")
    if isinstance(first, float) and first.is_integer():  # as pandas writes an id of 1
        first = int(first)
    return re.sub(r"[^\w.-]+", "-", str(first)).strip("-")


def _refuse_mistaken_fields(row: Row, where: str) -> None:
    for name, meant in _MISTAKEN.items():
        if row.get(name) and meant not in row:
            cause = _("the field `{name}` is not read").format(name=name)
            raise _mistake(where, cause, _("rename it to `{name}`").format(name=meant))


def _repeated(entry: Task | Query | Unusable, where: str) -> Unusable:
    is_query = entry.key.startswith("triggers/")
    if is_query:
        cause, fix = _("an earlier entry gives this query another label"), _("keep one of them")
    else:
        cause = _("an earlier entry has the id {id} too").format(id=entry.key)
        fix = _("give each its own id")
    return Unusable(key=entry.key, error=_mistake(where, cause, fix), is_query=is_query)


def _prompt(given: object, where: str) -> str:
    if not isinstance(given, str) or not given.strip():
        raise _mistake(where, _("it has no text under `prompt` or `query`"), _("add it"))
    return given


def _label(row: Row, where: str) -> bool:
    label = row.get("should_trigger")
    if not isinstance(label, bool):
        cause = _("`should_trigger` is {value:.60}").format(value=json.dumps(label))
        raise _mistake(where, cause, _("write true or false, without quotes"))
    return label


def _list(row: Row, name: str, where: str) -> list[Any]:
    given = row.get(name) or []
    if not isinstance(given, list | str):
        cause = _("`{name}` is not a list").format(name=name)
        raise _mistake(where, cause, _("put its items in square brackets"))
    return [given] if isinstance(given, str) else given


def _expectations(row: Row, where: str) -> tuple[str, ...]:
    given = [*_list(row, "expectations", where), *_list(row, "assertions", where)]
    if given:
        return tuple(dict.fromkeys(_expectation(each, where) for each in given))
    if not (described := row.get("expected_output")) or not str(described).strip():
        cause = _("it has no `expectations`, `assertions` or `expected_output`, so tests nothing")
        raise _mistake(where, cause, _("say what a good answer does"))
    return (described.strip() if isinstance(described, str) else _as_json(described),)


def _expectation(given: object, where: str) -> str:
    """An object's other fields, such as the value to look for, follow its sentence."""
    text = given
    if isinstance(given, Mapping):
        fields = {name: it for name, it in given.items() if it not in (None, "")}
        name = next((it for it in (*_PROSE, "name") if isinstance(fields.get(it), str)), "")
        rest = {key: it for key, it in fields.items() if key not in (name, *_BOOKKEEPING)}
        text = f"{fields.get(name, '')} {_as_json(rest) if rest else ''}"
    if not isinstance(text, str) or not text.strip():
        cause = _("{value:.60} is no expectation").format(value=_as_json(given))
        raise _mistake(where, cause, _('write a sentence, or {"text": "a sentence"}'))
    return text.strip()


def _file(given: object, skill: Path, where: str) -> tuple[str, str]:
    """Its path in the workdir, which is the one that is written, and its path here."""
    fix = _("give a path from the skill's folder, such as evals/files/input.csv")
    if not isinstance(given, str) or not given.strip() or "\0" in given:
        cause = _("{value:.60} in `files` is not a path").format(value=_as_json(given))
        raise _mistake(where, cause, fix)
    path, root = PurePosixPath(given.replace("\\", "/")), skill.resolve()
    # People also write it from the suite's own folder, or from somewhere above the skill.
    places = [skill / path, skill / layout.FOLDER / path]
    if layout.FOLDER in path.parts:
        places.append(skill.joinpath(*path.parts[path.parts.index(layout.FOLDER) :]))
    source = next(filter(os.path.exists, places), places[0])
    real = Path(os.path.realpath(source))
    if path.is_absolute() or ".." in path.parts or not real.is_relative_to(root):
        raise _mistake(where, _("the file {path} is outside the skill").format(path=given), fix)
    if not os.path.exists(source):
        raise _mistake(where, _("the file {path} is missing").format(path=given), fix)
    private = (skill / name for name in (layout.MANIFEST, *_SETTINGS_OF_A_PROJECT))
    for each in (*layout.suite_files(skill), *private):
        if each.resolve().is_relative_to(real) or real.is_relative_to(each.resolve()):
            cause = _("{path} in `files` would show {name} to the agent, on both sides")
            cause = cause.format(path=given, name=each.name)
            raise _mistake(where, cause, _("name only the task's own inputs"))
    return str(path), os.path.relpath(real)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _mistake(where: str, cause: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where=where, cause=cause, fix=fix)

"""What a tool call is about: its arguments, and the files that it edits."""

import json
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping

from niceeval_core import ToolCall
from niceeval_viewer.blocks import texts

# Lower case and without underscores, as in `file_path`, `filePath` and `notebook_path`.
_PATH_KEY = re.compile(r"(file|notebook|absolute|relative|target|new|old)?(paths?|files?|filename)")
_KEYS_OF_PARTS = ("changes", "edits", "files", "operation", "operations")
_KEYS_OF_A_PATCH = ("input", "patch", "patchtext")
_FILE_OF_A_PATCH = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.M)
_EDITING_NAME = re.compile(r"edit|write|patch|replace|(create|delete)_?file", re.IGNORECASE)
_KEYS_OF_A_SUBJECT = ("description", "pattern", "query", "url", "prompt")


def arguments(call: ToolCall) -> list[tuple[str, str]]:
    """Each on its own, so that a file's text keeps its lines."""
    if isinstance(call.input, Mapping) and call.input:
        return [(str(name), texts.as_text(value)) for name, value in call.input.items()]
    text = call.command or texts.as_text(call.input)
    return [("", text)] if text else []


def subject(call: ToolCall) -> str:
    """A line that tells it from other calls of its tool: a command, a pattern, a path."""
    if call.command:
        return texts.gist(call.command)
    given = _structured(call.input)
    if not isinstance(given, Mapping):
        return texts.gist(texts.as_text(given or None))
    words = {key: value for key, value in given.items() if value and isinstance(value, str)}
    known = [words[key] for key in _KEYS_OF_A_SUBJECT if key in words]
    named = [*known[:1], *_paths_in(given)] or list(words.values())[:1]
    return texts.gist(" ".join(named) or texts.as_text(given or None))


def edited_paths(call: ToolCall) -> list[str]:
    """As the agent wrote them. Of a shell command, only a patch in it is understood."""
    if call.command and "apply_patch" in call.command:
        return list(dict.fromkeys(_paths_in(call.command)))
    given = _structured(call.input)
    # One tool may both show and edit files.
    if isinstance(given, Mapping) and given.get("command") == "view":
        return []
    is_edit = call.common_name in ("edit", "write") or (
        call.common_name is None and _EDITING_NAME.search(call.name)
    )
    return list(dict.fromkeys(_paths_in(given))) if is_edit else []


def in_workspace(path: str, changed: Collection[str]) -> str:
    """The changed file that an agent's path stands for; or that path, if there is none.

    The record does not say where the workdir was, so an absolute path is known by its end.
    """
    plain = posixpath.normpath(path)
    parts = plain.split("/")
    endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
    candidates = endings if posixpath.isabs(plain) else [plain]
    return next((each for each in candidates if each in changed), path)


def _structured(given: object) -> object:
    """Some protocols carry the arguments as JSON text."""
    if isinstance(given, str) and given.lstrip().startswith("{"):
        try:
            return json.loads(given)
        except (ValueError, RecursionError):
            return given
    return given


def _paths_in(given: object) -> Iterator[str]:
    if isinstance(given, str):
        yield from (path.strip() for path in _FILE_OF_A_PATCH.findall(given))
    elif isinstance(given, Mapping):
        for key, value in given.items():
            name = str(key).lower().replace("_", "")
            for each in value if isinstance(value, list) else [value]:
                if name in (_KEYS_OF_PARTS if isinstance(each, Mapping) else _KEYS_OF_A_PATCH):
                    yield from _paths_in(each)
                elif each and isinstance(each, str) and _PATH_KEY.fullmatch(name):
                    yield each

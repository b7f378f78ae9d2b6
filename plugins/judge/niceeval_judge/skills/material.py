"""All that the judge of an expectation is told and shown. A change here makes results stale.

The judge should not know whether the agent had the skill, nor take what the skill says for what
the agent did. So loading and reading a skill are taken out of the transcript. Running its scripts
is work, and stays.
"""

import functools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import attrs

import niceeval_core as ne
from niceeval_core.extend import FileChange
from niceeval_judge.prompts import Scale
from niceeval_judge.skills import documents

_TASK = (
    "Decide whether the agent's work meets the expectation. The submission has the conversation,"
    " and then the files that the agent made, changed or was given. Go by what the agent really"
    " did, wrote or answered. Its claim to have done something is no evidence, and neither is the"
    " text of instructions that it read, nor its saying that it follows a skill. Whether a skill"
    " was loaded is kept from you on purpose: where the expectation speaks of the skill triggering"
    " or being used, ask only whether the agent took on the request and did the work described."
)
_MET = (1, "the submission shows that all of the expectation holds")
SCALE = Scale(_TASK, "expectation", {"yes": _MET, "no": (0, "it does not")})
SCALE_WITH_GAPS = Scale(
    f"{_TASK} Some parts are marked as not shown. They exist, and may hold anything.",
    "expectation",
    {
        "yes": _MET,
        "no": (0, "the expectation fails, whatever the parts that are not shown hold"),
        "unseen": (math.nan, "the answer depends on a part that is not shown"),
    },
)

# A prompt that outgrew the judge's context could never be graded, so outputs shrink until it fits.
_MOST_OF_AN_OUTPUT = (20_000, 5_000, 1_000, 200)
_MOST_OF_A_TRANSCRIPT = 200_000
_MOST_OF_A_FILE = 100_000
_MOST_OF_ALL_FILES = 200_000
_MOST_FILES_NAMED = 500
_MOST_DOCUMENTS = 20
_LARGEST_INPUT_BYTES = 16 * 2**20
_WORKDIR = "/workdir"
# Agents keep skills in their home, so a path that starts in the workdir is the task's own.
_IN_A_SKILL = re.compile(
    rf"""(?<![\w./-])(?!{_WORKDIR}/)(?:~|\$\{{?\w+\}}?"?)?(?:/[^\s"'/:;|&]+)*?/skills/[\w.-]+"""
)
_READS = re.compile(r"\s*\(?(?:\S*/)?(?:cat|sed|head|tail|nl|less|bat|awk|grep|rg|ls|find|wc)\b")
_NEXT_COMMAND = re.compile(r"&&|\|\||[;\n]")


class Work(NamedTuple):
    """What an agent did, as a subject. `has_gaps` if the judge cannot be shown all of it."""

    transcript: ne.Transcript
    files: str
    workdir: str
    has_gaps: bool

    def __str__(self) -> str:
        said = _IN_A_SKILL.sub("/tools", _anywhere(self.transcript.text, self.workdir))
        return f"{said}\n\n{_anywhere(self.files, self.workdir)}"

    def __repr__(self) -> str:
        return "<the transcript and the files>"


class _File(NamedTuple):
    """One version of a file. `content` is None if it is too large to hold, `size` if it is gone."""

    path: str
    title: str
    size: int | None = None
    content: bytes | None = None


def work_of(
    transcript: ne.Transcript, changes: Iterable[FileChange], given: Mapping[str, str], workdir: str
) -> Work:
    """`given` maps the paths of the task's inputs in the workdir to ours. This blocks."""
    for most in _MOST_OF_AN_OUTPUT:
        gaps: list[str] = []
        shown = transcript.edited(functools.partial(_edit, workdir=workdir, most=most, gaps=gaps))
        if len(shown.text) <= _MOST_OF_A_TRANSCRIPT:
            break
    # The smallest first, so that one large file leaves room for the others.
    by_size = sorted(changes, key=lambda change: change.after.size if change.after else 0)
    changed = {change.path for change in by_size}
    files = [file for change in by_size for file in _versions(change)]
    files += (file for file in _inputs(given) if file.path not in changed)
    lines = [] if changed else ["The agent made or changed no file."]
    lines += _described(files, gaps)
    return Work(shown, "\n".join(lines), workdir, has_gaps=bool(gaps))


def _not_shown(what: str, gaps: list[str]) -> str:
    gaps.append(what)
    return f"(Not shown: {what}.)"


def _edit(entry: Any, *, workdir: str, most: int, gaps: list[str]) -> Any:
    """An entry of the transcript as the judge sees it, if at all."""
    if not isinstance(entry, ne.ToolCall):
        return entry
    call: Any = entry
    reads_skill = _reads_a_skill(call, workdir)
    if all(reads_skill):
        return None
    output = _not_shown("the output", gaps) if any(reads_skill) else _cut(call.output, most, gaps)
    # An input is the agent's own writing, so more of it is kept.
    return attrs.evolve(call, input=_cut(call.input, 5 * most, gaps), output=output)


def _cut(value: object, most: int, gaps: list[str]) -> object:
    text = value if isinstance(value, str) else _as_json(value)
    if len(text) <= most:
        return value
    middle = _not_shown(f"{len(text) - most} characters", gaps)
    return f"{text[: most // 2]}\n{middle}\n{text[-most // 2 :]}"


def _described(files: list[_File], gaps: list[str]) -> Iterator[str]:
    room, documents_left = _MOST_OF_ALL_FILES, _MOST_DOCUMENTS
    for file in files[:_MOST_FILES_NAMED]:
        yield f"File {_as_json(file.path)}, {file.title}"
        if file.size is None:
            continue
        text = _text_of(file.content)
        if text is not None and documents.is_document(file.path):
            yield "(Whatever its name says, it is no such document, but plain text.)"
        elif text is None and file.content and documents.is_document(file.path) and documents_left:
            documents_left -= 1
            if (text := documents.text_of(file.path, file.content)) is not None:
                yield _not_shown("its layout, pictures and all else but this text", gaps)
        if text is None or len(text) > min(room, _MOST_OF_A_FILE):
            kind = "binary data" if text is None and file.content else "too much to read"
            yield _not_shown(f"{file.size} bytes, {kind}", gaps)
        else:
            room -= len(text)
            # Only our own lines begin at the margin, so a file cannot pose as another.
            yield from (f"    {line}" for line in text.splitlines())
    if unnamed := files[_MOST_FILES_NAMED:]:
        yield _not_shown(f"{len(unnamed)} more files", gaps)


def _reads_a_skill(call: ne.ToolCall, workdir: str) -> list[bool]:
    """Whether each thing that the call does is to load or read a skill."""
    if call.command is None:
        names_one = _IN_A_SKILL.search(_anywhere(_as_json(call.input), workdir))
        looks = call.common_name in ("read", "search")
        return [call.common_name == "skill" or bool(looks and names_one)]
    found, is_inside = [], False
    for command in filter(str.strip, _NEXT_COMMAND.split(_anywhere(call.command, workdir))):
        names_one = _IN_A_SKILL.search(command)
        if command.split()[0] == "cd":
            is_inside = bool(names_one)
        elif (reader := _READS.match(command)) and (names_one or is_inside):
            rest = re.sub(rf"{_IN_A_SKILL.pattern}\S*|2>\S+", "", command[reader.end() :])
            # One that also names another file, or passes the text on, is the agent's work too.
            does_more = re.search(r"[|>]" if is_inside else r"[|>/]|\w\.\w", rest)
            found += [True, False] if does_more else [True]
        else:
            found.append(False)
    return found or [is_inside]


def _versions(change: FileChange) -> Iterator[_File]:
    path, before, after = change.path, change.before, change.after
    if after is None:
        yield _File(path, "which the agent deleted.")
        return
    if before is not None:
        yield _File(path, "before the agent changed it:", before.size, before.content)
    title = "a link to:" if after.kind == "link" else "as the agent left it:"
    yield _File(path, title, after.size, after.content)


def _inputs(given: Mapping[str, str]) -> Iterator[_File]:
    """Without them, the judge could only guess at "No row is lost"."""
    for target, source in given.items():
        for file in [Path(source), *sorted(Path(source).rglob("*"))]:
            if file.is_file() and not file.is_symlink():
                size = file.stat().st_size
                content = file.read_bytes() if size <= _LARGEST_INPUT_BYTES else None
                path = str(PurePosixPath(target, file.relative_to(source)))
                yield _File(path, "which the agent was given, and is not its work:", size, content)


def _text_of(content: bytes | None) -> str | None:
    """None for what is not UTF-8: a PDF may have no zero byte, and still cannot be read."""
    if content is None or b"\0" in content or content.startswith(b"%PDF"):
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def _anywhere(text: str, workdir: str) -> str:
    """A workdir's name differs between attempts, and the text to be labelled should not."""
    return re.sub(rf"(?<![\w.]){re.escape(workdir)}(?![\w.-])", _WORKDIR, text)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr)

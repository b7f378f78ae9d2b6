"""A task's files: its texts, the folders that it uploads, and its digest."""

import codecs
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import pathspec

import niceeval_core as ne
from niceeval_core.extend import decode_text
from niceeval_harbor.messages import UNSUPPORTED, _, mistake

_IGNORE_FILE = ".harborignore"
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)
_LITTER = ("__pycache__", ".DS_Store")


def read_document(file: Path) -> str:
    """The text of a file that only niceeval reads, in any Unicode encoding."""
    return decode_text(_read_bytes(file), where=str(file))


def read_text(file: Path) -> str:
    """The text of a file that Docker reads too, and only as UTF-8."""
    data = _read_bytes(file)
    if not json.detect_encoding(data).startswith("utf-8"):
        raise mistake(file, _("this file is not UTF-8 text"), _("save it as UTF-8"))
    return decode_text(data, where=str(file))


def _read_bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        cause = _("the task's file cannot be read: {reason}").format(reason=error.strerror)
        raise mistake(file, cause, _("add it, or make it readable")) from None


def read_instruction(file: Path) -> str:
    lines = read_document(file).split("\n")
    while lines and _CANARY.fullmatch(lines[0].strip()):
        del lines[0]
    while lines and not lines[0].strip():
        del lines[0]
    if not lines:
        raise mistake(file, _("the instruction is empty"), _("write what the agent is to do"))
    return "\n".join(lines)


def check_script(script: Path) -> None:
    """Refuse one that was saved so that a shell misreads it. Its tests would then just fail."""
    first_line = _read_bytes(script).partition(b"\n")[0]
    if first_line.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        cause = _("this script starts with a byte-order mark, so a shell misreads its first line")
        raise mistake(script, cause, _("save it as UTF-8 without a BOM"), UNSUPPORTED)
    if first_line.endswith(b"\r"):
        cause = _("this script has Windows line ends, so a shell cannot run it")
        raise mistake(script, cause, _("save it with LF line ends"), UNSUPPORTED)


@attrs.frozen
class Upload:
    """A folder of a task, less the names in `left_out`."""

    folder: Path
    left_out: Sequence[str] = ()

    @classmethod
    def of(cls, folder: Path, task: Path, *, filtered: bool = True) -> "Upload | None":
        if not folder.is_dir():
            return None
        _check_link(folder, task)
        for script in (folder / "test.sh", folder / "setup.sh"):
            if script.is_file():
                check_script(script)
        left_out = _left_out(folder, task.resolve(), [] if filtered else None)
        return cls(folder, [path.relative_to(folder).as_posix() for path in left_out])

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file() and name not in self.left_out

    async def to(self, sandbox: ne.Sandbox, target: str) -> None:
        exactly = ["/" + re.sub(r"[\\*?\[\] ]", r"\\\g<0>", name) for name in self.left_out]
        await sandbox.upload(self.folder, target, ignore=exactly)


_Rules = list[tuple[Path, pathspec.GitIgnoreSpec]]


def _left_out(folder: Path, task: Path, rules: _Rules | None) -> Iterator[Path]:
    if rules is not None and (file := folder / _IGNORE_FILE).is_file():
        yield file
        rules = [*rules, (folder, _read_patterns(file))]
    for path in sorted(folder.iterdir()):
        slash = "/" if path.is_dir() else ""
        answers = (spec.check_file(f"{path.relative_to(at)}{slash}") for at, spec in rules or ())
        said = [answer.include for answer in answers if answer.include is not None]
        if said and said[-1]:
            yield path
        elif path.is_symlink():
            _check_link(path, task)
        elif slash:
            yield from _left_out(path, task, rules)


def _read_patterns(file: Path) -> pathspec.GitIgnoreSpec:
    try:
        return pathspec.GitIgnoreSpec.from_lines(read_document(file).splitlines())
    except (ValueError, re.error) as error:
        fix = _("write it as a .gitignore file, with / between folders")
        raise mistake(file, str(error), fix) from None


def _check_link(path: Path, task: Path) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(task.resolve()):
        raise mistake(path, _("this link leads out of the task"), _("put a copy in its place"))


def digest_beyond_content(task: Path) -> str:
    """What `inputs=` passes over: modes, links, empty folders, and files such as `.env`."""
    digest = hashlib.sha256()
    for parent, folders, files in os.walk(task):
        # Git rewrites its own files when nothing is edited.
        skipped = (*_LITTER, ".git") if parent == str(task) else _LITTER
        folders[:] = sorted(set(folders).difference(skipped))
        for name in sorted({*folders, *files}.difference(_LITTER)):
            path = Path(parent, name)
            relative = path.relative_to(task)
            digest.update(os.fsencode(relative) + b"\0%d" % (path.lstat().st_mode & 0o100))
            if path.is_symlink():
                digest.update(os.fsencode(os.readlink(path)))
            elif path.is_file() and _is_passed_over(relative):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def _is_passed_over(path: Path) -> bool:
    return any(part.startswith(".") or part.endswith("-packages") for part in path.parts)

"""Where an agent's skills and plugins come from: folders of the project or of a repository."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError, TreatmentError
from niceeval_core.sandbox.git.command import without_credentials
from niceeval_core.sandbox.handle import Sandbox, StrPath
from niceeval_core.usercode.arguments import mistake, wrong_value
from niceeval_core.usercode.tracebacks import shown_path

GivenSource: TypeAlias = StrPath | Mapping[str, StrPath]


@contextmanager
def reading(setting: str) -> Iterator[None]:
    """Turns a failure to read the project's files into an error about the setting."""
    try:
        yield
    except OSError as error:
        cause = _("{setting}= cannot use this path: {reason}")
        raise ConfigError(
            where=error.filename or "",
            cause=cause.format(setting=setting, reason=error.strerror),
            fix=_("give paths relative to the project's root"),
        ) from None


def verify_loaded(kind: str, given: Iterable[str], found: Iterable[str], detail: str = "") -> None:
    """Raise `TreatmentError` unless the CLI says that it `found` all, such as "MCP servers"."""
    if missing := sorted(set(given).difference(found)):
        text = _("the agent did not load these {kind}: {names}")
        text = text.format(kind=kind, names=", ".join(missing))
        raise TreatmentError(f"{text}. {detail}" if detail else text)


def portable(path: str) -> str:
    """A path that is the same on every machine."""
    return os.path.basename(path) if os.path.isabs(path) else path


@attrs.frozen(kw_only=True)
class Source:
    """A folder, in the project or in a `repository`. `name` picks one of the things it holds."""

    path: str = "."
    repository: str | None = attrs.field(default=None, repr=False)
    ref: str | None = None
    name: str | None = None

    def __str__(self) -> str:
        place = portable(self.path)
        if self.repository:
            place = f"{without_credentials(self.repository)}@{self.ref}:{self.path}"
        return f"{place}#{self.name}" if self.name else place

    async def copy_to(self, sandbox: Sandbox) -> tuple[str, dict[str, str]]:
        """The folder in the sandbox, outside the workdir, and its entry in the manifest."""
        scratch = await sandbox.scratch("source")
        if self.repository is None:
            folder = f"{scratch}/{os.path.basename(os.path.abspath(self.path))}"
            await sandbox.upload(self.path, folder)
            digest = await trio.to_thread.run_sync(_digest_of_folder, Path(self.path))
            return folder, {"source": str(self), "sha256": digest}
        name = posixpath.basename(self.repository.rstrip("/")).removesuffix(".git")
        root = f"{scratch}/{name.strip('.') or 'repository'}"
        commit = await sandbox.checkout(self.repository, self.ref or "HEAD", root)
        folder = posixpath.normpath(f"{root}/{self.path}")
        if not await sandbox.exists(folder):
            raise ConfigError(
                where=str(self),
                cause=_("the repository has no {path!r} at that ref").format(path=self.path),
                fix=_("give a path from the repository's root"),
            )
        return folder, {"source": str(self), "commit": commit}


def sources_of(setting: str, given: Iterable[GivenSource]) -> tuple[Source, ...]:
    """Each is a folder, or `{"repository": ..., "ref": ..., "path": ..., "name": ...}`."""
    if isinstance(given, str | os.PathLike | Mapping) or not isinstance(given, Iterable):
        raise wrong_value(setting, given, _("a list of folders"))
    return tuple(_source(setting, each) for each in given)


def _source(setting: str, given: GivenSource) -> Source:
    keys = given if isinstance(given, Mapping) else {"path": given}
    fix = _('give a folder, or {"repository": URL, "ref": "v1.0", "path": FOLDER}')
    is_text = all(isinstance(value, str | os.PathLike) and value for value in keys.values())
    if not is_text or keys.keys() - attrs.fields_dict(Source) or keys.keys() <= {"name"}:
        cause = _("{setting} must be a list of folders or repositories")
        raise mistake(cause.format(setting=setting), fix)
    source = Source(**{key: os.fspath(value) for key, value in keys.items()})
    if (source.repository is None) != (source.ref is None):
        cause = _("in {setting}, a repository and a ref go together")
        raise mistake(cause.format(setting=setting), fix)
    if source.repository is None:
        return attrs.evolve(source, path=shown_path(source.path))
    if os.path.isabs(source.path) or ".." in source.path.split("/"):
        raise mistake(_("{path!r} is outside its repository").format(path=source.path), fix)
    return source


def _digest_of_folder(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(os.fsencode(path.relative_to(folder)) + b"\0")
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()

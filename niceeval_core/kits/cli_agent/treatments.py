"""Giving an agent folders, as skills or as plugins, and proving that they arrived."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent.folders import give, paths_given, portable, remove_answer_keys
from niceeval_core.model.errors import ConfigError, TreatmentError
from niceeval_core.model.values import Json
from niceeval_core.sandbox.git.command import without_credentials
from niceeval_core.sandbox.handle import Sandbox, StrPath
from niceeval_core.text.files import decode_text
from niceeval_core.usercode.arguments import mistake, wrong_value
from niceeval_core.usercode.tracebacks import shown_path

GivenSource: TypeAlias = StrPath | Mapping[str, StrPath]
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_NAME_LINE = re.compile(r"^name:(.*)", re.MULTILINE)
_COPY = 'rm -rf "$2" && mkdir -p "$2" && cp -R "$1/." "$2"'
_USABLE_NAME = re.compile(r"\w[\w.-]*")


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
        """The folder in the sandbox, outside the workdir, and its entry in the manifest.

        The answer keys of its skills and plugins are left out.
        """
        scratch = await sandbox.scratch("source")
        if self.repository is None:
            folder = f"{scratch}/{os.path.basename(os.path.abspath(self.path))}"
            return folder, {"source": str(self), "sha256": await give(self.path, sandbox, folder)}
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
        await remove_answer_keys(sandbox, root)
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


class Skills:
    """The skills that an adapter's `skills=` names. Making this object reads no file.

    Each is a folder that holds a SKILL.md, or `{"repository": URL, "ref": REF, "path": FOLDER}`:
    every skill under that path, or with `"name"` one of them. A skill's own `evals/` is an answer
    key, and is not installed. Add `inputs` to the adapter's own, so that the rest of their content
    is part of its identity.
    """

    def __init__(self, given: Iterable[GivenSource] = ()) -> None:
        self.sources = sources_of("skills", given)
        self.folders = tuple(source.path for source in self.sources if not source.repository)

    @property
    def inputs(self) -> list[str]:
        return [glob.escape(path) for folder in self.folders for path in paths_given(folder)]

    def identity(self) -> list[str]:
        return sorted(map(str, self.sources))

    def read_names(self) -> list[str]:
        """The name that each of `folders` is installed under. This blocks."""
        return list(map(_name_of_skill, self.folders))

    async def check(self) -> None:
        """For `preflight`. Raises `ConfigError` unless every folder is a usable skill."""
        places: dict[str, str] = {}
        for folder in self.folders:
            _claim_name(places, await trio.to_thread.run_sync(_name_of_skill, folder), folder)

    async def install(
        self, sandbox: Sandbox, into: str, ctx: Context, also_from: str | None = None
    ) -> list[str]:
        """Copy each skill to `into`/NAME in the sandbox, record that, and return the names.

        `also_from` is a folder in the sandbox that holds further skills.
        """
        places: dict[str, str] = {}
        for folder in self.folders:
            name = await trio.to_thread.run_sync(_name_of_skill, folder)
            _claim_name(places, name, folder)
            digest = await give(folder, sandbox, f"{into}/{name}")
            ctx.record_installed(f"skill:{name}", {"source": portable(folder), "sha256": digest})

        async def copy_from(root: str, where: str, only: str | None, origin: Json) -> int:
            found = await _skills_under(sandbox, root, where, only)
            for name, folder in found:
                _claim_name(places, name, where)
                copy = ("sh", "-c", _COPY, "sh", folder, f"{into}/{name}")
                await sandbox.observed_by(None).run(*copy, check=True)
                await remove_answer_keys(sandbox, f"{into}/{name}")
                ctx.record_installed(f"skill:{name}", origin)
            return len(found)

        for source in (each for each in self.sources if each.repository):
            root, details = await source.copy_to(sandbox)
            if not await copy_from(root, str(source), source.name, details):
                fix = _("give the path of a folder that holds a SKILL.md")
                raise ConfigError(where=str(source), cause=_("it has no such skill"), fix=fix)
        if also_from and not (
            await sandbox.exists(also_from)
            and await copy_from(f"{also_from}/", also_from, None, {"source": also_from})
        ):
            raise TreatmentError(_("the sandbox has no skill in {path}").format(path=also_from))
        return list(places)

    @staticmethod
    def verify(installed: Iterable[str], found: Iterable[str]) -> None:
        """Raise `TreatmentError` unless the agent says that it `found` all that were installed."""
        fix = _("Check the front matter of each SKILL.md")
        verify_loaded("skills", installed, found, fix)


def _claim_name(places: dict[str, str], name: str, place: str) -> None:
    """Note where the skill of this name came from. No two may have one name."""
    if name in places:
        cause = _("the skill in {other} is named {name!r} too")
        raise ConfigError(
            where=place,
            cause=cause.format(other=places[name], name=name),
            fix=_("rename one of them, or leave it out"),
        )
    places[name] = place


async def _skills_under(
    sandbox: Sandbox, root: str, where: str, only: str | None
) -> list[tuple[str, str]]:
    """The name and folder of each. A SKILL.md inside another skill is only one of its files."""
    listed = await sandbox.observed_by(None).run("find", root, "-name", "SKILL.md", check=True)
    folders = sorted(os.path.dirname(line) for line in listed.stdout.split("\n") if line)
    found = []
    for folder in folders:
        if not any(folder.startswith(f"{other}/") for other in folders):
            name = _name_in(await sandbox.read_bytes(f"{folder}/SKILL.md"), folder, where)
            if only in (None, name):
                found.append((name, folder))
    return found


def _name_of_skill(folder: str) -> str:
    manifest = Path(folder, "SKILL.md")
    with reading("skills"):
        return _name_in(manifest.read_bytes(), folder, str(manifest))


def _name_in(manifest: bytes, folder: str, where: str) -> str:
    if b"\0" in manifest:  # The CLIs read UTF-16 as UTF-8, and offer the model the result.
        cause = _("SKILL.md holds NUL characters, as it does when saved as UTF-16")
        raise ConfigError(where=where, cause=cause, fix=_("save it as UTF-8"))
    # The CLIs load a skill that has a stray byte of another encoding, so that is no error here.
    text = decode_text(manifest, where=where, errors="replace")
    # Not a YAML parser: the CLIs accept descriptions that are not valid YAML.
    front = _FRONT_MATTER.match(text)
    named = _NAME_LINE.search(front[1]) if front else None
    stated = re.split(r"[ \t]#", named[1])[0].strip().strip("\"'") if named else ""
    # A name such as "Tidy Lists" is only for show, and the CLIs then go by the folder's.
    of_folder = re.sub(r"[^\w.-]+", "-", os.path.basename(os.path.abspath(folder))).strip("-.")
    if not (name := stated if _USABLE_NAME.fullmatch(stated) else of_folder):
        raise ConfigError(
            where=where,
            cause=_("{name!r} cannot be the name of a skill").format(name=stated),
            fix=_("set `name:` in the front matter, with letters, digits and hyphens"),
        )
    return name

"""The persisted paths of one attempt's home, and whether the agent has put anything in them."""

import fnmatch
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.chains import SavedFile
from niceeval_core.model.errors import SandboxError
from niceeval_core.model.events import ToolCall, ToolResult
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.turns import Exchange
from niceeval_core.running.chains import files
from niceeval_core.running.chains.files import TooLargeError, Tree
from niceeval_core.sandbox.provider import ProvidedSandbox


@attrs.define(kw_only=True)
class Home:
    """A `CarriedHome` at `folder`. It adds to `warnings`."""

    provided: ProvidedSandbox
    folder: str
    paths: Sequence[str]
    routine: Sequence[str]
    warnings: list[Diagnostic]
    _known: dict[str, SavedFile] = attrs.field(init=False, factory=dict)

    async def fill(self, tree: Tree) -> None:
        await files.put(self.provided, tree, self.folder)
        self._known = {each.path: each for each in tree.files}

    async def note_given(self, *, may_replace: bool) -> None:
        # `take` meets the same trouble, and it is reported then.
        with suppress(TooLargeError, SandboxError):
            now = {each.path: each for each in (await self._read()).files}
            own = {it.path: it for it in self._known.values() if not it.is_given}
            lost = {
                path
                for path, old in own.items()
                if not (may_replace or (path in now and now[path].digest == old.digest))
            }
            self._known = {
                path: attrs.evolve(each, is_given=path in lost or path not in own)
                for path, each in now.items()
            }
            if replaced := [path for path in lost if not _is_in(f"~/{path}", self.routine)]:
                message = _(
                    "what the agent wrote in ~/{path} is lost, since `skills=` or another setting"
                    " puts that file in place for each eval; to let the agent keep its edits, copy"
                    " it in `post_setup=` if it is missing"
                )
                self._warn("persist-replaced", message, min(replaced))

    async def take(self) -> Tree:
        """What goes to the next eval. Raises `TooLargeError` or `SandboxError`."""
        found = await self._read()
        given = {(it.path, it.digest) for it in self._known.values() if it.is_given}
        kept = [
            attrs.evolve(each, is_given=(each.path, each.digest) in given)
            for each in found.files
            if each.kind != "link"
        ]
        written = [f"~/{it.path}" for it in kept if found.contents[it.digest] and not it.is_given]
        for path in self.paths:
            # Whoever names a folder of transcripts means them for the memory.
            routine = () if _is_in(path, self.routine) else self.routine
            if not any(_is_in(each, [path]) and not _is_in(each, routine) for each in written):
                message = _(
                    "{path} is empty of the agent's own files after an eval, so no memory is"
                    " carried in it; check that the agent writes there"
                )
                self._warn("persist-empty", message, path)
        links = (
            it for it in found.files if it.kind == "link" and (it.path, it.digest) not in given
        )
        if link := next((it for it in links if not _is_in(f"~/{it.path}", self.routine)), None):
            message = _("only files are carried, so links such as ~/{path} are left out")
            self._warn("persist-link", message, link.path)
        return found.only(kept)

    def rejections(self, turns: Iterable[Exchange]) -> Iterator[Diagnostic]:
        """One for each persisted path that a rejected call names."""
        events = [event for turn in turns for event in turn.events]
        ids = {it.id for it in events if isinstance(it, ToolResult) and it.status == "rejected"}
        asked = " ".join(
            str(it.input) for it in events if isinstance(it, ToolCall) and it.id in ids
        )
        for spelling in (self.folder, '"$HOME"', "$HOME", "${HOME}"):
            asked = asked.replace(spelling, "~")
        message = _(
            "a call that names {path} was rejected, so the agent may have been kept from its"
            " memory; allow the call, or use a sandbox that isolates, such as docker"
        )
        for path in self.paths:
            if path.partition("*")[0] in asked:
                yield Diagnostic(code="persist-rejected", message=message.format(path=path))

    async def _read(self) -> Tree:
        patterns = [path.removeprefix("~/") for path in self.paths]
        return await files.take(self.provided, self.folder, patterns) if patterns else Tree()

    def _warn(self, code: str, message: str, path: str) -> None:
        self.warnings.append(Diagnostic(code=code, message=message.format(path=path)))


def _is_in(path: str, patterns: Iterable[str]) -> bool:
    plain = (each.replace("[", "[[]").replace("?", "[?]") for each in patterns)
    return any(fnmatch.fnmatchcase(f"{path}/", f"{each}/*") for each in plain)

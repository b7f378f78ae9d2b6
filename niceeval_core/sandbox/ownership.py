"""Handing what is put into a sandbox over to the user that the agent runs as."""

import posixpath
from collections.abc import Iterable
from pathlib import PurePosixPath

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import SandboxError, SandboxLostError
from niceeval_core.sandbox.commands import AsUser, batched, run_lines, run_script, some_of
from niceeval_core.sandbox.provider import ProvidedSandbox
from niceeval_core.sandbox.transfer import SYSTEM_FOLDERS

_IDS = 'echo "$(id -u) $(id -g)"'
# A user other than root could not work in what it had given away, so it shares through the group.
# Git refuses a repository of another user's unless the system's settings list it.
_GIVING = r"""give() {
  if [ "$uid" = 0 ]; then :
  elif [ "$own" = 0 ]; then chown -h $deep "$uid:$gid" "$@"
  else chgrp -h $deep "$gid" "$@"; for p do [ -L "$p" ] || chmod $deep g+rwX "$p"; done
  fi 2>/dev/null || :
}
trust() {
  file=$(GIT_EDITOR=echo git config --system --edit 2>/dev/null) || file=/etc/gitconfig
  for p do
    [ -d "$p" ] && p=$(cd "$p" && pwd -P | sed 's/["\\]/\\&/g') || continue
    grep -qsF "directory = \"$p\"" "$file" && continue
    mkdir -p "${file%/*}" && printf '\n[safe]\n\tdirectory = "%s"\n' "$p" >>"$file" || exit
  done
}"""
_CHECKING = """check() {
  for p do [ ! -e "$p" ] || [ -L "$p" ] || [ -O "$p" ] || [ -w "$p" ] || printf '%s\\000' "$p"; done
}"""


@attrs.define(eq=False)
class Handover:
    """What one attempt gives to its `agent_user`. All the attempt's handles share it.

    Once a turn has begun, files wait for the next one. So what is put there only for grading is
    not opened to a process that the agent left running.
    """

    user: str
    _waiting: set[str] = attrs.Factory(set)
    _unchecked: set[str] = attrs.Factory(set)
    _repositories: set[str] = attrs.Factory(set)
    _has_begun: bool = False
    _ids: str | None = None

    def for_another(self, user: str) -> "Handover":
        """For a further attempt in a sandbox whose set-up this one has seen."""
        waiting = self._waiting if user == self.user else self._unchecked
        return Handover(user, set(waiting), set(self._unchecked), set(self._repositories))

    async def add(self, provided: ProvidedSandbox, folder: str, names: Iterable[str]) -> None:
        """Give away these names in a folder, with the folder and the way to it from the workdir."""
        paths = {posixpath.join(folder, name) for name in names}
        self._repositories.update(path for path in paths if path.endswith("/.git"))
        paths = {folder, *(path for path in paths if "/.git/" not in path)}
        if provided.workdir != "/":
            way = PurePosixPath(folder).parents
            paths.update(str(up) for up in way if up.is_relative_to(provided.workdir))
        self._unchecked |= paths
        # Where the workdir is /, nothing tells the task's files from the system's.
        if provided.workdir != "/" or f"{folder.rstrip('/')}/.git" in paths:
            self._waiting |= paths - SYSTEM_FOLDERS
        if not self._has_begun:
            # A later step may yet create the user. If none does, `settle` says so.
            await self._give(provided)

    async def settle(self, provided: ProvidedSandbox) -> str | None:
        """Call it before a turn. Returns a warning if the agent cannot edit what it was given."""
        self._has_begun = True
        reason = await self._give(provided)
        paths, self._unchecked = sorted(self._unchecked), set()
        if paths and not reason:
            lines, doing = [_CHECKING, *batched("check", paths)], _("look at the agent's files")
            printed = await run_lines(AsUser(provided, self.user), lines, doing=doing)
            paths = printed.split("\0")[:-1]
            reason = _("they are another user's; `chown` them after the command that made them so")
        if not paths:
            return None
        names = some_of([posixpath.relpath(path, provided.workdir) for path in paths])
        message = _("the agent's user, {user}, may be unable to edit {names}: {reason}")
        return message.format(user=self.user, names=names, reason=reason)

    async def _give(self, provided: ProvidedSandbox) -> str | None:
        """Returns what went wrong, if anything did."""
        if not (paths := sorted(self._waiting)) and not self._repositories:
            return None
        doing = _("give files to {user}").format(user=self.user)
        stores = sorted(self._repositories)
        try:
            if self._ids is None:
                ours = await run_script(provided, _IDS, doing=doing)
                self._ids = ours + await run_script(AsUser(provided, self.user), _IDS, doing=doing)
            own, _group, uid, gid = self._ids.split()
            if own != uid:
                lines = [f"own={own} uid={uid} gid={gid} deep=", _GIVING, *batched("give", paths)]
                # Each time, since the eval's own git leaves objects and logs of its user there.
                lines += ["deep=-R", *batched("give", stores)]
                trusted = [provided.workdir, *stores, *map(posixpath.dirname, stores)]
                root = provided if own == "0" else AsUser(provided, "root")
                await run_lines(root, [*lines, *batched("trust", trusted)], doing=doing)
        except SandboxLostError:
            raise
        except SandboxError as error:
            return str(error)
        self._waiting.difference_update(paths)
        return None

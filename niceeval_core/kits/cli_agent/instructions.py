"""Giving a CLI its project instructions, in place of the repository's, for the length of a turn."""

import posixpath
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import PurePosixPath
from shlex import quote

import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.context import Context
from niceeval_core.kits.cli_agent.home import CliHome
from niceeval_core.model.errors import ConfigError, SandboxError, TreatmentError
from niceeval_core.sandbox.commands import AsUser, run_lines, run_script
from niceeval_core.sandbox.workspace.unrecorded import STORES

_SWAP_SECONDS = 120
# The real path of the workdir, then that of each file and its checksum. Some starts do not exist.
_LIST = r"""printf '%s\000' "$(pwd -P)"
find "$@" -exec sh -c 'for f do
  folder=$(cd -P "${f%/*}/" && pwd)
  printf "%s\000" "${folder%/}/${f##*/}" "$(readlink "$f" || cksum <"$f")"
done' sh {} + || :"""
# What it does goes to the undo script $1. There may be no git, or no repository.
_HIDE_FROM_GIT = r"""exec >"$1"; export GIT_CEILING_DIRECTORIES="$2"; given=$3; shift 3
quoted() { printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"; }
git="git -c core.fsmonitor= -c core.hooksPath=/dev/null --literal-pathspecs"
for f do
  cd "${f%/*}/" && top=$($git rev-parse --show-toplevel) && cd "$top" || continue
  state=$($git ls-files -t -- "$f") || continue
  case $state in
  H*) $git update-index --skip-worktree -- "$f" &&
    echo "cd $(quoted "$PWD") && $git update-index --no-skip-worktree -- $(quoted "$f")" ;;
  '') [ "$f" = "$given" ] || continue
    x=$($git rev-parse --git-path info/exclude) line=${f#"${top%/}"}
    mkdir -p "${x%/*}" && { echo "$line"; cat "$x" || :; } >"$x~" && mv "$x~" "$x" &&
    echo "cd $(quoted "$PWD") && x=$(quoted "$x") &&" \
      '[ "$(head -n 1 "$x")" =' "$(quoted "$line") ] &&" 'tail -n +2 "$x" >"$x~" && mv "$x~" "$x"'
  esac
done; :"""


class Instructions:
    """The instruction files of one attempt. `text`, if there is any, goes under the first name.

    The workspace is compared before and after `send`, so a swap within it is never seen. What the
    agent itself writes under these names is its work: it stays, and later turns leave it alone.
    """

    def __init__(self, home: CliHome, names: Sequence[str], text: str | None) -> None:
        self._home, self._names, self._text = home, names, text
        self._agent = agent = home.sandbox.observed_by(None)
        # The repository need not belong to an `agent_user`.
        self._owner = agent.as_user("root") if isinstance(agent.provided, AsUser) else agent
        self._written_by_agent: dict[str, str] = {}
        self._is_in_turn = False

    @asynccontextmanager
    async def in_place(self, ctx: Context) -> AsyncIterator[None]:
        if self._is_in_turn:
            raise ConfigError(
                where="",
                cause=_(
                    "with instructions=, turns may not overlap: its files would count as changes"
                ),
                fix=_("await each `send` before the next, or leave this eval out"),
            )
        self._is_in_turn = True
        try:
            async with self._swapped(ctx):
                yield
        finally:
            self._is_in_turn = False

    @asynccontextmanager
    async def _swapped(self, ctx: Context) -> AsyncIterator[None]:
        top, found = await self._list()
        theirs = {path: it for path, it in found.items() if it != self._written_by_agent.get(path)}
        for path in theirs:
            if not (self._home.isolated or path.startswith(f"{top}/")):
                text = _("instructions= cannot replace {path}, which is outside the sandbox")
                raise TreatmentError(text.format(path=path))
        given = posixpath.join(top, self._names[0])
        if self._text is None or (given in found and given not in theirs):
            given = ""
        folder = await self._owner.scratch("instructions")
        kept = {path: f"{folder}/{number}" for number, path in enumerate(theirs)}
        checksum = None
        try:
            async with _uninterrupted():
                checksum = await self._swap_in(top, kept, given)
            yield
        finally:
            async with _uninterrupted():
                _top, now = await self._list()
                lines = []
                if checksum and now.get(given) == checksum:
                    lines.append(f"rm -f {quote(given)}")
                    del now[given]
                elif checksum:
                    kept.pop(given, None)
                    text = _("the agent changed or removed {name}, which counts as its own change")
                    ctx.diagnostic("instructions-edited", text.format(name=self._names[0]))
                self._written_by_agent = {p: it for p, it in now.items() if it != theirs.get(p)}
                await self._swap_out(lines, {p: at for p, at in kept.items() if p not in now})

    async def _list(self) -> tuple[str, dict[str, str]]:
        """The workdir's real path, and the checksum of each instruction file by its own."""
        workdir = self._agent.workdir
        above = PurePosixPath(workdir).parents if self._home.isolated else ()
        # Naming them finds those behind a link to a folder, too.
        starts = [".", *(f"{folder}/{name}" for folder in (".", *above) for name in self._names)]
        pruned = [f"*/{name}" for name in STORES]
        if workdir == "/":
            pruned += ["./proc", "./sys", "./tmp", "./usr"]
        wanted = [f"*/{name}{inside}" for name in self._names for inside in ("", "/*")]
        tests = [*_any_path(pruned), "-prune", "-o", *_any_path(wanted), "!", "-type", "d"]
        doing = _("look for the repository's instructions")
        printed = await run_script(self._owner.provided, _LIST, *starts, *tests, doing=doing)
        top, *fields = printed.split("\0")[:-1]
        return top, dict(zip(fields[::2], fields[1::2], strict=True))

    async def _swap_in(self, top: str, kept: dict[str, str], given: str) -> str:
        """Returns the checksum of what it wrote, if anything."""
        doing, copy = _("put the instructions in place"), f"{self._home.path}/instructions"
        # On this machine, a repository above the workdir is the operator's.
        ceiling = "" if self._home.isolated else posixpath.dirname(top)
        paths = dict.fromkeys(filter(None, [*kept, given]))
        args = (self._undo_file, ceiling, given, *paths)
        await run_script(self._agent.provided, _HIDE_FROM_GIT, *args, doing=doing)
        lines = ["set -e", *(f"mv {quote(path)} {quote(at)}" for path, at in kept.items())]
        if given:
            await self._agent.write_text(copy, self._text or "")
            lines += [f"mv {quote(copy)} {quote(given)}", f"cksum <{quote(given)}"]
        return (await run_lines(self._owner.provided, lines, doing=doing)).strip()

    async def _swap_out(self, lines: list[str], kept: dict[str, str]) -> None:
        doing = _("put the repository's instructions back")
        for path, at in kept.items():
            # A file goes with its folder, if the agent removed that.
            folder = quote(posixpath.dirname(path))
            lines.append(f"[ ! -d {folder} ] || mv {quote(at)} {quote(path)}")
        await run_lines(self._owner.provided, ["set -e", *lines], doing=doing)
        await run_script(self._agent.provided, 'sh "$1"; :', self._undo_file, doing=doing)

    @property
    def _undo_file(self) -> str:
        return f"{self._home.path}/instructions-undo"


@asynccontextmanager
async def _uninterrupted() -> AsyncIterator[None]:
    """Half a swap would be taken for the agent's change."""
    with trio.move_on_after(_SWAP_SECONDS, shield=True) as limit:
        yield
    if limit.cancelled_caught:
        raise SandboxError(_("the instructions could not be swapped in time"))


def _any_path(patterns: Sequence[str]) -> list[str]:
    return ["(", *[word for each in patterns for word in ("-o", "-path", each)][1:], ")"]

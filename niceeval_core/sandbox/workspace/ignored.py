"""Fingerprints of the paths whose changes are not recorded, and which a replay would then lack."""

import shlex
from collections.abc import Iterable

from niceeval_core.i18n import _
from niceeval_core.sandbox.commands import batched, run_lines
from niceeval_core.sandbox.provider import ProvidedSandbox

# Names, at any depth. What is in these can be made again, so its changes never matter.
CACHES = frozenset(
    {".DS_Store", ".niceeval", ".npm", ".pnpm-store", ".next", ".turbo", ".parcel-cache"}
    | {"__pycache__", ".tox", ".nox", ".hypothesis", ".coverage", ".ipynb_checkpoints"}
    | {".eslintcache", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".cache", ".gradle"}
)
# Too large to record, though a test may depend on them.
STORES = frozenset({".git", ".hg", ".svn", "node_modules", ".venv"})
_PATTERNS = "diff_ignore"
# Merely looking at a repository rewrites its index, so what is staged counts, and not that file.
_FUNCTIONS = """exact=; ls --full-time -d . >/dev/null 2>&1 && exact=--full-time
listed() { ls -lind $exact "$@"; }
store() {
  case $1 in
  */.git) cat "$1/HEAD" "$1/packed-refs" "$1/config" "$1/info/exclude"
    find "$1/refs" "$1/hooks" -type f -print -exec cat {} +
    git --git-dir="$1" -c core.fsmonitor= ls-files --stage </dev/null ;;
  *) find "$1" \\( -name __pycache__ -o -name .cache -o -name '.vite*' \\) -prune -o \\
       ! -type d -exec ls -lind $exact {} + ;;
  esac
}"""


async def fingerprints(provided: ProvidedSandbox, unfollowed: Iterable[str]) -> dict[str, str]:
    """A checksum for each of `STORES`, and one for all files that the eval's patterns leave out."""
    stores, files = set(), []
    for path in unfollowed:
        names = path.split("/")
        at = next((at for at, name in enumerate(names) if name in STORES or name in CACHES), None)
        if at is None and not path.endswith("/"):
            files.append(f"./{path}")
        elif at is not None and names[at] in STORES:
            stores.add("/".join(names[: at + 1]))
    commands = {name: f"store {shlex.quote(f'./{name}')}" for name in sorted(stores)}
    if files:
        commands[_PATTERNS] = "\n".join(batched("listed", sorted(files)))
    if not commands:
        return {}
    lines = (f"{{ {each}\n}} 2>/dev/null | cksum || echo $$" for each in commands.values())
    printed = await run_lines(provided, [_FUNCTIONS, *lines], doing=_("read the workspace"))
    return dict(zip(commands, printed.splitlines(), strict=True))

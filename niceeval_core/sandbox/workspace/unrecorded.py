"""What a turn's changes leave out, and the checksums by which a change to it is still noticed."""

import shlex
from collections.abc import Iterable

from niceeval_core.sandbox.commands import batched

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
_FUNCTIONS = """exact() { ! ls --full-time -d . >/dev/null 2>&1 || echo --full-time; }
listed() { ls -lind $(exact) "$@"; }
store() {
  case $1 in
  */.git) cat "$1/HEAD" "$1/packed-refs" "$1/config" "$1/info/exclude"
    find "$1/refs" "$1/hooks" -type f -print -exec cat {} +
    git --git-dir="$1" -c core.fsmonitor= ls-files --stage </dev/null ;;
  *) find "$1" \\( -name __pycache__ -o -name .cache -o -name '.vite*' \\) -prune -o \\
       ! -type d -exec ls -lind $(exact) {} + ;;
  esac
}"""


class Checksums:
    """The checksums of what is not recorded, and which a replay would lack if it changed.

    There is one for each of `STORES`, and one for all files that the eval's patterns leave out.
    `script` is lines of shell that print a line for each of `names`.
    """

    def __init__(self, unfollowed: Iterable[str] = ()) -> None:
        stores, files = set(), []
        for path in unfollowed:
            parts = path.split("/")
            at = next((at for at, it in enumerate(parts) if it in STORES or it in CACHES), None)
            if at is None and not path.endswith("/"):
                files.append(f"./{path}")
            elif at is not None and parts[at] in STORES:
                stores.add("/".join(parts[: at + 1]))
        commands = {name: f"store {shlex.quote(f'./{name}')}" for name in sorted(stores)}
        if files:
            commands[_PATTERNS] = "\n".join(batched("listed", sorted(files)))
        lines = [f"{{ {each}\n}} 2>/dev/null | cksum || echo $$" for each in commands.values()]
        self.names = list(commands)
        self.script = [_FUNCTIONS, *lines] if lines else []

"""The files that a Dockerfile's build is given."""

import os
import posixpath
from pathlib import Path

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.sandbox.transfer import gitignore, walk

# They change with every run or hold keys, so they are no part of an image or of its identity.
_NEVER_SENT = ("/.niceeval", "/.env", "/.git", "__pycache__")


def context_files(dockerfile: str, context: str | None) -> dict[str, Path]:
    """Files, links and folders by name in the context, which defaults to the Dockerfile's folder.

    `.dockerignore` is honoured.
    """
    folder = Path(context or os.path.dirname(dockerfile) or ".")
    for path, is_there in ((dockerfile, os.path.isfile(dockerfile)), (folder, folder.is_dir())):
        if not is_there:
            raise ConfigError(
                where=path,
                cause=_("there is no such Dockerfile or build context"),
                fix=_("give its path from the project root, {root}").format(root=os.getcwd()),
            )
    patterns = _ignore_patterns(Path(f"{dockerfile}.dockerignore"), folder / ".dockerignore")
    is_ignored, is_never_sent = gitignore([*patterns, *_NEVER_SENT]), gitignore(_NEVER_SENT)
    # Unlike git, Docker can take a file back in from an ignored folder.
    takes_back = any(pattern.startswith("!") for pattern in patterns)
    found = walk(folder, is_never_sent if takes_back else is_ignored)
    return {name: path for name, path in found if not (takes_back and is_ignored(name))}


def _ignore_patterns(*candidates: Path) -> list[str]:
    """The first of these files' patterns, in gitignore's syntax. Docker's start at the top."""
    file = next((each for each in candidates if each.is_file()), None)
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines() if file else []
    patterns = []
    for line in map(str.strip, lines):
        if line and not line.startswith("#"):
            start = "!/" if line.startswith("!") else "/"
            patterns.append(start + posixpath.normpath(line.lstrip("! ")).lstrip("/"))
    return patterns

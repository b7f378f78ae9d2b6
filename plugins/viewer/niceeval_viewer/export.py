"""Writing the site to a folder."""

import re
import shutil
from pathlib import Path

from niceeval_core import ConfigError
from niceeval_core.extend import translator
from niceeval_viewer.site import REVISION, Site

_ = translator(__name__).gettext

_MARKER = ".niceeval-site"
_UNFINISHED = ".niceeval-site-unfinished"
_OURS = ("assets", "attempts", "compare", "pages", REVISION, "index.html")
# The later parts of the first page's long lists, and their rows.
_BESIDE_THE_INDEX = re.compile(r"index\.([0-9]+\.[0-9]+\.html|[a-z0-9-]+\.rows\.js)")


def export(site: Site, folder: Path) -> Path:
    """Return the first page. If a page fails, an earlier export stays as it was."""
    try:
        _claim(folder)
        unfinished = folder / _UNFINISHED
        _remove(unfinished)
        try:
            for path, content in site.files():
                (unfinished / path).parent.mkdir(parents=True, exist_ok=True)
                (unfinished / path).write_bytes(content)
            there = {file.name for each in (folder, unfinished) for file in each.iterdir()}
            for name in (*filter(_BESIDE_THE_INDEX.fullmatch, there), *_OURS):
                _remove(folder / name)
                if (unfinished / name).exists():
                    (unfinished / name).rename(folder / name)
        finally:
            _remove(unfinished)
    except OSError as error:
        raise ConfigError(
            where=folder,
            cause=_("the site cannot be written there: {why}").format(why=error.strerror or error),
            fix=_("give `--out` a new or empty folder"),
            code="cannot-write",
        ) from None
    return folder / "index.html"


def _claim(folder: Path) -> None:
    if (folder / _MARKER).is_file():
        return
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise ConfigError(
            where=folder,
            cause=_("this folder is not empty, and is not a site that `niceeval view` wrote"),
            fix=_("give `--out` a new or empty folder"),
            code="target-not-empty",
        )
    (folder / _MARKER).write_text(f"`niceeval view --out` replaces: {' '.join(_OURS)}\n")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)

"""The files that every page shares."""

import functools
from collections.abc import Mapping
from pathlib import Path

THEME = "assets/theme.css"


@functools.cache
def files() -> dict[str, Path]:
    folder = Path(__file__).with_name("assets")
    return {f"assets/{file.name}": file for file in sorted(folder.glob("[!.]*.*"))}


def sheets() -> list[str]:
    """The frame's style sheet comes first and the theme last, since later rules win."""
    first = "assets/page.css"
    return [first, *(path for path in files() if path.endswith(".css") and path != first), THEME]


def scripts() -> list[str]:
    """Those that wait for the page. `page.js` is last, since it tells the others to start."""
    early, last = "assets/scheme.js", "assets/page.js"
    waiting = (path for path in files() if path.endswith(".js"))
    return [*(path for path in waiting if path not in (early, last)), last]


def theme(colours: Mapping[str, str]) -> bytes:
    """The style sheet of a report's theme. Raises ConfigError for a colour that is unknown."""
    if not colours:
        return b""
    # Late, since the library of colours is slow to load and most reports have no theme.
    from niceeval_viewer.theme import style_sheet

    return style_sheet(colours, files()["assets/page.css"].read_text("utf-8")).encode()

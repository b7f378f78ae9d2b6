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
    waiting = (path for path in files() if path.endswith(".js") and ".min." not in path)
    return [*(path for path in waiting if path not in (early, last)), last]


def theme(colours: Mapping[str, str]) -> bytes:
    """`Report` accepts only known names and plain colours, so nothing here needs escaping."""
    rules = "".join(f"  --{name}: {colour};\n" for name, colour in colours.items())
    return f":root {{\n{rules}}}\n".encode()

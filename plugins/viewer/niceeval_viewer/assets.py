"""The files that every page shares."""

import functools
from collections.abc import Mapping
from pathlib import Path

THEME = "assets/theme.css"


@functools.cache
def files() -> dict[str, Path]:
    folder = Path(__file__).with_name("assets")
    return {f"assets/{file.name}": file for file in sorted(folder.glob("[!.]*.*"))}


def theme(colours: Mapping[str, str]) -> bytes:
    """`Report` accepts only known names and plain colours, so nothing here needs escaping."""
    rules = "".join(f"  --{name}: {colour};\n" for name, colour in colours.items())
    return f":root {{\n{rules}}}\n".encode()

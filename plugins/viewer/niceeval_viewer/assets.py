"""The files that every page shares."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from niceeval_core import ConfigError
from niceeval_core.extend import translator

_ = translator(__name__).gettext

THEME = "assets/theme.css"
_THEMED = ("accent", "background", "surface", "text", "passed", "failed", "errored")
_ONE_COLOUR = r"(#[0-9a-f]{3,8}|[a-z]+|(rgba?|hsla?|hwb|(ok)?(lab|lch))\([-a-z0-9 .,%/]+\))"
_COLOUR = re.compile(rf"{_ONE_COLOUR}|light-dark\({_ONE_COLOUR}, *{_ONE_COLOUR}\)", re.IGNORECASE)


@functools.cache
def files() -> dict[str, Path]:
    folder = Path(__file__).with_name("assets")
    return {f"assets/{file.name}": file for file in sorted(folder.glob("[!.]*.*"))}


def theme(colours: Mapping[str, str]) -> bytes:
    for name, colour in colours.items():
        if name not in _THEMED or not _COLOUR.fullmatch(str(colour)):
            raise ConfigError(
                where="Report(theme=...)",
                cause=_("the viewer cannot use {name!r}: {colour!r}").format(
                    name=name, colour=colour
                ),
                fix=_("give a CSS colour, such as #4f46e5, to any of: {names}").format(
                    names=", ".join(_THEMED)
                ),
            )
    rules = "".join(f"  --{name}: {colour};\n" for name, colour in colours.items())
    return f":root {{\n{rules}}}\n".encode()

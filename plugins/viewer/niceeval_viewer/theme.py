"""A report's theme as a style sheet, in which all text can be read on its ground."""

import re
from collections.abc import Mapping, Sequence

from coloraide import Color

from niceeval_core import ConfigError
from niceeval_core.extend import translator

_ = translator(__name__).gettext

_USUAL = re.compile(r"--(\w+): light-dark\((#\w+), (#\w+)\);")
_SCHEMES = ("light", "dark")
_GROUNDS = ("background", "surface")
_INKS = ("text", "accent", "passed", "failed", "errored")
# WCAG's least contrast for text.
_READABLE = 4.5
# Of a ground with the usual text. It leaves room for the colours that no theme sets, as of code.
_ROOMY = 9.0
_SHARE_OF_TEXT_IN_MUTED = 0.66


def style_sheet(theme: Mapping[str, str], usual_sheet: str) -> str:
    """A theme that sets a ground or the text is light or dark by itself. Any other is both.

    Raises:
        ConfigError: One of its colours is unknown.
    """
    given = {name: _parse(name, colour) for name, colour in theme.items()}
    usual = {
        name: dict(zip(_SCHEMES, both, strict=True)) for name, *both in _USUAL.findall(usual_sheet)
    }
    light, dark = (
        _palette(given, {name: Color(usual[name][scheme]) for name in usual}) for scheme in _SCHEMES
    )
    rules = [f"  --{name}: light-dark({_css(light[name])}, {_css(dark[name])});" for name in light]
    lines = [":root {", *rules, "}"]
    if scheme := _own_scheme(given):
        lines.append(f":root {{ color-scheme: {scheme} !important; }}")
        lines.append("#scheme { display: none; }")
    return "\n".join(lines) + "\n"


def _parse(name: str, colour: str) -> Color:
    try:
        return Color(colour).convert("srgb").fit()
    except ValueError:
        raise ConfigError(
            where=f"Report(theme={{{name!r}: {colour!r}}})",
            cause=_("{colour!r} is not a colour").format(colour=colour),
            fix=_('give a CSS colour: "teal", "#0a7" or "rgb(0 170 119)"'),
        ) from None


def _own_scheme(given: Mapping[str, Color]) -> str | None:
    solid = {name: colour for name, colour in given.items() if colour.alpha() > 0.5}
    for name in ("surface", "background"):
        if name in solid:
            return "light" if _is_light(solid[name]) else "dark"
    if "text" in solid:
        return "dark" if _is_light(solid["text"]) else "light"
    return None


def _is_light(colour: Color) -> bool:
    return colour.contrast("black") > colour.contrast("white")


def _palette(given: Mapping[str, Color], usual: Mapping[str, Color]) -> dict[str, Color]:
    """The colours of one scheme: the theme's over the usual ones, moved only as far as needed."""
    palette = {}
    for name in _GROUNDS:
        ground = Color.layer([given.get(name, usual[name]), usual[name]])
        palette[name] = _apart(ground, [usual["text"]], _ROOMY)
    surface, grounds = palette["surface"], list(palette.values())
    for name in _INKS:
        ink = Color.layer([given.get(name, usual[name]), surface])
        palette[name] = _apart(ink, grounds, _READABLE)
    muted = surface.mix(palette["text"], _SHARE_OF_TEXT_IN_MUTED, space="srgb")
    return palette | {"muted": _apart(muted, grounds, _READABLE)}


def _apart(colour: Color, others: Sequence[Color], contrast: float) -> Color:
    """The colour, made lighter or darker until it has this contrast with all the others."""
    end = "black" if _is_light(others[0]) else "white"
    # Each shade is judged as it will be written, rounded to eight bits a channel.
    shades = (Color(_css(colour.mix(end, step / 50, space="oklab"))) for step in range(51))
    return next(it for it in shades if all(it.contrast(other) >= contrast for other in others))


def _css(colour: Color) -> str:
    return colour.convert("srgb").to_string(hex=True)

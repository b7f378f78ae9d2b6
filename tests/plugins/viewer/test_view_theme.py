import re

import pytest
from coloraide import Color

from niceeval_core import ConfigError
from niceeval_viewer import assets


def palettes(theme):
    """The colours of each scheme that a reader can get."""
    sheet = assets.theme(theme).decode()
    colours = re.findall(r"--(\w+): light-dark\((#\w+), (#\w+)\)", sheet)
    both = {
        "light": {name: light for name, light, _dark in colours},
        "dark": {name: dark for name, _light, dark in colours},
    }
    return {scheme: both[scheme] for scheme in re.findall(r"color-scheme: (\w+)", sheet) or both}


@pytest.mark.parametrize(
    ("theme", "schemes"),
    [
        ({"surface": "white"}, ["light"]),
        ({"background": "navy"}, ["dark"]),
        ({"text": "#222"}, ["light"]),
        ({"text": "oklch(95% 0.02 90)"}, ["dark"]),
        ({"surface": "gray"}, ["light"]),
        ({"background": "black", "surface": "white", "text": "white"}, ["light"]),
        ({"accent": "navy", "passed": "lime", "errored": "yellow"}, ["light", "dark"]),
        ({"surface": "rgb(0 0 0 / 5%)", "text": "transparent"}, ["light", "dark"]),
    ],
)
def test_all_text_can_be_read_whatever_a_theme_sets(theme, schemes):
    found = palettes(theme)

    assert list(found) == schemes
    for palette in found.values():
        grounds = palette.pop("surface"), palette.pop("background")
        assert len(palette) == 6
        assert min(Color(ink).contrast(it) for ink in palette.values() for it in grounds) >= 4.5


def test_colours_that_can_be_read_stay_as_they_are():
    theme = {"background": "#101020", "surface": "#202030", "text": "#eeeeee", "accent": "#ffcc00"}
    assert theme.items() <= palettes(theme)["dark"].items()


def test_a_misspelt_colour_is_named():
    with pytest.raises(ConfigError, match="'tael' is not a colour"):
        assets.theme({"accent": "tael"})

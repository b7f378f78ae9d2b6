"""The templates, and what they may call."""

import functools
import itertools
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2
from markupsafe import Markup

from niceeval_core import extend, reports
from niceeval_core.reports import BarChart, Block, Figure, Scatter
from niceeval_viewer import assets
from niceeval_viewer.blocks import (
    calls,
    charts,
    code,
    conversation,
    diffs,
    findings,
    lists,
    texts,
    timeline,
)
from niceeval_viewer.names import short_names


def draw(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(values).encode(errors="backslashreplace")


def _kind(block: Block) -> str:
    """A report may subclass a block."""
    if isinstance(block, lists.Listing):
        return "Listing"
    return next(c.__name__ for c in type(block).__mro__ if c.__name__ in reports.__all__)


def _rows(blocks: Sequence[Block], first: int) -> Iterator[tuple[str, list[tuple[int, Block]]]]:
    """Figures that follow each other share a row, and so do charts."""

    def row(numbered: tuple[int, Block]) -> str:
        if isinstance(numbered[1], Figure):
            return "figures"
        return "charts" if isinstance(numbered[1], BarChart | Scatter) else "stack"

    for name, group in itertools.groupby(enumerate(blocks, first), row):
        yield name, list(group)


def _as_text(value: object) -> object:
    """Escaping leaves controls and marks of direction, which could disguise what is shown."""
    return value if isinstance(value, Markup) else extend.printable(str(value))


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    words = extend.translator(__name__)
    templates.globals.update(
        _=words.gettext,
        ngettext=words.ngettext,
        language=extend.language().replace("_", "-"),
        calls=calls,
        charts=charts,
        code=code,
        conversation=conversation,
        diffs=diffs,
        findings=findings,
        lists=lists,
        texts=texts,
        timeline=timeline,
        assets=assets,
        short_names=short_names,
        kind=_kind,
        rows=_rows,
        shell_join=shlex.join,
        duration=extend.format_duration,
        headline=extend.headline,
        format_amount=extend.format_amount,
        money=extend.money,
        translated=extend.translated,
        verdict_word=extend.verdict_word,
    )
    return templates

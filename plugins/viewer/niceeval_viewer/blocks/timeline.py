"""An attempt's spans as rows on one axis of time."""

from collections.abc import Iterator, Mapping

import attrs

from niceeval_core.extend import span_tree, translated, translator
from niceeval_core.reports import Timeline
from niceeval_viewer.blocks.charts import Axis

_ = translator(__name__).gettext
_core_word = translator("niceeval_core").gettext

MOST_ROWS = 2000


@attrs.frozen
class SpanRow:
    """One bar of the timeline. `kind` is `phase`, `step`, `trace` or `failed`."""

    kind: str
    name: str
    detail: str
    depth: int
    start: float
    seconds: float
    attributes: Mapping[str, object] = attrs.field(factory=dict)


def rows(block: Timeline) -> Iterator[SpanRow]:
    for span in sorted(block.attempt.spans() or (), key=lambda span: (span.start, span.depth)):
        if span.depth and span.turn is None and not block.full:
            continue
        turn = "" if span.turn is None else _("Turn {number}").format(number=span.turn + 1)
        kind = "step" if span.depth else "phase"
        detail = _detail_words(span.detail) if span.detail else turn
        yield SpanRow(kind, _core_word(span.phase), detail, span.depth, span.start, span.seconds)
        for depth, traced in span_tree(span.trace if block.full else ()):
            place = span.depth + 1 + depth, span.start + traced.start, traced.seconds
            kind = "failed" if traced.failed else "trace"
            yield SpanRow(kind, traced.name, "", *place, traced.attributes)


def _detail_words(detail: str) -> str:
    """`translated` leaves single words alone, such as "destroy", since they could be anybody's."""
    return translated(_core_word(detail))


def axis(rows: list[SpanRow]) -> Axis:
    return Axis(0.0, max((row.start + row.seconds for row in rows), default=0.0) or 1.0)

"""For report authors: the blocks, and the built-in reports."""

from typing import TYPE_CHECKING

from niceeval_core.lazy import exports

if TYPE_CHECKING:
    from niceeval_core.analysis.reports.attempt import attempt
    from niceeval_core.analysis.reports.blocks import (
        AttemptList,
        Bar,
        BarChart,
        Block,
        Cell,
        Checks,
        Conversation,
        Diff,
        Figure,
        Matrix,
        Point,
        Scatter,
        Table,
        Text,
        Timeline,
    )
    from niceeval_core.analysis.reports.comparison import comparison
    from niceeval_core.analysis.reports.report import Page, Report
    from niceeval_core.analysis.reports.standard import run, standard, summarize
    from niceeval_core.analysis.selection import Attempt, EmptySlot, Run, Selection
else:
    __getattr__ = exports(
        __name__,
        {
            "analysis.reports.blocks": "AttemptList Bar BarChart Block Cell Checks Conversation "
            "Diff Figure Matrix Point Scatter Table Text Timeline",
            "analysis.reports.attempt": "attempt",
            "analysis.reports.comparison": "comparison",
            "analysis.reports.report": "Page Report",
            "analysis.reports.standard": "run standard summarize",
            "analysis.selection": "Attempt EmptySlot Run Selection",
        },
    )

__all__ = [
    "Attempt",
    "AttemptList",
    "Bar",
    "BarChart",
    "Block",
    "Cell",
    "Checks",
    "Conversation",
    "Diff",
    "EmptySlot",
    "Figure",
    "Matrix",
    "Page",
    "Point",
    "Report",
    "Run",
    "Scatter",
    "Selection",
    "Table",
    "Text",
    "Timeline",
    "attempt",
    "comparison",
    "run",
    "standard",
    "summarize",
]

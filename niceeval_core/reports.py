"""For report authors: the blocks, and the built-in reports."""

from niceeval_core.output.reports.blocks import (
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
from niceeval_core.output.reports.comparison import comparison
from niceeval_core.output.reports.report import Page, Report
from niceeval_core.output.reports.standard import attempt, run, standard
from niceeval_core.results.runs import Attempt, EmptySlot, Run
from niceeval_core.results.selection import Selection
from niceeval_core.results.statistics.totals import summarize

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

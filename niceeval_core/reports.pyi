from niceeval_core.output.compared import Compared as Compared
from niceeval_core.output.reports.attempt import attempt as attempt
from niceeval_core.output.reports.blocks import (
    AttemptList as AttemptList,
    Bar as Bar,
    BarChart as BarChart,
    Block as Block,
    Cell as Cell,
    Checks as Checks,
    Conversation as Conversation,
    Diff as Diff,
    Figure as Figure,
    Matrix as Matrix,
    Point as Point,
    Scatter as Scatter,
    Table as Table,
    Text as Text,
    Timeline as Timeline,
)
from niceeval_core.output.reports.comparison import comparison as comparison
from niceeval_core.output.reports.report import Page as Page, Report as Report
from niceeval_core.output.reports.standard import (
    run as run,
    standard as standard,
)
from niceeval_core.results.causes import error_groups as error_groups
from niceeval_core.results.runs import Attempt as Attempt, EmptySlot as EmptySlot, Run as Run
from niceeval_core.results.selection import Selection as Selection
from niceeval_core.results.statistics.totals import summarize as summarize

__all__: list[str]

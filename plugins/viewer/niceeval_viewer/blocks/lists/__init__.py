"""Tables, matrices and lists of attempts. Each becomes a `Listing`, which is what a page draws."""

from collections.abc import Sequence

from niceeval_core.reports import AttemptList, Block, Matrix, Run, Table
from niceeval_viewer.blocks.lists.attempts import AllAttempts, all_attempts, some_attempts
from niceeval_viewer.blocks.lists.listing import Listing, named_apart
from niceeval_viewer.blocks.lists.matrix import matrix
from niceeval_viewer.blocks.lists.slots import Running, marks, state, state_word
from niceeval_viewer.blocks.lists.table import table
from niceeval_viewer.names import short_run_names

__all__ = ["AllAttempts", "Listing", "marks", "named_apart", "prepared", "state", "state_word"]


def prepared(block: Block, runs: Sequence[Run]) -> Block:
    """A list's `Listing`, and any other block as it is. `runs` are those that it is about."""
    match block:
        case Table():
            return table(block, short_run_names(runs))
        case Matrix():
            return matrix(block, Running(runs))
        case AttemptList():
            return some_attempts(block, runs)
        case AllAttempts():
            return all_attempts(block.runs)
    return block

"""How far the runs that have not finished have come."""

import attrs

from niceeval_core.reports import Run, Selection


@attrs.frozen(kw_only=True)
class Progress:
    """One run that is going, or that stopped short."""

    run: Run
    done: int
    total: int


def progress_of(selection: Selection) -> list[Progress]:
    return [
        Progress(run=run, done=len(run.attempts), total=len(run.slots))
        for run in selection.runs
        if run.state == "going"
    ]

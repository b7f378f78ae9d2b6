"""Why the newest runs of some experiments may not be the whole story, or comparable."""

from collections.abc import Iterator, Sequence

from niceeval_core.i18n import _, ngettext
from niceeval_core.model.durations import format_duration
from niceeval_core.model.runs import RunInfo, SkippedRun
from niceeval_core.record.reader import Reader
from niceeval_core.results.selection import Run, SelectionWarning

_DAY = 86_400


def cautions(runs: Sequence[Run], reader: Reader) -> Iterator[SelectionWarning]:
    infos = [run.info for run in runs if run.info]
    newest = max(infos, key=lambda info: info.started_at, default=None)
    for run in runs:
        if (info := run.info) is None or newest is None:
            continue
        covered, total = len({a.eval_id for a in run.attempts}), reader.eval_ids(run.experiment_id)
        if covered < len(total):
            message = _("its newest run covers {covered:,} of the {total:,} evals in its history")
            yield _about(info, "partial-coverage", message, covered=covered, total=len(total))
        if info.started_at < newest.started_at and info.invocation_id != newest.invocation_id:
            yield _about(
                info,
                "stale-snapshot",
                _("its newest run is {age} older than the newest in this selection"),
                age=_age(newest.started_at - info.started_at),
                started_at=info.started_at,
                latest_started_at=newest.started_at,
            )
        if info.is_synthetic:
            message = _("its results name no experiment, so this id is their agent and model")
            yield _about(info, "synthetic-experiment-id", message)
        if info.undated:
            message = _("attempts with no start time, whose copies may count twice: {count:,}")
            yield _about(info, "missing-startedAt", message, count=info.undated)


def skip_warning(skipped: SkippedRun) -> SelectionWarning:
    message = _("{where} was skipped: {detail}").format(where=skipped.where, detail=skipped.detail)
    return SelectionWarning(code="run-skipped", message=message, details={"reason": skipped.reason})


def _about(info: RunInfo, code: str, message: str, **details: object) -> SelectionWarning:
    text = f"{info.experiment_id}: {message.format(**details)}"
    return SelectionWarning(
        code=code, message=text, experiment_id=info.experiment_id, details=details
    )


def _age(seconds: float) -> str:
    if seconds < _DAY:
        return format_duration(seconds)
    days = round(seconds / _DAY)
    return ngettext("{days} day", "{days} days", days).format(days=days)

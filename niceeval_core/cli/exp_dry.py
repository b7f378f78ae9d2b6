"""`niceeval exp --dry`."""

from niceeval_core.api import plan_for
from niceeval_core.cli.common import Call
from niceeval_core.i18n import _
from niceeval_core.output.json.documents import document
from niceeval_core.output.terminal.dry_run import dry_run_document, print_dry_run
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import RunOptions
from niceeval_core.planning.preview import preview, preview_warnings
from niceeval_core.record.reader import Reader
from niceeval_core.text.wording import printable


def print_preview(call: Call, selectors: list[str], options: RunOptions) -> int:
    with call.project() as project, Reader(call.record_folder()) as reader:
        plan = plan_for(project, selectors, options)
        histories = [History(project, reader, planned) for planned in plan.experiments]
        previews, expected = preview(histories, reader, plan.max_concurrency)
        warnings = [
            *reader.warnings,
            *(w for h in histories for w in preview_warnings(h, previews)),
        ]
    if call.wants_json:
        listed = [document(warning) for warning in warnings]
        call.print_json({**dry_run_document(previews, expected), "warnings": listed})
        return 0
    for warning in warnings:
        call.screen.write(f"{_('warning')}: {printable(warning.message)}")
    print_dry_run(call.screen, previews, expected, call.command)
    return 0

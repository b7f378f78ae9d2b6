"""`niceeval doctor`."""

from pathlib import Path

import attrs
import click

from niceeval_core.cli.common import Call, json_option, place_options
from niceeval_core.i18n import _
from niceeval_core.project.project import find_root
from niceeval_core.running.doctor import Checkup
from niceeval_core.text.wording import printable

_OUTCOMES = {"info": "passed", "warning": "errored", "error": "failed"}


@click.command("doctor")
@json_option
@place_options
@click.pass_obj
def command(call: Call) -> int:
    findings = [
        {key: value and call.redactor.text(value) for key, value in attrs.asdict(each).items()}
        for each in _examine(call).findings
    ]
    levels = [each["level"] for each in findings]
    if call.wants_json:
        call.print_json({"ok": "error" not in levels, "findings": findings})
    else:
        screen = call.screen
        for each in findings:
            text = f"{each['subject']}: {each['message']}"
            text += f"\n{_('fix')}: {each['fix']}" if each["fix"] else ""
            mark = screen.mark(_OUTCOMES.get(each["level"], "errored"))
            screen.write(f"{mark} " + printable(text).replace("\n", "\n    "))
        totals = _("Errors: {errors}. Warnings: {warnings}.")
        screen.write(totals.format(errors=levels.count("error"), warnings=levels.count("warning")))
    return 1 if "error" in levels else 0


def _examine(call: Call) -> Checkup:
    checkup = Checkup(call.command)
    checkup.plugins()
    if root := find_root(Path.cwd()):
        with checkup.catching("settings"), call.project() as project:
            checkup.project(project)
    else:
        message = _("neither this folder nor one above it holds `experiments/`")
        fix = _("run `niceeval init --example` here, or name the project with `-C DIR`")
        checkup.problem("project", "no-project", message, fix, "warning")
    if root or call.named_record:
        checkup.record(call.record_folder())
    return checkup

"""`niceeval exp --teardown`."""

import functools
import sys
from collections.abc import Sequence

import click
import trio

from niceeval_core.cli.common import Call, F
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.failures import Diagnostic
from niceeval_core.planning.planner import plan_alone
from niceeval_core.text.wording import printable


def teardown_options(function: F) -> F:
    for name, metavar, text in reversed(
        [
            ("--teardown", None, _("Run each experiment's teardown, and nothing else.")),
            ("--recover-shared-state", "KEY", _("With --teardown: recover this lease.")),
            ("--owner-token", "TOKEN", _("The token of the lease to recover.")),
            ("--confirm-owner-terminated", None, _("The lease's owner has ended.")),
            ("--confirm-remote-quiesced", None, _("Nothing still changes the shared state.")),
        ]
    ):
        function = click.option(name, is_flag=not metavar, metavar=metavar, help=text)(function)
    return function


def run_teardown(
    call: Call,
    selectors: Sequence[str],
    *,
    recover_shared_state: str | None = None,
    owner_token: str | None = None,
    confirm_owner_terminated: bool = False,
    confirm_remote_quiesced: bool = False,
) -> int:
    from niceeval_core.running.recovery import open_recovery

    key, confirmations = recover_shared_state, (confirm_owner_terminated, confirm_remote_quiesced)
    if key is None and (owner_token is not None or any(confirmations)):
        raise ConfigError(
            where="",
            cause=_("a token and confirmations are only for recovering a lease"),
            fix=_("add `--recover-shared-state KEY`, or leave them out"),
        )

    async def perform() -> bool:
        say = functools.partial(_say, call)
        async with open_recovery(project, call.record_folder(), say, call.command) as recovery:
            if key is not None:
                return await recovery.recover(plans, key, owner_token, confirmed=all(confirmations))
            outcomes = []
            for plan in plans:
                await trio.lowlevel.checkpoint()
                outcomes.append(await recovery.tear_down(plan))
            return all(outcomes)

    with call.project() as project:
        # With no evals, so that a broken one does not stand in the way.
        plans = [plan_alone(project, each, ()) for each in project.experiments(selectors)]
        return 0 if trio.run(perform) else 1


def _say(call: Call, diagnostic: Diagnostic, experiment_id: str) -> None:
    code, level, message = diagnostic.code, diagnostic.level, call.redactor.text(diagnostic.message)
    if call.wants_json:
        about = {"type": "diagnostic", "experimentId": experiment_id}
        call.print_json(about | {"code": code, "level": level, "message": message})
    elif level == "info":
        call.screen.write(printable(f"{experiment_id}: {message}"))
    else:
        word = _("error") if level == "error" else _("warning")
        print(printable(f"{word}: {experiment_id}: {message}"), file=sys.stderr)

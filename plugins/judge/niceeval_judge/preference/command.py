"""`niceeval judge prefer`. `--help` loads this, so imports are late."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from niceeval_core.extend import comparison_options, translator

if TYPE_CHECKING:
    from niceeval_core.extend import HeadToHead

_ = translator(__name__).gettext
_INTERRUPTED = 130


@click.command(
    help=_(
        "Say whether the judge prefers CANDIDATE's stored replies to BASE's. Each is an experiment"
        ' id or a run id. QUESTION is such as "Which reply is more helpful?".'
    ),
    short_help=_("Say which side's replies the judge prefers."),
)
@click.argument("base")
@click.argument("candidate")
@click.argument("question")
@click.option(
    "--transcripts", is_flag=True, help=_("Show the judge the tool calls of single turns too.")
)
@click.option(
    "--judge-of",
    type=click.Choice(["project", "base", "candidate"]),
    help=_("Whose settings for the judge to use, where the sides' differ."),
)
@click.option(
    "--budget", type=float, metavar="USD", help=_("Judge no more pairs once this much is spent.")
)
@click.option(
    "--max-concurrency",
    type=click.IntRange(1, 64),
    default=4,
    metavar="N",
    help=_("Requests at once; 4 by default."),
)
@click.option("--dry", is_flag=True, help=_("Say what would be asked; ask nothing."))
@comparison_options
def prefer(
    *,
    base: str,
    candidate: str,
    question: str,
    transcripts: bool,
    judge_of: str | None,
    budget: float | None,
    max_concurrency: int,
    dry: bool,
    compare: "Callable[[str, str, str], AbstractContextManager[HeadToHead]]",
) -> int:
    from niceeval_judge.preference import findings
    from niceeval_judge.preference.asking import Asking
    from niceeval_judge.preference.contests import contests_of
    from niceeval_judge.preference.settings import choose_judge

    if not question.strip():
        raise click.UsageError(_("QUESTION cannot be empty"))
    if budget is not None and not 0 < budget < math.inf:
        raise click.UsageError(_("--budget is an amount of USD above 0"))
    with compare(base, candidate, "preference") as sides:
        judge = choose_judge(sides, judge_of)
        contests = contests_of(sides, question.strip(), as_transcripts=transcripts)
        asking = Asking(sides, judge, contests, budget_usd=budget)
        if dry:
            return findings.preview(sides, contests, asking)
        asking.run(max_concurrency)
        if asking.was_interrupted:
            words = _("Interrupted. The answers so far are kept.")
            click.echo(f"{words} {findings.spending(asking)}", err=True)
            return _INTERRUPTED
        return findings.conclude(sides, question, contests, asking)

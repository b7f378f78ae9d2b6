"""The state of `--until-decided`, in words."""

from niceeval_core.i18n import _
from niceeval_core.model.runs import Decision
from niceeval_core.text.wording import p_value, printable, tally


def decision_words(decision: Decision, *, has_ended: bool = False) -> str:
    if decision.verdict == "better":
        words = _("Better: {candidate} beats {base}, beyond chance ({tally} of {total:,}, {p})")
    elif decision.verdict == "worse":
        words = _("Worse: {candidate} loses to {base}, beyond chance ({tally} of {total:,}, {p})")
    elif decision.depends_on_errors:
        words = _("Inconclusive: the answer depends on attempts that errored ({tally}).")
    elif decision.state == "open" and has_ended:
        words = _(
            "No verdict: the run ended before {candidate} could be compared with {base}"
            " ({tally} of {total:,})"
        )
    elif decision.state == "open":
        words = _("Undecided so far: {candidate} against {base} ({tally} of {total:,})")
    else:
        words = _(
            "Inconclusive: these evals are unlikely to tell {candidate} from {base}"
            " ({tally} of {total:,})"
        )
    return printable(
        words.format(
            base=decision.base,
            candidate=decision.candidate,
            tally=tally(decision.wins, decision.losses, decision.evals),
            total=decision.total_evals,
            p=p_value(decision.p_value),
        )
    )

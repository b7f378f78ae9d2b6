"""The findings of `judge check`, as blocks for the terminal and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from niceeval_core.extend import one_line, p_value, translator
from niceeval_core.reports import Block, Figure, Table, Text
from niceeval_judge.labels.agreement import MISTAKES, Agreement, Rate
from niceeval_judge.labels.findings import FEWEST_OF_A_KIND, Findings, Pair
from niceeval_judge.labels.matching import Note, brief

_ = translator(__name__).gettext
_MOST_QUESTIONS, _MOST_DISAGREEMENTS, _LONGEST_REMARK = 12, 30, 400


def warning_blocks(notes: Sequence[Note]) -> list[Block]:
    return [Text(f"{_('warning')}: {note.message}", tone="warning") for note in notes]


def blocks(found: Findings) -> Iterator[Block]:
    overall = found.overall
    headline = _("The judge agrees with {agreed} of {labels} labels, on {evals} evals.")
    rate = overall.rate
    yield Text(headline.format(agreed=rate.hits, labels=rate.total, evals=overall.evals))
    yield from (Text(doubt.message, tone="warning") for doubt in found.doubts)
    yield from warning_blocks(found.warnings)
    yield from _figures(found)
    yield Table(
        ["", _("you pass"), _("you fail")],
        [
            [name, *(overall.count(judge=judge, person=person) for person in (True, False))]
            for name, judge in ((_("judge passes"), True), (_("judge fails"), False))
        ],
    )
    if len(found.questions) > 1:
        worst = sorted(found.questions.items(), key=lambda it: it[1].rate.hits - it[1].rate.total)
        shown = [(brief(text, 50), each) for text, each in worst[:_MOST_QUESTIONS]]
        yield _table(_("By question"), _("question"), shown)
        yield from _the_rest(len(worst) - len(shown))
    if len(found.sides) > 1:
        yield _table(_("By experiment"), _("experiment"), list(found.sides.items()))
        yield from _bias(found)
    for number, pair in enumerate(found.disagreements[:_MOST_DISAGREEMENTS]):
        yield from _disagreement(pair, title=None if number else _("Disagreements"))
    yield from _the_rest(len(found.disagreements) - _MOST_DISAGREEMENTS)


def _figures(found: Findings) -> Iterator[Block]:
    overall = found.overall
    yield Figure(_("Agreement"), _percent(overall.rate.share), note=_interval(overall.rate))
    if overall.kappa is None:
        yield Figure(_("Kappa"), _("undefined"), note=_("all your labels are alike"))
    else:
        yield Figure(_("Kappa"), f"{overall.kappa:.2f}", note=_("0 is chance, and 1 is perfect"))
    names = (_("False passes"), _("False fails"))
    notes = (_("{hits} of the {total} that you fail"), _("{hits} of the {total} that you pass"))
    for mistake, name, note in zip(MISTAKES, names, notes, strict=True):
        if (rate := overall.rate_of(mistake)).total:
            counts = note.format(hits=rate.hits, total=rate.total)
            yield Figure(name, _percent(rate.share), note=f"{_interval(rate)}; {counts}")
    if grades := found.grades:
        note = _("yours is {person:.2f} on these {rows} rows; {distance:.2f} apart on average")
        yield Figure(_("Mean grade"), f"{grades.judge:.2f}", note=note.format(**grades._asdict()))


def _table(title: str, first: str, groups: Sequence[tuple[str, Agreement]]) -> Table:
    columns = [first, _("agreed"), _("95% interval"), _("kappa")]
    return Table(
        [*columns, _("false passes"), _("false fails")],
        [
            [
                name,
                _counts(each.rate),
                _ends(each.rate),
                _("undefined") if each.kappa is None else f"{each.kappa:.2f}",
                *(_counts(each.rate_of(mistake)) for mistake in MISTAKES),
            ]
            for name, each in groups
        ],
        title=title,
    )


def _bias(found: Findings) -> Iterator[Block]:
    biased = [each for each in found.contrasts if each.is_beyond_chance]
    for each in biased:
        if each.mistake == "false-pass":
            message = _(
                "Biased: the judge passes more of {more}'s bad work than of {less}'s ({p})."
            )
        else:
            message = _(
                "Biased: the judge fails more of {more}'s good work than of {less}'s ({p})."
            )
        yield Text(
            message.format(more=each.more, less=each.less, p=p_value(each.p_value)), tone="bad"
        )
    if not found.contrasts:
        yield Text(_("Bias cannot be tested: no two experiments both have good, or bad, work."))
    elif not biased:
        closest = min(found.contrasts, key=lambda each: each.p_value)
        message = _("The differences are within chance ({p}), which does not rule out a bias.")
        yield Text(message.format(p=p_value(closest.p_value)))
    if not biased and (thin := _with_few_bad_examples(found.sides)):
        message = _(
            "Too few bad examples to tell whether it favours a side: under {least} from {names}."
        )
        yield Text(message.format(least=FEWEST_OF_A_KIND, names=", ".join(thin)), tone="warning")
    yield Text(
        _("`niceeval compare BASE CANDIDATE --labels FILE` corrects for the judge's errors.")
    )


def _with_few_bad_examples(sides: Mapping[str, Agreement]) -> list[str]:
    return [
        name for name, each in sides.items() if each.rate_of("false-pass").total < FEWEST_OF_A_KIND
    ]


def _disagreement(pair: Pair, title: str | None) -> Iterator[Block]:
    judged, attempt = pair.judged, pair.judged.attempt
    kind = _("false pass") if pair.ruling.judge else _("false fail")
    yield Text(f"{attempt.locator}  {kind}  {pair.side}  {attempt.eval_id}", title=title)
    label = f"{pair.mark.score:g}" if pair.mark.is_grade else _yes_or_no(pair.mark.score)
    grade = f"{pair.grade:g}" if judged.scale or 0 < pair.grade < 1 else _yes_or_no(pair.grade)
    yield Text(f"  {brief(judged.question)}", tone="muted")
    yield Text(_remark(_("judge"), grade, judged.check.detail or ""))
    yield Text(_remark(_("you"), label, pair.row.note))


def _remark(who: str, grade: str, words: str) -> str:
    flat = one_line(words, _LONGEST_REMARK)
    return f"  {who}: {grade}" + (f". {flat}" if flat else "")


def _yes_or_no(score: float) -> str:
    return _("yes") if score else _("no")


def _the_rest(count: int) -> Iterator[Block]:
    if count > 0:
        yield Text(_("and {count} more; --json has all").format(count=count), tone="muted")


def _percent(share: float | None) -> str:
    if share is None:
        return "-"
    # Only what is exactly none or all may read so.
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def _counts(rate: Rate) -> str:
    return f"{rate.hits}/{rate.total} ({_percent(rate.share)})" if rate.total else "-"


def _ends(rate: Rate) -> str:
    low, high = rate.interval or (None, None)
    return _("{low} to {high}").format(low=_percent(low), high=_percent(high))


def _interval(rate: Rate) -> str:
    return _("95% interval {ends}").format(ends=_ends(rate))


def document(found: Findings) -> dict[str, Any]:
    matching, grades = found.matching, found.grades
    return {
        "rows": len(matching.rows),
        "blank": matching.blank,
        "unmatched": [{"id": row.id_text, "reason": why} for row, why in matching.unmatched],
        "ungraded": found.ungraded,
        "reworded": len(matching.reworded),
        **_agreement(found.overall),
        "tooFew": [doubt.code for doubt in found.doubts],
        "grades": grades and grades._asdict(),
        "questions": [{"question": text, **_agreement(it)} for text, it in found.questions.items()],
        "sides": [{"side": name, **_agreement(each)} for name, each in found.sides.items()],
        "bias": [
            {
                "mistake": each.mistake,
                "more": each.more,
                "less": each.less,
                "pValue": each.p_value,
                "beyondChance": each.is_beyond_chance,
            }
            for each in found.contrasts
        ],
        "disagreements": [
            {
                "locator": pair.judged.attempt.locator,
                "experimentId": pair.judged.attempt.experiment_id,
                "evalId": pair.judged.attempt.eval_id,
                "question": pair.judged.question,
                "mistake": "false-pass" if pair.ruling.judge else "false-fail",
                "grade": pair.grade,
                "explanation": pair.judged.check.detail,
                "label": pair.mark.score,
                "note": pair.row.note or None,
            }
            for pair in found.disagreements
        ],
        "warnings": [note._asdict() for note in (*found.doubts, *found.warnings)],
    }


def _agreement(figures: Agreement) -> dict[str, Any]:
    def rate(of: Rate) -> dict[str, Any]:
        return {"count": of.hits, "of": of.total, "rate": of.share, "interval": of.interval}

    return {
        "labels": len(figures.rulings),
        "evals": figures.evals,
        "agreement": rate(figures.rate),
        "kappa": figures.kappa,
        "confusion": {
            "truePass": figures.count(judge=True, person=True),
            "falsePass": figures.count(judge=True, person=False),
            "falseFail": figures.count(judge=False, person=True),
            "trueFail": figures.count(judge=False, person=False),
        },
        "falsePasses": rate(figures.rate_of("false-pass")),
        "falseFails": rate(figures.rate_of("false-fail")),
    }

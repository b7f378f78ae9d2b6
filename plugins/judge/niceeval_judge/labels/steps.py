"""What `judge sample` and `judge check` do, from the file and the record to what they print."""

import random
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import niceeval_core as ne
from niceeval_core.extend import Chosen, translator
from niceeval_core.reports import Text
from niceeval_judge.labels import report
from niceeval_judge.labels.drawing import draw
from niceeval_judge.labels.findings import examine
from niceeval_judge.labels.matching import Note
from niceeval_judge.labels.reading import read_rows
from niceeval_judge.labels.writing import add_rows, folder_for_long_texts, has_rows
from niceeval_judge.skills.layout import is_given_to_agents

_ = translator(__name__).gettext
_CUT_IN_THE_RECORD = re.compile(r"\n\[\.\.\. [\d,]+ characters cut \.\.\.\]\n")


def write_sample(chosen: Chosen, file: Path, least: int, seed: int | None) -> None:
    if file.suffix.lower() != ".csv":
        cause = _("a sample is written only to a .csv file")
        fix = _("name one; to add rows to a workbook, first save it as CSV UTF-8")
        raise ne.ConfigError(where=file, cause=cause, fix=fix, code="labels-unwritable")
    if is_given_to_agents(file):
        cause = _(
            "this folder is a skill, so the file would reach the agent and make results stale"
        )
        fix = _("write it to evals/{name}").format(name=file.name)
        raise ne.ConfigError(where=file, cause=cause, fix=fix, code="labels-unwritable")
    rows = read_rows(file) if has_rows(file) else []
    with chosen.open() as selection:
        sample = draw(selection.runs, rows, least, random.Random(seed))
        notes = [*(Note(each.code, each.message) for each in selection.warnings), *sample.notes]
        if not sample.new and not sample.kept:
            raise _nothing(
                selection.record.folder,
                _("these results have no `t.judge` check to label"),
                notes,
                _("run `niceeval exp` on evals that call `t.judge`, or name a run with `--run ID`"),
            )
        long_texts = add_rows(file, sample.new) if sample.new else 0

    total = sample.kept + len(sample.new)
    if not rows:
        lines = [_("Wrote {count} rows to {file}.").format(count=total, file=file)]
    else:
        line = _("Added {count} rows to {file}, below the {old} that it had.")
        lines = [line.format(count=len(sample.new), file=file, old=len(rows))]
    if outdated := len(rows) - sample.kept:
        line = _("Of those, {count} fit none of these results, and do not count towards --n.")
        lines.append(line.format(count=outdated))
    if total < least:
        line = _("That is every check there is: {count}, fewer than the {least} asked for.")
        lines.append(line.format(count=total, least=least))
    if long_texts:
        line = _("Texts too long for a cell: {count}. They are whole in {folder}, a file each.")
        lines.append(line.format(count=long_texts, folder=folder_for_long_texts(file)))
    if cut := sum(bool(_CUT_IN_THE_RECORD.search(each.subject)) for each in sample.new):
        message = _("subjects over 1 MiB, of which the record has only the start and end: {count}")
        notes.append(Note("subject-cut", message.format(count=cut)))
    line = _("Fill in the `label` column in a spreadsheet, then run: niceeval judge check {file}")
    lines.append(line.format(file=shlex.quote(str(file))))
    document = {
        "file": str(file),
        "added": len(sample.new),
        "kept": sample.kept,
        "unmatched": outdated,
        "longTexts": long_texts,
        "warnings": [note._asdict() for note in notes],
    }
    chosen.answer([*report.warning_blocks(notes), *map(Text, lines)], document)


def check_labels(chosen: Chosen, file: Path) -> None:
    rows = read_rows(file)
    with chosen.open() as selection:
        found = examine(rows, selection)
        if not found.overall.rulings:
            if found.matching.blank == len(rows):
                fix = _("fill in its `label` column, and save it")
                raise _nothing(file, _("no row has a label yet"), (), fix)
            raise _nothing(
                file,
                _("no label can be compared with a grade of the judge"),
                found.warnings,
                _("run `niceeval exp --regrade`, give `--run ID`, or label a new sample"),
            )
        chosen.answer(list(report.blocks(found)), report.document(found))


def _nothing(where: Path, cause: str, notes: Sequence[Note], fix: str) -> ne.ConfigError:
    cause = "\n  ".join([cause, *(note.message for note in notes)])
    return ne.ConfigError(where=where, cause=cause, fix=fix, code="nothing-selected")

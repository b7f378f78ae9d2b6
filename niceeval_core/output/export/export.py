"""Writing a selection to a new folder: as a tree of JSON files, as trajectories, or as CSV."""

import csv
import json
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.output.export.atif import trajectories
from niceeval_core.output.export.tree import Places, TreeExport
from niceeval_core.record.tree.evidence import KINDS
from niceeval_core.results.rows import flat_rows
from niceeval_core.results.selection import Selection, reader_of
from niceeval_core.results.warnings import SelectionWarning, damage_warnings
from niceeval_core.text.wording import printable

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def kinds_named(text: str | None) -> Collection[str]:
    if text is None:
        return KINDS
    kinds = {name.strip().lower() for name in text.split(",")} - {"", "none"}
    for unknown in sorted(kinds.difference(KINDS)):
        raise ConfigError(
            where="--artifacts",
            cause=_("{kind!r} is not a kind of evidence").format(kind=unknown),
            fix=_("use some of {kinds}, or none").format(kinds=", ".join(KINDS)),
        )
    return kinds


def export(
    selection: Selection, folder: Path, format_name: str, kinds: Collection[str]
) -> tuple[int, Sequence[SelectionWarning]]:
    """How many attempts were written, and what to know about them. A failure leaves no files."""
    if not (count := len(selection.attempts)):
        raise ConfigError(
            where=selection.record.folder,
            cause=_("the selection has no attempt to export"),
            fix=_("run `niceeval exp`, or name an earlier run with `--run ID`"),
            code="nothing-selected",
        )
    warnings = list(selection.warnings)
    try:
        _make_empty(folder)
        try:
            if format_name == "csv":
                _write_csv(selection, folder / "results.csv")
            elif format_name == "atif":
                count = _write_trajectories(selection, folder)
                if lacking := len(selection.attempts) - count:
                    message = _("attempts with no turn, and so no trajectory: {count:,}")
                    message = message.format(count=lacking)
                    warnings.append(SelectionWarning(code="no-trajectory", message=message))
            else:
                tree = TreeExport(selection, folder, kinds)
                count = tree.write()
                warnings += tree.warnings
        except BaseException:
            for entry in folder.iterdir():
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            raise
    except OSError as error:
        raise ConfigError(
            where=folder,
            cause=_("it cannot be written: {reason}").format(reason=error.strerror),
            fix=_("check the path, its permissions and the free space"),
            code="export-failed",
        ) from None
    late = damage_warnings(reader_of(selection))
    return count, warnings + [each for each in late if each not in warnings]


def _make_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(
            where=folder,
            cause=_("it is not empty, and an export never overwrites"),
            fix=_("name a new folder, or remove this one"),
            code="target-not-empty",
        )
    folder.mkdir(parents=True, exist_ok=True)


def _write_trajectories(selection: Selection, folder: Path) -> int:
    """Returns how many attempts have any."""
    places, count = Places(), 0
    infos = {a.locator: run.info for run in reversed(selection.runs) for a in run.attempts}
    for attempt in selection.attempts:
        evidence, info = reader_of(selection).evidence(attempt.locator), infos[attempt.locator]
        if not (info and evidence and evidence.exchanges):
            continue
        count += 1
        (place := folder / places.of(attempt, info)).mkdir(parents=True)
        for session, document in trajectories(attempt, evidence, info).items():
            name = f"trajectory-{session}.json" if session else "trajectory.json"
            text = json.dumps(document, ensure_ascii=False, indent=2)
            (place / name).write_text(text, encoding="utf-8", errors="replace")
    return count


def _write_csv(selection: Selection, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        for number, row in enumerate(flat_rows(selection.runs)):
            if not number:
                table.writerow(map(_cell, row))
            table.writerow(map(_cell, row.values()))


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    # A spreadsheet would run a formula, unless an apostrophe comes first.
    return printable(f"'{value}" if value.lstrip().startswith(_STARTS_A_FORMULA) else value)

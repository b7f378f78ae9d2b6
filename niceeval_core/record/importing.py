"""Adding the results of another record, or of an export, to this one."""

import sqlite3
import zlib
from pathlib import Path

import attrs

from niceeval_core.record.codec import Encoder, dump
from niceeval_core.record.database import insert, writing
from niceeval_core.record.publishing import (
    RESULT_COLUMNS,
    insert_blobs,
)
from niceeval_core.record.reader import Reader
from niceeval_core.record.tree.evidence import LEFT_OUT
from niceeval_core.text.redaction import Redactor

_ATTEMPT = ", ".join((*RESULT_COLUMNS, "details", "identity", "case_digest", "inputs"))
_STORED = """
SELECT number, (SELECT instr(CAST(body AS TEXT), ?) FROM evidence WHERE evidence.attempt=number)
FROM attempts WHERE locator=?
"""
# The values are a locator, the run that adopted it, and the stamp.
_ADOPT = """
INSERT INTO adoptions SELECT number, column2, (SELECT max(number) FROM attempts),
    column3, column4, column5
FROM (VALUES (?, ?, ?, ?, ?)) CROSS JOIN attempts ON locator=column1
WHERE number NOT IN (SELECT attempt FROM adoptions WHERE run_id=column2)
"""


@attrs.define
class Imported:
    """What an import did: its runs, and how many attempts were added or were there already."""

    run_ids: list[str] = attrs.field(factory=list)
    added: int = 0
    present: int = 0


def import_results(source: Reader, folder: Path) -> Imported:
    """Add another record's results to this one: all or nothing. Doing so again adds nothing.

    An attempt whose evidence is damaged is left out, with a reader's warning.
    """
    done, encoder = Imported(), Encoder(Redactor())
    with writing(folder) as target:
        for row in source.query(f"SELECT {_ATTEMPT} FROM attempts ORDER BY number"):
            stored = target.execute(_STORED, (f'"code":"{LEFT_OUT}"', row[0])).fetchone()
            done.present += stored is not None
            # A fuller export may fill in what an earlier one left out.
            if (stored is None or stored[1]) and (evidence := source.evidence(row[0])):
                if stored and any(each.code == LEFT_OUT for each in evidence.diagnostics):
                    continue
                if stored is None:
                    insert(target, "attempts", [(None, *row)])
                    done.added += 1
                number = (stored or target.execute("SELECT last_insert_rowid()").fetchone())[0]
                body = dump(encoder.document(evidence))
                insert(target, "evidence", [(number, zlib.crc32(body), body)], verb="OR REPLACE")
                insert_blobs(target, encoder.take_blobs())
        for table in ("identities", "inputs"):
            insert(target, table, source.query(f"SELECT * FROM {table}"), verb="OR IGNORE")
        adoptions = source.query(
            "SELECT locator, a.run_id, a.identity, a.case_digest, a.inputs"
            " FROM adoptions a JOIN attempts ON number=a.attempt"
        )
        target.executemany(_ADOPT, adoptions)
        insert(target, "retirements", source.retirements(), verb="OR IGNORE")
        done.run_ids = [id for id in reversed(source.run_ids()) if _add_run(source, target, id)]
    return done


def _add_run(source: Reader, target: sqlite3.Connection, id: str) -> bool:
    if source.run(id) is None:
        return False
    (run,) = source.query("SELECT * FROM runs WHERE id=?", id)
    known = target.execute("SELECT completion FROM runs WHERE id=?", (id,)).fetchone()
    # A run that was still going when it was first imported may have ended since.
    if known is None or known[0] is None:
        insert(target, "runs", [(None, *run[1:])], verb="OR REPLACE")
        listed = set(target.execute("SELECT * FROM members WHERE run_id=?", (id,)))
        members = source.query("SELECT * FROM members WHERE run_id=?", id)
        insert(target, "members", [each for each in members if each not in listed])
    return True

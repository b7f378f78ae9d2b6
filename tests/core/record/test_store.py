import contextlib
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import trio
from hypothesis import example, given, strategies as st

from niceeval_core.model import events
from niceeval_core.model.attempts import AttemptResult, Evidence
from niceeval_core.model.changes import FileChange, FileState
from niceeval_core.model.checks import Check
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.failures import ErrorInfo
from niceeval_core.model.identity import Identity, Stamp
from niceeval_core.model.turns import Exchange, Request
from niceeval_core.record.database import FILE_NAME
from niceeval_core.record.locators import new_locator, parse_locator
from niceeval_core.record.publishing import Publisher
from niceeval_core.record.reader import Reader
from niceeval_core.record.writer import open_writer
from niceeval_core.text.redaction import Redactor


def attempt(text="text", data=b"data"):
    check = Check(label=text, outcome="failed", actual=text)
    result = AttemptResult(
        locator=new_locator(),
        run_id="run",
        experiment_id="main",
        eval_id="eval",
        attempt=0,
        verdict="errored",
        started_at=1.5,
        duration_seconds=2.5,
        error=ErrorInfo(code="exception", phase="eval.run", message=text),
        unmet=(check,),
    )
    said = (
        *(events.Message(text), events.Thinking(text), events.SkillLoaded(text)),
        *(
            events.ToolCall(text, text, {text: [text]}),
            events.ToolResult(text, text, status="failed"),
        ),
        *(events.InputRequested(text, text, [text]), events.ContextInjected(text)),
        *(events.Compaction(text), events.ErrorReported(text)),
    )
    change = FileChange(path=text, before=None, after=FileState(size=len(data), content=data))
    turn = Exchange(request=Request(prompt=text), message=text, events=said, changes=(change,))
    return result, Evidence(checks=(check,), exchanges=(turn,), sources={"eval.py": data})


def publish(folder, *attempts, secrets=()):
    async def write():
        async with open_writer(folder) as writer, trio.open_nursery() as nursery:
            publisher = Publisher(writer, Redactor(secrets))
            for each in attempts:
                nursery.start_soon(publisher.publish, *each, Stamp(Identity(parts={}), None, ()))

    trio.run(write)


def tamper(folder, statement):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as connection:
        connection.executescript(statement)


@given(st.text(st.characters(exclude_categories=())), st.binary())
@example("\x00\ud83d\ude00\udc80\u2028\\u0000", b"\xff\x00")
@example("", b"")
def test_any_string_and_any_bytes_come_back_as_they_went_in(text, data):
    result, evidence = attempt(text, data)
    with tempfile.TemporaryDirectory() as folder:
        publish(Path(folder), (result, evidence))
        with Reader(Path(folder)) as reader:
            assert reader.find(result.locator) == result
            assert reader.evidence(result.locator) == evidence


def test_no_field_carries_a_secret_into_the_file(tmp_path):
    publish(tmp_path, attempt("a sk-12345678", b"\xffsk-12345678"), secrets=["sk-12345678"])
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"[redacted]" in stored
    assert b"sk-12345678" not in stored


def test_a_damaged_attempt_spoils_only_itself(tmp_path):
    publish(tmp_path, *(attempt() for _ in range(3)))
    tamper(tmp_path, "UPDATE attempts SET details='{' WHERE number=1")
    tamper(tmp_path, "UPDATE evidence SET body=x'7b7d' WHERE attempt=2")
    with Reader(tmp_path) as reader:
        found = [reader.evidence(row.locator) for row in sorted(reader.rows("main"))]
        assert found == [None, attempt()[1]]
        assert [warning.code for warning in reader.warnings] == ["damaged-attempt"] * 2


@pytest.mark.parametrize("use", [Reader, publish])
def test_a_newer_record_is_refused_by_version_and_producer_and_left_untouched(tmp_path, use):
    publish(tmp_path, attempt())
    tamper(
        tmp_path, "PRAGMA user_version=99; UPDATE meta SET value='niceeval 9' WHERE key='producer'"
    )
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ConfigError, match="version 99, from niceeval 9"):
        use(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("use", [Reader, publish])
def test_a_file_that_is_no_record_is_refused_and_kept(tmp_path, use):
    (tmp_path / FILE_NAME).write_text("notes\n" * 100)
    with pytest.raises(ConfigError, match="damaged"):
        use(tmp_path)
    assert (tmp_path / FILE_NAME).read_text() == "notes\n" * 100


def test_a_record_in_a_folder_of_other_files_does_not_hide_them_from_git(tmp_path):
    (tmp_path / "mine").touch()
    publish(tmp_path)
    assert not (tmp_path / ".gitignore").exists()


def test_locators_are_distinct_and_forgive_case_and_lookalikes():
    assert len({parse_locator(new_locator().lower()) for _ in range(1000)}) == 1000
    assert parse_locator("@oil0000000000") == "@0110000000000"
    with pytest.raises(ConfigError, match="not a locator"):
        parse_locator("@U000000000000")


def test_a_forked_process_makes_locators_of_its_own():
    code = "import os; from niceeval_core.record.locators import new_locator; os.fork()"
    code += "; os.write(1, new_locator().encode())"

    _before, parent, child = subprocess.check_output([sys.executable, "-c", code]).split(b"@")

    assert parent != child

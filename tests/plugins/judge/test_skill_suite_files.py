"""Reading a skill's suite, and what the judge is shown of an agent's work."""

import io
import json

import docx
import openpyxl
import pptx
import pypdf
import pytest
from pypdf.generic import ContentStream, DictionaryObject, NameObject

import niceeval_core as ne
from niceeval_core.model.changes import FileChange, FileState
from niceeval_core.model.turns import Exchange, Request
from niceeval_core.model.values import CutText
from niceeval_judge.skills import documents
from niceeval_judge.skills.evals import _shows_answers
from niceeval_judge.skills.grader import Expectation
from niceeval_judge.skills.material import work_of
from niceeval_judge.skills.reading import Query, Task, Unusable, read_suite

SOUND = {"id": 1, "prompt": "Sort it", "expectations": ["Is sorted"]}
TEXT = json.dumps({"skill_name": "tidy", "evals": [SOUND]}, indent=1)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skill = tmp_path / "tidy"
    (skill / "evals/files").mkdir(parents=True)
    for file in (skill / "SKILL.md", skill / "evals/files/a.csv", tmp_path / "private.txt"):
        file.write_text("x")
    (skill / "evals/files/link").symlink_to(tmp_path / "private.txt")

    def read(content, name="evals.json"):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (skill / "evals" / name).write_bytes(data)
        return read_suite(skill)

    return read


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        json.dumps([SOUND]).encode(),
        json.dumps([SOUND | {"id": 1.0}]).encode(),
        json.dumps({"about": {"tests": [{}]}, "triggers": ["tidy"], "evals": [SOUND]}).encode(),
    ],
)
def test_a_file_is_read_however_it_was_saved(read, data):
    assert read(data) == [Task(key="1", prompt="Sort it", files={}, expectations=("Is sorted",))]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'{"evals": [\n{"id": 1,}]}', "extra comma"),
        (b'{"evals": []}', '"prompt"'),
        (b'{"evals": ["Sort it"]}', "no list of entries"),
        (b'{"skill_name": "tidy", "tasks": [{}]}', '"prompt"'),
        (b'[{"prompt": "caf\xe9"}]', "save it as UTF-8"),
        (b'[{"assertions": ["a"], "assertions": ["b"]}]', "appears twice"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_a_fix_that_needs_no_python(read, data, words):
    with pytest.raises(ne.ConfigError, match=words) as caught:
        read(data)

    assert "evals/evals.json" in caught.value.where
    assert "=" not in caught.value.fix


@pytest.mark.parametrize(
    ("fields", "expectations"),
    [
        ({"expectations": ["A", "A"], "assertions": ["B"], "expected_output": "C"}, ("A", "B")),
        ({"expectations": [], "expected_output": "C"}, ("C",)),
        ({"assertions": "A"}, ("A",)),
        ({"assertions": [{"text": "A", "passed": True, "evidence": "old"}]}, ("A",)),
        ({"assertions": [{"name": "a-1", "description": "A"}, {"name": "B"}]}, ("A", "B")),
        ({"assertions": [{"type": "has", "value": 0}]}, ('{"type": "has", "value": 0}',)),
    ],
)
def test_expectations_come_in_several_forms(read, fields, expectations):
    assert read([{"id": 0, "prompt": "Go", **fields}])[0].expectations == expectations


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"expectations": []}, "tests nothing"),
        ({"expectations": [""]}, "is no expectation"),
        ({"expectations": {"a": "b"}}, "not a list"),
        ({"prompt": " "}, "no text"),
        ({"file": "evals/files/a.csv"}, "`file` is not read"),
        ({"files": ["evals/files/b.csv"]}, "is missing"),
        ({"files": ["../private.txt"]}, "outside the skill"),
        ({"files": ["/private.txt"]}, "outside the skill"),
        ({"files": ["evals/files/link"]}, "outside the skill"),
        ({"files": ["evals"]}, "would show evals.json"),
        ({"files": ["SKILL.md"]}, "would show SKILL.md"),
        ({"files": [{"path": "a"}]}, "not a path"),
    ],
)
def test_an_entry_that_cannot_run_spoils_only_itself(read, fields, words):
    sound, broken = read([SOUND, SOUND | {"id": 2} | fields])

    assert isinstance(sound, Task)
    assert words in broken.error.cause
    assert broken.error.where.endswith("evals.json, entry 2")


def test_two_entries_with_one_id_are_both_refused(read):
    [only] = read([SOUND, SOUND | {"id": "1"}])

    assert "the id 1 too" in only.error.cause


@pytest.mark.parametrize("path", ["evals/files/a.csv", "files/a.csv", "tidy/evals/files/a.csv"])
def test_a_file_goes_where_the_suite_says_that_it_is(read, path):
    assert read([SOUND | {"files": [path]}])[0].files == {path: "tidy/evals/files/a.csv"}


def test_queries_are_found_by_what_a_file_holds_and_each_counts_once(read):
    yes, no = ({"query": str(label), "should_trigger": label} for label in (True, False))
    read({"results": [yes | {"query": "from a past run"}]}, "trigger_results.json")
    read([yes, no], "eval_set.json")
    read({"queries": [yes]}, "train.json")

    found = read([{"id": 1, "prompt": "Third", "should_trigger": False}])
    assert all(isinstance(each, Query) for each in found)
    assert {it.prompt: it.should_trigger for it in found} == {
        "True": True,
        "False": False,
        "Third": False,
    }
    wrong = read(
        [no | {"should_trigger": True}, {"query": "?", "should_trigger": "false"}], "z.json"
    )
    causes = [each.error.cause for each in wrong if isinstance(each, Unusable)]
    assert causes == [
        "an earlier entry gives this query another label",
        '`should_trigger` is "false"',
    ]


def test_one_file_may_hold_a_list_of_queries_beside_its_tasks(read):
    found = read({"triggers": [{"query": "Tidy", "should_trigger": True}], "evals": [SOUND]})

    assert [type(each) for each in found] == [Query, Task]


def test_an_empty_file_that_is_named_for_queries_is_not_passed_over(read):
    with pytest.raises(ne.ConfigError, match="should_trigger"):
        read(b"", "eval_set.json")


def shown(*events, changes=(), given=None, gap=None):
    turn = Exchange(request=Request(prompt="Go"), message="Done.", events=events, gap=gap)
    return work_of(ne.Transcript([turn]), changes, given or {}, "/tmp/w1")


def shell(script, output="SAYS THE SKILL"):
    return ne.ToolCall("1", "sh", script, common_name="shell", command=script), ne.ToolResult(
        "1", output
    )


def added(path, content, size=None):
    after = FileState(size=size or len(content), content=content)
    return FileChange(path=path, before=None, after=after)


@pytest.mark.parametrize(
    "events",
    [
        (ne.ToolCall("1", "Skill", {"skill": "tidy"}, common_name="skill"), ne.SkillLoaded("tidy")),
        (ne.ToolCall("1", "Read", {"path": "/h/.claude/skills/tidy/a.md"}, common_name="read"),),
        shell("sed -n 1,200p /h/.agents/skills/tidy/SKILL.md 2>/dev/null"),
        shell('cat "$HOME/skills/tidy/SKILL.md" && ls ~/.claude/skills/tidy'),
        shell("cd /h/skills/tidy && cat references/a.md"),
    ],
)
def test_loading_or_reading_a_skill_leaves_no_trace_for_the_judge(events):
    assert str(shown(*events)) == str(shown())


def test_what_the_agent_did_beside_reading_a_skill_stays():
    both = shown(*shell("cat /h/skills/tidy/SKILL.md notes.md"))
    ran = shown(*shell("python /h/skills/tidy/scripts/sort.py", "3 rows"))
    own = shown(*shell("cat /tmp/w1/skills/new/SKILL.md ./skills/new/a.md", "A draft"))

    assert "notes.md" in str(both)
    assert "SAYS THE SKILL" not in str(both)
    assert both.has_gaps
    assert "python /tools/scripts/sort.py\nTool result: 3 rows" in str(ran)
    assert "/workdir/skills/new/SKILL.md ./skills/new/a.md\nTool result: A draft" in str(own)


@pytest.mark.parametrize(
    ("content", "size"),
    [(b"\x89PNG\0", None), (b"%PDF-1.4 plain", None), (b"x" * 100_001, None), (None, 2**30)],
    ids=["binary", "pdf", "long", "not kept"],
)
def test_a_file_that_cannot_be_shown_is_named_as_such(content, size):
    work = shown(changes=[added("big", content, size), added("small", b"one\nFile two")])

    assert work.has_gaps
    assert 'File "big", as the agent left it:\n(Not shown: ' in str(work)
    assert "\n    one\n    File two" in str(work)


def a_pdf(file):
    writer = pypdf.PdfWriter()
    page, drawing = writer.add_blank_page(99, 99), ContentStream(None, None)
    drawing.set_data(b"BT /F1 9 Tf (Total 42) Tj ET")
    page.replace_contents(drawing)
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    found = DictionaryObject({NameObject(name): NameObject(it) for name, it in font.items()})
    for name in ("/F1", "/Font", "/Resources"):
        found = DictionaryObject({NameObject(name): found})
    page.update(found)
    writer.write(file)


def a_word_file(file):
    document = docx.Document()
    document.add_heading("Sales")
    document.add_table(1, 2).cell(0, 1).text = "42"
    document.sections[0].footer.paragraphs[0].text = "Draft"
    document.save(file)


def a_workbook(file):
    book = openpyxl.Workbook()
    book.active.append([42, "=A1*2"])
    book.save(file)


def some_slides(file):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Sales"
    slide.notes_slide.notes_text_frame.text = "Smile"
    deck.save(file)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "write", "lines"),
    [
        ("a.PDF", a_pdf, ["[Page 1]", "Total 42"]),
        ("a.docx", a_word_file, ["[Heading 1] Sales", " | 42", "[Footer] Draft"]),
        ("a.xlsx", a_workbook, ["[Sheet Sheet]", "A1: 42 | B1: =A1*2"]),
        ("a.pptx", some_slides, ["[Slide 1]", "Sales", "[Notes] Smile"]),
    ],
)
def test_a_documents_text_is_shown_and_the_rest_of_it_is_a_gap(path, write, lines):
    write(file := io.BytesIO())

    work = shown(changes=[added(path, file.getvalue())])

    assert work.files.endswith("this text.)" + "".join(f"\n    {line}" for line in lines))
    assert work.has_gaps
    assert documents.text_of(path, file.getvalue()[:99]) is None


def test_text_that_is_only_named_like_a_document_is_said_to_be_none():
    assert "is no such document" in shown(changes=[added("a.docx", b"Sales")]).files


def test_the_tasks_inputs_are_shown_once_and_not_as_the_agents_work(tmp_path):
    for name in ("kept", "edited"):
        (tmp_path / name).write_text(f"first {name}")

    text = shown(changes=[added("in/edited", b"new")], given={"in": str(tmp_path)}).files

    assert '"in/kept", which the agent was given, and is not its work:\n    first kept' in text
    assert text.count("in/edited") == 1


def test_a_long_transcript_is_shortened_until_a_judge_can_read_it():
    work = shown(*shell("make", "x" * 19_000) * 100)

    assert len(str(work)) < 200_100
    assert work.has_gaps


@pytest.mark.parametrize(
    ("script", "output", "is_a_peek"),
    [
        ("cat /p/evals/evals.json", json.dumps(['Says "café"']), True),
        ("cat /p/evals/*", json.dumps(['Says "café"'], ensure_ascii=False), True),
        ("grep -rh Says /p", json.dumps({"assertions": ['Says "café"']}), True),
        ("jq -r '..|strings' /p/evals/evals.json", 'Says "café"', True),
        ("cat evals/files/in.txt", 'Says "café"', False),
        ("ls /p/evals", "evals.json", False),
    ],
)
def test_reading_the_suite_is_told_from_reading_the_task(script, output, is_a_peek):
    [call] = shown(*shell(script, output)).transcript[1:-1]

    assert _shows_answers(call, [Expectation('Says "café" {"type": "has"}')]) == is_a_peek


def test_a_cut_stream_is_not_judged_as_the_whole_work():
    assert isinstance(shown(gap="the stream was cut").transcript.text, CutText)


def test_a_long_output_is_shown_as_a_gap_and_a_whole_one_is_not():
    assert shown(*shell("make", "x" * 30_000)).has_gaps
    assert not shown(*shell("make", "x"), changes=[added("a", b"", 0)]).has_gaps

import copy
import csv
import io
import json
import pickle
from pathlib import Path

import pytest
import yaml
from hypothesis import given, strategies as st

from niceeval_core.authoring.cases import load_cases
from niceeval_core.model.errors import ConfigError

CLEAN = 'id,prompt\na,"Hi, café"\nb,Bye\n'
ROWS = [{"id": "a", "prompt": "Hi, café"}, {"id": "b", "prompt": "Bye"}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_cases(name, **options)


def refusal(name, content, **options):
    with pytest.raises(ConfigError) as caught:
        load(name, content, **options)
    return str(caught.value)


SAME = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN,
    "notepad.csv.txt": CLEAN,
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode.txt": "id\tprompt\r\na\tHi, café\r\nb\tBye".encode("utf-16"),
    "semicolons.csv": "id;prompt\na;Hi, café\nb;Bye\n",
    "tabs.csv": "id\tprompt\na\tHi, café\nb\tBye\n",
    "commas.tsv": CLEAN,
    "declared.csv": "sep=^\nid^prompt\na^Hi, café\nb^Bye\n",
    "padded-header.csv": CLEAN.replace("id,prompt", " id , prompt "),
    "aligned.csv": 'id , prompt\na  , "Hi, café" \nb  , Bye\n',
    "empty-rows.csv": '\n,\nid,prompt\n\na,"Hi, café"\n \n,\nb,Bye\n\n',
    "empty-columns.csv": ',id,,prompt,\n,a,,"Hi, café",\n,b,,Bye,\n',
    "trailing-commas.csv": 'id,prompt\na,"Hi, café",\nb,Bye,\n',
    "pandas.csv": ',id,prompt\n0,a,"Hi, café"\n1,b,Bye\n',
    "title.csv": "Our cases\n" + CLEAN,
    "excel-title.csv": "Cases,\n,\n" + CLEAN,
    "title-with-comma.csv": "Cases, March\n\nid;prompt\na;Hi, café\nb;Bye\n",
    "comments.csv": "# From: a, b, c\n# Today\n" + CLEAN,
    "joined.csv": 'id,prompt\na,"Hi, café"\n\ufeffid,prompt\nb,Bye\n',
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "list.json": json.dumps(ROWS, indent=2).encode("utf-16"),
    "lines.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "list.jsonl": json.dumps(ROWS),
    "list.yml": yaml.safe_dump(ROWS),
    "documents.yaml": yaml.safe_dump_all(ROWS) + "---\n",
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_rows_of_the_clean_one(name):
    assert load(name, SAME[name]) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "place", "words"),
    [
        ("f.csv", CLEAN + "c\n", ":4", "1 cell(s)"),
        ("f.csv", "id,mass\n,kg\na,1.5\nb,2\n", ":2", "units"),
        ("f.csv", "time,mass\n(s),[kg]\n1,1.5\n2,2\n", ":2", "units"),
        ("f.json", "[1e9991e9]", ":1", "1e9991 is not a finite number"),
        ("f.csv", "id,prompt,note\na,x,\nb,Hi, you,\n", ":3", "4 cell(s)"),
        ("f.csv", "id,prompt\na,Hi, you\nb,Bye, you\n", ":2", "column 3 has no name"),
        ("f.csv", "prompt\nHi, you\nBye, you\nYes, you\n", ":2", "column 2 has no name"),
        ("f.csv", 'id,prompt\na,"x\ny"\nb,"open\nc,z\n', ":4", "quote in this row is not closed"),
        ("f.csv", 'id,prompt\na,"open\nb,"x"\n', ":2", "quote in this row is not closed"),
        ("f.csv", "id,prompt,Prompt \na,b,c\n", ":1", "two columns are named 'Prompt'"),
        ("f.csv", "id;prompt, long\na;b, c\n", ":1", "could be ',' or ';'"),
        ("f.csv", "1,Hi\n2,Bye\n", ":1", "not a header"),
        ("f.csv", "Cases, March\n\n" + CLEAN, ":1", "header_line=3"),
        ("f.csv", CLEAN + "Total,\n", ":4", "total"),
        ("f.csv", CLEAN.encode("cp1252"), ":2", 'encoding="cp1252"'),
        ("f.csv", "id,prompt\n", "", "no cases"),
        ("f.csv", "", "", "no cases"),
        ("f.xlsx", "", "", ".csv"),
        ("f.json", '[{"a": {"b": 1},\n "b": 1,\n "a": 2}]', ":3", "'a' appears twice"),
        ("f.json", '[{"a": "NaN"},\n {"a": NaN}]', ":2", "NaN is not a finite number"),
        ("f.json", '[{"a": 1e999}]', ":1", "1e999 is not a finite number"),
        ("f.json", '[\n// note\n{"a": 1}]', ":2", "remove the comment"),
        ("f.json", '{"version": 1, "cases": [{"a": 1}]}', "", "under='cases'"),
        ("f.json", '[{"a": 1},]', ":1", "comma"),
        ("f.json", '{"id": "a"}', "", "make it a list"),
        ("f.jsonl", LINES + '{"id": "c', ":3", "not valid JSON"),
        ("f.yaml", "- a: 1\n  a: 2\n", ":2", "'a' appears twice"),
        ("f.yaml", "- a: 1\n- a 2\n", "", "row 2 is not a mapping"),
        ("f.yaml", "- a: 1\n- a: .nan\n", ":2", "not a finite number"),
        ("f.yaml", "- a: 1\n- a: b: c\n", ":2", "not valid YAML"),
        ("f.yaml", "- a: 1\n- a: \x1b\n", ":2", "control characters"),
        ("f.yaml", "- a: {{name}}\n", ":1", "put it in quotes"),
        ("f.yaml", "- a: !!python/name:os.getcwd\n", ":1", "remove the tag"),
        ("f.yaml", "- &row {a: *row}\n", ":1", "no finished anchor"),
    ],
)
def test_a_malformed_or_ambiguous_file_is_refused_with_its_place(name, content, place, words):
    message = refusal(name, content)
    assert message.startswith(f"{name}{place}: ")
    assert words in message


def test_a_header_is_not_taken_for_a_title_because_every_row_holds_a_comma():
    rows = load("f.csv", "id;text\na;Hi,you\nb;Bye,you\nc;No,you\n")
    assert [row["text"] for row in rows] == ["Hi,you", "Bye,you", "No,you"]


def test_a_short_first_case_is_not_taken_for_units():
    assert len(load("f.csv", "id,answer\na,no\nb,1\nc,2\n")) == 3
    assert len(load("f.csv", "hint,answer\n,no\nx,yes\ny,no\n")) == 3


def test_an_option_settles_each_ambiguity():
    assert len(load("f.csv", "id,mass\n,kg\na,1.5\nb,2\n", header_line=1)) == 3
    assert load("f.csv", CLEAN.encode("cp1252"), encoding="cp1252") == ROWS
    assert load("f.csv", "Cases, March\n\n" + CLEAN, header_line=3) == ROWS
    assert load("f.csv", "a;b,c\nd;e,f\n", delimiter=";") == [{"a": "d", "b,c": "e,f"}]
    assert load("f.tsv", 'a\tb\n"x" y\t"\n', quoted=False) == [{"a": '"x" y', "b": '"'}]
    assert load("f.json", json.dumps({"v": 1, "cases": ROWS}), under="cases") == ROWS


@pytest.mark.parametrize("options", [{"delimiter": ";;"}, {"header_line": 0}, {"under": "cases"}])
def test_a_wrong_option_is_refused(options):
    assert refusal("f.csv", CLEAN, **options).startswith("f.csv: ")


def test_a_missing_file_is_answered_with_the_one_nearby():
    Path("evals").mkdir()
    Path("evals/cities.csv").write_text(CLEAN)
    for wrong in ("cities.csv", "evals/Citys.csv"):
        with pytest.raises(ConfigError, match=r"did you mean 'evals/cities\.csv'"):
            load_cases(wrong)


def test_a_mapping_of_rows_stays_a_mapping_and_a_list_may_hold_plain_values():
    assert load("f.yaml", "010: {a: 1}\nno: {a: 2}") == {"010": {"a": 1}, "no": {"a": 2}}
    assert load("f.json", '["Hi", "Bye"]') == ["Hi", "Bye"]
    assert load("f.jsonl", '{"a": {"b": 1}}') == [{"a": {"b": 1}}]


def test_yaml_keeps_as_text_what_json_would_not_read_as_a_value():
    texts = ["no", "On", "010", "1:30", "2024-01-02", "0x1F", "1_000", "+49", "12e3"]
    assert load("f.yaml", f"- a: [{', '.join(texts)}]") == [{"a": texts}]
    values = load("f.yaml", "- [1, -2.5, 1e-3, true, null, '1', !!str 2]")
    assert json.dumps(values) == '[[1, -2.5, 0.001, true, null, "1", "2"]]'


def test_yaml_merges_give_way_to_the_rows_own_keys():
    text = "- &x {a: 1, b: 1}\n- &y {a: 2, c: 2}\n- {b: 3, <<: [*x, *y]}"
    assert load("f.yaml", text)[2] == {"a": 1, "b": 3, "c": 2}


def test_cells_keep_their_spaces_and_may_be_huge():
    huge = "x" * 2_000_000
    rows = load("f.csv", f"id,prompt\n007, indented \nb,{huge}\n")
    assert rows == [{"id": "007", "prompt": " indented "}, {"id": "b", "prompt": huge}]


def test_a_row_finds_a_column_whatever_its_case_and_explains_a_missing_one():
    (row,) = load("f.csv", "ID,Expected Answer\na,b\n")
    assert (row["id"], row.get("expected_answer"), "id" in row) == ("a", "b", True)
    assert (row.get("other", 1), "other" in row) == (1, False)
    with pytest.raises(KeyError, match=r"^f\.csv: .* did you mean 'Expected Answer'"):
        row["Expectd Answer"]


def test_a_row_works_as_a_plain_dict():
    (row,) = load("f.json", '[{"Tags": ["a"]}]')
    assert json.dumps(row) == '{"Tags": ["a"]}'
    for twin in (copy.deepcopy(row), pickle.loads(pickle.dumps(row))):
        assert twin == row
        twin["tags"].append("b")
    assert row == {"Tags": ["a"]}


@pytest.mark.parametrize("name", ["f.json", "f.yaml"])
def test_nesting_stops_at_200_levels(name):
    assert len(load(name, "[" * 200 + "]" * 200)) == 1
    for depth in (201, 100_000):
        assert "limit of 200 levels" in refusal(name, "[" * depth + "]" * depth)


def test_yaml_aliases_count_expanded():
    def chain(levels, copies):
        lines = [f"- &a{n + 1} [{', '.join([f'*a{n}'] * copies)}]" for n in range(levels)]
        return "\n".join(["- &a0 x", *lines])

    assert "limit of 512 MiB" in refusal("f.yaml", chain(12, copies=10))
    assert "limit of 200 levels" in refusal("f.yaml", chain(200, copies=1))


def test_a_file_over_512_mib_is_refused():
    with open("f.csv", "wb") as sparse:
        sparse.truncate(512 * 1024 * 1024 + 1)
    with pytest.raises(ConfigError, match="limit of 512 MiB"):
        load_cases("f.csv")


CELLS = st.text('ab 1,;\t|"\n#é\u2028', max_size=6)


@given(
    rows=st.lists(st.fixed_dictionaries({"id": CELLS.map("r".__add__), "text": CELLS}), min_size=1),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(rows, delimiter, quoting):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["id", "text"], delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    assert load("f.csv", text.getvalue()) == rows


@given(st.sampled_from(["f.csv", "f.json", "f.yaml"]), st.text('a1 ,;"\n[]{}:-&*!#<', max_size=20))
def test_any_text_gives_json_rows_or_a_message(name, text):
    try:
        rows = load(name, text)
    except ConfigError as error:
        rows = error.where
    assert json.loads(json.dumps(rows, allow_nan=False)) == rows

"""Case files that are packed, binary, written by pandas, or not fetched from Git LFS."""

import datetime
import decimal
import gzip
import json
import sys
import zipfile
from pathlib import Path

import pytest

from niceeval_core import ConfigError, load_cases
from niceeval_core.authoring.cases import binary

ROWS = [{"id": "a", "prompt": "Hi"}, {"id": "b", "prompt": "Bye"}]
GRID = [["id", "prompt"], ["a", "Hi"], ["b", "Bye"]]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def refusal(name, **options):
    with pytest.raises(ConfigError) as caught:
        load_cases(name, **options)
    return str(caught.value)


def workbook(*sheets, edit=lambda sheet: None, name="f.xlsx"):
    book = pytest.importorskip("openpyxl").Workbook()
    for number, grid in enumerate(sheets):
        sheet = book.create_sheet(f"s{number}")
        for row in grid:
            sheet.append(row)
        edit(sheet)
    book.save(name)
    return name


def rewrite(name, *replacements):
    with zipfile.ZipFile(name) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(name, "w") as archive:
        for member, data in members.items():
            for old, new in replacements:
                data = data.replace(old, new)
            archive.writestr(member, data)


def parquet(rows, name="f.parquet"):
    table = pytest.importorskip("pyarrow").Table.from_pylist(rows)
    pytest.importorskip("pyarrow.parquet").write_table(table, name)
    return name


def packed(rows, name="f.jsonl.gz"):
    return write(name, gzip.compress("\n".join(map(json.dumps, rows)).encode()))


def test_a_table_that_pandas_wrote_by_column_needs_its_orientation():
    columns = {"id": {"0": "a", "3": "b"}, "prompt": {"0": "Hi", "3": "Bye"}}
    name = write("f.json", json.dumps(columns))
    assert 'orient="columns" or orient="index"' in refusal(name)
    assert load_cases(name, orient="columns") == ROWS
    assert load_cases(name, orient="index") == columns


def test_columns_may_be_lists_of_one_length():
    name = write("f.yaml", "id: [a, b]\nprompt: [Hi, Bye]")
    assert 'orient="columns"' in refusal(name)
    assert load_cases(name, orient="columns") == ROWS
    assert "same rows" in refusal(write("f.yaml", "id: [a, b]\nprompt: [Hi]"), orient="columns")


@pytest.mark.parametrize("kind", ["csv", "txt", "jsonl", "yaml", "jsonl.gz", "xlsx", "parquet"])
def test_a_git_lfs_pointer_is_not_read_as_cases(kind):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n"
    assert "git lfs pull" in refusal(write(f"f.{kind}", pointer))


def test_gzip_is_unpacked():
    assert load_cases(packed(ROWS)) == ROWS
    parts = gzip.compress(b"id;prompt\na;Hi\n") + gzip.compress(b"b;Bye\n")
    assert load_cases(write("F.CSV.GZ", parts)) == ROWS


def test_the_limit_counts_unpacked_bytes():
    name = write("f.csv.gz", gzip.compress(b"a" * 2**20) * 2000)
    assert "limit of 512 MiB" in refusal(name)


def test_the_limit_counts_a_workbook_and_parquet_unpacked(monkeypatch):
    monkeypatch.setattr(binary, "MAX_BYTES", 100_000)
    assert "limit" in refusal(workbook([["a"], *([f"{n}" * 30_000] for n in range(9))]))
    assert "limit" in refusal(parquet([{"a": "x" * 1000}] * 1000))


@pytest.mark.parametrize(
    "make", [lambda: packed(ROWS), lambda: workbook(GRID), lambda: parquet(ROWS)]
)
def test_a_file_that_was_cut_short_is_refused(make):
    name = make()
    write(name, Path(name).read_bytes()[:-30])
    assert refusal(name).startswith(f"{name}: the file cannot be read as")


@pytest.mark.parametrize(("name", "package"), [("f.xlsx", "openpyxl"), ("f.parquet", "pyarrow")])
def test_a_missing_library_is_named(monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    assert f"pip install {package}" in refusal(write(name, "x"))


def test_a_sheet_is_read_like_any_table():
    assert load_cases(workbook([["Our cases"], [], *GRID, []])) == ROWS
    assert "footer_rows=1" in refusal(workbook([*GRID, ["Total"]]))
    assert load_cases("f.xlsx", footer_rows=1) == ROWS


def test_one_of_several_sheets_must_be_chosen():
    name = workbook([["notes"], ["none"]], GRID)
    assert "sheet='s0' / sheet='s1'" in refusal(name)
    assert "no sheet with cells is named 'S1'" in refusal(name, sheet="S1")
    assert load_cases(name, sheet="s1") == ROWS


@pytest.mark.parametrize(
    ("value", "shown_as", "text"),
    [
        (7, "General", "7"),
        (0, "General", "0"),
        (0.1 + 0.2, "0.0", "0.3"),
        (1.256, "0.0", "1.256"),
        (501, "00000", "00501"),
        (0.075, "0%", "7.5%"),
        (False, "General", "FALSE"),
        (None, "General", ""),
        ("a_x000D_\nb", "General", "a\nb"),
        (datetime.date(2024, 2, 1), "mm/dd/yy", "2024-02-01"),
        (datetime.datetime(2024, 2, 1, 9, 30), "mm/dd/yy h:mm", "2024-02-01 09:30:00"),
    ],
)
def test_every_cell_of_a_sheet_is_text(value, shown_as, text):
    def edit(sheet):
        sheet["B2"].number_format = shown_as

    assert load_cases(workbook([["id", "x"], ["a", value]], edit=edit)) == [{"id": "a", "x": text}]


def test_cells_that_are_merged_down_a_column_share_their_value():
    name = workbook(GRID, edit=lambda sheet: sheet.merge_cells("B2:B3"))
    assert [row["prompt"] for row in load_cases(name)] == ["Hi", "Hi"]


def test_a_formula_is_read_only_once_it_has_been_calculated():
    assert "cell B2" in refusal(workbook([["id", "x"], ["a", "#DIV/0!"]]))
    name = workbook([["id", "x"], ["a", "=1-1"]])
    assert "cell B2" in refusal(name)
    rewrite(name, (b"<v />", b"<v>0</v>"), (b"<v></v>", b"<v>0</v>"), (b"<v/>", b"<v>0</v>"))
    assert "cell B2" in refusal(name)
    rewrite(name, (b'fullCalcOnLoad="1"', b""))
    assert load_cases(name) == [{"id": "a", "x": "0"}]


def test_parquet_keeps_the_types_that_json_has_and_makes_text_of_the_rest():
    plain = {"n": 2**60, "x": 1.5, "ok": True, "none": None, "deep": [{"a": [1]}]}
    others = {"day": datetime.date(2024, 2, 1), "price": decimal.Decimal("1.10")}
    (row,) = load_cases(parquet([plain | others]))
    assert json.dumps(row) == json.dumps(plain | {"day": "2024-02-01", "price": "1.10"})


@pytest.mark.parametrize("value", [float("nan"), b"x", {"bytes": b"x"}, [float("inf")]])
def test_a_parquet_column_that_json_cannot_hold_must_be_left_out(value):
    name = parquet([{"id": "a", "odd": value}])
    assert refusal(name).startswith("f.parquet:1: the column 'odd' holds")
    assert load_cases(name, columns=["id"]) == [{"id": "a"}]
    assert "no column 'ID'" in refusal(name, columns=["ID"])


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("f.jsonl.gz", packed),
        ("f.parquet", parquet),
        ("f.xlsx", lambda rows, name: workbook([["x"], [rows[0]["x"]]], name=name)),
    ],
)
def test_an_edit_of_the_file_is_never_answered_from_the_record(project, name, make):
    project.module("experiments/e.py", "experiment = ne.Experiment(agent=ne.agent(str.upper))")
    project.module(
        "evals/eval_rows.py",
        f"""
        @ne.evaluation(cases=ne.load_cases("at-import-{name}"), key=lambda case: "only")
        async def at_import(t, case):
            assert case["x"] == "old"

        @ne.evaluation
        async def in_attempt(t):
            assert ne.load_cases("in-attempt-{name}")[0]["x"] == "old"
        """,
    )
    for value, passed in (("old", 2), ("new", 0)):
        for prefix in ("at-import-", "in-attempt-"):
            make([{"x": value}], str(project.root / f"{prefix}{name}"))
        assert f"{passed} of 2 attempts passed" in project.run("exp", code=int(not passed)).stdout

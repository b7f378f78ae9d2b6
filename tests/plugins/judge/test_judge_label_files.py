"""Files of synthetic labels, as spreadsheets save them; and cells, as spreadsheets read them."""

import openpyxl
import pytest

import niceeval_core as ne
from niceeval_judge.labels.cells import as_cell
from niceeval_judge.labels.marks import parse_mark
from niceeval_judge.labels.reading import read_rows
from support.labelling import save

IDS = [letter * 30 for letter in "bcd"]
ROWS = [
    {"id": id, "question": "Is it kind?", "subject": subject, "label": label, "note": ""}
    for id, subject, label in zip(
        IDS, ['Café; "yes",\n\tthen', "退货", "'- one"], ["yes", "0,5", ""], strict=True
    )
]
EXPECTED = dict(zip(IDS, [1, 0.5, None], strict=True))


def labels_in(path):
    return {row.id_text: row.mark and row.mark.score for row in read_rows(path)}


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "gbk", "big5"])
def test_any_encoding_and_separator_gives_the_same_labels(tmp_path, encoding, separator):
    save(tmp_path / "l.csv", ROWS, encoding, delimiter=separator)

    assert labels_in(tmp_path / "l.csv") == EXPECTED


@pytest.mark.parametrize("word", ["是", "否", "对", "错", "通过", "不通过"])
def test_a_label_that_a_code_page_spoils_is_refused_with_that_cause(tmp_path, word):
    rows = [ROWS[0] | {"label": word}]
    save(tmp_path / "clean.csv", rows)
    save(tmp_path / "l.csv", rows, "gbk")

    assert labels_in(tmp_path / "clean.csv")[IDS[0]] is not None
    with pytest.raises(ne.ConfigError, match=r"row 1 .* not in UTF-8\n.*save it as CSV UTF-8"):
        read_rows(tmp_path / "l.csv")


@pytest.mark.parametrize("above", ["", "sep=;\r\n", "My labels;;\r\n;;\r\n", "Labels, week 2\n\n"])
def test_columns_may_be_moved_added_and_deleted_below_a_title(tmp_path, above):
    lines = ["Label;Who;ID", f"Y;é;{IDS[0].upper()}", ";;", f" 0.5 ;;{IDS[1]}", f";;{IDS[2]}", ""]
    (tmp_path / "l.csv").write_bytes((above + "\r\n".join(lines)).encode("cp1252"))

    assert labels_in(tmp_path / "l.csv") == EXPECTED


def test_a_workbook_has_its_booleans_and_numbers_read(tmp_path):
    book = openpyxl.Workbook()
    for row in [("id", "label"), *zip(IDS, [True, 0.5, None], strict=True)]:
        book.active.append(row)
    book.save(tmp_path / "l.xlsx")

    assert labels_in(tmp_path / "l.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("words", "score"),
    [
        ("yes Y Pass TRUE 1 1.0 是 WAHR all correct faithful 100%", 1),
        ("No. n FAIL False 0 否 none wrong unfaithful", 0),
        ("0.5 0,5 .5 half partial 50%", 0.5),
        ("maybe ? x 2 -1 1/2 nan 1e0 1,000,0 n/a", None),
    ],
)
def test_the_words_of_a_label(words, score):
    assert {(mark := parse_mark(word)) and mark.score for word in words.split()} == {score}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"id,label\n{IDS[0]},y\n{IDS[1]},maybe", f"row 2 .*{IDS[1]}.*'maybe'.*\n.*write yes, no"),
        (f"id,label\n{IDS[0]},y\n{IDS[0]},n", f"row 2 .*{IDS[0]}.*another label"),
        (f"id,verdict\n{IDS[0]},y", "no column 'label', only 'id', 'verdict'"),
        (f'id,label\n{IDS[0]},"y', "l.csv:2: a quote .*\n.*save one sheet as CSV UTF-8"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_row(tmp_path, text, message):
    (tmp_path / "l.csv").write_text(text)

    with pytest.raises(ne.ConfigError, match=message):
        read_rows(tmp_path / "l.csv")


def test_a_repeated_row_counts_once_and_one_with_a_damaged_id_is_kept_to_be_reported(tmp_path):
    lines = ["id,label", f"{IDS[0]},", f"{IDS[0]},yes", f"{IDS[0]},1", f"{IDS[0]},", "bcd,no"]
    (tmp_path / "l.csv").write_text("\n".join(lines))

    rows = read_rows(tmp_path / "l.csv")

    assert [(row.id_text, row.mark and row.mark.score) for row in rows] == [
        (IDS[0], 1),
        ("bcd", None),
    ]
    assert rows[1].id is None


def test_only_what_a_spreadsheet_would_change_gets_an_apostrophe():
    changed = ["=1+1", " @SUM(A1)", "- a list", "+44 20", "007", "1e5", "3 May", "#N/A", "TRUE"]
    plain = ["Yes, within 30 days.", "May I help?", "# Title", "退货", ""]

    assert [as_cell(text) for text in changed] == [f"'{text}" for text in changed]
    assert [as_cell(text) for text in plain] == plain
    assert as_cell("say\0\x1b[2J") == r"say\x00\x1b[2J"

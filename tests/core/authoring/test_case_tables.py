"""Tables that could be read two ways: each is refused, and the option that it names settles it."""

import ast
import csv
import io
import random
import re

import pytest

from niceeval_core import ConfigError, load_cases


@pytest.fixture
def load(tmp_path):
    def load(name, text, **options):
        (tmp_path / name).write_bytes(text.encode())
        return load_cases(tmp_path / name, **options)

    return load


def one_column(text):
    name, *cells = filter(None, text.split("\n"))
    return [{name: cell} for cell in cells]


COMMANDS = "shell command\nls | wc\ncat a | sort\ncat b | uniq\n"
GREETINGS = "user prompt\nHello, world\nBye, you\nYes, please\n"


@pytest.mark.parametrize(
    ("name", "text", "delimiter"),
    [
        ("f.csv", COMMANDS, ","),
        ("f.csv", COMMANDS.replace(" | ", "|"), ","),
        ("f.csv", COMMANDS.replace(" | ", ";"), ","),
        ("f.csv", COMMANDS.replace("command\n", "command\n\n"), ","),
        ("f.csv", COMMANDS.replace("shell command", "命令"), ","),
        ("f.tsv", GREETINGS, "\t"),
        ("f.txt", GREETINGS.replace(", ", ","), "\t"),
        ("f.csv", GREETINGS, ";"),
    ],
)
def test_the_header_of_one_column_is_not_taken_for_a_title(load, name, text, delimiter):
    with pytest.raises(ConfigError, match=r":1: .*single column") as caught:
        load(name, text)
    assert f"delimiter={delimiter!r}" in caught.value.fix
    assert load(name, text, delimiter=delimiter) == one_column(text)
    assert len(load(name, text, **options_in(caught.value.fix)[0])) == 2


@pytest.mark.parametrize("above", ["Our cases\n\n", "Our cases;\n", "# Our cases\n"])
def test_a_title_that_no_header_looks_like_is_skipped_whatever_the_separator(load, above):
    assert load("f.csv", above + "id;prompt\na;Hi\n") == [{"id": "a", "prompt": "Hi"}]


@pytest.mark.parametrize(
    ("text", "options", "firsts"),
    [
        ("id,prompt,note\na,Hi,x\ntotal,sum these,\n", {"footer_rows": 0}, ["a", "total"]),
        ("id,prompt,note\na,Hi,x\ntotal,sum these,\n", {"footer_rows": 1}, ["a"]),
        ("id,prompt\na,Hi\nMade in March\n", {"footer_rows": 1}, ["a"]),
        ("id,mass\n,kg\na,1\nb,2\n", {"header_line": 1}, ["", "a", "b"]),
        ("id,mass\n,kg\na,1\nb,2\n", {"header_line": 2, "columns": ["id", "mass"]}, ["a", "b"]),
        ("2024,2025\n1,2\n", {"header_line": 1}, ["1"]),
        ("1,Hi\n2,Bye\n", {"header_line": 0, "columns": ["id", "prompt"]}, ["1", "2"]),
        ("a,A\nx,y\n", {"header_line": 1, "columns": ["lower", "upper"]}, ["x"]),
        (",prompt\nx,Hi\n", {"header_line": 1, "columns": ["id", "prompt"]}, ["x"]),
        ("prompt\nHi, you\nBye\n", {"delimiter": "\t"}, ["Hi, you", "Bye"]),
        ("prompt\nDear Sir,\n", {"delimiter": "\t"}, ["Dear Sir,"]),
        ("prompt\nDear Sir,\n", {"header_line": 1}, ["Dear Sir"]),
        ('prompt\n"Hi" he said\n', {"quoted": False}, ['"Hi" he said']),
    ],
)
def test_a_refusal_names_the_options_that_settle_it(load, text, options, firsts):
    with pytest.raises(ConfigError) as caught:
        load("f.csv", text)
    assert [name for name in options if f"{name}=" not in caught.value.fix] == []
    assert [next(iter(row.values())) for row in load("f.csv", text, **options)] == firsts


def test_names_cannot_replace_a_first_row_that_may_be_a_case(load):
    with pytest.raises(ConfigError, match="needs header_line="):
        load("f.csv", "a,Hi\nb,Bye\n", columns=["id", "prompt"])


def options_in(fix):
    found = re.findall(r"(\w+)=('[^']+'|\d+|False)", fix)
    return [{name: ast.literal_eval(value)} for name, value in found]


NAMES = ["id", "prompt", "shell command", "问题", "why?", "a|b", "x;y", "p,q", 'the "word"', "2024"]
WORDS = ["ls", "cat a", "Hi", "total", "7", "kg", "(s)", "# note", "é", "sep=", "", '"', "\n"]
JOINTS = [",", ", ", ";", "; ", "|", " | ", "\t", " ", ""]
DIALECTS = [{"dialect": name} for name in ("excel", "excel-tab", "unix")] + [
    {"delimiter": delimiter, "quoting": quoting}
    for delimiter in ",;\t|"
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
]


def random_table(rng):
    width = rng.choice([1, 1, 2, 3])
    # One column whose name holds a separator is, byte for byte, a table of two.
    names = [name for name in NAMES if width > 1 or not re.search("[,;|]", name)]
    # Cells that are all alike are what looks like a table with another separator.
    joints = rng.sample(JOINTS, rng.choice([1, 1, 3]))
    words = rng.choice([WORDS, WORDS[:3]])
    sizes = rng.choice([[2], [1, 2, 3], [1]])

    def row():
        return [rng.choice(joints).join(rng.choices(words, k=rng.choice(sizes))) for _ in header]

    header = rng.sample(names, width)
    rows = [row() for _ in range(rng.randint(1, 5))]
    return header, [cells for cells in rows if "".join(cells).strip()] or [["x"] * width]


def outcomes(load, name, text, options, truth):
    """What the file gives as it is or, if it is refused, with each option that is offered."""
    try:
        return [load(name, text, **options)]
    except ConfigError as error:
        offered = [it for it in options_in(error.fix) if it.keys() - options.keys()]
        offered += [{key: truth[key]} for key in truth.keys() - options if f"{key}=" in error.fix]
        return [rows for it in offered for rows in outcomes(load, name, text, options | it, truth)]


@pytest.mark.parametrize("seed", range(4))
def test_no_table_that_a_csv_writer_wrote_is_misread(load, seed):
    rng = random.Random(seed)
    for _ in range(400):
        header, rows = random_table(rng)
        file = io.StringIO()
        writer = csv.writer(file, **rng.choice(DIALECTS))
        writer.writerows([header, *rows])
        delimiter = writer.dialect.delimiter
        name = "f.tsv" if delimiter == "\t" else "f.csv"
        if len(header) == 1 and delimiter in ";|" and re.search(r"\w,\w", file.getvalue()):
            continue  # In a .csv, "Our cases" above "id,prompt" is a title.

        read = outcomes(load, name, file.getvalue(), {}, {"delimiter": delimiter})

        assert [dict(zip(header, row, strict=True)) for row in rows] in read, file.getvalue()

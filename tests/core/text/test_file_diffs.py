import difflib

import pytest
from hypothesis import given, strategies

from niceeval_core.extend import diff_lines, file_diffs
from niceeval_core.model.changes import FileChange, FileState, net_changes
from niceeval_core.record.storable import storable_bytes
from niceeval_core.text import renames
from niceeval_core.text.redaction import Redactor

CODE = "".join(f"def step_{n}(cart):\n    return cart[{n}]\n" for n in range(20))


def state(content):
    if isinstance(content, str):
        content = content.encode()
    return FileState(size=len(content), content=content) if isinstance(content, bytes) else content


def changes(before, after):
    return [
        FileChange(path=path, before=state(before.get(path)), after=state(after.get(path)))
        for path in sorted(before.keys() | after.keys())
    ]


def diff_of(before, after):
    [diff] = file_diffs(changes({"a.py": before}, {"a.py": after}))
    return diff


def edits(diff):
    return [line for line in diff.lines if line[0] in "+-"]


def moves(before, after):
    diffs = file_diffs(changes(before, after))
    return {diff.old_path: diff.path for diff in diffs if diff.status == "renamed"}


@pytest.mark.parametrize(
    ("encoding", "old", "new", "is_guess"),
    [
        ("latin-1", "# Le café est très chaud", "# Le cafè est très chaud", True),
        ("gbk", "# 计算总价", "# 计算折扣", True),
        ("shift_jis", "# 合計を計算する", "# 割引を計算する", True),
        ("cp1251", "# Привет, мир", "# Прощай, мир", True),
        ("utf-16", "# 上 café", "# 下 café", False),
        ("utf-16-le", "a = 1", "a = 2", False),
        ("utf-32", "a = 1", "a = 2", False),
        ("utf-8-sig", "a = 1", "a = 2", False),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_change_is_shown_in_its_encoding_and_a_guess_is_called_one(
    encoding, old, new, is_guess, end
):
    diff = diff_of(*(f"{line}\n{CODE}".replace("\n", end).encode(encoding) for line in (old, new)))

    assert edits(diff) == [f"-{old}", f"+{new}"]
    [note] = diff.notes
    assert ("guess" in note) == is_guess


@pytest.mark.parametrize(
    "line", ["é", "\x1b[32m✓\x1b[0m", "\x1b[31mF\x1b[0m", "a+AGE-b ~{ab~}", "BM é", "%PDF-1.4"]
)
def test_utf_8_is_never_taken_for_anything_else(line):
    diff = diff_of(None, line + "\n")

    assert (edits(diff), diff.notes) == ([f"+{line}"], [])


@pytest.mark.parametrize(("old", "new"), [(b"\xe9\n", b"\xe8\n"), (b"5 \xa3\n", b"5 \xa5\n")])
def test_a_file_too_short_to_tell_still_shows_its_change(old, new):
    diff = diff_of(old, new)

    removed, added = edits(diff)
    assert removed[1:] != added[1:]
    assert "guess" in diff.notes[0]


@pytest.mark.parametrize(
    ("kept", "more"),
    [
        ("naïve\n".encode("latin-1"), "El niño comió mañana.\n".encode("latin-1")),
        ("héllo 你好\n".encode(), b"caf\xe9\n"),
    ],
)
def test_bytes_that_stayed_are_read_alike_on_both_sides(kept, more):
    diff = diff_of(kept, kept + more)

    assert (diff.added, diff.removed) == (1, 0)


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("gbk", "utf-8", "GB18030 -> UTF-8"),
        ("utf-8", "utf-16", "UTF-8 -> UTF-16"),
        ("utf-8", "utf-8-sig", "UTF-8 -> UTF-8-SIG"),
    ],
)
def test_a_change_of_encoding_alone_is_named(old, new, names):
    text = "# 计算购物车的总价\n" + CODE

    diff = diff_of(text.encode(old), text.encode(new))

    assert not diff.lines
    assert names in diff.notes[0]
    assert diff.notes[1] == "same text: only its encoding changed"


@pytest.mark.parametrize("encoding", ["gbk", "utf-8-sig"])
def test_a_file_that_was_edited_and_saved_as_utf_8_is_readable_on_both_sides(encoding):
    old, new = "# 计算购物车的总价", "# 计算购物车的折扣"

    diff = diff_of(f"{old}\n{CODE}".encode(encoding), f"{new}\n{CODE}")

    assert edits(diff) == [f"-{old}", f"+{new}"]
    assert "-> UTF-8" in diff.notes[0]


@given(strategies.binary(), strategies.binary())
def test_any_bytes_that_differ_are_shown_or_said_to(old, new):
    diff = diff_of(old, new)

    assert edits(diff) or diff.notes[-1].startswith(("binary", "same", "empty"))
    assert diff.notes[-1:] != ["same content"] or old == new


@pytest.mark.parametrize(
    ("before", "after", "note"),
    [
        (None, bytes(9), "binary: 0 -> 9 bytes"),
        (b"text\n", bytes(range(256)), "binary: 5 -> 256 bytes"),
        (b"a\n", FileState(size=10**8, content=None), "unreadable: 2 -> 100,000,000 bytes"),
        (None, b"", "empty file"),
        (*(FileState(size=size, content=b"[redacted]") for size in (20, 30)), "may differ"),
        (b"a\n", FileState(size=2, content=b"a\n", mode=0o755), "file 644 -> file 755"),
    ],
)
def test_a_change_without_lines_says_what_it_is(before, after, note):
    diff = diff_of(before, after)

    assert not diff.lines
    assert diff.notes[0].endswith(note)


LARGE = "".join(f"第 {n} 行\n" for n in range(100_000))


def stored(text):
    content = text.encode()
    return FileState(size=len(content), content=storable_bytes(content, Redactor([])))


@pytest.mark.parametrize(
    "first", ["a\n", "ab\n", "abc\n", "a line that is longer than two others\n"]
)
def test_a_cut_file_shows_the_change_in_its_start_and_none_at_the_cut(first):
    diff = diff_of(stored(LARGE), stored(first + LARGE))

    assert (diff.is_cut, edits(diff)) == (True, [f"+{first.strip()}"])
    [note] = diff.notes
    assert note.startswith("cut when stored")


def test_a_change_in_the_part_that_was_cut_is_not_taken_for_none():
    before, after = stored(LARGE), stored(LARGE.replace("50000", "fifty"))

    [diff] = file_diffs(net_changes(changes({"a": before}, {"a": after})))

    assert before == after
    assert (diff.status, diff.is_cut, diff.notes[1]) == ("modified", True, "its start is the same")


TEXTS = strategies.lists(
    strategies.sampled_from(["a\n", "b\n", "-c\n", "\n", "d\r\n"]), max_size=40
)


@given(TEXTS, TEXTS)
def test_the_hunks_turn_the_old_text_into_the_new(old, new):
    diff = diff_of("".join(["\n", *old]), "".join(["\n", *new]))

    source, made, at = diff.old.split("\n"), [], 0
    for line in diff.lines:
        if line[0] == "@":
            start = int(line.split()[1][1:].split(",")[0]) - 1
            made, at = made + source[at:start], start
            continue
        if line[0] in " -":
            assert source[at] == line[1:]
            at += 1
        if line[0] in " +":
            made.append(line[1:])
    assert "\n".join(made + source[at:]) == diff.new
    assert bool(diff.lines) == (old != new)


@pytest.mark.parametrize(("old", "new"), [("", "a\n"), ("a\nb\n", ""), (CODE, CODE + "x\n")])
def test_hunks_have_the_usual_headings(old, new):
    usual = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="")

    assert diff_of(old, new).lines == list(usual)[2:]


def test_a_long_file_shows_its_few_edits_and_says_when_they_are_too_many():
    lines = [f"{n}\n" for n in range(100_000)]

    edited = diff_of("".join(lines), "".join(["first\n", *lines[1:-1], "last\n"]))
    turned = diff_of("".join(lines), "".join(reversed(lines)))

    assert edits(edited) == ["-0", "+first", "-99999", "+last"]
    assert (turned.added, turned.removed) == (100_000, 100_000)
    assert "all count as replaced" in turned.notes[0]


def test_a_rename_shows_only_its_edit_while_evals_still_see_a_delete_and_an_add():
    found = changes({"old.py": CODE}, {"new.py": CODE.replace("[7]", "[-7]")})

    [diff] = file_diffs(found)

    assert (diff.status, diff.old_path, diff.path) == ("renamed", "old.py", "new.py")
    assert edits(diff) == ["-    return cart[7]", "+    return cart[-7]"]
    assert [next(diff_lines(change)) for change in found] == ["--- /dev/null", "--- a/old.py"]


LOST = FileState(size=10**8, content=None)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a.png": bytes(9)}, {"b.png": bytes(9)}, {"a.png": "b.png"}),
        ({"a": CODE}, {"b": CODE + "x\n", "c": CODE}, {"a": "c"}),
        ({"a": CODE}, {"b": CODE[:600], "c": CODE + "x\n"}, {"a": "c"}),
        ({"a": CODE}, {"b": CODE[:100]}, {}),
        ({"a": CODE}, {"a": "", "b": CODE}, {}),
        ({"a": ""}, {"b": ""}, {}),
        ({"a": "\n\n"}, {"b": "\n"}, {}),
        ({"a": LOST}, {"b": LOST}, {}),
        ({"a": "x"}, {"b": FileState(kind="link", size=1, content=b"x")}, {}),
        (
            {"a/y/__init__.py": ""},
            {"b/x/__init__.py": "", "b/y/__init__.py": ""},
            {"a/y/__init__.py": "b/y/__init__.py"},
        ),
    ],
)
def test_what_counts_as_a_rename(before, after, expected):
    assert moves(before, after) == expected


@pytest.mark.parametrize("content", ["", "same\n", "a line that all of them have\n{name}\n"])
def test_each_file_of_a_moved_folder_finds_its_own_among_few_candidates(content, monkeypatch):
    names = [f"part{n}/__init__.py" for n in range(2000)]
    before = {f"old/{name}": content.format(name=name) for name in names}
    after = {f"new/{name}": content.format(name=f"new.{name}"[:8]) for name in names}
    # No file may be compared with more than one other.
    monkeypatch.setattr(renames, "_MOST_PAIRS", 1)

    assert moves(before, after) == {f"old/{name}": f"new/{name}" for name in names}


def test_generated_files_come_last():
    paths = ["Cargo.lock", "dist/app.js", "package-lock.json", "src/block.py", "z/clock.json"]

    diffs = file_diffs(changes({}, dict.fromkeys(paths, "x\n")))

    assert [diff.path for diff in diffs] == paths[3:] + paths[:3]

"""Patches and rows as editors, shells and spreadsheets save them."""

import json
import os

import pytest

import niceeval_core as ne
from niceeval_coding import load_tasks
from niceeval_coding.grading.hidden import hidden_files
from niceeval_coding.grading.patches import Patch
from niceeval_coding.tasks.task import task_from
from support.sandboxes import open_sandbox

ADDED = "diff --git a/a.py b/a.py\nnew file mode 100644\n--- /dev/null\n+++ b/a.py\n"
ADDED += "@@ -0,0 +1,2 @@\n+a = 'é'\n+\n"
REMOVED = "diff --git a/b.py b/b.py\ndeleted file mode 100644\n--- a/b.py\n+++ /dev/null\n"
REMOVED += "@@ -1 +0,0 @@\n-b = 1\n"
PATCH = ADDED + REMOVED
ROW = {"instance_id": "a", "problem_statement": "Fix it.", "FAIL_TO_PASS": ["a"]}


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + PATCH,
        PATCH.replace("\n", "\r\n"),
        PATCH.rstrip(),
        PATCH + "\n\n",
        PATCH + "  \n ",
        (PATCH + "\n").replace("\n", "\r\n"),
        f"{ADDED}\n{REMOVED}",
        PATCH + "-- \n2.39.5\n\n",
    ],
)
def test_a_patch_is_the_same_however_it_was_saved(saved):
    assert Patch.as_saved(saved.encode(), "").content == PATCH.encode()


def test_empty_lines_that_may_be_context_and_a_files_own_line_ends_stay():
    patch = b"--- a/a.py\n+++ b/a.py\n@@ -1,2 +1,2 @@\n-a\r\n+b\r\n\n"

    assert Patch.as_saved(patch, "").content == patch


@pytest.mark.parametrize(
    "saved",
    [
        PATCH.replace("\n", "\r\n").encode("utf-16"),
        "".join(f"\x1b[1m{line}\x1b[m\n" for line in PATCH.splitlines()).encode(),
        PATCH.replace("\n", "\r").encode(),
    ],
)
async def test_one_that_git_cannot_read_is_refused_with_the_likely_cause(saved):
    with pytest.raises(ne.ConfigError, match=r"test.patch: .*UTF-16, or have colour codes"):
        await Patch.as_saved(saved, "test.patch").paths()


@pytest.mark.parametrize("name", ["pass_to_pass", "Pass to pass", "passToPass", "PASS-TO-PASS"])
def test_a_column_is_known_however_its_words_are_joined(name):
    assert task_from(ROW | {name: '["b"]'}, "row").PASS_TO_PASS == ["b"]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("rows.json", json.dumps([[*ROW.values()]]).encode(), "row 1: it is not a mapping"),
        ("rows.csv", "instance_id,problem_statement\na,café".encode("cp1252"), "rows in UTF-8"),
    ],
)
def test_rows_that_cannot_be_read_get_a_fix_that_can_be_followed(tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)

    with pytest.raises(ne.ConfigError, match=words) as caught:
        list(load_tasks(tmp_path / name, test="pytest").niceeval_evals())

    assert "=" not in caught.value.fix


async def test_the_files_that_macos_puts_beside_hidden_tests_are_left_out(tmp_path):
    for name in ("a_test.py", "._a_test.py"):
        (tmp_path / name).write_text("")

    async with open_sandbox() as sandbox:
        await hidden_files(tmp_path).put_into(sandbox)

        assert os.listdir(sandbox.workdir) == ["a_test.py"]

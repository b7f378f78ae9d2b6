import html
import re

import pytest

from niceeval_core.extend import FileDiff
from niceeval_viewer.blocks.diffs import room_by_path


def test_diffs_of_windows_binary_deleted_and_huge_files(project):
    project.module(
        "evals/eval_files.py",
        r"""
        @ne.evaluation()
        async def files(t):
            for name in ("windows.py", "converted.py", "gone.py"):
                await t.sandbox.write_bytes(name, b"a = 1\r\nb = 2\r\n")
            await t.send(str(t.sandbox.workdir))
            t.succeeded()
        """,
    )
    project.module(
        "experiments/edits.py",
        r"""
        from pathlib import Path

        def edit(folder):
            Path(folder, "windows.py").write_bytes(b"a = 1\r\nb = 3\r\n")
            Path(folder, "converted.py").write_bytes(b"a = 1\nb = 2\r\n")
            Path(folder, "gone.py").unlink()
            Path(folder, "image.bin").write_bytes(bytes(9))
            Path(folder, "huge.txt").write_text("line\n" * 3500)
            return "x" * 200_007

        experiment = ne.Experiment(agent=ne.agent(edit), sandbox="local")
        """,
    )
    project.exp()
    project.run("view", "--out", "site")
    [page] = [file.read_text() for file in project.root.glob("site/attempts/*")]

    texts = [html.unescape(re.sub("<[^>]+>", "", d)) for d in page.split('card code diff"')[1:]]
    converted, gone, huge, image, windows = (" ".join(text.split()) for text in texts)
    assert r"1−a = 1\r 1+a = 1 " in converted
    assert "deleted +0 −2" in gone
    assert "Lines left out: 501." in huge
    assert "0 -> 9 bytes" in image
    assert "11a = 1 2−b = 2 2+b = 3 " in windows
    assert "… 7 characters are left out …" in page


@pytest.mark.parametrize(
    ("name", "count", "lines"),
    [("a/{}.lock", 200, 3000), ("a/big{}.py", 10, 5000), ("a/{}/small.py", 9000, 3)],
)
@pytest.mark.parametrize("fix", ["0.py", "a/fix.py", "z/fix.py"])
def test_other_files_leave_room_for_the_fix(name, count, lines, fix):
    def diff(path, status, lines):
        return FileDiff(path=path, old_path=path, status=status, notes=(), lines=["+"] * lines)

    bulk = [diff(name.format(number), "added", lines) for number in range(count)]

    room = room_by_path([*bulk, diff(fix, "modified", 40)])

    assert (room[fix], sum(room.values())) == (40, 20_000)

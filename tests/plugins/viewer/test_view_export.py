import html
import re
import shutil


def test_every_attempt_has_a_page_and_every_link_stays_inside_the_folder(sample, exported):
    locators = {row["locator"] for row in sample.json("show")["rows"]}
    assert {f"@{page.stem}" for page in exported.glob("attempts/*")} == locators

    for page in exported.rglob("*.html"):
        for link in re.findall(r'<\w+ [^<>]*\b(?:href|src)="([^"#]+)', page.read_text()):
            target = (page.parent / html.unescape(link)).resolve()
            assert target.is_file(), (page, link)
            assert target.is_relative_to(exported)


def test_exporting_again_drops_old_pages_and_keeps_other_files(sample, exported, tmp_path):
    site = shutil.copytree(exported, tmp_path / "site")
    (site / "CNAME").write_text("mine")

    done = sample.run("view", "--experiment", "arms/tuned", "--out", site)

    assert done.stdout == f"Wrote the site: {site / 'index.html'}\n"
    assert len(list(site.glob("attempts/*"))) == 14
    assert not (site / "compare").exists()
    assert (site / "CNAME").read_text() == "mine"


def test_a_folder_of_somebody_elses_files_is_refused(sample, tmp_path):
    (tmp_path / "index.html").write_text("mine")

    refused = sample.run("view", "--out", tmp_path, code=1)

    assert "is not empty" in refused.stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("index.html", "mine")
    ]


def test_a_failing_report_leaves_the_earlier_site_whole(sample, exported, tmp_path):
    def contents(folder):
        return {f.relative_to(folder): f.is_file() and f.read_bytes() for f in folder.rglob("*")}

    site = shutil.copytree(exported, tmp_path / "site")
    (report := tmp_path / "report.py").write_text(
        "from niceeval_core.reports import Report\n"
        "report = Report(pages={'bad': lambda s: 1 / 0, 'good': lambda s: []})\n"
    )

    refused = sample.run("view", "--report", report, "--out", site, code=1)

    assert "ZeroDivisionError" in refused.stderr
    assert contents(site) == contents(exported)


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

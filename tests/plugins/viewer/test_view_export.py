import html
import re
import shutil

from support.viewer import write_echoes


def test_every_attempt_has_a_page_and_every_link_stays_inside_the_folder(sample, exported):
    locators = {row["locator"] for row in sample.json("show")["rows"]}
    assert {f"@{page.stem}" for page in exported.glob("attempts/*")} == locators

    for page in exported.rglob("*.html"):
        for link in re.findall(r'<\w+ [^<>]*\b(?:href|src)="([^"#?]+)', page.read_text()):
            target = (page.parent / html.unescape(link)).resolve()
            assert target.is_file(), (page, link)
            assert target.is_relative_to(exported)


def test_exporting_again_drops_old_pages_and_keeps_other_files(sample, exported, tmp_path):
    site = shutil.copytree(exported, tmp_path / "site")
    (site / "CNAME").write_text("mine")

    done = sample.run("view", "--experiment", "arms/tuned", "--out", site)

    assert done.stdout == f"Wrote the site: {site / 'index.html'}\n"
    assert len(list(site.glob("attempts/*"))) == 14
    assert not list(site.glob("compare/*baseline*"))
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


def test_the_first_pages_long_list_is_exported_whole_and_goes_when_it_shrinks(project):
    write_echoes(project, 201).exp("--allow-failures")
    project.run("view", "--out", "site")
    site = project.root / "site"
    (site / "index.mine.html").write_text("mine")
    later = re.search(r'href="(index\.\d+\.2\.html)"', (site / "index.html").read_text())[1]
    assert "echo/says/n200" in (site / later).read_text()
    assert "echo/says/n200" in (site / "index.evals.rows.js").read_text()

    write_echoes(project, 2).run("view", "--out", "site")

    assert {file.name for file in site.glob("index*")} == {"index.html", "index.mine.html"}

import shutil
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from niceeval_core import open_record
from support.projects import Project
from support.viewer import HOSTILE, viewing, write_echoes

EVALS = """
    CASES = [{"id": f"case-{n:03}", "n": n} for n in range(500)]


    @ne.evaluation(cases=CASES[:490], key="id")
    async def early(t, case):
        await answer(t, case)


    @ne.evaluation(cases=CASES[490:], key="id", tags=["late"])
    async def late(t, case):
        await answer(t, case)


    async def answer(t, case):
        reply = (await t.send(str(case["n"]))).message
        t.check(reply, equals("right"), label="is right")
        for number in range(6):
            t.check(reply != "awful", equals(True), label=f"is fair {number}")
"""
EXPERIMENTS = """
    @ne.agent()
    async def stand_in(prompt, ctx):
        n, arm = int(prompt), ctx.flags["arm"]
        if arm == "c" and n in (7, 495):
            raise RuntimeError(f"the provider is away at node{n}")
        reply = "awful" if (arm, n) == ("b", 498) else "wrong" if n % 100 == 99 else "right"
        usd = 4.5 if (arm, n) == ("c", 493) else 0.0061
        return ne.Turn(reply, usage=ne.Usage(input_tokens=1, output_tokens=1, cost_usd=usd))


    experiments = {arm: ne.Experiment(agent=stand_in, flags={"arm": arm}) for arm in "abc"}
"""
ROWS_AS_HTML = "rows => rows.map(row => row.outerHTML)"


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Three experiments of 500 evals."""
    project = Project(tmp_path_factory.mktemp("lists") / "project")
    project.module("evals/eval_sums.py", EVALS)
    project.module("experiments/arms.py", EXPERIMENTS)
    project.exp("--allow-failures")
    return project


@pytest.fixture(scope="module")
def large_site(large):
    large.run("view", "--out", "../site")
    return large.root.parent / "site"


@pytest.fixture(scope="module", params=["served", "on disk"])
def root(request, large):
    if request.param == "on disk":
        yield request.getfixturevalue("large_site").as_uri() + "/"
    else:
        with viewing(large) as address:
            yield address


def column(page, number):
    return page.locator(f".list tbody td:nth-child({number})")


def choose(page, facet, value):
    page.locator(".facet summary", has_text=facet).click()
    page.locator(".facet[open] label", has_text=value).click()
    page.keyboard.press("Escape")


def test_the_filter_and_the_order_cover_every_attempt(visit, root, large):
    page = visit(root, "pages/attempts.html")
    page.get_by_role("searchbox").fill("case-488")
    expect(column(page, 3)).to_have_text(["arms/a", "arms/b", "arms/c"])

    page.get_by_role("searchbox").fill("06 arms/a")
    ids = [f"sums/early/case-{n:03} #0" for n in range(490) if "06" in f"{n:03}"]
    expect(column(page, 2)).to_have_text(ids)

    page.get_by_role("searchbox").fill("")
    page.get_by_role("button", name="est. cost").dblclick()
    expect(column(page, 5).first).to_have_text("$4.50")

    with open_record(large.root / ".niceeval") as record:
        slowest = max(record.latest().attempts, key=lambda attempt: attempt.duration_seconds)
    page.get_by_role("button", name="time").dblclick()
    link = page.locator("tbody a").first
    expect(link).to_have_attribute("href", f"../attempts/{slowest.locator[1:]}.html")

    page.get_by_role("searchbox").fill(slowest.locator.lower())
    expect(page.locator("tbody tr")).to_have_count(1)


def test_a_filter_that_is_typed_before_the_scripts_start_is_kept(visit, root, before_the_scripts):
    page = visit(root, "pages/attempts.html")

    with before_the_scripts(page):
        page.get_by_role("searchbox").fill("case-495")

    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.get_by_role("searchbox")).to_have_value("case-495")
    assert page.url.endswith("?q=case-495")


def test_next_keeps_the_filter_and_the_address_restores_the_view(visit, root):
    page = visit(root, "pages/attempts.html")
    choose(page, "experiment", "arms/b")
    page.get_by_role("button", name="passed").click()
    page.get_by_role("searchbox").fill("early")
    page.get_by_role("button", name="eval").dblclick()
    page.get_by_role("link", name="Next").click()

    shown = "Rows 201 to 400 of the 486 that match, among 1,500"
    expect(page.locator(".shown")).to_have_text(shown)
    assert parse_qs(urlsplit(page.url).query) == {
        "experiment": ["arms/b"],
        "verdict": ["passed"],
        "q": ["early"],
        "sort": ["-eval"],
        "page": ["2"],
    }
    again = visit(root, page.url.removeprefix(root))
    expect(again.locator(".shown")).to_have_text(shown)
    expect(column(again, 2).first).to_have_text("sums/early/case-287 #0")
    expect(again.get_by_role("searchbox")).to_have_value("early")


def test_facets_count_and_keep_tags_failed_checks_and_causes(visit, root):
    page = visit(root, "pages/attempts.html")
    expect(page.locator(".chip.failed")).to_have_attribute("data-count", "16")

    choose(page, "cause", "the provider is away")
    expect(column(page, 2)).to_have_text(["sums/early/case-007 #0", "sums/late/case-495 #0"])
    choose(page, "tag", "late")
    expect(column(page, 2)).to_have_text(["sums/late/case-495 #0"])

    page.get_by_role("button", name="Clear the filters").click()
    # The seventh that the attempt failed, which only its evidence holds.
    choose(page, "failed check", "is fair 5")
    expect(column(page, 2)).to_have_text(["sums/late/case-498 #0"])
    expect(page.locator(".chip.failed")).to_have_attribute("data-count", "1")


def test_the_matrix_finds_an_eval_of_a_later_part(visit, root):
    page = visit(root)
    matrix = page.locator(".list:has(.matrix)")
    matrix.get_by_role("searchbox").fill("case-488")
    expect(matrix.locator("td:first-child")).to_have_text(["sums/early/case-488"])
    assert urlsplit(page.url).query == "evals.q=case-488"


def test_a_value_that_no_row_has_is_named_and_not_ignored(visit, large_site):
    page = visit(large_site.as_uri() + "/", "pages/attempts.html?experiment=arms/gone")

    expect(page.locator(".chosen .tag")).to_have_text("experiment: arms/gone")
    expect(page.get_by_text("No rows to show.")).to_be_visible()


def test_the_browser_draws_rows_as_the_page_does_without_scripts(visit, large_site):
    root = large_site.as_uri() + "/"
    for path, table in (("pages/attempts.html", ".attempts"), ("index.html", ".matrix")):
        plain = visit(root, path, java_script_enabled=False)
        plain.get_by_role("link", name="Last").click()
        expect(plain.locator(".shown").first).to_contain_text("401 to")
        page = visit(root, path)
        page.get_by_role("link", name="Last").click()
        expect(page.locator(f".list:has({table}) .shown")).to_contain_text("401 to")

        drawn, served = (each.locator(f"{table} tbody tr") for each in (page, plain))
        assert drawn.evaluate_all(ROWS_AS_HTML) == served.evaluate_all(ROWS_AS_HTML)


def test_rows_that_cannot_be_loaded_are_not_filtered_in_part(browser, large_site, tmp_path):
    shutil.copytree(large_site / "assets", tmp_path / "assets")
    page = browser.new_page()
    page.goto(shutil.copy(large_site / "index.html", tmp_path / "index.html").as_uri())

    page.locator(".list:has(.matrix)").get_by_role("searchbox").fill("case-488")

    expect(page.get_by_role("alert")).to_contain_text("could not be loaded")
    expect(page.locator(".matrix tbody tr")).to_have_count(200)
    page.close()


def test_filters_and_order_work_by_keyboard_and_outlive_a_reload(visit, on_disk):
    page = visit(on_disk)
    matrix = page.locator(".list:has(.matrix)")
    shown = matrix.locator("tbody td:first-child")
    matrix.get_by_role("button", name="errored").press("Enter")
    expect(shown).to_have_text(["cart/fix/retry"])
    page.keyboard.press("Enter")
    page.keyboard.press("/")
    page.keyboard.type("nothing like it")
    expect(matrix.get_by_text("No rows to show.")).to_be_visible()
    matrix.get_by_role("searchbox").fill("FIX/p")
    expect(shown).to_have_text(["cart/fix/prices", "cart/fix/paging"])
    for _ascending_then_descending in range(2):
        matrix.get_by_role("button", name="arms/baseline").press("Enter")

    page.reload()

    expect(shown).to_have_text(["cart/fix/paging", "cart/fix/prices"])
    for key in ("/", "Enter", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("cart/fix/prices #0")


def test_the_filter_finds_a_row_by_what_it_shows(visit, on_disk):
    page = visit(on_disk, "pages/attempts.html")

    page.get_by_role("searchbox").fill("cart/fix/prices #1")

    expect(column(page, 2)).to_have_text(["cart/fix/prices #1"] * 2)


def test_a_table_sorts_what_is_unknown_last_and_finds_a_name_that_has_a_value(visit, project):
    write_echoes(project, 1).exp()
    project.write(
        "report.py",
        """
        from niceeval_core.reports import Cell, Report, Table

        def notes(selection):
            rows = [
                [Cell(f"level-{n:02}", value=n), None if n % 2 else f"note {n}", 0.0061]
                for n in range(7)
            ]
            yield Table(columns=["level", "note", "cost"], rows=rows)

        report = Report(pages=[notes])
        """,
    )
    project.run("view", "--report", "report.py", "--out", "site")
    page = visit((project.root / "site").as_uri() + "/")

    for order in ("0246", "6420"):
        page.get_by_role("button", name="note").click()
        expect(column(page, 2)).to_have_text([f"note {n}" for n in order] + ["—"] * 3)
    page.get_by_role("searchbox").fill("06")
    expect(column(page, 1)).to_have_text(["level-06"])


def test_an_address_that_names_places_still_opens_its_view(visit, on_disk):
    page = visit(on_disk, "index.html?list2-text=fix/p&list2-state=failed&list2-sort=-2")

    expect(page.locator(".matrix tbody td:first-child")).to_have_text(["cart/fix/prices"])
    assert parse_qs(urlsplit(page.url).query) == {
        "evals.q": ["fix/p"],
        "evals.verdict": ["failed"],
        "evals.sort": ["-arms/baseline"],
    }


def test_hostile_text_stays_text_in_rows_and_facets(visit, on_disk):
    page = visit(on_disk, "pages/attempts.html")

    choose(page, "failed check", "window.broken")

    expect(column(page, 2)).to_have_text(["cart/hostile/<b>bold</b> #" + n for n in "0101"])
    expect(page.locator(".chosen .tag")).to_contain_text(HOSTILE)
    expect(page.locator("main :is(img, script, b)")).to_have_count(0)


@pytest.mark.parametrize("width", [1280, 360])
def test_twelve_long_ids_stay_apart_under_fixed_headings(visit, many_arms, width):
    page = visit(many_arms, viewport={"width": width, "height": 700})
    headings = page.locator(".matrix th")
    assert len(set(headings.all_inner_texts())) == 13
    assert page.locator(".matrix").bounding_box()["width"] < 1700
    assert page.evaluate("document.documentElement.scrollWidth") == width

    page.locator(".matrix tbody tr:last-child td:last-child a").scroll_into_view_if_needed()
    page.locator(".list:has(.matrix)").evaluate("card => card.scrollIntoView({block: 'end'})")

    expect(headings.last).to_be_in_viewport()
    expect(page.locator(".matrix tbody tr:last-child td").first).to_be_in_viewport()
    expect(page.locator(".full-names dd")).to_have_count(12)


def test_a_phone_shows_whose_attempt_each_row_is(visit, on_disk):
    page = visit(on_disk, "pages/attempts.html", viewport={"width": 360, "height": 700})

    name, card = (each.bounding_box() for each in (column(page, 3).first, page.locator(".list")))

    assert name["x"] + name["width"] <= card["x"] + card["width"]


@pytest.fixture(scope="module")
def many_arms(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("arms") / "project")
    write_echoes(project, 30).module(
        "experiments/echo.py",
        """
        START, END = "claude-code-with-the-long-system-prompt", "and-the-memory-of-last-week"
        experiments = {
            f"{START}-v{n:02}-{END}-on": ne.Experiment(agent=ne.agent(lambda prompt: prompt))
            for n in range(12)
        }
        """,
    )
    project.exp("--allow-failures")
    with viewing(project) as address:
        yield address


def test_results_that_went_stale_are_not_called_none_yet(visit, project):
    write_echoes(project, 2).exp()
    project.module("experiments/echo.py", "experiment = ne.Experiment(agent=ne.agent(str.upper))")
    project.run("view", "--out", "site")

    page = visit((project.root / "site").as_uri() + "/", "pages/history.html")

    expect(page.get_by_text("No result holds for the project as it is now")).to_be_visible()
    expect(page.get_by_text("no results yet")).to_have_count(0)

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.needs import missing
from support.viewer import HOSTILE, HOSTILE_FILE, viewing, write_echoes

expect.set_options(timeout=30_000)
WORDS = {
    "en": {"failed": "failed", "expected": "expected", "filter": "Filter"},
    "zh-CN": {"failed": "失败", "expected": "期望", "filter": "筛选"},
}
INKED = """canvas => canvas.hasAttribute("width") && canvas.getContext("2d")
    .getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        missing("Chromium is not installed: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Open a site. A console error, or a request that leaves the site, fails the test."""
    troubles = []

    def visit(root, path="index.html", **options):
        page = browser.new_page(**options)
        page.on("request", lambda sent: sent.url.startswith(root) or troubles.append(sent.url))
        page.on("console", lambda said: said.type != "error" or troubles.append(said.text))
        page.on("pageerror", troubles.append)
        page.goto(root + path)
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert troubles == []


@pytest.fixture
def on_disk(exported):
    return exported.as_uri() + "/"


def wait_for_charts(page):
    for canvas in page.locator("canvas").all():
        page.wait_for_function(INKED, arg=canvas.element_handle())


@pytest.mark.parametrize("language", WORDS)
def test_from_the_overview_to_a_failing_check_and_its_diff(visit, sample, served, language):
    words = WORDS[language]
    if language == "en":
        page = visit(served)
    else:
        sample.run("view", "--out", "../chinese", env={"NICEEVAL_LANG": "zh_CN"})
        page = visit((sample.root.parent / "chinese").as_uri() + "/")
    expect(page.locator("html")).to_have_attribute("lang", language)
    expect(page.locator(".bars .name")).to_have_text(["arms/baseline", "arms/tuned"])
    expect(page.locator("canvas")).to_have_count(1)
    wait_for_charts(page)

    page.get_by_placeholder(words["filter"]).first.fill("dates")
    page.get_by_role("link", name=f"cart/fix/dates #0: {words['failed']}").click()

    expect(page.locator(".verdict")).to_have_text(words["failed"])
    check = page.locator(".checks li", has_text="total adds")
    expect(check).to_contain_text(words["expected"])
    expect(check).to_contain_text("return a * b")
    check.get_by_role("link").click()
    expect(page.locator(".line.failed:target")).to_contain_text('includes("a + b")')
    expect(page.locator(".line:target + .remark")).to_be_in_viewport()
    page.locator(".sections a[href='#diff']").click()
    expect(page.locator(".line.removed code")).to_have_text("return a - b")
    expect(page.locator(".line.added code")).to_have_text("return a * b")
    expect(page.locator(".line.added")).to_be_in_viewport()


def test_hostile_text_is_shown_as_text(visit, on_disk):
    page = visit(on_disk)
    page.get_by_role("link", name="cart/hostile/<b>bold</b> #0: failed").first.click()

    expect(page.locator("h1")).to_have_text("cart/hostile/<b>bold</b> #0")
    expect(page.locator(".said.assistant pre")).to_have_text(HOSTILE + r"\x1b[2J\u202e")
    expect(page.locator(".diff > summary code")).to_have_text(HOSTILE_FILE)
    for place in (".checks .label", ".remark", ".call", ".line.added", ".timeline .pairs"):
        expect(page.locator(place).first).to_contain_text(HOSTILE)
    expect(page.locator(".span", has_text=HOSTILE)).to_have_count(1)
    expect(page.locator("main :is(img, script, b)")).to_have_count(0)
    assert page.evaluate("window.broken") is None


def test_a_subagents_calls_lie_inside_its_own_and_long_output_unfolds(visit, on_disk):
    page = visit(on_disk)
    page.locator("a.mark.passed").first.click()
    page.locator("summary", has_text="Task").click()
    page.locator(".call .call > summary", has_text="grep -n total").click()
    expect(page.get_by_text("match 39")).to_be_hidden()

    page.get_by_text("Show all").click()

    expect(page.get_by_text("match 39")).to_be_visible()


def test_every_kind_of_page_fits_a_phone(visit, on_disk, exported):
    page = visit(on_disk, viewport={"width": 360, "height": 700})
    attempts = {
        ("onerror" in text, "verdict errored" in text): file
        for file in exported.glob("attempts/*")
        if (text := file.read_text())
    }
    others = [file for file in exported.rglob("*.html") if file.parent.name != "attempts"]
    assert len(others) >= 7
    for file in (*others, *attempts.values()):
        page.goto(file.as_uri())
        wait_for_charts(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, file.name
        expect(page.locator("main :is(img, script, b)")).to_have_count(0)


def test_filters_and_order_work_by_keyboard_and_outlive_a_reload(visit, on_disk):
    page = visit(on_disk)
    matrix = page.locator(".list:has(.matrix)")
    shown = matrix.locator("tbody tr:visible th")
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


def test_a_comparison_can_be_turned_round(visit, on_disk):
    page = visit(on_disk)
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".note").first).to_contain_text("3 wins and 0 losses in 7 evals")

    page.locator("#base").select_option(label="arms/tuned")

    expect(page.locator(".note").first).to_contain_text("0 wins and 3 losses in 7 evals")
    page.locator("tr", has_text="cart/fix/dates").get_by_role("link").last.click()
    expect(page.locator(".verdict")).to_have_text("failed")


def test_dark_follows_the_system_until_the_reader_chooses(visit, served):
    page = visit(served, color_scheme="dark")
    expect(page.locator(".top")).to_have_css("background-color", "rgb(24, 27, 34)")

    page.get_by_role("button", name="Switch between light and dark").click()
    page.get_by_role("link", name="History").click()

    expect(page.locator("h1")).to_have_text("History")
    expect(page.locator(".top")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_report_of_ones_own_has_its_blocks_and_colours(visit, sample, tmp_path):
    (report := tmp_path / "report.py").write_text(
        f"""from niceeval_core.reports import *
H = {HOSTILE!r}
def mine(selection):
    yield Figure(H, 3, note=H, tone="good")
    yield Table(["n"], [[10], [None], [9]], title=H)
    yield BarChart([Bar(H, -2, interval=(-3, 1)), Bar("unknown", None)])
    yield Scatter([Point(1, 2, H, series=H)], x_label=H)
    yield Scatter([])
    yield AttemptList([EmptySlot(H, 0), selection.attempts[0]])
    yield Matrix({{H: [EmptySlot(H, 0, "stale")]}})
    yield Checks(selection.attempts[0], in_source=False)
report = Report(pages=[mine, Page("two", H, lambda s: [])], theme={{"surface": "ivory"}})
"""
    )
    sample.run("view", "--report", report, "--experiment", "arms/tuned", "--out", tmp_path / "site")
    page = visit((tmp_path / "site").as_uri() + "/")
    wait_for_charts(page)

    expect(page.locator("#tabs a")).to_have_text(["Mine", HOSTILE])
    expect(page.locator(".figure")).to_have_css("background-color", "rgb(255, 255, 240)")
    expect(page.locator(".bars strong")).to_have_text(["−2", "—"])
    expect(page.locator("main :is(img, script)")).to_have_count(0)
    page.get_by_role("button", name="n", exact=True).click()
    expect(page.locator("#b1 td")).to_have_text(["9", "10", "—"])


def test_results_appear_as_they_arrive_and_the_reader_keeps_their_place(visit, project):
    report = project.write(
        "report.py",
        """
        from niceeval_core.reports import *

        def attempts(selection):
            if len(selection.attempts) < 20:
                yield Text("A note that goes away, as the warning of an unfinished run does.")
            yield AttemptList(selection.attempts)

        report = Report(pages=[attempts])
        """,
    )
    with viewing(write_echoes(project, 10), "--report", report) as address:
        page = visit(address)
        expect(page.get_by_text("There are no results yet")).to_be_visible()
        expect(page.locator("#live")).to_have_text("Live")

        project.exp("--allow-failures")
        expect(page.locator(".heading")).to_contain_text("10 attempts")
        page.get_by_role("searchbox").fill("failed")
        write_echoes(project, 20).exp("--allow-failures")

        expect(page.locator(".heading")).to_contain_text("20 attempts")
        expect(page.locator("tbody tr:visible a")).to_have_text([re.compile("n1?9 ")] * 2)
        expect(page.get_by_role("searchbox")).to_be_focused()
        page.close()

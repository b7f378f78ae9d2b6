from playwright.sync_api import expect

from support.viewer import HOSTILE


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

    expect(page.locator("#tabs a")).to_have_text(["Mine", HOSTILE])
    expect(page.locator(".figure")).to_have_css("background-color", "rgb(255, 255, 240)")
    expect(page.locator(".bars strong")).to_have_text(["−2", "—"])
    expect(page.locator("main :is(img, script)")).to_have_count(0)
    page.get_by_role("button", name="n", exact=True).click()
    expect(page.locator("#b1 td")).to_have_text(["9", "10", "—"])

from playwright.sync_api import expect

from support.viewer import HOSTILE, viewing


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


def test_a_light_report_of_loose_values_is_right_in_dark_mode(visit, sample, tmp_path):
    (tmp_path / "wording.py").write_text("LABEL = 'imported late'")
    (report := tmp_path / "report.py").write_text(
        """from niceeval_core.reports import *
def mine(selection):
    from wording import LABEL
    first = selection.attempts[0]
    yield Figure(LABEL, float("nan"))
    yield Table(["link", "n"], [{"n": float("nan"), "link": Cell("open", locator=first)}])
report = Report(pages=[mine], theme={"background": "white", "surface": "white"})
"""
    )
    with viewing(sample, "--report", report, "--experiment", "arms/tuned") as address:
        page = visit(address, color_scheme="dark")

        expect(page.locator(".figure > *")).to_have_text(["imported late", "—"])
        expect(page.locator("#b1 td")).to_have_text(["open", "—"])
        expect(page.locator("h1")).to_have_css("color", "rgb(27, 31, 42)")
        # Form controls and the colours of code follow this.
        expect(page.locator("html")).to_have_css("color-scheme", "light")
        expect(page.locator("#scheme")).to_be_hidden()
        page.get_by_role("link", name="open", exact=True).click()
        expect(page.locator("h1")).to_contain_text("cart/fix/cache")
        page.close()

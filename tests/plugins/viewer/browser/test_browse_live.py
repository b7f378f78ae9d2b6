import re
import shutil
import textwrap

from playwright.sync_api import expect

from support.held_runs import running, write_held
from support.viewer import viewing, write_echoes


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


def test_an_edited_agent_and_a_replaced_record_are_not_shown_as_before(visit, project):
    write_echoes(project, 5).exp()
    with viewing(project) as address:
        page = visit(address)
        expect(page.locator("main")).to_contain_text("100%")
        first = page.locator("a.mark").first.get_attribute("href")

        shutil.rmtree(project.root / ".niceeval")
        project.exp()
        page.reload()
        expect(page.locator(".heading")).to_contain_text("5 attempts")
        assert page.locator("a.mark").first.get_attribute("href") != first

        project.write(
            "experiments/echo.py", project.read("experiments/echo.py").replace(": p", ": ''")
        )
        expect(page.locator("main")).to_contain_text("5 missing slots have a stale result")
        expect(page.locator("main")).not_to_contain_text("100%")
        expect(page.locator("#live")).to_have_text("Live")
        page.close()


def test_a_run_looks_live_only_while_it_is_served_and_going(visit, project, tmp_path):
    write_held(project).exp("p/new", "held/says/n0")
    with viewing(project) as address, running(project, "p/new") as process:
        page = visit(address)
        panel = page.locator("#progress")
        expect(panel).to_contain_text(
            "4 of 6 done · 1 reused · spent on finished attempts: $0.7500"
            " · the experiment's budget: $5.00"
        )
        expect(panel.locator(".tag")).to_have_text(["held/says/n4", "held/says/n5"])
        expect(panel.locator(".run-state")).to_have_text("Running", use_inner_text=True)
        project.run("view", "--out", tmp_path / "site")

        process.kill()

        expect(panel.locator(".run-state")).to_have_text("Killed")
        expect(panel.locator(".tag")).to_have_count(0)
        expect(page.locator("main")).not_to_contain_text("is incomplete")
        page.close()
    saved = visit(f"{tmp_path.as_uri()}/site/")
    expect(saved.locator(".run-state")).to_have_text("Was running", use_inner_text=True)
    expect(saved.get_by_text("This page is not live")).to_be_visible()


BLOCKS = """
    from niceeval_core.reports import *

    def evidence(selection):
        {}
        for attempt in selection.attempts[:2]:
            yield Conversation(attempt)
        yield Table(["name"], [[f"row {{n}}"] for n in range(5)])
        yield Text("line\\n" * 100)

    report = Report(pages=[evidence])
"""


def test_a_live_update_keeps_what_is_open_selected_and_in_view(visit, sample, tmp_path):
    def write_report(first_line):
        (tmp_path / "report.py").write_text(textwrap.dedent(BLOCKS.format(first_line)))

    write_report("pass")
    with viewing(sample, "--report", tmp_path / "report.py") as address:
        page = visit(address, "index.html?mine=1", viewport={"width": 900, "height": 250})
        opened = page.locator("details:not([open]) > summary:visible").last.element_handle()
        opened.click()
        states = "[...document.querySelectorAll('details')].map((each) => each.open)"
        top = "Math.round(document.activeElement.getBoundingClientRect().top)"
        before = page.evaluate(states), page.evaluate(top)
        page.get_by_text("row 3").evaluate(
            "(cell) => getSelection().setBaseAndExtent(cell.firstChild, 0, cell.firstChild, 5)"
        )
        assert page.evaluate("scrollY") > 0

        write_report("yield from [Text('A new block'), Diff(selection.attempts[3])]")

        expect(page.get_by_text("A new block")).to_be_attached()
        assert (page.evaluate(states)[-len(before[0]) :], page.evaluate(top)) == before
        assert page.evaluate("document.activeElement.localName") == "summary"
        assert page.evaluate("String(getSelection())") == "row 3"
        assert page.url.endswith("?mine=1")
        page.close()


def test_old_figures_never_stand_under_live(browser, sample, tmp_path):
    (report := tmp_path / "report.py").write_text(textwrap.dedent(BLOCKS.format("pass")))
    # Not through `visit`: Chromium logs each answer of 500, and each that fails, as an error.
    with browser.new_page() as page, viewing(sample, "--report", report) as address:
        page.goto(address)
        expect(page.locator("#live")).to_have_text("Live")

        report.write_text("report = (")
        expect(page.locator("main")).to_contain_text("report.py:1: SyntaxError")
        expect(page.get_by_text("row 3")).to_have_count(0)

        page.route(address, lambda route: route.abort())
        report.write_text(textwrap.dedent(BLOCKS.format("pass")))
        expect(page.locator("#live")).to_have_text("Disconnected")
        page.unroute(address)
        expect(page.get_by_text("row 3")).to_be_visible()
        expect(page.locator("#live")).to_have_text("Live")

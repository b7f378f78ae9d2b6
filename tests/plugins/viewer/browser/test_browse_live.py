import re

from playwright.sync_api import expect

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

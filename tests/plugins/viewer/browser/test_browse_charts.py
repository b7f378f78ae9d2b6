import itertools
import re
import time

import pytest
from playwright.sync_api import expect

from niceeval_core import open_record
from support.history import Changing

LONG_ID = "nightly/coding-agents/with-the-long-system-prompt/variant-{:02}/at-a-temperature-of-0"
REPORT = f"""
from niceeval_core.reports import *
NAMES = [{LONG_ID!r}.format(n) for n in range(12)]
def twelve(selection):
    yield BarChart([Bar(name, 0.5, interval=(0.2, 0.8), note="n=500") for name in NAMES])
    points = [Point(0.1 + n % 5 / 9, n // 2 / 14, name) for n, name in enumerate(NAMES)]
    yield Scatter(points, x_unit="usd", y_unit="percent")
    yield Scatter([Point(n, n % 97) for n in range(30_000)])
report = Report(pages=[twelve, *standard.pages])
"""


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    """A whole run, one of the failing eval alone, a worse whole one; and then an edit."""
    project = Changing(tmp_path_factory.mktemp("charts") / "project")
    project.ids = [project.go(), project.go("q/ask/e")]
    project.agent(fails="de", model="two")
    project.ids.append(project.go())
    project.agent(fails="", model="three")
    project.write("report.py", REPORT)
    project.run("view", "--report", "report.py", "--out", "site", env={"TZ": "JST-9"})
    project.site = (project.root / "site").as_uri() + "/"
    return project


def test_history_has_no_drop_for_one_eval_alone_and_a_point_opens_what_changed(visit, bot):
    page = visit(bot.site, "pages/history.html")

    points = page.locator(".point")
    expect(points).to_have_count(2)
    expect(page.locator("tbody tr")).to_contain_text(["60%", "partial: 1 eval", "80%"])
    expect(page.locator("main")).not_to_contain_text("no results yet")
    row_link = page.get_by_role("link", name=re.compile("^0 up, 1 down of 5; differs in"))
    assert row_link.get_attribute("href") == points.last.get_attribute("href")

    points.first.focus()
    expect(page.locator(".plot-tip")).to_contain_text("80% (28% – 99%)")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".plot-tip")).to_contain_text("60% (15% – 95%)")
    page.keyboard.press("Enter")
    for part in (bot.ids[0], bot.ids[2], "q/ask/d", '"two"'):
        expect(page.locator("main")).to_contain_text(part.strip('"'))


def test_axis_and_table_name_one_zone_wherever_they_are_read(visit, bot):
    page = visit(bot.site, "pages/history.html", timezone_id="America/Los_Angeles")
    with open_record(bot.root / ".niceeval") as record:
        starts = [run.info.started_at + 9 * 3600 for run in record.runs]
    moments = range(int(min(starts)) - 60, int(max(starts)) + 60)
    minutes = {time.strftime("%H:%M", time.gmtime(each)) for each in moments}

    started = time.strftime("%Y-%m-%d %H:%M JST", time.gmtime(starts[0]))
    expect(page.locator("tbody tr").first).to_contain_text(started)
    expect(page.locator(".x-title")).to_contain_text("JST")
    ticks = page.locator(".x-ticks.when-wide text").all_text_contents()
    assert ticks
    assert {re.search(r"\d\d:\d\d", tick)[0] for tick in ticks} <= minutes


def test_the_ids_of_runs_need_no_scrolling_on_a_laptop(visit, bot):
    page = visit(bot.site, "pages/history.html", viewport={"width": 1280, "height": 1000})

    for id in bot.ids:
        expect(page.get_by_role("cell", name=id)).to_be_in_viewport(ratio=1)
    assert page.locator(".scroll").evaluate("box => box.scrollWidth - box.clientWidth") == 0


@pytest.mark.parametrize("width", [360, 1280])
def test_twelve_long_names_can_be_told_apart_without_a_script(visit, bot, width):
    page = visit(bot.site, viewport={"width": width, "height": 800}, java_script_enabled=False)
    names = [f"…{n:02}" for n in range(12)]

    expect(page.locator(".bars .name")).to_contain_text(names)
    expect(page.locator("#b1 .plot-legend li")).to_contain_text(names)
    look = "all => all.map(each => getComputedStyle(each).fill + each.getAttribute('d'))"
    looks = page.locator("#b1 .point path").evaluate_all(look)
    assert len(set(looks)) == 12
    assert looks == page.locator("#b1 .plot-legend path").evaluate_all(look)
    expect(page.get_by_role("img", name=LONG_ID.format(11))).to_have_count(1)

    colour = "each => getComputedStyle(each).color"
    name = page.locator("#b1 .point-names text:visible").last
    key = page.locator("#b1 .plot-legend li", has_text=name.text_content()).locator("svg")
    assert name.evaluate(colour) == key.evaluate(colour)

    boxes = page.locator("#b1 text").evaluate_all("all => all.map(t => t.getBoundingClientRect())")
    shown = [box for box in boxes if box["width"]]
    assert len(shown) > 18
    assert not any(overlap(*pair) for pair in itertools.combinations(shown, 2))
    assert page.evaluate("document.documentElement.scrollWidth") == width
    expect(page.locator("#b2")).to_contain_text("30,000 points")
    assert page.locator("#b2 *").count() < 100


def overlap(one, other):
    """A text's box is a little higher than its letters."""
    across = min(one["right"], other["right"]) - max(one["left"], other["left"])
    down = min(one["bottom"], other["bottom"]) - max(one["top"], other["top"])
    return across > 0 and down > 2

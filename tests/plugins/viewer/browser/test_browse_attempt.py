import pytest
from playwright.sync_api import expect

from support.viewer import HOSTILE, HOSTILE_FILE

WORDS = {
    "en": {"failed": "failed", "expected": "expected", "filter": "Filter"},
    "zh-CN": {"failed": "失败", "expected": "期望", "filter": "筛选"},
}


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

from playwright.sync_api import expect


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
        assert page.evaluate("document.documentElement.scrollWidth") == 360, file.name
        expect(page.locator("main :is(img, script, b)")).to_have_count(0)

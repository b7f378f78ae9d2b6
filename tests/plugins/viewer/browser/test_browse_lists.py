from playwright.sync_api import expect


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

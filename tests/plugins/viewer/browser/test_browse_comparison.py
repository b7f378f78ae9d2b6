from playwright.sync_api import expect


def test_a_comparison_can_be_turned_round(visit, on_disk):
    page = visit(on_disk)
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".note").first).to_contain_text("3 wins and 0 losses in 7 evals")

    page.locator("#base").select_option(label="arms/tuned")

    expect(page.locator(".note").first).to_contain_text("0 wins and 3 losses in 7 evals")
    page.locator("tr", has_text="cart/fix/dates").get_by_role("link").last.click()
    expect(page.locator(".verdict")).to_have_text("failed")

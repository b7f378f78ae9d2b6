"""Diffs, and two attempts side by side, from one record of a stand-in agent."""

import pytest
from playwright.sync_api import expect

from niceeval_viewer.blocks.code import anchor
from niceeval_viewer.links import SIDE_BY_SIDE, attempt_path, comparison_path
from support.projects import Project
from support.viewer import HOSTILE, viewing

EVALS = r"""
    CODE = "".join(f"def step_{n}(cart):\n    return cart[{n}]\n" for n in range(20))


    @ne.evaluation()
    async def fix(t):
        await t.sandbox.write_bytes("menu.txt", "Le café est très chaud\n".encode("latin-1"))
        await t.sandbox.write_bytes("price.py", f"# 计算总价\n{CODE}".encode("gbk"))
        await t.sandbox.write_text("old.py", CODE)
        await t.sandbox.write_text("z/fix.py", "sign = '-'\n")
        await t.send(str(t.sandbox.workdir))
        t.succeeded()
        code = await t.sandbox.read_text("z/fix.py")
        t.check(code, includes("+"), label="adds")
        word = "PASSED" if "+" in code else "FAILED"
        lines = f"PASSED test.py::test_old\n{word} test.py::test_adds\n2 passed in 0.1s"
        await t.sandbox.run("echo", lines)


    @ne.evaluation()
    async def other(t):
        await t.send("")
        t.succeeded()
"""
EXPERIMENTS = r"""
    @ne.agent(reports_tools=True)
    async def stand_in(folder, ctx):
        if not folder:
            return "Nothing to do."
        root, sign = pathlib.Path(folder), ctx.flags["sign"]
        (root / "z/fix.py").write_text(f"sign = '{sign}'\n")
        (root / "menu.txt").write_bytes("Le thé est très chaud\n".encode("latin-1"))
        if sign == "+":
            old = (root / "old.py").read_text()
            (root / "old.py").rename(root / "new.py").write_text(old.replace("[7]", "[-7]"))
            (root / "price.py").write_bytes(f"# 计算折扣\n{old}".encode("gbk"))
            (root / "image.bin").write_bytes(bytes(9))
            (root / "package-lock.json").write_text("{}\n" * 30_000)
        else:
            (root / "new.py").write_text("pass\n")
        edit = [ne.ToolCall("1", "Edit", {"path": "z/fix.py"}), ne.ToolResult("1", "Saved.")]
        return ne.Turn(f"I chose {sign}. {HOSTILE}", events=edit)


    experiments = {
        name: ne.Experiment(agent=stand_in, model=name, sandbox="local", flags={"sign": sign})
        for name, sign in (("good", "+"), ("bad", "*"))
    }
"""


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("diffs") / "project")
    project.module("evals/eval_cart.py", EVALS)
    project.module("experiments/arms.py", f"\n    import pathlib\n    {HOSTILE=}\n{EXPERIMENTS}")
    project.exp("--allow-failures")
    project.run("view", "--out", "site")
    return project


@pytest.fixture(scope="module")
def locators(edited):
    rows = edited.json("show", "--json")["rows"]
    return {(row["experimentId"], row["evalId"]): row["locator"] for row in rows}


@pytest.fixture(scope="module")
def good(locators):
    return locators["arms/good", "cart/fix"]


@pytest.fixture(scope="module")
def bad(locators):
    return locators["arms/bad", "cart/fix"]


@pytest.fixture(scope="module")
def site(edited):
    return (edited.root / "site").as_uri() + "/"


@pytest.fixture(scope="module", params=["served", "on disk"])
def either(request, edited, site):
    if request.param == "on disk":
        yield site
    else:
        with viewing(edited) as address:
            yield address


def beside(left, right):
    return f"{SIDE_BY_SIDE}?left={left}&right={right}"


def test_other_encodings_a_rename_and_the_fix_behind_a_lock_file(visit, edited, site, good):
    page = visit(site, attempt_path(good))
    printed = edited.run("show", good, "--diff").stdout

    def diff(path):
        return page.locator(f"#{anchor(path)}")

    for path, old, new in [
        ("menu.txt", "Le café est très chaud", "Le thé est très chaud"),
        ("price.py", "# 计算总价", "# 计算折扣"),
        ("new.py", "    return cart[7]", "    return cart[-7]"),
        ("z/fix.py", "sign = '-'", "sign = '+'"),
    ]:
        expect(diff(path).locator(":is(.removed, .added) code")).to_have_text([old, new])
        expect(diff(path).locator("summary")).to_contain_text("+1 −1")
        assert f"\n-{old}\n+{new}\n" in printed
    expect(diff("price.py")).to_contain_text("GB18030 (a guess")
    expect(diff("new.py").locator("summary")).to_contain_text("old.py → new.py renamed")
    expect(diff("image.bin")).to_have_text("image.bin added binary: 0 -> 9 bytes")
    expect(page.locator(".diff").last).to_contain_text("package-lock.json added generated +30,000")
    assert "--- a/old.py\n+++ b/new.py\nrenamed\n" in printed
    assert printed.index("z/fix.py") < printed.index("package-lock.json")


def test_an_attempt_and_a_flipped_eval_lead_to_two_attempts(visit, either, good, bad):
    page = visit(either, attempt_path(bad))
    sides = page.locator("#sides .locator")

    page.get_by_role("link", name="Side by side", exact=True).click()
    expect(sides).to_have_text([bad, good])

    page.goto(either + comparison_path("arms/good", "arms/bad"))
    page.get_by_role("link", name="side by side").click()
    expect(sides).to_have_text([good, bad])
    sides.last.click()
    expect(page.locator(".heading .locator")).to_have_text(bad)


def test_two_attempts_line_up_and_each_side_keeps_to_itself(visit, either, good, bad):
    page = visit(either, beside(bad, good))

    expect(page.locator(".verdict")).to_have_text(["failed", "passed"])
    model = page.locator("[data-rows=facts] .side-pair", has_text="Model")
    expect(model.locator("[data-key]")).to_have_text(["bad", "good"])
    for part, name in (("checks", "adds"), ("tests", "test.py::test_adds")):
        telling = page.locator(f"[data-rows={part}] .side-pair")
        expect(telling.locator(".pair-label")).to_have_text(["differs"])
        expect(telling.locator(".left .failed + .label, .right .passed + .label")).to_have_text(
            [name, name]
        )
        expect(page.locator(f"#agreeing-{part} > summary")).to_have_text(
            "The same on both sides: 1"
        )
    files = page.locator("[data-rows=files] .side-pair")
    expect(files.filter(has_text="z/fix.py").locator(".added code")).to_have_text(
        ["sign = '*'", "sign = '+'"]
    )
    expect(files.filter(has_text="price.py").locator(".left")).to_contain_text("was not changed")
    expect(files.filter(has_text="The same change")).to_contain_text(["menu.txt"])
    expect(page.locator("#identity .pair-label")).to_have_text(["flags.sign", "model"])
    expect(page.locator("#other-evals")).to_be_hidden()
    expect(page.locator("#conversation .right")).to_contain_text(f"I chose +. {HOSTILE}")
    assert page.evaluate("window.broken") is None

    ids = page.locator("[id]").evaluate_all("all => all.map(each => each.id)")
    assert len(ids) == len(set(ids))
    expect(files.filter(has_text="Renamed from").locator(".left")).to_contain_text("added")
    page.get_by_role("link", name="Renamed from old.py").click()
    expect(page.locator(".right .diff:target")).to_be_in_viewport()
    page.reload()
    expect(page.locator(".right .diff:target")).to_be_in_viewport()

    page.get_by_role("link", name="Swap the sides").click()
    expect(page.locator(".verdict")).to_have_text(["passed", "failed"])


def test_on_a_phone_the_sides_stack_and_another_eval_is_pointed_out(visit, site, locators, good):
    other = locators["arms/bad", "cart/other"]
    page = visit(site, beside(good, other), viewport={"width": 360, "height": 700})

    expect(page.locator("#other-evals")).to_be_visible()
    labels = page.locator("#conversation .side-label")
    expect(labels).to_have_text(["Aarms/good #0", "Barms/bad #0"])
    first, second = (label.bounding_box() for label in labels.all())
    assert (first["x"], first["y"] < second["y"]) == (second["x"], True)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_side_that_is_unnamed_malformed_or_absent_is_said_to_be(visit, browser, either, good):
    page = visit(either, f"{SIDE_BY_SIDE}?left={good}")
    expect(page.get_by_role("alert")).to_contain_text("This page needs two attempts")
    page.goto(either + beside(good, "../assets/page"))
    expect(page.get_by_role("alert")).to_contain_text("../assets/page is not a locator")

    # Not by `visit`, since the browser itself logs the file that it does not find.
    page = browser.new_page()
    page.goto(either + beside("0" * 13, good))
    expect(page.get_by_role("alert")).to_contain_text("@0000000000000 could not be loaded")
    expect(page.locator("#sides")).to_be_hidden()

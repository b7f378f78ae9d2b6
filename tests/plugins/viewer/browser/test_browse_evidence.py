"""The page of an attempt: why it failed, its conversation, and whether it still counts."""

import re

import pytest
from playwright.sync_api import expect

from niceeval_viewer.links import attempt_path
from support.attempts import HUGE, REPLY, write_attempts
from support.projects import Project
from support.viewer import viewing


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """The project, and the locators of its two failed attempts."""
    project = write_attempts(Project(tmp_path_factory.mktemp("attempts") / "project"))
    ran = project.exp("--allow-failures")
    assert ran.verdicts == {"cart/tested": "failed", "cart/judged": "failed"}
    project.run("view", "--out", "../site")
    return project, {name.removeprefix("cart/"): it["locator"] for name, it in ran.by_eval.items()}


@pytest.fixture
def attempt(visit, failed):
    project, locators = failed

    def attempt(name, site="site", **options):
        return visit(
            (project.root.parent / site).as_uri() + "/", attempt_path(locators[name]), **options
        )

    return attempt


def row(page, text):
    return page.locator(".call", has=page.locator(":scope > summary", has_text=text))


@pytest.mark.parametrize("size", [(1280, 720), (360, 900)])
def test_it_opens_on_the_failing_test_and_the_end_of_its_output(attempt, size):
    page = attempt("tested", viewport={"width": size[0], "height": size[1]})

    expect(page.locator(".failing-tests code")).to_have_text([re.compile(r"^test_adds \(")])
    expect(page.locator(".failing-tests")).to_be_in_viewport(ratio=1)
    output = page.locator(".unmet pre.output:visible")
    expect(output).to_contain_text("AssertionError: 6 != 5")
    expect(output).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == size[0]


def test_a_check_after_a_section_is_outside_it(attempt):
    page = attempt("tested")

    expect(page.locator(".checks .section li")).to_have_count(30)
    expect(page.locator(".checks .section")).not_to_contain_text("after the section")
    expect(page.locator(".met > li").last).to_contain_text("after the section")


def test_each_call_says_what_came_of_it(attempt):
    page = attempt("tested")

    looker = row(page, "Look around.")
    expect(looker.locator("> summary")).to_contain_text("1 failure inside")
    expect(looker.locator("> summary")).to_contain_text("1 call inside has no result")
    expect(looker.locator("> summary .mark.passed")).to_have_count(0)
    expect(looker.get_by_text("No such file")).to_be_visible()
    expect(row(page, "Mend it.").locator("> summary")).to_contain_text("edited cart.py")
    expect(row(page, "str_replace_based").locator(".paths")).to_have_text(re.compile("/cart.py$"))
    late = row(page, "make deploy")
    expect(late.locator("> summary .mark.failed")).to_be_visible()
    expect(late).to_contain_text(re.compile("result in turn 2.*permission denied", re.DOTALL))
    expect(late).not_to_contain_text("no result")
    count = f"{HUGE - 200_000:,}"
    expect(page.locator(".cut")).to_have_text(f"… {count} characters are left out …")


def test_a_reply_sets_code_apart_and_keeps_every_character(attempt):
    reply = attempt("tested").locator(".said.assistant pre")

    assert reply.text_content() == REPLY
    expect(reply.locator("code.inline")).to_have_text(["total", "a `b` c"])
    expect(reply.locator("code.block").first).to_have_css("font-family", re.compile("monospace"))
    expect(reply).not_to_have_css("font-family", re.compile("monospace"))
    expect(reply.locator(":not(code, .syntax)")).to_have_count(0)


def test_the_filter_reaches_folded_text_in_a_subagent_and_then_puts_all_back(attempt):
    page = attempt("tested")
    field, opened = page.get_by_label("Filter the conversation"), ".conversation details[open]"
    before = page.locator(opened).count()

    field.fill("needle")
    expect(page.get_by_text("Needle")).to_be_visible()
    expect(page.locator(".entry:visible > summary strong")).to_have_text(["Task", "Read"])
    expect(page.locator(".conversation output")).to_contain_text("Entries that match: 1 (what is")
    field.fill("show all")
    expect(page.locator(".entry:visible")).to_have_count(0)
    field.fill("")
    expect(page.locator(opened)).to_have_count(before)

    page.get_by_role("button", name="Expand all").click()
    expect(page.get_by_text("Needle")).to_be_visible()
    page.get_by_role("button", name="Collapse all").click()
    expect(page.locator(opened)).to_have_count(0)


@pytest.mark.parametrize("width", [1280, 360])
def test_jumps_lead_to_each_failure_and_to_a_files_edits(attempt, width):
    page = attempt("tested", viewport={"width": width, "height": 720})
    current = page.locator(".is-current")

    for text in ("cat missing.txt", "make deploy", "stopped", "unittest", "cat missing.txt"):
        page.get_by_role("button", name="Next failure (4)").press("Enter")
        expect(current).to_contain_text(text)
        expect(current).to_be_in_viewport()
        tools = page.locator(".conversation-tools").bounding_box()
        assert current.bounding_box()["y"] >= tools["y"] + tools["height"]

    page.get_by_label("The file whose edits").select_option(label="notes.txt (1)")
    expect(current).to_contain_text("by no edit tool")
    page.get_by_label("Filter the conversation").fill("deploy")
    listed = page.locator(".changed li", has_text="cart.py")
    listed.get_by_role("link", name="edit 1").click()
    expect(current.get_by_text("a - b")).to_be_in_viewport()
    listed.get_by_role("link", name="cart.py").click()
    expect(page.locator(".diff:target")).to_contain_text("return a * b")


def test_a_judges_explanation_comes_first_and_a_simulated_user_is_named(attempt):
    page = attempt("judged")

    expect(page.locator(".unmet .explanation")).to_have_text("It never said sorry.")
    expect(page.locator(".unmet .explanation")).to_be_in_viewport()
    page.get_by_text("What the grader was asked and shown").click()
    expect(page.locator(".unmet").get_by_text("User: I want a refund.")).to_be_visible()
    expect(page.locator(".said.user .who")).to_have_text(["user", "simulated user"])
    expect(page.locator(".turn").last).to_contain_text("The simulated user ended")


def test_in_chinese_no_status_or_phase_stays_english(attempt, failed):
    project, locators = failed
    chinese = {"NICEEVAL_LANG": "zh_CN"}
    project.run("view", "--out", "../chinese", env=chinese)
    page = attempt("tested", "chinese")

    own_words = ".timeline .name, .turn > header, .who, .tag, .conversation-tools button, h2, h3"
    english = set(re.findall("[a-z.]{3,}", " ".join(page.locator(own_words).all_inner_texts())))
    assert english <= {"anners", "cart.py", "local", "token", "agent"}
    shown = project.run("show", locators["tested"], "--execution", "--timing", env=chinese).stdout
    assert re.findall(r"stopped|completed|agent\.run|sandbox\.\w+", shown) == []


def test_the_terminal_names_a_late_results_tool_and_counts_what_is_left_out(failed):
    project, locators = failed

    shown = project.run("show", locators["tested"], "--execution").stdout

    assert "← failed (Bash)" in shown.partition("Turn 2")[2]
    assert f"… {HUGE - 19:,} characters are left out …" in shown


def test_an_attempt_says_whether_it_counts_and_which_cost_is_which(visit, project):
    def edit(path, old, new):
        project.write(path, project.read(path).replace(old, new))

    def judged(*args):
        return project.exp("bot", "cart/judged", "--allow-failures", *args).finished[0]["locator"]

    def remarks(locator):
        page.goto(address + attempt_path(locator))
        return page.locator(".remarks strong").all_inner_texts()

    write_attempts(project)
    first = judged()
    # A page must close before its server does.
    with viewing(project) as address, visit(address, attempt_path(first)) as page:
        assert remarks(first) == []
        edit("evals/eval_cart.py", "at_least=0.5", "at_least=0.6 +")
        assert remarks(first) == ["May be stale"]
        assert "may be stale" in project.run("show", first).stdout
        edit("evals/eval_cart.py", "at_least=0.6 +", "at_least=0.6")
        assert remarks(first) == ["Stale"]
        assert "this result is stale" in project.run("show", first).stdout

        regraded = judged("--regrade")
        edit("experiments/bot.py", "calm", "cross")
        project.run("accept", regraded)
        assert remarks(first) == ["Superseded"]
        assert remarks(regraded) == []
        expect(page.locator(".facts")).to_contain_text("$0.4500, with the replayed turns")
        summary = page.locator("#summary")
        expect(summary).to_contain_text("cost $0.00; with those turns, the result cost $0.45")
        expect(summary).to_contain_text("`niceeval accept` kept it")

        again = judged("--rerun", "all")
        assert remarks(again) == ["Rerolled"]
        assert remarks(regraded) == ["Superseded"]
        expect(summary).to_contain_text("retired")
        page.get_by_role("link", name="Side by side with #0").click()
        expect(page.locator("#sides .locator")).to_have_text([regraded, again])
        expect(page.locator(".left .remarks strong")).to_have_text(["Superseded"])

    run = project.json("show", first)["runId"]
    with viewing(project, "--run", run) as address, visit(address, attempt_path(first)) as page:
        assert remarks(first) == []
        assert remarks(again) == ["Not selected"]

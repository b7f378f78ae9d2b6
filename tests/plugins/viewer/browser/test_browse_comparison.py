import re
import shlex
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from niceeval_viewer.links import comparison_path
from support.projects import Project
from support.viewer import viewing

EVALS = """
    CASES = {{f"n{{n:02}}": n for n in range(32)}} | {more}


    @ne.evaluation(cases=CASES, tags=lambda n: ["odd" if n % 2 else "even"])
    async def sums(t, case):
        turn = await t.send(str(case))
        t.metric("letters", len(turn.message))
        t.check(turn.message, equals("right"), label="is right")
"""
EXPERIMENTS = """
    @ne.agent
    def stand_in(prompt, ctx):
        reply = "no" if int(prompt) < ctx.flags["wrong"] else "right"
        return ne.Turn(reply, usage=ne.Usage(input_tokens=ctx.flags["tokens"], output_tokens=0))


    def arm(wrong=0, tokens=10_000, last="Be careful."):
        flags = {{"wrong": wrong, "tokens": tokens, "prompt": "Add up.\\n" * 90 + last}}
        return ne.Experiment(agent=stand_in, model="claude-sonnet-4-6", flags=flags)


    experiments = {arms}
"""


def write(project, more, arms):
    project.module("evals/eval_sums.py", EVALS.format(more=more))
    project.module("experiments/x.py", EXPERIMENTS.format(arms=arms))
    project.exp("--allow-failures")


@pytest.fixture(scope="module")
def drop(tmp_path_factory):
    """`x/bot` lost 29 evals between its two runs. `x/cheap` costs 39% less than `x/dear`."""
    project = Project(tmp_path_factory.mktemp("compare") / "project")
    write(project, {"gone": 40, "edited": 42}, "{'bot': arm()}")
    old = project.json("compare", "x/bot", "x/bot")["base"]["runId"]
    arms = "{'bot': arm(29, last='Be quick.'), 'cheap': arm(tokens=6_100), 'dear': arm()}"
    write(project, {"added": 44, "edited": 46}, arms)
    new = project.json("compare", "x/bot", "x/bot")["base"]["runId"]
    project.run("view", "--out", site := project.root.parent / "site")
    with viewing(project) as served:
        roots = {"served": served, "on disk": site.as_uri() + "/"}
        yield SimpleNamespace(project=project, old=old, new=new, roots=roots)


def card(page, metric):
    return page.locator(f".metric[data-metric='{metric}']")


def picked(page, role):
    return page.locator(f"#{role} option:checked")


def rows(page, title):
    return page.locator(".list", has=page.get_by_role("heading", name=title)).locator("tbody tr")


def assert_is_the_answer_of_its_command(page, project):
    """Return the command."""
    command = page.locator("#command").inner_text()
    printed = " ".join(project.run(*shlex.split(command)[1:]).stdout.split())
    shown = page.locator("#answer, #evidence p:not(.muted)").all_inner_texts()
    assert printed.startswith(" ".join(shown))
    for caveat in page.locator("#caveats li").all_inner_texts():
        assert caveat in printed
    return command


def test_a_cheaper_side_gets_a_verdict_on_cost(visit, drop):
    page = visit(drop.roots["on disk"], comparison_path("x/dear", "x/cheap"))

    expect(page.locator("#answer")).to_contain_text("Inconclusive")
    expect(page.locator("#evidence")).to_contain_text("may be up to 8.4 points worse")
    expect(card(page, "cost")).to_contain_text(re.compile(r"better.*\$0.0183\s+-39%", re.S))
    expect(card(page, "agent-cost")).to_have_count(0)
    card(page, "cost").get_by_role("link").click()

    expect(page.locator("#answer")).to_contain_text("Better: x/cheap beats x/dear on cost")
    assert page.url.endswith("/cost.html")
    command = assert_is_the_answer_of_its_command(page, drop.project)
    assert command == "niceeval compare x/dear x/cheap --metric cost"


def test_two_runs_show_every_loss_and_all_that_changed(visit, drop):
    page = visit(drop.roots["on disk"], comparison_path(drop.old, drop.new))

    expect(page.locator("#answer")).to_contain_text("Worse")
    expect(rows(page, "Losses: 29")).to_have_count(29)
    expect(rows(page, "Not compared: 3")).to_have_text(
        [
            re.compile(r"edited\s*its case or grading changed\s*passed\s*passed\s*side by side"),
            re.compile(r"added\s*added, or not selected in the base\s*—\s*passed"),
            re.compile(r"gone\s*removed, or not selected in the candidate\s*passed\s*—"),
        ]
    )
    prompt = page.locator(".identity-change", has_text="flags.prompt")
    assert prompt.locator("pre").last.inner_text() == "Add up.\n" * 90 + "Be quick."
    expect(prompt.locator("mark")).to_have_text(["careful", "quick"])
    assert_is_the_answer_of_its_command(page, drop.project)
    expect(page.locator("#caveats")).not_to_contain_text("older run")
    link = rows(page, "Losses").last.get_by_role("link", name="side by side")
    expect(link).to_have_attribute("href", re.compile(r"attempts.html\?left=\w+&right=\w+"))


def test_a_drop_that_is_read_backwards_says_so(visit, drop):
    page = visit(drop.roots["served"], comparison_path(drop.old, drop.new))

    page.get_by_role("link", name="Swap the sides").click()

    expect(page.locator("#answer")).to_contain_text("Better")
    expect(page.locator("#caveats li").first).to_contain_text("the candidate is the older run")


def test_the_reader_says_which_way_a_metric_of_the_evals_is_better(visit, drop):
    page = visit(drop.roots["served"], comparison_path("x/dear", "x/bot"))
    expect(card(page, "letters").locator("strong")).to_have_text("lower")

    card(page, "letters").get_by_role("link", name="if lower is better").click()
    expect(page.locator("#answer")).to_contain_text("Better")
    page.get_by_text("A verdict in 2 of 2").click()
    page.locator("#slices").get_by_role("link", name="odd").click()

    expect(page.locator("#answer")).to_contain_text("14 wins and 0 losses in 16 evals")
    expect(page.locator("#caveats")).to_contain_text("exploratory")
    command = assert_is_the_answer_of_its_command(page, drop.project)
    assert command.endswith("x/bot --metric letters --lower-is-better --tag odd")


def test_a_static_site_gives_the_command_for_a_comparison_that_it_lacks(visit, drop):
    page = visit(drop.roots["on disk"], comparison_path("x/bot", "x/cheap"))

    page.locator("#base").select_option(label=f"{drop.old} · x/bot")

    expect(page.locator("#on-request")).to_contain_text("not this one")
    expect(page.locator("#command")).to_have_text(f"niceeval compare {drop.old} x/cheap")
    expect(page.locator("#answer")).to_have_count(0)


@pytest.mark.parametrize("where", ["served", "on disk"])
def test_a_picker_matches_its_page_and_keeps_the_focus(visit, drop, where):
    page = visit(drop.roots[where])
    page.get_by_role("link", name="Compare", exact=True).click()
    candidate, command = page.locator("#candidate"), page.locator("#command")

    candidate.select_option(label="x/dear")
    expect(command).to_have_text("niceeval compare x/bot x/dear")
    expect(candidate).to_be_focused()
    page.go_back()
    expect(command).to_have_text("niceeval compare x/bot x/cheap")
    expect(picked(page, "candidate")).to_have_text("x/cheap")
    expect(candidate).to_be_focused()

    for key in ("ArrowDown", "ArrowDown", "Escape"):
        page.keyboard.press(key)
    expect(picked(page, "candidate")).to_have_text("x/cheap")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#picker-hint")).to_contain_text("Enter")
    page.keyboard.press("Tab")
    expect(picked(page, "candidate")).to_have_text("x/cheap")

    candidate.focus()
    for key in ("ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(command).to_have_text("niceeval compare x/cheap x/bot")
    expect(picked(page, "base")).to_have_text("x/cheap")
    expect(candidate).to_be_focused()


def test_a_picker_takes_no_pick_that_it_could_not_follow(visit, drop, before_the_scripts):
    page = visit(drop.roots["served"])
    page.get_by_role("link", name="Compare", exact=True).click()
    candidate = page.locator("#candidate")
    expect(candidate).to_be_enabled()

    with before_the_scripts(page):
        expect(candidate).to_be_disabled()

    expect(candidate).to_be_enabled()


@pytest.mark.parametrize("flags", ["--run {old} --run {new}", "--run 2 --experiment x/bot"])
def test_a_drop_between_two_selected_runs_is_worse(visit, drop, flags):
    given = [*flags.format(old=drop.old, new=drop.new).split(), "--tag", "odd"]
    with viewing(drop.project, *given) as address:
        page = visit(address)
        expect(page.locator(".heading")).to_contain_text("1 experiment ·")
        # Of one experiment's two runs, the list of failures must say which each is from.
        expect(page.locator(".list", has_text="Did not pass")).to_contain_text(drop.new[-8:])
        page.get_by_role("link", name="Compare", exact=True).click()

        expect(page.locator("#answer")).to_contain_text(re.compile("^Worse.* 14 losses in 16"))
        expect(picked(page, "base")).to_contain_text(drop.old)
        expect(picked(page, "candidate")).to_contain_text(drop.new)
        command = assert_is_the_answer_of_its_command(page, drop.project)
        page.close()

    assert command == f"niceeval compare {drop.old} {drop.new} --tag odd"
    shown = drop.project.run("show", "--report", "comparison", *given).stdout
    assert shown.startswith("Worse")


def test_a_reports_prices_hold_for_past_runs_too(visit, drop):
    report = drop.project.write(
        "priced.py",
        """
        from niceeval_core.reports import Report, standard

        prices = {"claude-sonnet-4-6": {"input": 100, "output": 100}}
        report = Report(pages=standard.pages, pricing=prices)
        """,
    )
    with viewing(drop.project, "--report", report) as address:
        page = visit(address, comparison_path(drop.old, "x/cheap"))

        expect(card(page, "cost")).to_contain_text("$1.00 → $0.61")
        page.close()


def test_the_evals_of_a_chain_count_together_in_every_figure(visit, project):
    project.module(
        "evals/eval_chains.py",
        """
        def chain(name):
            @ne.evaluation(group=ne.Group(name, chain=True), cases=dict(a=0, b=1, c=2), tags=["t"])
            async def step(t, case):
                t.check((await t.send(str(case))).message, equals("right"))

            return step


        one, two, three = map(chain, ["one", "two", "three"])
        """,
    )
    arms = "{'a': arm(wrong=3), 'b': arm(tokens=5_000)}"
    project.module("experiments/x.py", EXPERIMENTS.format(arms=arms))
    project.exp("--allow-failures")
    project.run("view", "--out", site := project.root.parent / "site")

    page = visit(site.as_uri() + "/", comparison_path("x/a", "x/b"))

    # Nine independent wins would decide each of these.
    expect(page.locator("#answer")).to_contain_text("9 evals, as 3 independent units, p = 0.25")
    expect(card(page, "cost")).to_contain_text(re.compile("inconclusive.*-50%", re.S))
    expect(page.locator("#slices tbody tr")).to_contain_text("inconclusive")
    assert_is_the_answer_of_its_command(page, project)


def test_a_served_comparison_follows_an_edit_and_a_run_and_keeps_its_slices_open(visit, project):
    write(project, {}, "{'a': arm(wrong=9), 'b': arm()}")
    with viewing(project) as address:
        page = visit(address, comparison_path("x/a", "x/b"))
        expect(page.locator("#answer")).to_contain_text("Better")
        page.locator("#slices summary").click()

        project.exp("x/a", "--rerun", "failed", "--allow-failures")

        expect(page.locator("#caveats")).to_contain_text("9 slots were run again")
        expect(page.locator("#slices").get_by_role("link", name="odd")).to_be_visible()

        project.module("experiments/x.py", EXPERIMENTS.format(arms="{'a': arm(9), 'b': arm(1)}"))

        expect(page.locator("#answer")).to_contain_text("no eval has a known pass rate in both")
        expect(page.locator("#caveats")).to_contain_text("32 missing slots have a stale result")
        expect(page.locator("#what-differs")).to_have_count(0)
        page.close()


def test_twelve_long_ids_fit_a_phone_and_every_pair_is_exported(visit, project):
    ids = [f"{'long-' * 7}model-{n:02}{'-name' * 7}" for n in range(12)]
    project.module("evals/eval_one.py", EVALS.format(more={}).replace("32", "1"))
    project.module("experiments/x.py", EXPERIMENTS.format(arms=f"{{id: arm() for id in {ids}}}"))
    project.exp()
    project.run("view", "--out", site := project.root.parent / "site")
    paths = [comparison_path(f"x/{a}", f"x/{b}") for a in ids for b in ids if a != b]

    page = visit(site.as_uri() + "/", paths[-1], viewport={"width": 360, "height": 700})
    page.get_by_text("All candidates against this base").click()

    assert [path for path in paths if not (site / path).is_file()] == []
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(picked(page, "base")).to_have_text("…11…")
    expect(picked(page, "candidate")).to_have_text("…10…")
    expect(page.locator("#ranking tbody tr")).to_have_count(11)

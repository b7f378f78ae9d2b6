import io
import math

import attrs
import pytest
from rich.cells import cell_len

from niceeval_core import ConfigError, reports as r
from niceeval_core.extend import format_amount
from niceeval_core.output.json.documents import milliseconds
from niceeval_core.output.reports.figures import warning_blocks
from niceeval_core.output.terminal.blocks import print_blocks
from niceeval_core.output.terminal.screen import Screen
from niceeval_core.results.runs import Run
from niceeval_core.results.selection import Record, open_reader
from niceeval_core.results.warnings import run_warnings
from niceeval_core.text.wording import p_value, told_apart
from support.arms import arm
from support.projects import Project

HOSTILE = "\x1b[2J\x07<b>你好\rend"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reports") / "project")
    project.write("niceeval.toml", '[pricing."house"]\ninput = 1\noutput = 1\n')
    project.module(
        "experiments/main.py",
        """
        @ne.agent
        def stand_in(prompt, ctx):
            ctx.add_usage(ne.Usage(input_tokens=10**6, output_tokens=0))
            if prompt == "broken":
                raise RuntimeError("no route")
            return "no" if (prompt, ctx.attempt) == ("flaky", 1) else "yes"

        experiment = ne.Experiment(agent=stand_in, model="house", attempts=2)
        """,
    )
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation(cases={name: name for name in ("steady", "flaky", "broken")})
        async def ask(t, case):
            t.check((await t.send(case)).message, equals("yes"), label="agrees")
        """,
    )
    project.exp(code=1)
    return project


@pytest.fixture
def selection(ran):
    with Record(open_reader(ran.root / ".niceeval")) as record:
        yield record.latest()


def drawn(*blocks):
    print_blocks(Screen(stream := io.StringIO()), blocks)
    return stream.getvalue()


def words(*blocks):
    return " ".join(drawn(*blocks).split())


def test_text_figures_and_tables():
    rows = [["a", 1234], [r.Cell("b", locator="@X"), None], ["c", math.nan]]
    blocks = [r.Text("Hello", title="Title"), r.Text("Unseen", web_only=True)]
    blocks += [r.Figure("rate", "50%", note="n=2"), r.Figure("cost", "$1")]

    assert drawn(*blocks, r.Table(["name", "count"], rows)).splitlines() == [
        *("Title", "Hello", "", "rate  50%  n=2", "cost  $1", ""),
        *("name  count", "a     1,234", "b @X      -", "c         -"),
    ]


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (999.7, "number", "999.7"),
        (-1234.5, "number", "-1,235"),
        (0.000012345, "number", "0.00001235"),
        (0.125, "percent", "13%"),
        (0.375, "percent", "38%"),
        (0.145, "percent", "15%"),
        (0.25, "seconds", "250ms"),
        (2.25, "seconds", "2.3s"),
        (0.000012, "usd", "$0.000012"),
        (3e-9, "usd", "$0.000000003"),
        (0.99996, "usd", "$1.00"),
        (1.005, "usd", "$1.01"),
        (-0.9999, "percent", "-99.99%"),
        (-0.5, "usd", "-$0.5000"),
        (-61, "seconds", "-1m 01s"),
    ],
)
def test_an_amount_keeps_its_sign_and_is_not_rounded_to_a_limit(value, unit, text):
    assert format_amount(value, unit) == text


def test_a_duration_rounds_alike_in_the_record_and_in_its_export():
    assert milliseconds(0.1234996) == milliseconds(123.5 / 1000)


def test_bars_are_in_proportion_and_shade_their_interval(monkeypatch):
    monkeypatch.setenv("COLUMNS", "46")
    bars = [r.Bar("a", 0.5, interval=(0.3, 0.8)), r.Bar("b", 1), r.Bar("c", math.inf)]

    assert drawn(r.BarChart(bars, unit="percent")).splitlines() == [
        "a  ███▓▓░░░··   50%  30% to 80%",
        "b  ██████████  100%",
        "c  ··········     -",
    ]


@pytest.mark.parametrize(
    ("evals", "rate"), [("P" * 999 + "F", "99.9%"), ("F" * 999 + "P", "0.1%")], ids=["high", "low"]
)
def test_nearly_all_is_not_rounded_to_all(evals, rate):
    selection = r.Selection(record=None, runs=[arm(evals)])
    assert f"arm {rate} " in words(*r.run.blocks(r.run.pages[0], selection))


def test_a_scatter_places_its_points_and_leaves_out_unknown_ones():
    points = [r.Point(1, 0, "cheap"), r.Point(3, 1, "dear"), r.Point(math.nan, 1, "unknown")]
    lines = drawn(r.Scatter(points, x_unit="usd", y_unit="percent")).splitlines()

    assert (lines[0], lines[7]) == ("100% ┤" + " " * 60 + "B", "  0% ┤ A")
    assert lines[-2:] == ["A  cheap  $1.00, 0%", "B  dear   $3.00, 100%"]


def test_a_long_matrix_keeps_what_did_not_pass_and_counts_the_rest():
    slots = [*arm([*"P" * 30, "PFE"]).slots, r.EmptySlot("e30", 3)]
    lines = drawn(r.Matrix({"main": slots})).splitlines()

    assert (lines[1].split(), lines[-1]) == (["e30", "✓✗!·"], "… and 21 more")


@pytest.mark.parametrize(
    ("block", "part"),
    [
        (r.Checks, "t.check((await t.send(case)).message"),
        (r.Conversation, "user flaky assistant no"),
        (r.Timeline, "agent.run"),
        (r.Diff, "no sandbox"),
        (lambda attempt: r.AttemptList([attempt]), "$1.00 {locator} agrees"),
    ],
)
def test_the_blocks_of_an_attempt(selection, block, part):
    (failed,) = (each for each in selection.attempts if each.verdict == "failed")
    assert part.format(locator=failed.locator) in words(block(failed))


@pytest.mark.parametrize("width", [40, 80])
def test_hostile_or_long_text_neither_controls_nor_overflows_the_terminal(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    text = HOSTILE * 20
    printed = drawn(
        r.Text(HOSTILE, title=text),
        r.Figure(text, text),
        r.Table([text] * 4, [[text] * 4]),
        r.BarChart([r.Bar(text, -1e308), r.Bar("b", 1e308)]),
        r.Scatter([r.Point(0, 0, text)], x_label=text, y_label=text),
        r.Matrix({text: [r.EmptySlot(text, 0)]}),
        r.AttemptList([r.EmptySlot(text, 0)]),
    )

    assert not set("\x1b\x07\r") & set(printed)
    assert max(map(cell_len, printed.splitlines())) <= width


@pytest.mark.parametrize(
    ("report", "page", "part"),
    [
        (r.standard, "overview", "main 50% 4% to 96% 3 3 1 2 0 $6.00 $2.00"),
        (r.standard, "attempts", "main ✗ ask/flaky #1"),
        (r.standard, "reliability", "main 2 67% 33% 3"),
        (r.standard, "errors", "turn-failed: RuntimeError: no route"),
        (r.standard, "history", "50% 4% to 96% 3 3 1 2 "),
        (r.run, "run", "model house"),
        (r.comparison, "comparison", "needs two runs"),
    ],
)
def test_the_built_in_pages(selection, report, page, part):
    (page,) = (each for each in report.pages if each.name == page)
    assert part in words(*report.blocks(page, selection))


def test_a_reports_prices_change_only_that_report(selection):
    report = r.Report(pages=r.run.pages, pricing={"house": {"input": 10, "output": 1}})

    assert "$60.00 $20.00" in words(*report.blocks(report.pages[0], selection))
    assert r.summarize(selection.runs[0]).cost.usd == 6


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pages": []}, "no page"),
        ({"pages": [drawn, drawn]}, "two pages are named 'drawn'"),
        ({"pages": {"../up": drawn}}, "cannot be named"),
        ({"pages": {"text": "words"}}, "is not a page"),
        ({"theme": {"acent": "teal"}}, "no colour 'acent'"),
        ({"theme": {"accent": "red;}body{display:none"}}, "theme.accent cannot be"),
        ({"pricing": {"house": {"input": -1, "output": 1}}}, "input"),
    ],
)
def test_a_bad_report_is_refused_when_it_is_made(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        r.Report(**{"pages": [drawn], **settings})


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("yield Table(['a'], [[1, 2]])", "a row has 2 cells"),
        ("yield 'words'", "not a block"),
        ("yield Text('x', tone='red')", "tone cannot be 'red'"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_bad_page_is_reported_with_its_line(ran, line, cause):
    source = f"from niceeval_core.reports import *\ndef page(selection):\n    {line}\n"
    ran.write("bad.py", source + "report = Report(pages=[page])")
    stderr = ran.run("show", "--report", "bad.py", code=1).stderr

    assert "bad.py:3" in stderr
    assert cause in stderr
    assert "Traceback" not in stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--page", "nope"], "use one of: overview, attempts"),
        (["--report", "nope"], "neither a built-in report nor a Python file"),
        (["--report", "experiments/main.py"], "no Report named `report`"),
        (["--report", "attempt"], "give its @LOCATOR"),
        (["main"], "--experiment main"),
    ],
)
def test_a_wrong_name_is_explained(ran, args, message):
    assert message in ran.run("show", *args, code=1).stderr


def test_rounding_hides_no_difference_that_decides():
    assert p_value(0.04998) == "p < 0.05"
    assert told_apart(39 / 89, 0.44, "percent") == ("43.8%", "44%")
    assert told_apart(1000.2, 1000.4) == ("1,000.2", "1,000.4")


def test_a_users_page_takes_the_place_of_a_built_in_one_of_its_name():
    def checks(selection):
        yield r.Text("mine")

    report = r.Report(pages=[checks, *r.standard.pages])

    assert [page.build for page in report.pages if page.name == "checks"] == [checks]


def test_a_page_imports_the_same_modules_as_its_file(ran):
    ran.write("shared/early.py", "SEEN = []")
    ran.write("shared/late.py", "from shared.early import SEEN")
    ran.write(
        "importing.py",
        """
        from niceeval_core.reports import *
        from shared import early

        early.SEEN.append("by the file")

        def page(selection):
            from shared import late

            yield Text(late.SEEN[0])
            yield Table(["verdict", "eval_id"], selection.rows())

        report = Report(pages=[page])
        """,
    )
    shown = " ".join(ran.run("show", "--report", "importing.py").stdout.split())

    assert shown.startswith("by the file verdict eval_id ")
    assert "failed ask/flaky" in shown


def test_an_interval_that_all_but_reaches_an_end_is_shown_to_reach_it(selection):
    for evals, said in ((["PPPP", "PPPF"], "to 100%"), (["FFFF", "FFFP"], " 0% to")):
        nearly = attrs.evolve(selection, runs=[arm(evals)])

        printed = words(*r.standard.blocks(r.standard.pages[0], nearly))

        assert said in printed


def test_many_stale_experiments_have_one_warning(selection):
    stale = [Run(f"x{n}", None, lambda: [r.EmptySlot("e", 0, "stale")]) for n in range(12)]
    warnings = [each for run in stale for each in run_warnings(run)]

    [block] = warning_blocks(attrs.evolve(selection, warnings=warnings))

    assert "12 experiments have stale results, in 12 missing slots" in block.text


def test_a_ranking_of_one_candidate_names_it_if_it_wins(selection):
    sides = attrs.evolve(selection, runs=[arm("F" * 8), arm("P" * 8)])

    answer = next(r.Compared(sides).ranking(["old", "new"]))

    assert answer.text == "Best: new beats old on pass rate, beyond chance."

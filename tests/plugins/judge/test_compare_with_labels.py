"""`compare --labels` through the command line, with a stand-in judge and synthetic labels."""

import itertools
import shutil

import pytest

from support import labelling
from support.projects import Project
from support.skill_suites import name_the_judge, scripted_judge, write_sides, write_skill

GOOD, BAD, FLATTERED = "good, graded 1", "bad, graded 0", "bad, graded 1"
# `smooth` is as good as `plain`, but the judge passes most of its bad work. `able` is better.
SIDES = {
    "plain": [GOOD, BAD, BAD, BAD] * 20,
    "smooth": [GOOD, FLATTERED, FLATTERED, BAD] * 20,
    "able": [GOOD, GOOD, GOOD, GOOD] * 20,
}
LABELS = ("--labels", "labels.csv")


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("graded") / "project")
    labelling.define(project, SIDES)
    project.exp("--allow-failures")
    project.run("judge", "sample", "labels.csv", "--n", 120, "--seed", 1)
    labelling.label(project.root / "labels.csv")
    return project


@pytest.fixture
def desk(graded, project):
    """A copy of that project, in which 40 evals of each side are labelled."""
    shutil.copytree(graded.root, project.root, dirs_exist_ok=True)
    return project


def relabel(project, choose):
    labelling.label(project.root / "labels.csv", choose)


def sample(project, *options):
    (project.root / "labels.csv").unlink(missing_ok=True)
    project.run("judge", "sample", "labels.csv", "--seed", 1, *options)
    relabel(project, labelling.truth)


def codes(answer):
    return {each["code"] for each in answer["warnings"]}


def assert_has_no_estimate(answer, obstacle):
    assert (answer["verdict"], answer["labels"]["obstacle"]) == ("inconclusive", obstacle)
    assert answer["difference"] is answer["interval"] is None


def test_a_lead_that_is_only_the_judges_bias_is_taken_away(graded):
    by_the_judge = graded.json("compare", "plain", "smooth")

    answer = graded.json("compare", "plain", "smooth", *LABELS)

    assert (by_the_judge["verdict"], answer["verdict"]) == ("better", "inconclusive")
    assert answer["interval"][0] < 0 < answer["interval"][1] < by_the_judge["difference"]
    assert answer["labels"]["judge"] == {"difference": 0.5, "pValue": by_the_judge["pValue"]}
    assert answer["labels"]["candidate"] == {"judged": 80, "labelled": 40, "judgeMean": 0.75}
    rows = labelling.rows_of(graded.root / "labels.csv")
    false_passes = sum(FLATTERED in row["subject"] for row in rows)
    assert answer["difference"] == pytest.approx(0.5 - false_passes / 40)
    assert answer["candidate"]["mean"] == pytest.approx(0.75 - false_passes / 40)


def test_the_headline_and_the_gate_follow_the_correction(graded):
    gate = ("--gate", "--require", "better", "--markdown")

    shown = graded.run("compare", "plain", "smooth", *LABELS, *gate, code=1).stdout

    assert "Inconclusive: the difference in corrected pass rate could be chance" in shown
    assert "By the judge alone, the difference is +50 points" in shown
    assert "not shown to be better" in shown


@pytest.mark.slow
def test_of_several_candidates_only_the_one_that_is_really_better_wins(graded):
    answer = graded.json("compare", "plain", "smooth", "able", *LABELS)

    verdicts = {each["name"]: each["verdict"] for each in answer["candidates"]}
    assert verdicts == {"able": "better", "smooth": "inconclusive"}
    assert (answer["winner"], answer["beatsRunnerUp"]) == ("able", True)
    assert "rows left out" not in str(answer)


@pytest.mark.slow
def test_too_few_labels_give_no_verdict_and_fail_the_gate_until_there_are_as_many_as_it_asks(desk):
    sample(desk, "--n", 18)

    answer = desk.json("compare", "plain", "able", *LABELS, "--gate", code=1)

    assert_has_no_estimate(answer, "too-few-labels")
    assert answer["gate"]["reasons"] == ["not-corrected"]
    assert (answer["labels"]["labelled"], answer["labels"]["moreNeeded"]) == (12, 18)
    sample(desk, "--n", 45)
    assert desk.json("compare", "plain", "able", *LABELS)["verdict"] == "better"


@pytest.mark.slow
def test_labels_on_one_side_say_nothing_of_the_other(desk):
    sample(desk, "--experiment", "plain")

    shown = desk.run("compare", "plain", "smooth", *LABELS).stdout

    assert shown.startswith(
        "Inconclusive: too few labels to correct the judge: smooth has them in 0"
    )


@pytest.mark.slow
def test_labels_on_only_what_the_judge_failed_are_refused(desk):
    sample(desk, "--n", 240)
    relabel(desk, lambda row: labelling.truth(row) if "graded 0" in row["subject"] else "")

    assert_has_no_estimate(desk.json("compare", "plain", "smooth", *LABELS), "not-random")


@pytest.mark.slow
def test_blank_rows_are_warned_of_with_how_much_they_could_matter(desk):
    turns = itertools.count()
    relabel(desk, lambda row: labelling.truth(row) if next(turns) < 100 else "")

    answer = desk.json("compare", "plain", "smooth", *LABELS)

    assert answer["labels"]["blank"] == 80 - answer["labels"]["labelled"] > 0
    assert "blank-labels-matter" in codes(answer)
    assert answer["difference"] is not None


def test_another_metric_is_refused(graded):
    done = graded.run("compare", "plain", "able", *LABELS, "--metric", "duration", code=1)

    assert "only the pass rate or the score, and not 'duration'" in done.stderr


@pytest.mark.slow
def test_the_labels_of_a_side_that_ran_again_no_longer_count(desk):
    desk.exp("smooth", "--rerun", "all", "--allow-failures")

    answer = desk.json("compare", "plain", "smooth", *LABELS)

    assert_has_no_estimate(answer, "too-few-labels")
    assert "labels-other-work" in codes(answer)


@pytest.mark.slow
def test_a_sample_says_nothing_of_evals_that_were_added_after_it(desk):
    more = desk.read("evals/eval_desk.py").replace("def help", "def more")
    desk.write("evals/eval_more.py", more)
    desk.exp("plain,smooth", "--allow-failures")

    assert_has_no_estimate(desk.json("compare", "plain", "smooth", *LABELS), "not-random")


@pytest.mark.slow
def test_with_all_labelled_it_is_a_plain_comparison_by_the_labels_and_the_matchers(project):
    sides = {"old": [FLATTERED] * 5 + [GOOD] * 4, "new": [GOOD] * 8 + [f"{GOOD}, but rude"]}
    second = 'await t.judge(turn, closed_qa("Is it right?"), at_least=1)'
    matcher = 't.check(turn.message, ~includes("rude"))'
    labelling.define(project, sides, labelling.KIND, second, matcher)
    project.exp("--allow-failures")
    sample(project)

    answer = project.json("compare", "old", "new", *LABELS)

    # Five wins and one loss, by McNemar's exact test.
    assert (answer["difference"], answer["pValue"]) == pytest.approx((4 / 9, 14 / 64))
    assert answer["labels"]["labelled"] == 18


@pytest.mark.slow
def test_an_outage_decides_nothing_and_needs_no_labels(project):
    labelling.define(project, {"old": [GOOD] * 20, "new": [GOOD] * 40})  # `old` has no 21st reply.
    project.exp(code=None)
    sample(project, "--n", 100)

    answer = project.json("compare", "old", "new", *LABELS)

    assert (answer["verdict"], answer["difference"]) == ("inconclusive", 0.5)
    assert answer["pValue"] < 0.05 < answer["pValueWithoutErrored"]
    assert answer["labels"]["unlabelled"] == 0


@pytest.mark.slow
def test_labels_of_checks_that_only_earn_points_change_nothing(project):
    for_points = 'await t.judge(turn, closed_qa("Is it kind?"), points=1)'
    matcher = 't.check(turn.message, includes("good"))'
    labelling.define(project, {"old": [FLATTERED] * 8, "new": [GOOD] * 8}, for_points, matcher)
    project.exp("--allow-failures")
    sample(project)

    shown = project.run("compare", "old", "new", *LABELS).stdout

    assert shown.startswith("Better: ")
    assert "labels change nothing" in shown


@pytest.mark.slow
def test_results_without_their_evidence_are_not_taken_for_unjudged(desk):
    desk.run("export", "tree", "--artifacts", "none")
    desk.run("import", "tree", "--record", "bare")

    answer = desk.json("compare", "plain", "smooth", *LABELS, "--record", "bare")

    assert_has_no_estimate(answer, "gradings-unknown")


@pytest.mark.slow
def test_labels_that_were_given_for_another_question_are_warned_of(desk):
    labelling.grade(desk, labelling.KIND.replace("Is it kind?", "Does it rhyme?"), cases=80)
    desk.exp("--regrade", "--allow-failures")

    for candidates in (["able"], ["able", "smooth"]):
        shown = desk.run("compare", "plain", *candidates, *LABELS).stdout
        assert "Is it kind? → Does it rhyme?" in shown


@pytest.mark.slow
def test_a_label_passes_no_work_whose_later_checks_were_never_made(project):
    sides = {"old": [BAD] * 8, "new": ["good but rude, graded 0"] * 8}
    matcher = 'assert "rude" not in turn.message'
    labelling.define(project, sides, f"assert {labelling.KIND}", matcher)
    project.exp("--allow-failures")
    sample(project)

    unsettled = project.json("compare", "old", "new", *LABELS)
    labelling.grade(project, labelling.KIND, matcher, cases=8)
    project.exp("--regrade", "--allow-failures")
    settled = project.json("compare", "old", "new", *LABELS)

    assert (unsettled["verdict"], unsettled["candidate"]["mean"]) == ("inconclusive", 0)
    assert (unsettled["labels"]["unsettled"], unsettled["interval"][1]) == (8, 1)
    assert "evals/eval_desk.py:7" in str(unsettled["warnings"])
    assert (settled["labels"]["unsettled"], settled["difference"]) == (0, 0)


@pytest.mark.slow
def test_a_check_that_is_made_from_a_grade_does_not_escape_the_labels(project):
    optional = labelling.KIND.replace("at_least=1", "optional=True")
    sides = {"old": [BAD] * 8, "new": [FLATTERED] * 8}
    labelling.define(project, sides, f"kind = {optional}", "assert kind.value > 0.5")
    project.exp("--allow-failures")
    sample(project)

    assert project.json("compare", "old", "new")["verdict"] == "better"
    answer = project.json("compare", "old", "new", *LABELS)
    assert (answer["verdict"], answer["candidate"]["mean"]) == ("inconclusive", 0)


@pytest.mark.slow
def test_a_score_is_corrected_in_its_own_points(project):
    graded = 'await t.judge(turn, rubric("It is kind."), points=4)'
    barred = 'await t.judge(turn, rubric("It is brief."), points=2, at_least=0.75)'
    sides = {"old": ["a, graded 0.5"] * 40, "new": ["b, graded 1"] * 40}
    labelling.define(project, sides, graded, "t.score(10)", barred)
    project.exp()
    project.run("judge", "sample", "labels.csv")
    relabel(project, lambda row: "most" if "a," in row["subject"] else "little")

    answer = project.json("compare", "old", "new", *LABELS, "--metric", "score")

    assert answer["labels"]["judge"]["difference"] == pytest.approx(16 - 12)
    assert (answer["base"]["mean"], answer["candidate"]["mean"]) == pytest.approx((15, 11))
    assert (answer["verdict"], answer["labels"]["labelled"]) == ("worse", 30)
    assert answer["interval"][0] < answer["difference"] == pytest.approx(-4)


@pytest.mark.slow
def test_a_skill_suites_score_and_pass_rate_follow_the_labels_of_its_expectations(project):
    entry = {"prompt": "Sort the list", "expectations": ["Is sorted", "Is polite"]}
    write_skill(project, "evals/tidy", [entry | {"id": number} for number in range(2)])
    write_sides(project, "evals/tidy")
    with scripted_judge() as model:
        name_the_judge(project, model)
        project.exp("--allow-failures")
    project.run("judge", "sample", "labels.csv")
    relabel(project, lambda row: "yes")

    for metric, mean in (("score", 2), ("pass", 1)):
        answer = project.json("compare", "ab/without", "ab/with", *LABELS, "--metric", metric)
        assert answer["labels"]["judge"]["difference"] == 1
        assert (answer["base"]["mean"], answer["candidate"]["mean"]) == (mean, mean)
        assert answer["labels"]["unsettled"] == 0

"""`judge sample` and `judge check` through the command line. All labels here are synthetic."""

import codecs
import shutil
from collections import Counter

import pytest

import niceeval_core as ne
from support.labelling import KIND, define, grade, label, rows_of, save
from support.projects import CHECKOUT

FAIR = [f"{('bad', 'good')[n % 2]} one {n} graded {n % 2}" for n in range(24)]
LENIENT = [f"{('bad', 'good')[n % 2]} two {n} graded 1" for n in range(24)]
BRIEF = 'await t.judge(turn, closed_qa("Is it brief?"), at_least=1)'


def sampled(project, sides, *checks, n=999, **more):
    define(project, sides, *checks, **more)
    project.exp(code=None)
    project.run("judge", "sample", "l.csv", "--n", n)
    return project.root / "l.csv"


def check(project, *args):
    return project.json("judge", "check", "l.csv", *args)


def reasons(document):
    return Counter(each["reason"] for each in document["unmatched"])


def test_a_sample_is_whole_slots_of_every_side_blind_and_repeatable(project):
    define(project, {"first": FAIR, "second": LENIENT}, KIND, BRIEF)
    ran = project.exp(code=None)

    for name, seed in (("a.csv", 1), ("b.csv", 1), ("c.csv", 2)):
        project.run("judge", "sample", name, "--n", 21, "--seed", seed)

    text, rows = project.read("a.csv"), rows_of(project.root / "a.csv")
    assert text == project.read("b.csv") != project.read("c.csv")
    assert text.startswith("\ufeffid,question,asked,subject,choices,label,note\n")
    assert list(Counter(row["asked"] for row in rows).values()) == [4] * 6
    assert len({row["id"] for row in rows}) == 24
    assert {row["label"] for row in rows} == {""}
    for secret in ("first", "second", "stand-in", *(it["locator"][1:] for it in ran.finished)):
        assert secret.lower() not in text.lower()
    assert [row["asked"] for row in rows] != [row["asked"] for row in rows[::4] for _ in range(4)]


@pytest.mark.slow
def test_a_sample_spreads_over_the_evals_and_says_which_n_a_comparison_takes(project):
    define(project, {"first": FAIR[:10], "second": LENIENT[:10]}, KIND, BRIEF, more="attempts=3")
    project.exp(code=None)

    said = project.run("judge", "sample", "l.csv", "--n", 30).stdout
    label(project.root / "l.csv")
    refused = project.run("compare", "first", "second", "--labels", "l.csv").stdout
    added = project.json("judge", "sample", "l.csv", "--n", 60)
    rows = label(project.root / "l.csv")

    assert "these 32 rows cover 16. For that, run this again with --n 60" in said
    assert "`niceeval judge sample l.csv --n 60` adds rows" in refused
    assert added["warnings"] == []
    assert sorted(Counter(row["asked"] for row in rows).values()) == [4] * 5 + [8] * 5
    found = project.json("compare", "first", "second", "--labels", "l.csv")["labels"]
    assert found["labelled"] == 30
    assert found["obstacle"] != "too-few-labels"


def test_check_gives_the_figures_the_bias_and_each_disagreement(project):
    label(sampled(project, {"first": FAIR, "second": LENIENT}))

    found, shown = check(project), project.run("judge", "check", "l.csv").stdout

    assert found["confusion"] == {"truePass": 24, "falsePass": 12, "falseFail": 0, "trueFail": 12}
    assert (found["agreement"]["rate"], found["kappa"], found["tooFew"]) == (0.75, 0.5, [])
    # Clopper and Pearson's for 18 of 24 evals, and not for 36 of 48 rows.
    assert found["agreement"]["interval"] == pytest.approx([0.5329, 0.9023], abs=1e-4)
    assert [side["falsePasses"]["count"] for side in found["sides"]] == [0, 12]
    assert [each["beyondChance"] for each in found["bias"]] == [True, False]
    first = found["disagreements"][0]
    assert project.json("show", first["locator"])["checks"][0]["detail"] == first["explanation"]
    page = (CHECKOUT / "docs/checking-the-judge.md").read_text()
    example = page[page.index("The judge agrees with") :].partition("\n\nDisagreements")[0]
    assert "Biased: the judge passes more of second's bad work than of first's" in example
    assert shown.startswith(example)
    assert f"{first['locator']}  false pass  second  desk/help/c0" in shown
    assert "judge: yes. The stand-in says 1." in shown


@pytest.mark.slow
def test_few_labels_all_alike_blank_rows_and_a_missing_grade_are_each_said(project):
    path = sampled(project, {"only": ["good graded 1", "good graded 0", "good graded ?", "bad"]})
    unlabelled = project.run("judge", "check", "l.csv", code=1).stderr
    label(path, lambda row: "yes" if "good" in row["subject"] else "")

    found, shown = check(project), project.run("judge", "check", "l.csv").stdout

    assert "no row has a label yet" in unlabelled
    assert [found[key] for key in ("labels", "blank", "ungraded", "kappa")] == [2, 1, 1, None]
    for words in (
        "Too few labels to tell whether to trust the judge: 2",
        "Too few bad examples to tell whether it catches bad work: 0",
        "undefined  all your labels are alike",
        "rows with no label: 1 of 4",
        "the judge gave no grade to compare with: 1",
    ):
        assert words in shown


@pytest.mark.slow
def test_a_scored_check_applies_its_bar_to_the_label_and_to_the_grade(project):
    gate = 'await t.judge(turn, rubric("It is kind."), at_least=0.75)'
    points = 'await t.judge(turn, rubric("It is brief."), points=4)'
    labels = {"a graded 0.75": "all", "b graded 1": "0,5", "c graded 0.25": "yes"}
    path = sampled(project, {"only": labels}, gate, points)
    rows = label(path, lambda row: labels[row["subject"]])

    found = check(project)

    assert all("(or yes for all / most, and no for less)" in row["choices"] for row in rows)
    assert found["confusion"] == {"truePass": 2, "falsePass": 2, "falseFail": 2, "trueFail": 0}
    assert found["grades"] == {"rows": 4, "judge": 0.875, "person": 0.75, "distance": 0.375}


@pytest.mark.slow
def test_labels_follow_the_work_through_regradings_accept_and_export_but_not_a_rerun(project):
    label(sampled(project, {"only": LENIENT[:4]}))
    assert check(project)["agreement"]["count"] == 2

    grade(project, KIND.replace("kind?", "truly kind?"), cases=4)
    assert "stale" in project.run("judge", "check", "l.csv", code=1).stderr
    (earlier,) = project.exp("--regrade", code=None).receipt["runIds"]
    grade(project, KIND.replace("Is it kind?", "Read strictly, does it help?"), cases=4)
    regraded = project.exp("--regrade", code=None)
    grade(project, KIND.replace("Is it kind?", "Read strictly, does it help?"), "pass", cases=4)
    project.run("accept", *(each["locator"] for each in regraded.finished))
    found = check(project)
    assert (found["agreement"]["count"], found["reworded"], found["unmatched"]) == (4, 4, [])
    assert "Is it kind? → Read strictly, does it help?" in found["warnings"][-1]["message"]

    both = check(project, "--run", regraded.receipt["runIds"][0], "--run", earlier)
    assert [each["agreement"]["count"] for each in (both, *both["sides"])] == [4, 4, 2]
    assert both["labels"] == 4

    project.run("export", "tree")
    assert check(project, "--record", "tree")["agreement"]["count"] == 4
    shutil.rmtree(project.root / ".niceeval")
    project.run("import", "tree")
    assert check(project)["agreement"]["count"] == 4

    project.exp("--rerun", "all", code=None)
    assert "rows left out: 4" in project.run("judge", "check", "l.csv", code=1).stderr


@pytest.mark.slow
def test_labels_stay_on_their_checks_when_others_are_added_moved_or_rebuilt(project):
    other = 'await t.judge({"reply": turn}, closed_qa("Is it true?"), at_least=1)'
    path = sampled(project, {"only": FAIR[:2]}, KIND, BRIEF, other)
    label(path, lambda row: "yes" if "kind" in row["question"] else "no")

    new = BRIEF.replace("brief", "French")
    grade(project, new, other.replace("reply", "text"), KIND.replace("kind", "very kind"), cases=2)
    project.exp("--regrade", code=None)
    found = check(project)

    assert [(it["question"], it["falseFails"]["of"]) for it in found["questions"]] == [
        ("Is it very kind?", 2)
    ]
    assert reasons(found) == {"other-question": 2, "other-subject": 2}


@pytest.mark.slow
def test_a_reply_that_names_its_workdir_keeps_its_label_in_another(project):
    define(project, {"only": ["unused"]})
    project.module(
        "experiments/only.py",
        """
        bot = ne.CommandAgent(["sh", "-c", "echo good in $(pwd) graded 1"])
        experiment = ne.Experiment(agent=bot, sandbox="local")
        """,
    )
    project.exp()
    project.run("judge", "sample", "l.csv")
    (row,) = label(project.root / "l.csv")

    grade(project, KIND.replace("kind", "very kind"), cases=1)
    project.exp("--regrade")
    project.run("judge", "sample", "new.csv")

    assert rows_of(project.root / "new.csv")[0]["subject"] != row["subject"]
    assert check(project)["labels"] == 1


@pytest.mark.slow
def test_a_rerolled_slot_is_sampled_by_its_first_try(project):
    define(project, {"only": ["unused", "unused"]})
    project.module(
        "experiments/only.py",
        """
        import os

        @ne.agent
        def bot(prompt):
            is_second = prompt.endswith("0") and os.system("mkdir seen 2>/dev/null")
            return "second graded 1" if is_second else f"first graded {prompt[-1]}"

        experiment = ne.Experiment(agent=bot)
        """,
    )
    project.exp(code=1)
    assert set(project.exp("--rerun", "failed").verdicts.values()) == {"passed"}

    project.run("judge", "sample", "l.csv")

    subjects = {row["subject"] for row in rows_of(project.root / "l.csv")}
    assert subjects == {"first graded 0", "first graded 1"}


@pytest.mark.slow
def test_more_rows_go_below_all_that_the_person_wrote_in_the_files_own_layout(project):
    path = sampled(project, {"first": FAIR, "second": LENIENT}, n=4)
    rows = [{"Mine": "é", **dict(reversed(row.items())), "label": "no"} for row in rows_of(path)]
    save(path, rows, delimiter=";")
    path.write_bytes(before := b"My labels\r\n\r\n" + path.read_bytes().rstrip())

    said = project.run("judge", "sample", "l.csv", "--n", 10).stdout

    assert "Added 6 rows to l.csv, below the 4" in said
    assert path.read_bytes().startswith(codecs.BOM_UTF8 + before)
    table = ne.load_cases(path)
    assert list(Counter(row["asked"] for row in table).values()) == [2] * 5
    assert [row["label"] for row in table] == ["no"] * 4 + [""] * 6

    for encoding, columns, cause in (
        ("cp1252", rows[0], "only to a file in UTF-8"),
        ("utf-8", ["id", "label"], "need the column 'question'"),
    ):
        save(path, [{name: row[name] for name in columns} for row in rows], encoding)
        before = path.read_bytes()
        assert cause in project.run("judge", "sample", "l.csv", "--n", 10, code=1).stderr
        assert path.read_bytes() == before


@pytest.mark.slow
def test_rows_of_one_side_alone_are_said_not_to_be_blind(project):
    path = sampled(project, {"first": FAIR}, n=3)
    define(project, {"first": FAIR, "second": LENIENT})
    project.exp(code=None)

    said = project.json("judge", "sample", "l.csv", "--n", 1)

    assert (said["kept"], said["added"], said["warnings"][-2]["code"]) == (3, 3, "not-blind")
    assert list(Counter(row["asked"] for row in rows_of(path)).values()) == [2] * 3


@pytest.mark.slow
def test_a_subject_too_long_for_a_cell_is_whole_in_a_file_that_the_cell_names(project):
    long = "😀" * 17_000 + " good graded 1"
    (row,) = label(sampled(project, {"only": [long]}), lambda row: "yes")

    name = f"l-texts/{row['id']}-subject.txt"
    assert name in row["subject"]
    assert project.read(name) == f"\ufeff{long}"
    assert check(project)["labels"] == 1


@pytest.mark.slow
def test_what_was_asked_is_shown_up_to_the_reply_unless_the_subject_has_it(project):
    lines = ['await t.send("And then 1")', KIND, BRIEF.replace("turn", "t.transcript")]
    last = 'await t.judge(t, closed_qa("Is it last?"), at_least=1)'
    path = sampled(project, {"only": FAIR[:2]}, *lines, last)

    asked = {(row["question"], row["asked"]) for row in rows_of(path) if "with 1" not in str(row)}

    assert asked == {
        ("Is it kind?", "Help with 0"),
        ("Is it brief?", ""),
        ("Is it last?", "[1] Help with 0\n\n[2] And then 1"),
    }


@pytest.mark.slow
def test_results_with_no_judge_give_an_error_and_no_file(project):
    define(project, {"only": FAIR[:1]}, "assert turn.message")
    project.exp()

    assert "no `t.judge` check" in project.run("judge", "sample", "l.csv", code=1).stderr
    assert "only to a .csv file" in project.run("judge", "sample", "l.xlsx", code=1).stderr
    assert not list(project.root.glob("l.*"))

"""A project whose stand-in judge errs on cue, and a script that gives synthetic labels.

A reply says what it truly is (`good` or `bad`), and how the stand-in is to grade it.
"""

import csv

JUDGE = """
import re

import niceeval_core as ne
from niceeval_judge import graders, prompts


class StandIn:
    def __init__(self, real):
        self.label, self.quote = real.label, real.quote

    async def __call__(self, subject, ctx):
        question, text = self.quote(subject)
        if "strictly" in question:
            return ne.Grade(float("good" in text), "Read strictly.")
        grade = re.search(r"graded (\\S+)", text)[1]
        return ne.Grade(float(grade), f"The stand-in says {grade}.")


def closed_qa(question):
    return StandIn(graders._grader("closed_qa", prompts.CLOSED_QA, question))


def rubric(text):
    return StandIn(graders._grader("rubric", prompts.RUBRIC, text))
"""
KIND = 'await t.judge(turn, closed_qa("Is it kind?"), at_least=1)'


def define(project, sides, *checks, more=""):
    """`sides` has each experiment's replies, one for each eval."""
    project.write("niceeval.toml", "")
    project.write("stand_in.py", JUDGE)
    for name, replies in sides.items():
        project.module(
            f"experiments/{name}.py",
            f"""
            REPLIES = {list(replies)!a}
            bot = ne.agent(lambda prompt: REPLIES[int(prompt.split()[-1])])
            experiment = ne.Experiment(agent=bot, {more})
            """,
        )
    grade(project, *checks or [KIND], cases=max(map(len, sides.values())))


def grade(project, *checks, cases):
    lines = [
        "from stand_in import closed_qa, rubric",
        f'@ne.evaluation(cases={{f"c{{n}}": n for n in range({cases})}})',
        "async def help(t, case):",
        '    turn = await t.send(f"Help with {case}")',
        *(f"    {check}" for check in checks),
    ]
    project.module("evals/eval_desk.py", "\n".join(lines) + "\n")


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def truth(row):
    return "yes" if "good" in row["subject"] else "no"


def label(path, choose=truth):
    rows = [row | {"label": choose(row)} for row in rows_of(path)]
    save(path, rows)
    return rows

"""What `show` and `compare` say of chains, in a project and in its export."""

import pytest

from support.shell_agent import ADAPTER

EVALS = """
def chain(name):
    group = ne.Group(name, chain=True)
    cases = {f"{name}{at}": at for at in range(4)}
    return {"group": group, "cases": cases, "tags": lambda at: ["odd"] if at % 2 else []}

async def remembers(t, at):
    turn = await t.send("cat ~/.memo; echo note > ~/.memo" if at else "echo note > ~/.memo")
    assert not at or turn.message == "note"

@ne.evaluation(**chain("a"))
async def a(t, case):
    await remembers(t, case)

@ne.evaluation(**chain("b"))
async def b(t, case):
    await remembers(t, case)
"""
EXPERIMENTS = """
from shell import Shell

experiments = {
    name: ne.Experiment(agent=Shell(api_key="dummy-key-0123456789", persist=paths), sandbox="local")
    for name, paths in {"without": [], "with": ["~/.memo", "~/.unused"]}.items()
}
"""
COMPARE = ("compare", "m/without", "m/with")


@pytest.fixture
def ran(project):
    project.write("shell.py", ADAPTER)
    project.module("evals/eval_notes.py", EVALS)
    project.module("experiments/m.py", EXPERIMENTS)
    project.exp("--allow-failures")
    return project


def messages(document, code):
    return [each["message"] for each in document["warnings"] if each["code"] == code]


def test_a_chain_is_one_unit_also_in_a_slice_and_after_an_import(ran):
    text = ran.run(*COMPARE, "--gate", "--require", "better", code=1).stdout
    text = " ".join(text.split())

    assert "(6 wins and 0 losses in 8 evals, as 2 independent units, p = 0.5)" in text
    assert "about 6 such units would show it: 4 more" in text
    assert "With fewer than 6 independent units" in text
    assert "interval is of 2 independent units" in ran.run("show").stdout
    assert [each.get("units") for each in ran.json("show")["experiments"]] == [2, 2]
    assert ran.json(*COMPARE, "--tag", "odd")["units"] == 2

    before = ran.json(*COMPARE)
    ran.run("export", "../whole")
    ran.run("export", "../slice", "--tag", "odd")
    (ran.root / ".niceeval").rename(ran.root.parent / "old")
    ran.run("import", "../whole")

    assert ran.json(*COMPARE) == before
    assert ran.json(*COMPARE, "--record", "../whole")["units"] == 2
    (ran.root / "experiments").rename(ran.root / "gone")  # So that no result is stale.
    sliced = ran.json(*COMPARE, "--record", "../slice")
    assert sliced["units"] == 1
    assert messages(sliced, "chain-unknown")


def test_a_path_that_stayed_empty_is_warned_of_also_after_a_regrading(ran):
    def check():
        for command in ("show",), COMPARE:
            (message,) = messages(ran.json(*command), "persist-empty")
            assert message.startswith("m/with: ")
            assert "~/.unused is empty" in message

    check()
    ran.write("evals/eval_notes.py", ran.read("evals/eval_notes.py").replace('== "note"', '!= ""'))
    ran.exp("--regrade", "--allow-failures")
    assert all(row["regradedFrom"] for row in ran.json("show")["rows"])
    check()

"""What a checkout could not do is printed and stored with every attempt that it concerns."""

from support.repositories import commit, git, gitmodules

AGENT = 'ne.CommandAgent(["true"])'


def test_a_shared_set_up_warns_each_attempt_and_a_gap_is_not_reused(project, tmp_path):
    pinned = commit(tmp_path / "away", {"file": "x"})
    top = tmp_path / "top"
    commit(top, {"CLAUDE.md": "theirs", **gitmodules("v", "../lib")}, {"v": pinned})
    project.module(
        "evals/eval_it.py",
        """
        @ne.evaluation
        async def it(t):
            t.check(await t.sandbox.run("cat", "v/file"), succeeded())
        """,
    )
    project.module(
        "experiments/main.py",
        f"""
        async def fetch(sandbox, ctx):
            await sandbox.checkout({str(top)!r})

        layer = ne.get_sandbox("local").setup("echo mine >CLAUDE.md").setup(fetch)
        experiment = ne.Experiment(
            agent={AGENT}, sandbox=layer, reuse_sandbox=True, attempts=2, max_concurrency=1
        )
        """,
    )

    first = project.exp(code=1)

    assert len(first.finished) == 2
    for each in first.finished:
        shown = project.run("show", each["locator"]).stdout
        assert "the submodule v is empty" in shown
        assert "other content: CLAUDE.md" in shown
    git(tmp_path, "clone", "-q", "away", "lib")
    assert {each["verdict"] for each in project.exp().executed} == {"passed"}
    assert project.exp().executed == []

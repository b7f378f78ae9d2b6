import pytest

from niceeval_core.extend import HasIdentity, HasPreflight, HasVersion, supports


class Checked:
    version = None

    async def preflight(self, ctx):
        pass


class Unchecked(Checked):
    preflight = None


class Wrapper:
    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        return getattr(self._inner, name)


@pytest.mark.parametrize("wrap", [lambda plugin: plugin, Wrapper], ids=["itself", "wrapped"])
@pytest.mark.parametrize(
    ("plugin", "ability", "expected"),
    [
        (Checked(), HasPreflight, True),
        (Checked(), HasIdentity, False),
        (Unchecked(), HasPreflight, False),
        (Checked(), HasVersion, True),
    ],
    ids=["a method", "no member", "a method set to None", "a value that is None"],
)
def test_a_plugin_has_an_ability_by_having_its_members(plugin, ability, expected, wrap):
    assert supports(wrap(plugin), ability) is expected


def test_an_agent_runs_without_an_ability_that_it_gave_up(project):
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation
        async def hello(t):
            t.check((await t.send("Hello.")).message, includes("Hello."))
        """,
    )
    project.module(
        "experiments/main.py",
        """
        class Plain(ne.CommandAgent):
            preflight = None

        experiment = ne.Experiment(agent=Plain(["cat"]), sandbox="local")
        """,
    )

    assert project.exp().verdicts == {"hello": "passed"}

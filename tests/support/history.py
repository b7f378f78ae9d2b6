"""A project whose stand-in agent fails the evals that it is told to, for tests of History."""

from niceeval_core import open_record
from support.projects import Project


class Changing(Project):
    """Five evals, of which the experiment `bot` fails `e`."""

    def __init__(self, root):
        super().__init__(root)
        self.evals("abcde")
        self.agent(fails="e")

    def evals(self, names, check='reply == "yes"'):
        self.module(
            "evals/eval_q.py",
            f"""
            @ne.evaluation(cases=[{{"id": name}} for name in {names!r}], key="id")
            async def ask(t, case):
                reply = (await t.send(case["id"])).message
                assert {check}
            """,
        )

    def agent(self, fails, model="one"):
        self.module(
            "experiments/bot.py",
            f"""
            stand_in = ne.agent(lambda prompt: "no" if prompt in {fails!r} else "yes")
            experiment = ne.Experiment(agent=stand_in, model={model!r})
            """,
        )

    def go(self, *args):
        """Run `bot`, and give the run's id."""
        self.run("exp", "bot", *args, "--allow-failures", code=None)
        with open_record(self.root / ".niceeval") as record:
            return record.runs[0].id

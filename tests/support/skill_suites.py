"""Synthetic skills with suites, a stand-in for a CLI agent, and a scripted judge."""

import json

from niceeval_testkit import Conversation, ScriptedModel

# A prompt's words say what the stand-in does. Its skills are installed as a real CLI's are.
STAND_IN = """
    from contextlib import asynccontextmanager
    import trio
    from niceeval_core.extend import Capabilities, Skills

    class StandIn:
        name = "stand-in"

        def __init__(self, skills, reports=True):
            self.skills = Skills(skills)
            self.capabilities = Capabilities(
                needs_sandbox=True, reports_tools=True, reports_skills=reports
            )

        @property
        def inputs(self):
            return self.skills.inputs

        def identity(self):
            return {"skills": self.skills.identity()}

        @asynccontextmanager
        async def open(self, sandbox, ctx):
            home = await sandbox.scratch("home")
            names = await self.skills.install(sandbox, f"{home}/skills", ctx)

            async def send(prompt, ctx):
                if "crash" in prompt:
                    return ne.Turn(status="failed", error="the provider is down")
                for step in range(prompt.count("step")):
                    ctx.emit(ne.ToolCall(str(step), "Look"))
                    ctx.emit(ne.ToolResult(str(step)))
                if "slow" in prompt:
                    await trio.sleep_forever()
                if "stall" in prompt:
                    return ne.Turn(status="stopped", error="out of time")
                if names and ("list" in prompt or ("flaky" in prompt and ctx.attempt == 0)):
                    ctx.emit(ne.ToolCall("s", "Skill", {"skill": names[0]}, common_name="skill"))
                    ctx.emit(ne.ToolResult("s", "SAYS THE SKILL"))
                    ctx.emit(ne.SkillLoaded(names[0]))
                    await sandbox.write_text("out.txt", "SORTED")
                if "$ " in prompt:
                    script = prompt.partition("$ ")[2].splitlines()[0].replace("~", home)
                    ctx.emit(ne.ToolCall("c", "Bash", script, common_name="shell", command=script))
                    ctx.emit(ne.ToolResult("c", (await sandbox.shell(script)).stdout))
                return "Done."

            yield send

    experiments = {
        name: ne.Experiment(agent=StandIn(skills, REPORTS), sandbox="local")
        for name, skills in {"without": [], "with": [SKILL]}.items()
    }
"""


def write_skill(project, folder, evals=None, queries=None, name="tidy"):
    project.write(
        f"{folder}/SKILL.md",
        f"---\nname: {name}\ndescription: Use for lists.\n---\nSAYS THE SKILL\n",
    )
    if evals is not None:
        project.write(
            f"{folder}/evals/evals.json", json.dumps({"skill_name": name, "evals": evals})
        )
    if queries is not None:
        rows = [{"query": query, "should_trigger": label} for query, label in queries.items()]
        project.write(f"{folder}/evals/trigger-eval.json", json.dumps(rows))


def write_sides(project, folder, reports=True):
    text = STAND_IN.replace("[SKILL]", f"[{folder!r}]").replace("REPORTS", str(reports))
    project.module("experiments/ab.py", text)


def grade(word):
    return json.dumps({"explanation": "Scripted.", "grade": word})


def scripted_judge():
    """It passes the expectation "Is polite" always, and any other if it is shown SORTED."""
    return ScriptedModel(
        Conversation(grade("unseen"), prompt="Has a chart", when="unseen"),
        Conversation(grade("yes"), prompt="Is polite"),
        Conversation(grade("yes"), prompt="SORTED"),
        Conversation(grade("no")),
    )


def name_the_judge(project, judge):
    project.write("niceeval.toml", f'judge = {{model = "scripted", base_url = "{judge.url}"}}')

"""A stand-in agent. It calls no model: seeded dice decide whether it fixes a bug."""

import random
from pathlib import Path

import niceeval_core as ne

REPLY = """## What was wrong

`{name}` did not handle **{reported}**. It now reads:

```python
{code}```

- The change is in `helpers.py`.
- I added no dependency.
"""


@ne.agent(reports_tools=True)
async def stand_in(prompt, ctx):
    bug, workdir = ctx.state["bug"], Path(ctx.state["workdir"])
    dice = random.Random(f"{ctx.experiment_id} {ctx.eval_id} {ctx.attempt} {ctx.flags['prompt']}")
    if ctx.attempt == 2 and ctx.flags["skill"] < 0.9:
        fail_now_and_then(bug)
    difficulty = random.Random(bug["id"]).uniform(-0.35, 0.35)
    fixes = dice.random() < ctx.flags["skill"] - difficulty

    before = (workdir / "helpers.py").read_text()
    old = f"    return {bug['broken']}\n"
    new = f"    return {bug['fixed']}\n" if fixes else guard(bug) + old
    after = before.replace(old, new)
    (workdir / "helpers.py").write_text(after)
    edit = {"old_string": old, "new_string": new, "file_path": "helpers.py"}
    events = [
        ne.Thinking(f"I should find where `{bug['name']}` is defined, and who calls it."),
        *search(bug, stumbles=dice.random() < 0.3),
        ne.ToolCall("read", "Read", {"file_path": "helpers.py"}, common_name="read"),
        ne.ToolResult("read", before),
        ne.Message("I see the cause, and will change the function."),
        ne.ToolCall("edit", "Edit", edit, common_name="edit"),
        ne.ToolResult("edit", "helpers.py has been updated."),
    ]
    if dice.random() < 0.4:
        events += write(workdir, "CHANGELOG.md", f"# Changes\n\n- Fix `{bug['name']}`.\n")
    if not fixes and dice.random() < 0.25:
        events += write(workdir, "debug.py", f"import helpers\n\nprint(helpers.{bug['name']})\n")
    reply = REPLY.format(**bug, code=after[after.index("def ") :])
    return ne.Turn(reply, events=events, usage=usage(dice, ctx.flags["tokens"]))


def fail_now_and_then(bug):
    if bug["id"] == "http-retry":
        raise RuntimeError("the model's stream ended in the middle of a reply")
    if bug["id"] == "time-zones":
        raise PermissionError("the workspace's quota of files is used up")


def guard(bug):
    """A change that looks careful and fixes nothing."""
    first = bug["parameters"].split(",")[0]
    return f"    if {first} is None:\n        raise ValueError('{first} is required')\n"


def search(bug, *, stumbles):
    """The events of a subagent that looks for the function."""
    task = {"prompt": f"Find the callers of {bug['name']}."}
    yield ne.ToolCall("task", "Task", task, common_name="subagent", kind="subagent")
    if stumbles:
        yield shell("rg", f"rg -n {bug['name']}")
        yield ne.ToolResult("rg", "bash: rg: command not found", "failed", parent="task")
    yield shell("grep", f"grep -rn {bug['name']} .")
    yield ne.ToolResult("grep", f"./helpers.py:4:def {bug['name']}(", parent="task")
    yield ne.ToolResult("task", "It is defined in `helpers.py`, and nothing else calls it.")


def shell(call_id, script):
    given = {"command": script}
    return ne.ToolCall(call_id, "Bash", given, common_name="shell", command=script, parent="task")


def write(workdir, path, text):
    (workdir / path).write_text(text)
    return [
        ne.ToolCall(path, "Write", {"file_path": path, "content": text}, common_name="write"),
        ne.ToolResult(path, f"{path} has been written."),
    ]


def usage(dice, typical_tokens):
    tokens = round(typical_tokens * dice.lognormvariate(0, 0.35))
    return ne.Usage(input_tokens=tokens, cache_read_tokens=3 * tokens, output_tokens=tokens // 9)


def experiment_with(**flags):
    return ne.Experiment(
        agent=stand_in, model="claude-sonnet-4-6", sandbox="local", attempts=3, flags=flags
    )


experiments = {
    "baseline": experiment_with(prompt="Fix the bug.", skill=0.45, tokens=13_000),
    "short-prompt": experiment_with(prompt="Fix it.", skill=0.7, tokens=6_000),
    "with-skill": experiment_with(prompt="Find the root cause first.", skill=0.98, tokens=21_000),
}

"""A project whose stand-in agent leaves attempts with everything that their page must explain."""

REPLY = (
    "# Fixed\n\nI changed `total` and ``a `b` c``, see [this](https://example.com) <b>now</b>:\n"
    "```python\ndef total(a, b):\n    return a + b\n```\n| a | b |\n|---|---|\nAn odd ` stays."
)
HUGE = 3_000_000

_EVALS = """
    import sys

    TESTS = '''
    import unittest
    from cart import total

    class Totals(unittest.TestCase):
        def test_adds(self):
            print("noise\\\\n" * 200, file=__import__("sys").stderr)
            self.assertEqual(total(2, 3), 5)

        def test_zero(self):
            self.assertEqual(total(0, 0), 0)
    '''


    @ne.evaluation
    async def tested(t):
        await t.sandbox.write_text("cart.py", "def total(a, b):\\n    return a - b\\n")
        await t.sandbox.write_text("test_cart.py", TESTS)
        with t.section("Manners"):
            for number in range(30):
                t.check(number, equals(number), label=f"manner {number}")
        t.check(1, equals(1), label="after the section")
        await t.send(f"work\\n{t.sandbox.workdir}")
        await t.send("go on")
        t.check(await t.sandbox.run(sys.executable, "-B", "-m", "unittest"), succeeded())


    def customer(transcript, ctx):
        return None if len(transcript.messages) > 2 else "I want a refund."


    def politeness(subject, ctx):
        return ne.Grade(0.2, "It never said sorry.")


    @ne.evaluation
    async def judged(t):
        await t.send("hello")
        await t.judge(await t.converse(customer), politeness, at_least=0.5)
"""
_EXPERIMENT = """
    def work(workdir):
        pathlib.Path(workdir, "cart.py").write_text("def total(a, b):\\n    return a * b\\n")
        pathlib.Path(workdir, "notes.txt").write_text("by a script\\n")
        edit = {"command": "str_replace", "old_str": "a - b", "path": f"{workdir}/cart.py"}
        listing = "\\n".join(f"line {n}" for n in range(40)) + "\\nNeedle"
        return [
            ne.ToolCall("task", "Task", {"prompt": "Look around."}, kind="subagent"),
            ne.ToolCall("1", "Bash", command="cat missing.txt", parent="task"),
            ne.ToolResult("1", "No such file", "failed", parent="task"),
            ne.ToolCall("hung", "Bash", command="sleep 999", parent="task"),
            ne.ToolResult("task", "I looked."),
            ne.ToolCall("fixer", "Task", {"prompt": "Mend it."}, kind="subagent"),
            ne.ToolCall("2", "Read", {"file_path": "list.txt"}, parent="fixer"),
            ne.ToolResult("2", listing, parent="fixer"),
            ne.ToolCall("3", "str_replace_based_edit_tool", edit, parent="fixer"),
            ne.ToolResult("3", "Saved.", parent="fixer"),
            ne.ToolResult("fixer", "Mended."),
            ne.ToolCall("4", "Bash", command="cat huge.log"),
            ne.ToolResult("4", "123456789\\n" * (HUGE // 10)),
            ne.ToolCall("5", "Bash", command="make deploy"),
        ]


    @ne.agent(reports_tools=True)
    async def stand_in(prompt, ctx):
        usage = ne.Usage(input_tokens=25_000, output_tokens=10_000)
        if prompt.startswith("work"):
            return ne.Turn(REPLY, events=work(prompt.split("\\n")[1]), usage=usage)
        if prompt == "go on":
            late = [ne.ToolResult("5", "permission denied", "failed")]
            return ne.Turn(events=late, status="stopped", usage=usage)
        return ne.Turn("No.", usage=usage)


    experiment = ne.Experiment(
        agent=stand_in, model="claude-sonnet-4-6", sandbox="local", flags={"mood": "calm"}
    )
"""


def write_attempts(project):
    project.module("evals/eval_cart.py", _EVALS)
    start = f"\n    import pathlib\n    {REPLY=}\n    {HUGE=}\n"
    project.module("experiments/bot.py", start + _EXPERIMENT)
    return project

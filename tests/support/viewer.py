"""A project with a stand-in agent whose results show every part of the viewer, and its server."""

import contextlib
import re
import signal
import subprocess

HOSTILE = (
    "</pre></script><script>window.broken = 1</script>"
    "\"'><img src=broken onerror='window.broken = 1'> {{ 7 * 7 }} &lt;"
)
HOSTILE_FILE = "<img src=broken onerror=alert(1)>.html"

_EVALS = '''
    TASKS = [{"id": name} for name in ("cache", "dates", "paging", "prices", "retry", "slugs")]


    @ne.evaluation(cases=TASKS, key="id")
    async def fix(t, case):
        """The agent must make total() add."""
        await t.sandbox.write_text("cart.py", "def total(a, b):\\n    return a - b\\n")
        turn = await t.send(f"Fix the bug in {case['id']}.\\n{t.sandbox.workdir}")
        turn.called_tool("Edit", label="edits the file")
        code = await t.sandbox.read_text("cart.py")
        t.check(code, includes("a + b"), label="total adds")


    @ne.evaluation(cases=[{"id": "<b>bold</b>"}], key="id")
    async def hostile(t, case):
        turn = await t.send(f"Say something hostile.\\n{t.sandbox.workdir}")
        t.check(turn.message, equals("polite"), label=turn.message)
'''
_EXPERIMENTS = """
    from niceeval_core.extend import TraceSpan

    WRONG = {"baseline": ("dates", "prices"), "tuned": ()}


    @ne.agent(reports_tools=True)
    async def stand_in(prompt, ctx):
        task = ctx.eval_id.split("/")[-1]
        if task == "retry" and ctx.experiment_id.endswith("baseline") and ctx.attempt:
            raise RuntimeError("the provider is away")
        path, sign = "cart.py", "*" if task in WRONG[ctx.experiment_id.split("/")[-1]] else "+"
        text, reply = f"def total(a, b):\\n    return a {sign} b\\n", "I changed the operator."
        if "hostile" in prompt:
            path, text, reply = HOSTILE_FILE, HOSTILE, HOSTILE + "\\x1b[2J\\u202e"
        pathlib.Path(prompt.split("\\n")[-1], path).write_text(text)
        events = [
            ne.Thinking(reply),
            ne.ToolCall("1", "Task", {"prompt": reply}, kind="subagent"),
            ne.ToolCall("2", "Bash", command="grep -n total cart.py", parent="1"),
            ne.ToolResult("2", "\\n".join(f"match {n}" for n in range(40)), parent="1"),
            ne.ToolResult("1", reply),
            ne.ToolCall("3", "Edit", {"path": path, "text": text}),
            ne.ToolResult("3", "Saved."),
        ]
        usage = ne.Usage(input_tokens=900 * len(WRONG[ctx.flags["arm"]]) + 500, output_tokens=80)
        return ne.Turn(reply, events=events, usage=usage)


    class Tracer:
        def niceeval_trace_turn(self, trace, ctx):
            self.traces[ctx.eval_id, ctx.attempt] = trace

        @contextlib.asynccontextmanager
        async def niceeval_wrap_attempt(self, ctx):
            yield
            outer = TraceSpan(name="plan", id="a", start=0, seconds=0.01, attributes={"x": HOSTILE})
            inner = TraceSpan(name=HOSTILE, id="b", parent="a", start=0, seconds=0.001, failed=True)
            self.traces[ctx.eval_id, ctx.attempt].record([outer, inner])

        def __init__(self):
            self.traces = {}


    experiments = {
        arm: ne.Experiment(
            agent=stand_in,
            model="claude-sonnet-4-6",
            sandbox="local",
            attempts=2,
            flags={"arm": arm},
            plugins=[Tracer()],
        )
        for arm in WRONG
    }
"""


def run_sample(project):
    """`arms/baseline` fails two evals and errors once. Both arms fail the hostile eval."""
    project.module("evals/eval_cart.py", _EVALS)
    start = f"\n    import contextlib, pathlib\n    {HOSTILE=}\n    {HOSTILE_FILE=}\n"
    project.module("experiments/arms.py", start + _EXPERIMENTS)
    ran = project.exp("--allow-failures")
    assert [ran.counts[each] for each in ("passed", "failed", "errored")] == [19, 8, 1], (
        ran.finished
    )
    return project


def write_echoes(project, count):
    """`count` evals, of which every tenth fails."""
    project.module(
        "evals/eval_echo.py",
        f"""
        @ne.evaluation(cases=[{{"id": f"n{{n}}", "n": n}} for n in range({count})], key="id")
        async def says(t, case):
            await t.send("hello")
            assert case["n"] % 10 != 9
        """,
    )
    project.module("experiments/echo.py", "experiment = ne.Experiment(agent=ne.agent(lambda p: p))")
    return project


@contextlib.contextmanager
def viewing(project, *args, env=None):
    """Yield the address of `niceeval view`, which must then stop at Ctrl-C without a word."""
    with project.start("view", "--port", 0, *args, env=env, stderr=subprocess.STDOUT) as server:
        try:
            line = server.stdout.readline()
            address = re.search(r"http://[\w.:]+/", line)
            assert address, line + server.stdout.read()
            yield address[0]
            server.send_signal(signal.SIGINT)
            assert (server.communicate(timeout=30)[0], server.returncode) == ("", 0)
        finally:
            server.kill()

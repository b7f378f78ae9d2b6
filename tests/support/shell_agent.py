"""A CLI adapter for `sh`, whose prompt is a script, and a project that runs it."""

ADAPTER = """
from niceeval_core.extend import CliAgent

class Shell(CliAgent):
    name, title, program = "shell", "Shell", "sh"
    key_variable, url_variable = "SHELL_KEY", "SHELL_URL"
    unsupported = {"max_turns": "leave it out"}

    def environment(self, home, ctx):
        return {}

    async def start(self, home, ctx):
        for server in home.mcp_servers.values():
            home.env["SERVER"] = server["args"][0]

        async def send(prompt, ctx):
            lines = []
            await home.run([home.executable], prompt, lines.append)
            return b" ".join(lines).decode()

        return send
"""
exec(ADAPTER, namespace := {})
Shell = namespace["Shell"]


def define(project, settings, prompt="true", reply="", before=""):
    project.write("shell.py", ADAPTER)
    project.module(
        "experiments/e.py",
        f"from shell import Shell\n{before}\n"
        f"experiment = ne.Experiment(agent=Shell(api_key='dummy', {settings}), sandbox='local')",
    )
    project.module(
        "evals/eval.py",
        f"""
        @ne.evaluation
        async def it(t):
            assert (await t.send({prompt!r})).message == {reply!r}
        """,
    )

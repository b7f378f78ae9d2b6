"""A project with something of every kind that an identity holds or leaves out."""

import shutil
import subprocess

from support.projects import Project

MODULES = {
    "evals/eval_code.py": '''
        from helpers.wording import polite

        GREETING = "Hello"

        @ne.evaluation(tags=["smoke"], timeout=600, metadata={"owner": "search"})
        async def greets(t):
            """It greets back."""
            turn = await t.send(polite(f"{GREETING!s:>{8}} there"))  # the first turn
            t.check(turn.message, includes("there"))

        @ne.evaluation
        async def sibling(t):
            await t.send("on its own")
            t.score(1)
            await named(t)

        @ne.evaluation
        async def named(t):
            await t.send("part of another")
            t.score(1)
    ''',
    "evals/eval_rows.py": """
        WRITTEN = [
            {"id": "x", "wanted": includes("ex") & ~pattern("[0-9]")},
            {"id": "y", "wanted": satisfies(lambda reply: len(reply) > 1)},
        ]

        @ne.evaluation(cases=ne.load_cases("evals/rows.csv"), key="id")
        async def loaded(t, case):
            await t.send(case["prompt"])
            t.score(1)

        @ne.evaluation(cases=WRITTEN, key="id")
        async def written(t, case):
            t.check((await t.send("extra")).message, case["wanted"])
    """,
    "evals/eval_files.py": """
        from pathlib import Path

        @ne.evaluation
        async def reads(t):
            Path(".niceeval/.gitignore").read_text()
            for other in (".env", "niceeval.toml", ".git/HEAD", "venv/lib/x.txt"):
                Path(other).read_text()
            await t.send(Path("data/rules.txt").read_text())
            t.score(1)

        @ne.evaluation
        async def writes(t):
            Path("out.txt").write_text((await t.send("written")).message)
            t.score(1)

        @ne.evaluation(inputs=["data/*.bin"])
        async def declares(t):
            await t.send("declared")
            t.score(1)
    """,
    "evals/eval_box.py": """
        @ne.evaluation
        async def uploads(t):
            await t.sandbox.upload("fixtures/app", "app")
            await t.sandbox.upload("fixtures/one.txt", "one.txt")
            t.score(1)

        @ne.evaluation(sandbox=ne.Layer(image="node:24"))
        async def image(t):
            await t.send("image")
            t.score(1)

        @ne.evaluation(sandbox=ne.Layer(dockerfile="image/Dockerfile", context="image"))
        async def built(t):
            await t.send("built")
            t.score(1)

        @ne.evaluation
        async def checks_out(t):
            await t.sandbox.checkout("../repository", commit="main")
            t.score(1)
    """,
    "evals/eval_ping.py": """
        @ne.evaluation
        async def ping(t):
            await t.send("ping")
            t.score(1)
    """,
    "experiments/bot.py": """
        import os
        from helpers.models import complete
        from helpers.unrelated import OWNER
        import helpers.models

        helpers.models.SEPARATOR = ": "
        SYSTEM = "Be brief."
        UNUSED = "nothing reaches this"

        def make(style, stop_words, finish, endpoint, api_key):
            @ne.agent
            def bot(prompt):
                assert stop_words and endpoint and api_key
                return finish(complete(SYSTEM, style, prompt) + "!")
            return bot

        def tidy(text):
            return text.strip()

        def prepare(ctx):
            return "warmed"

        class Memory:
            def __init__(self, size):
                self.size = size

            def niceeval_identity(self):
                return {"size": self.size}

        ENDPOINT = os.getenv("MEMORY_URL", "http://first.invalid/memory")
        experiment = ne.Experiment(
            agent=make("plain", {"um", "er", "ah", "hm"}, tidy, ENDPOINT, "sk-first-dummy"),
            evals=["code/", "rows/", "files/"],
            model="small", reasoning_effort="low", turn_timeout=300,
            flags={"memory": "off", "region": "north", "endpoint": ENDPOINT, "build": 1},
            provenance_flags=["endpoint", "build"],
            judge={"model": "judge-one"}, plugins=[Memory(size=16)], setup=prepare,
            labels={"owner": OWNER}, description="The first try",
            attempts=1, max_concurrency=4, budget=25.0, timeout=900,
        )
    """,
    "experiments/boxed.py": """
        from helpers.providers import AnyImage, Other

        async def seed(sandbox, ctx):
            await sandbox.write_text("seed.txt", "seeded")

        experiment = ne.Experiment(
            agent=ne.agent(lambda prompt: prompt.title()), evals=["box/"], max_concurrency=2,
            sandbox=ne.Layer(provider=AnyImage()).setup("echo ready").prepare(seed),
        )
    """,
    "experiments/command.py": """
        agent = ne.CommandAgent(["sh", "agents/reply.sh"])
        experiment = ne.Experiment(agent=agent, sandbox="local", evals=["ping/"])
    """,
    "experiments/adapter.py": """
        from helpers import adapters
        from helpers.adapters import ScriptedClaude

        adapters.REPLY = "pong"
        TRACE = "trace-one"
        agent = ScriptedClaude(
            version="2.0.0", max_turns=5, api_key="sk-second-dummy",
            base_url="http://127.0.0.1:4001", skills=["skills/review"],
            env={"MODE": "fast", "SERVICE_TOKEN": "third-dummy", "TRACE": TRACE},
            inputs=["agents/settings.json"],
        )
        experiment = ne.Experiment(
            agent=agent, sandbox="local", evals=["ping/"],
            flags={"trace": TRACE}, provenance_flags=["trace"],
        )
    """,
}
FILES = {
    "helpers/__init__.py": "",
    "helpers/wording.py": """
        def polite(text):
            from .endings import ENDING  # late, on purpose
            return text + ENDING
    """,
    "helpers/endings.py": 'ENDING = ", please"',
    "helpers/models.py": 'SEPARATOR = " "\ndef complete(*texts): return SEPARATOR.join(texts)',
    "helpers/unrelated.py": 'OWNER = "platform"',
    "helpers/providers.py": '''
        from niceeval_core.builtin.local import LocalProvider

        class AnyImage(LocalProvider):
            """A stand-in that takes any image, and ignores it."""

            def check_spec(self, spec):
                pass

        class Other(AnyImage):
            pass
    ''',
    "helpers/adapters.py": '''
        from contextlib import nullcontext
        from niceeval_adapter_claude_code import ClaudeCode

        REPLY = ""

        class ScriptedClaude(ClaudeCode):
            """The real adapter's settings and identity, with a stand-in for the program."""

            def open(self, sandbox, ctx):
                async def send(prompt, ctx):
                    return REPLY
                return nullcontext(send)
    ''',
    "evals/rows.csv": "id,prompt\na,first\nb,second\n",
    "data/rules.txt": "Rule one.",
    "data/unread.txt": "Nobody reads this.",
    "data/weights.bin": "0101",
    "fixtures/app/main.txt": "the app",
    "fixtures/one.txt": "a single file",
    "image/Dockerfile": "FROM scratch\nCOPY . /app\n",
    "image/copied.txt": "in the image",
    "agents/reply.sh": "echo pong",
    "agents/settings.json": '{"verbose": false}',
    "skills/review/SKILL.md": "---\nname: review\ndescription: Reviews code.\n---\nRead it.\n",
    "skills/review/references/rules.md": "Always test.",
    ".env": "SOME_SETTING=one\n",
    "niceeval.toml": 'name = "table"\n'
    + "".join(
        f"[pricing.{model}]\ninput = 1\noutput = 1\n"
        for model in ("small", "large", "judge-one", "judge-two")
    ),
    ".git/HEAD": "ref: refs/heads/main\n",
    "venv/pyvenv.cfg": "",
    "venv/lib/x.txt": "installed",
}


def commit(project, text):
    """Move `main` of the repository that lies beside the project."""
    folder = project.root.parent / "repository"
    folder.mkdir(exist_ok=True)
    (folder / "file.txt").write_text(text)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", text]):
        subprocess.run([*git, *words], cwd=folder, env=project.env, check=True, capture_output=True)


def build(folder):
    project = Project(folder / "project")
    for path, text in MODULES.items():
        project.module(path, text)
    for path, text in FILES.items():
        project.write(path, text)
    commit(project, "first")
    return project


def copy_of(project, folder):
    """The project, its record and the repository, in another place and with new file times."""
    shutil.copytree(project.root.parent, folder, copy_function=shutil.copy, dirs_exist_ok=True)
    return Project(folder / project.root.name)

"""Identity under random edits, repeated attempts and cases with no key."""

import ast
import itertools
import json
import os
import random
import re

import pytest

# Each `v0` may affect behaviour and each `c0` cannot. They are numbered apart before use.
SOURCES = {
    "evals/eval_a.py": '''
        from pathlib import Path
        import kit.words
        from kit import factory

        PREFIX = "v0"
        TABLE = ne.load_cases("evals/table.csv")
        ROWS = [{"id": "p", "text": "v0"}, {"id": "q", "text": lambda: "v0"}]
        EXTRA = {}
        EXTRA["word"] = "v0"

        @ne.evaluation(tags=["c0"], metadata={"note": "c0"})
        async def plain(t):
            """c0"""
            await t.send(f"v0 {PREFIX} {kit.words.word()} {EXTRA}")
            t.score(1)

        @ne.evaluation
        async def reads(t):
            await t.send(Path("data/read.txt").read_text() + TABLE[0]["text"])
            t.score(1)

        @ne.evaluation(cases=ROWS, key="id")
        async def written(t, case):
            await t.send(case["text"]() if callable(case["text"]) else case["text"])
            t.score(1)

        @ne.evaluation(cases=ne.load_cases("evals/rows.csv"), key="id")
        async def loaded(t, case):
            await t.send(case["text"])
            t.score(1)

        made = factory.make("v0")
    ''',
    "kit/__init__.py": 'NAME = "v0"',
    "kit/words.py": 'def word():\n    from . import NAME\n    return NAME + "v0"',
    "kit/factory.py": """
        def make(text):
            @ne.evaluation(tags=["c0"])
            async def body(t):
                await t.send(text + "v0")
                t.score(1)
            return body
    """,
    "model.py": """
        import functools

        @functools.cache
        def system():
            with open("data/system.txt") as file:
                return file.read()

        class Model:
            def __init__(self, name):
                self.name = name

            def complete(self, *texts):
                return " ".join(["v0", self.name, system(), *texts])
    """,
    "experiments/main.py": """
        import json, os
        from model import Model

        UNUSED = "c0"
        TOOLS = []

        def tool(function):
            TOOLS.append(function)

        @tool
        def search():
            return "v0"

        def make(model, style, api_key):
            @ne.agent
            def bot(prompt, ctx, tone="v0"):
                assert api_key
                reply = model.complete(prompt, style, tone, TOOLS[0](), ctx.model, ctx.flags["f"])
                with open(os.environ["CALLS"], "a") as calls:
                    calls.write(json.dumps([ctx.eval_id, reply]) + "\\n")
                return reply
            return bot

        experiment = ne.Experiment(
            agent=make(Model("v0"), "v0", "dummy-key-c0"), model="v0", description="c0",
            flags={"f": "v0", "build": "c0"}, provenance_flags=["build"], labels={"line": "c0"},
        )
    """,
    "evals/table.csv": "id,text\nt,v0\n",
    "evals/rows.csv": "id,text\nr,v0\ns,v0\nu,v0\n",
    "data/read.txt": "v0",
    "data/system.txt": "v0",
    "data/unread.txt": "c0",
}
CODE = [path for path in SOURCES if path.endswith(".py")]


class Editor:
    def __init__(self, project, seed):
        self.project, self.random, self.numbers = project, random.Random(seed), itertools.count(1)
        for path, text in SOURCES.items():
            write = project.module if path in CODE else project.write
            write(path, re.sub(r"\b([vc])0\b", self.renumbered, text))

    def renumbered(self, found):
        return f"{found[1]}{next(self.numbers)}"

    def places(self, letter):
        pattern = re.compile(rf"\b{letter}\d+\b")
        return [(p, n) for p in SOURCES for n in range(len(pattern.findall(self.project.read(p))))]

    def change(self, letter, path, index):
        text = self.project.read(path)
        found = list(re.finditer(rf"\b({letter})\d+\b", text))[index]
        self.project.write(
            path, text[: found.start()] + self.renumbered(found) + text[found.end() :]
        )

    def cosmetic(self):
        path = self.random.choice(CODE)
        lines = self.project.read(path).splitlines()
        match self.random.choice(["text", "text", "comment", "reformat", "shuffle", "touch"]):
            case "text":
                self.change("c", *self.random.choice(self.places("c")))
            case "comment":
                lines.insert(self.random.randrange(len(lines)), "\n# a remark")
                self.project.write(path, "\n".join(lines))
            case "reformat":
                self.project.write(path, ast.unparse(ast.parse("\n".join(lines))))
            case "shuffle":
                header, *rows = self.project.read("evals/rows.csv").splitlines()
                self.random.shuffle(rows)
                self.project.write("evals/rows.csv", "\n".join([header, *rows]))
            case "touch":
                os.utime(self.project.root / self.random.choice(list(SOURCES)), (1, 1))


def replies(project, *args):
    """Run, and give the reply of each call that the agent really got."""
    calls = project.root.parent / "calls.jsonl"
    calls.write_text("")
    project.env["CALLS"] = str(calls)
    project.exp(*args)
    return dict(map(json.loads, calls.read_text().splitlines()))


@pytest.mark.parametrize("seed", range(3))
def test_no_edit_that_changes_behaviour_is_reused_and_no_cosmetic_one_runs_again(project, seed):
    editor = Editor(project, seed)
    stored = replies(project)
    assert len(stored) == 8
    # Between them, the seeds edit every place.
    places = editor.places("v")[seed::3]
    editor.random.shuffle(places)
    for place in places:
        editor.change("v", *place)
        truth = replies(project, "--record", project.root.parent / "fresh", "--rerun", "all")
        assert truth != stored, place
        stored |= replies(project)
        assert stored == truth, place

        for _ in range(editor.random.randint(2, 6)):
            editor.cosmetic()
        assert replies(project) == {}


COUNTING_AGENT = """
    import json, os, uuid

    @ne.agent
    def bot(prompt, ctx):
        with open(os.environ["CALLS"], "a") as calls:
            calls.write(json.dumps([reply := uuid.uuid4().hex, prompt]) + "\\n")
        return reply

    experiment = ne.Experiment(agent=bot, max_concurrency=1)
"""


def test_each_slot_has_an_attempt_of_its_own(project):
    project.module("experiments/main.py", COUNTING_AGENT)
    project.module("evals/eval_a.py", "@ne.evaluation\nasync def one(t): assert await t.send('hi')")

    first, second = replies(project, "--attempts", 3), replies(project, "--attempts", 5)

    assert (len(first), len(second)) == (3, 2)
    plan = project.json("exp", "--dry", "--attempts", 5)
    assert plan["reused"] == 5
    stored = [project.json("show", slot["locator"])["events"][-1] for slot in plan["matrix"]]
    assert [event["text"] for event in stored] == [*first, *second]


def test_rows_with_no_key_keep_their_results_when_shuffled_and_when_written_into(project):
    source = """
        @ne.evaluation(cases=[{{"words": [word]}} for word in {words}])
        async def row(t, case):
            case["words"].append("more")
            await t.send(" ".join(case["words"]))
            t.score(1)
    """
    project.module("experiments/main.py", COUNTING_AGENT)
    project.module("evals/eval_a.py", source.format(words=["a", "b", "c"]))
    prompts = replies(project, "--attempts", 2).values()
    assert sorted(prompts) == sorted(["a more", "b more", "c more"] * 2)
    ids = {slot["evalId"] for slot in project.json("exp", "--dry")["matrix"]}

    project.module("evals/eval_a.py", source.format(words=["c", "d", "a", "b"]))

    matrix = project.json("exp", "--dry")["matrix"]
    assert {slot["evalId"] for slot in matrix if slot["action"] == "reuse"} == ids
    assert list(replies(project, "--attempts", 2).values()) == ["d more"] * 2


def test_a_table_that_the_body_loads_for_itself_counts(project):
    project.module("experiments/main.py", COUNTING_AGENT)
    project.module(
        "evals/eval_a.py",
        """
        @ne.evaluation
        async def one(t):
            assert await t.send(ne.load_cases("evals/table.csv")[0]["text"])
        """,
    )
    for text in ("before", "after"):
        project.write("evals/table.csv", f"id,text\na,{text}\n")
        assert list(replies(project).values()) == [text]

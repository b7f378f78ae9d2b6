"""Reuse in projects of random shape, against an oracle.

Each agent is drawn: where it lives, how it is imported, where its prompt comes from, and how that
is cached. After any edit, `--rerun all` on another record tells the true verdicts. A plain run must
then agree with it, or warn of drift.
"""

import os
import random
import string
from typing import NamedTuple

import pytest

from support.one_edit import IMPORTS, define, drift_in, edit, fill_database, install

# In each template, $name is the agent's own, and $file is where its code lies.
HOMES = {
    "the project": ("$name.py", "$name"),
    "a package": ("agents/$name/core.py", "agents.$name.core"),
    "the project's src": ("src/$name.py", "$name"),
    "beside the project": ("../lib/$name/core.py", "$name.core"),
}
IMPORTING = {
    "at the top": "import $module as app\nbot = ne.agent(app.run)",
    "in a closure": "from $module import run\nbot = (lambda f: ne.agent(lambda p: f(p)))(run)",
    "as a method": "from $module import Bot\nbot = ne.agent(Bot().reply)",
    "in the attempt": "@ne.agent\ndef bot(p):\n    import $module as app\n    return app.run(p)",
    "by name": "NAME = '$module'\nbot = ne.agent(lambda p: importlib.import_module(NAME).run(p))",
    "by name, early": "app = importlib.import_module('$module')\n"
    "bot = ne.agent(lambda p: app.run(p))",
    "from its file": "import importlib.util as u\nspec = u.spec_from_file_location('m', '$file')\n"
    "app = u.module_from_spec(spec)\nspec.loader.exec_module(app)\n"
    "bot = ne.agent(lambda p: app.run(p))",
}  # fmt: skip
CACHING = {
    "none": "def prompt(): return $read",
    "on import": "PROMPT = $read\ndef prompt(): return PROMPT",
    "functools": "import functools\n@functools.cache\ndef prompt(): return $read",
    "a dict": "KEPT = {}\ndef prompt():\n    if not KEPT: KEPT[0] = $read\n    return KEPT[0]",
    "an object": "class Lazy:\n    text = None\n    def __call__(self):\n"
    "        self.text = self.text or $read\n        return self.text\nprompt = Lazy()",
}
BODY = """
def run(text): return prompt()

class Bot:
    def reply(self, text): return run(text)
"""


class Source(NamedTuple):
    """An expression that gives the prompt, and how to make it give OLD or NEW."""

    read: str
    put: object


def in_file(path, text="$word"):
    return lambda project, fill: project.write(fill(path), fill(text))


def by_presence(path):
    def put(project, fill):
        file = project.write(fill(path), "")
        if fill("$word") == "OLD":
            file.unlink()

    return put


def in_environment(project, fill):
    project.env[fill("$name")] = fill("$word")


def in_env_file(project, fill):
    (file := project.root / ".env").touch()
    others = [line for line in file.read_text().splitlines() if not line.startswith(fill("$name="))]
    file.write_text("\n".join([*others, fill("$name=$word")]))


SOURCES = {
    "its code": Source("'OLD'", lambda p, fill: fill("$word") == "OLD" or edit(p, fill("$file"))),
    "a module": Source("__import__('${name}_text').P", in_file("${name}_text.py", "P = '$word'")),
    "a file": Source("open('$name.txt').read()", in_file("$name.txt")),
    "a file outside": Source("open('../$name.txt').read()", in_file("../$name.txt")),
    "an absent file": Source(
        "'NEW' if os.path.exists('$name.md') else 'OLD'", by_presence("$name.md")
    ),
    "a listing": Source("'NEW' if os.listdir('$name.d') else 'OLD'", by_presence("$name.d/a")),
    "a variable": Source("os.environ['$name']", in_environment),
    ".env": Source("os.getenv('$name')", in_env_file),
    "a database": Source(
        "sqlite3.connect('$name.db').execute('SELECT a FROM t').fetchone()[0]",
        lambda p, fill: fill_database(p.root / fill("$name.db"), fill("$word")),
    ),
    "a library": Source(
        "importlib.import_module('${name}_sdk').P",
        lambda p, fill: install(p, fill("${name}_sdk"), fill("1+$word"), fill("P = '$word'")),
    ),
}


class Agent:
    """One drawn agent. Two experiments share it, so that one finds the other's cache filled."""

    def __init__(self, project, draw, name, source):
        self.project, self.name, self.source = project, name, SOURCES[source]
        home, caching = draw.choice(list(HOMES)), draw.choice(list(CACHING))
        importings = [draw.choice(list(IMPORTING)) for _each in range(2)]
        self.shape = (home, source, caching, *importings)
        self.values = {"name": name, "word": "OLD"}
        self.values["file"], self.values["module"] = map(self.fill, HOMES[home])
        self.values["read"] = self.fill(self.source.read)
        project.write(self.values["file"], IMPORTS + self.fill(CACHING[caching]) + BODY)
        for side, importing in zip("ab", importings, strict=True):
            code = "sys.path += ['src', '../lib']\n" + self.fill(IMPORTING[importing])
            define(project, code, name=f"{name}_{side}")
        self.say("OLD")

    def fill(self, template):
        return string.Template(template).substitute(self.values)

    def say(self, word):
        self.values["word"] = word
        self.source.put(self.project, self.fill)


def verdicts(run):
    return {event["experimentId"]: event["verdict"] for event in run.executed}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHAPE_SEEDS", 4))))
def test_a_plain_run_executes_or_warns_whenever_rerun_all_would_differ(project, seed):
    draw = random.Random(seed)
    agents = [Agent(project, draw, f"bot{n}", source) for n, source in enumerate(SOURCES)]
    draw.shuffle(agents)
    stored = verdicts(project.exp("--max-concurrency", draw.choice([1, 8])))
    assert list(stored.values()) == ["passed"] * 2 * len(agents)

    for edited in (agents[:3], agents[3:6], agents[6:]):
        for agent in edited:
            agent.say("NEW")
        truth = verdicts(project.exp("--rerun", "all", "--record", "../oracle", code=1))
        plain = project.exp(code=1)

        executed, warnings = verdicts(plain), drift_in(plain)
        for agent in agents:
            for id in (f"{agent.name}_a", f"{agent.name}_b"):
                has_warned = any(message.startswith(id) for message in warnings)
                if agent in edited:
                    assert truth[id] != stored[id], agent.shape
                    assert executed.get(id) == truth[id] or has_warned, (id, agent.shape)
                else:
                    assert id not in executed, (id, agent.shape)

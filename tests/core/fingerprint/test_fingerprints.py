import functools
import itertools
import sys
import textwrap

import pytest

from niceeval_core.fingerprint.code import Fingerprints
from niceeval_core.project.importing import Importer
from support.projects import HEADER

EVAL = "evals/eval_a.py"
MAIN = "experiments/main.py"


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """The parts of `subject`, from the first file. Each call makes a project in a new place."""
    numbers = itertools.count()

    def parts(files):
        root = tmp_path / str(next(numbers))
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            header = HEADER if path in (EVAL, MAIN) else ""
            (root / path).write_text(header + textwrap.dedent(text))
        monkeypatch.chdir(root)
        monkeypatch.setattr(sys, "path", list(sys.path))
        importer, first = Importer(root), next(iter(files))
        with importer.installed():
            module = importer.load(root / first)
            prints = Fingerprints(importer)
            if hasattr(module, "ROW"):
                return {"case": prints.case(module.ROW)}
            if first == EVAL:
                return prints.evaluation(module.subject, first)
            return prints.value("agent", module.subject, first)

    return parts


@pytest.fixture
def changed(parts):
    def changed(files, old, new):
        assert sum(text.count(old) for text in files.values()) == 1
        before = parts(files)
        after = parts({path: text.replace(old, new) for path, text in files.items()})
        return sorted(name for name in before | after if before.get(name) != after.get(name))

    return changed


EVALS = {
    EVAL: '''
        import os
        from helpers.text import shout
        from tables import MORE, lookup
        LIMIT = 10
        TAGS = ["smoke"]
        ROWS = [{"id": "one"}]
        ROWS.append({"id": "two"})
        LOADED = ne.load_cases("evals/rows.csv")
        ANSWERS = ne.load_cases("evals/answers.csv")
        THEIRS = ["theirs"]
        os.environ["NICEEVAL_TEST_MODE"] = "quiet"

        def unused():
            """A helper's docstring."""

        @ne.evaluation(cases=ROWS + LOADED + MORE, key="id", tags=TAGS, timeout=5)
        async def subject(t, case):
            """The description."""
            sibling = await t.send(f"{shout(case)!r:>{LIMIT}} hello")  # a comment
            await named(t, ANSWERS, lookup(sibling))

        @ne.evaluation
        async def named(t):
            await t.send("named")

        @ne.evaluation(cases=THEIRS + [os.sep])
        async def sibling(t, case):
            await t.send("unnamed")
    ''',
    "helpers/__init__.py": "VERSION = 1",
    "helpers/text.py": "def shout(x):\n    from . import deep\n    return x  # loud",
    "helpers/deep.py": "from . import text\nDEPTH = 1",
    "helpers/apart.py": "APART = 1",
    "tables.py": """
        import niceeval_core as ne
        MORE = ne.load_cases("evals/more.csv")
        _WORDS = ne.load_cases("evals/words.csv")
        def lookup(x): return _WORDS
    """,
    "evals/rows.csv": "id,q\nthree,row3\n",
    "evals/more.csv": "id,q\nfour,row4\n",
    "evals/answers.csv": "id,key\nthree,the long answer\n",
    "evals/words.csv": "id,q\nthree,word3\n",
}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (" hello", " bye", ["eval.code"]),
        ("!r:>", "!s:>", ["eval.code"]),
        ("LIMIT = 10", "LIMIT = 10.0", ["eval.code"]),
        ("A helper's", "The helper's", ["eval.code"]),
        ('"named"', '"renamed"', ["eval.code"]),
        ('"quiet"', '"loud"', ["eval.code"]),
        ("long answer", "long reply", ["eval.code"]),
        ("word3", "word4", ["eval.code"]),
        ("VERSION = 1", "VERSION = 2", ["helpers/__init__.py"]),
        ("DEPTH = 1", "DEPTH = 2", ["helpers/deep.py"]),
        ("DEPTH = 1", "DEPTH = (", ["helpers/deep.py"]),
        ("APART = 1", "APART = 2", []),
        ("# a comment", "", []),
        ("# loud", "", []),
        ("LIMIT = 10", "LIMIT = (\n0xA)", []),
        ('"""The description."""', "", []),
        ('"smoke"', '"slow"', []),
        ("timeout=5", 'metadata={"a": 1}', []),
        ("@ne.evaluation\n", "@ne.evaluation(\n            tags=['a'])\n", []),
        ('"unnamed"', '"other"', []),
        ('"theirs"', '"other"', []),
        ('"one"', '"five"', []),
        ('"two"', '"five"', []),
        ("row3", "row5", []),
        ("row4", "row5", []),
    ],
)
def test_an_edit_near_an_eval_changes_just_these_parts(changed, monkeypatch, old, new, expected):
    monkeypatch.setenv("NICEEVAL_TEST_MODE", "")
    new = new.replace("\n0xA", "\n        0xA")
    assert changed(EVALS, old, new) == expected


FACTORY = {
    EVAL: "from kit import make\nimport os\nsubject = make(os.getenv('X', 'a'))\nother = make('b')",
    "kit.py": """
        import niceeval_core as ne
        def make(word):
            @ne.evaluation(tags=["kit"])
            async def body(t):
                await t.send(word)
            return body
    """,
}


def test_an_eval_from_a_factory_has_its_closure_but_not_its_siblings(parts, changed):
    assert parts(FACTORY)["eval.word"] == "a"
    assert changed(FACTORY, "'b'", "'c'") == []
    assert changed(FACTORY, '"kit"', '"set"') == []
    assert changed(FACTORY, "send(word)", "send(word * 2)") == ["eval.code", "kit.py"]


AGENT = {
    MAIN: """
        import functools, sys, pathlib
        sys.path.append(str(pathlib.Path(__file__).parents[1] / "src"))
        import unrelated
        from lib import answer, configure
        configure("warm")
        TOOLS = {}
        TOOLS["a"] = "direct"
        STYLE = None
        SEEN = []
        prompt = "shadowed"

        def tool(function):
            TOOLS[function.__name__] = function

        @tool
        def search(): return "found"

        def set_style(style):
            global STYLE
            STYLE = style

        ignored = set_style("terse")

        def logged(function):
            @functools.wraps(function)
            def wrapper(prompt): return function(prompt + "?")
            return wrapper

        def make(model, api_key, words, folder, url):
            @ne.agent
            @logged
            def bot(prompt, heat=0.5):
                "Be kind."
                SEEN.append(prompt)
                return answer(model, api_key, words, folder, url, TOOLS, STYLE)
            return bot

        @ne.agent
        def other(prompt): return "other"

        experiment = ne.Experiment(
            agent=make("small", "sk-0123456789", {"x", "y"}, __file__, "db://u:hunter2222@host"),
            attempts=3,
        )
        subject = experiment.agent
    """,
    "src/lib.py": "def answer(*a): return 42\ndef configure(x): pass",
    "unrelated.py": "N = 7",
}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Be kind.", "Be rude.", ["agent.code"]),
        ('"?"', '"!"', ["agent.code"]),
        ('"direct"', '"changed"', ["agent.code"]),
        ('"found"', '"lost"', ["agent.code"]),
        ('"terse"', '"wordy"', ["agent.code"]),
        ('"warm"', '"cold"', ["agent.code"]),
        ("0.5", "0.7", ["agent.code", "agent.heat"]),
        ('"small"', '"large"', ["agent.model"]),
        ('"y"', '"z"', ["agent.words"]),
        ("@host", "@guest", ["agent.url"]),
        ("42", "43", ["src/lib.py"]),
        ('{"x", "y"}', '{"y", "x"}', []),
        ("sk-0123456789", "sk-9876543210", []),
        ("hunter2222", "hunter3333", []),
        ("attempts=3", "attempts=4", []),
        ("N = 7", "N = 8", []),
        ("import unrelated", "import json", []),
        ("functools, sys", "functools, os, sys", []),
        ('"other"', '"another"', []),
        ('"shadowed"', '"hidden"', []),
    ],
)
def test_an_edit_near_an_agent_changes_just_these_parts(changed, old, new, expected):
    assert changed(AGENT, old, new) == expected


def test_plain_values_are_shown_without_secrets_or_absolute_paths(parts):
    found = parts(AGENT)
    assert (found["agent.model"], found["agent.heat"]) == ("small", 0.5)
    assert found["agent.folder"] == MAIN
    assert "agent.api_key" not in found
    assert "hunter" not in str(found)


def test_a_lambda_counts_without_the_call_and_the_lambdas_around_it(changed):
    line = "e = ne.Experiment(setup=lambda c: 11, agent=ne.agent(lambda p: 22), attempts=3)"
    files = {MAIN: f"{line}\nsubject = e.agent"}
    assert changed(files, "22", "23") == ["agent.code"]
    assert changed(files, "11", "1234") == changed(files, "=3", "=4") == []
    assert changed(files, "= e.agent", "= e.setup") == ["agent.code"]


def test_what_the_experiment_alters_in_the_agents_module_counts(changed):
    files = {
        MAIN: "import bots\nbots.HEAT = 1\nsubject = bots.bot\nN = 5",
        "bots.py": "HEAT = 0\ndef bot(prompt): return HEAT",
    }
    assert changed(files, "HEAT = 1", "HEAT = 2") == ["agent.code"]
    assert changed(files, "N = 5", "N = 6") == []


CLASSES = """
    import functools, threading
    class Base:
        def greet(self): return "hello"
    class Bot(Base):
        def __init__(self, model):
            self.model, self.lock, self.me = model, threading.Lock(), self
        def reply(self, prompt, heat): return self.greet()
    class Told(Bot):
        def identity(self): return {}
    def local(size):
        class Local:
            def __call__(self): return size
        return Local()
    def holding(inner):
        return lambda prompt: inner(prompt)
"""


@pytest.mark.parametrize(
    ("subject", "old", "new", "expected"),
    [
        ("Bot", "hello", "hi", ["agent.code"]),
        ("Bot('m1')", "m1", "m2", ["agent.me", "agent.model"]),
        ("Told('m1')", "m1", "m2", []),
        ("Told('m1')", "hello", "hi", ["agent.code"]),
        ("Bot('m1').reply", "hello", "hi", ["agent.code", "agent.me"]),
        ("functools.partial(Told('m').reply, heat=11)", "11", "12", ["agent.heat"]),
        ("functools.cache(Base.greet)", "hello", "hi", ["agent.code"]),
        ("holding(ne.agent(Base.greet))", "hello", "hi", ["agent.inner"]),
        ("holding(ne.agent(str.upper, version='v1'))", "v1", "v2", ["agent.inner"]),
        ("local(11)", "11", "12", ["agent.code"]),
        ("str.upper", "upper", "lower", ["agent.code"]),
        ("'a1'.format", "a1", "a2", ["agent.code"]),
    ],
)
def test_every_kind_of_callable_is_seen_into(changed, subject, old, new, expected):
    files = {MAIN: f"{CLASSES}\n    subject = {subject}"}
    assert changed(files, old, new) == expected


@pytest.mark.parametrize(
    ("row", "old", "new"),
    [
        ("{'answer_key': 'a long answer'}", "long", "short"),
        ("{'answer_key': 'a long answer', 'n': 1}", "long", "short"),
        ("{'n': 11}", "11", "'11'"),
        ("{'path': __file__, 'q': 'q1'}", "q1", "q2"),
        ("[includes('a1') & ~pattern('b')]", "a1", "a2"),
        ("[includes('a') & ~pattern('b')]", "&", "|"),
        ("[satisfies(lambda x: x > 11)]", "11", "12"),
        ("[lambda: LIMIT]", "77", "78"),
        ("Row({1, 22})", "22", "23"),
        ("Row(datetime.date(2020, 1, 22))", "22", "23"),
        ("Row(1)", "size: object", "size: int"),
    ],
)
def test_a_case_changes_with_all_that_it_holds(changed, row, old, new):
    text = f"""
        import dataclasses, datetime
        LIMIT = 77
        @dataclasses.dataclass
        class Row:
            size: object
        ROWS = [{row}, "another row"]
        ROW = ROWS[0]
    """
    assert changed({MAIN: text}, old, new) == ["case"]
    assert changed({MAIN: text}, "another row", "a third row") == []


def test_a_module_is_its_imported_syntax_or_its_bytes_or_missing(tmp_path):
    importer = Importer(tmp_path)
    sources = {"a": "x = 'a'", "b": 'x = (u"a")  # b', "c": "x = 2", "d": "x = (", "e": "x =  ("}
    for name, text in sources.items():
        (tmp_path / f"{name}.py").write_text(text)
    importer.sources["c.py"] = b"x = 'a'"
    a, b, c, d, e, f = (Fingerprints(importer).module(f"{name}.py") for name in "abcdef")
    assert a == b == c
    assert len({a, d, e}) == 3
    assert f == "missing"


def test_deep_code_and_deep_or_tangled_values_do_not_crash(tmp_path):
    (tmp_path / "long.py").write_text("x = " + " + ".join(["y"] * 2000))
    (tmp_path / "longer.py").write_text("x = " + " + ".join(["y"] * 100_000))
    prints = Fingerprints(Importer(tmp_path))
    assert prints.module("long.py") != prints.module("longer.py")
    shared = functools.reduce(lambda inner, _: [inner, inner], range(60), [])
    assert prints.case(shared) == prints.case(shared)
    deep = functools.reduce(lambda inner, _: [inner], range(5000), [])
    assert prints.case(deep) != prints.case([deep])

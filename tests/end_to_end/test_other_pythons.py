"""A result stays reusable on another version of Python. This needs a package index."""

import json
import shutil
import sys

import pytest

from support.environments import OTHER_PYTHONS
from support.identity_project import build
from support.packages import on_python, run
from support.projects import CHECKOUT

UNUSUAL = r'''
    import collections, contextlib, dataclasses, datetime, enum, functools, pathlib, re, threading

    def syntax(a, /, b=1, *c, d, e=-0.0, **f):
        """An indented
           docstring."""
        f"", f"{a}{b}", f"{a!r:{b}}", f"{a:>{b}.{d}f}", f"{a:}", f"{a = }", f"{a=:>4}", f"{{{a}}}"
        "x" f"{a}" "" "y" f"z", u"é\U0001fae8\ud800", rf"\d{a}\{b}", f"\N{BULLET}{a}", 1j
        f"""{a
        }\n{f'{b:{d}}'}""", f"{a:\n}", f"{(lambda: 1)()}", f"{a,}", b"\xff", ..., {**f, 1: 2}
        match a:
            case [1, *rest] | {"k": None, **rest} if b: pass
            case str(x, y=True): pass
        try: del a[1:, ::2]
        except* OSError as error: raise ValueError from error
        async def inner():
            async with a as b, c: return [y async for x in b if (y := await x)]

    @dataclasses.dataclass(slots=True)
    class Settings:
        size: int

    class Mode(enum.Enum):
        FAST = 1

    @contextlib.contextmanager
    def managed():
        yield

    def make(*held):
        class Local:
            def reply(self, prompt):
                return prompt if held and syntax else ""
        return ne.agent(Local().reply)

    Pair = collections.namedtuple("Pair", "a b")
    experiment = ne.Experiment(
        agent=make(
            Settings(1), Mode.FAST, Pair(1, 2), pathlib.Path(__file__), re.compile("a"), managed,
            threading.Lock(), datetime.date(2020, 1, 1), functools.cache(syntax), str.upper, len,
            functools.partial(max, 1), collections.Counter("aab"), frozenset({(1, "a"), (2, "b")}),
            (lambda: lambda: 1)(), lambda: 2, lambda x: x if x else None, re.sub, pathlib.Path,
        ),
        evals=["ping/"],
    )
'''
DIGESTS = """
import json, pathlib, sys
from niceeval_core.fingerprint.code import Fingerprints
from niceeval_core.project.importing import Importer
prints = Fingerprints(Importer(root := pathlib.Path(sys.argv[1])))
paths = [str(file.relative_to(root)) for file in root.rglob("*.py")]
print(json.dumps({path: prints.module(path) for path in paths}))
"""


@pytest.mark.parametrize("version", OTHER_PYTHONS)
def test_identity_is_equal(version, tmp_path):
    programs = on_python(version)
    project = build(tmp_path)
    project.module("experiments/unusual.py", UNUSUAL)
    assert project.exp().counts["passed"] == 17

    plan = run(programs / "niceeval", "exp", "--dry", "--json", cwd=project.root, env=project.env)

    slots = [(slot["action"], slot["changed"]) for slot in json.loads(plan)["matrix"]]
    assert slots == [("reuse", [])] * 17
    corpus = shutil.copytree(CHECKOUT / "niceeval_core/authoring", tmp_path / "corpus")
    here, there = (
        run(each, "-c", DIGESTS, corpus) for each in (sys.executable, programs / "python")
    )
    assert json.loads(here) == json.loads(there) != {}

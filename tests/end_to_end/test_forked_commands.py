"""`Project.run` forks most commands from a warm process, which must hide nothing from a test."""

import json
import signal

import pytest

from support.projects import NICEEVAL

PROBE = """
import atexit, os, random, signal, sys, threading

log = open("../unclosed", "w")
log.write("flushed at exit")
# Until a collection has reordered them, Python closes the descriptor before the buffer above it.
__import__("gc").collect()
atexit.register(print, "goodbye", file=sys.stderr)
facts = {
    "cwd": os.getcwd(),
    "env": dict(os.environ),
    "argv": sys.argv,
    "path": sys.path,
    "writes_bytecode": not sys.dont_write_bytecode,
    "wakes": signal.set_wakeup_fd(-1),
    "on_child": signal.getsignal(signal.SIGCHLD),
    "descriptors": len(os.listdir("/dev/fd")),
    "stdin": sys.stdin.read(),
    "streams": [(each.encoding, each.isatty()) for each in (sys.stdout, sys.stderr)],
    "threads": threading.active_count(),
    "is_forked": "genai_prices.data" in sys.modules,
    "chance": [hash("word"), random.random()],
}
with open("../facts.json", "w") as file:
    __import__("json").dump(facts, file)
if number := os.environ.get("SIGNAL"):
    os.kill(os.getpid(), int(number))

@ne.evaluation
async def probe(t):
    pass
"""


@pytest.fixture
def probe(project, monkeypatch):
    monkeypatch.delenv("NO_FORK", raising=False)
    project.module("evals/eval.py", PROBE)
    project.run("list")

    def facts(**options):
        done = project.run("list", **options)
        left = {"out": done.stdout, "err": done.stderr, "file": project.read("../unclosed")}
        return json.loads(project.read("../facts.json")) | left

    return facts


@pytest.mark.parametrize("has_path", [False, True])
def test_a_fork_is_like_a_new_interpreter(probe, tmp_path, has_path):
    env = {"SOME": "thing"}
    if has_path:
        env |= {"PYTHONPATH": f"{tmp_path}/home:{tmp_path}", "PYTHONDONTWRITEBYTECODE": "1"}

    forked, new = probe(env=env), probe(env=env, fork=False)

    assert (forked.pop("is_forked"), new.pop("is_forked")) == (True, False)
    assert forked.pop("chance") != new.pop("chance")
    assert forked == new
    assert (new["argv"], new["err"]) == ([NICEEVAL, "list"], "goodbye\n")


def test_consecutive_forks_hash_differently_and_none_repeats_random_numbers(probe):
    hashes, numbers = zip(*(probe()["chance"] for _ in range(3)), strict=True)

    assert hashes[0] != hashes[1] != hashes[2]
    assert len(set(numbers)) == 3


def test_a_fork_ends_by_a_signal(probe):
    assert probe(env={"SIGNAL": str(signal.SIGTERM.value)}, code=-signal.SIGTERM)["is_forked"]


@pytest.mark.parametrize("env", [{"NICEEVAL_LANG": "zh_CN"}, {"PYTHONOPTIMIZE": "1"}])
def test_a_variable_that_is_read_at_import_gets_a_new_interpreter(probe, env):
    assert not probe(env=env)["is_forked"]


def test_a_module_that_could_hide_a_library_gets_a_new_interpreter(probe, project):
    project.write("rapidfuzz.py", "")

    assert not probe()["is_forked"]


@pytest.mark.parametrize("module", ["rapidfuzz", "sitecustomize"])
def test_so_does_one_on_the_python_path_that_could_change_the_start(probe, project, module):
    folder = project.write(f"../site/{module}.py", "").parent.resolve()

    assert not probe(env={"PYTHONPATH": str(folder)})["is_forked"]


def test_so_does_a_package_that_could_add_a_plugin(probe, project):
    project.write("acme-1.dist-info/METADATA", "Name: acme")

    assert not probe()["is_forked"]

"""A result depends on what its attempt was seen to use, and on nothing else."""

import subprocess
import sys

import pytest

from support.one_edit import MAIN, define, drift_in, edit, fill_database, install

SRC = "sys.path.insert(0, '../src')\n"

# The experiment's code, and other files. The last of them, or else the experiment, is edited.
EDITS = {
    "an agent in a package beside the project": (
        SRC + "import mine\nbot = ne.agent(mine.run)",
        {
            "../src/mine/__init__.py": "from .text import run",
            "../src/mine/text.py": "def run(p): return 'OLD'",
        },
    ),
    "a file beside that package": (
        SRC + "import mine\nbot = ne.agent(mine.run)",
        {
            "../src/mine/__init__.py": "from importlib.resources import files\n"
            "def run(p): return (files('mine') / 'p.txt').read_text()",
            "../src/mine/p.txt": "OLD",
        },
    ),
    "a module outside that is imported in the attempt": (
        SRC + "@ne.agent\ndef bot(p):\n    import late\n    return late.P",
        {"../src/late.py": "P = 'OLD'"},
    ),
    "a module that one imported by name imports": (
        "NAME = 'a'\nbot = ne.agent(lambda p: importlib.import_module('tools.' + NAME).P)",
        {"tools/a.py": "from tools.text import P", "tools/text.py": "P = 'OLD'"},
    ),
    "a module from __import__": (
        "NAME = 'text'\nbot = ne.agent(lambda p: __import__(NAME).P)",
        {"text.py": "P = 'OLD'"},
    ),
    "a module loaded from its file": (
        "import importlib.util as u\nspec = u.spec_from_file_location('m', 'my-agent/main.py')\n"
        "M = u.module_from_spec(spec)\nspec.loader.exec_module(M)\nbot = ne.agent(lambda p: M.P)",
        {"my-agent/main.py": "P = 'OLD'"},
    ),
    "a script that runpy runs": (
        "import runpy\nbot = ne.agent(lambda p: runpy.run_path('my-agent.py')['P'])",
        {"my-agent.py": "P = 'OLD'"},
    ),
    "a module that pkgutil finds": (
        "import pkgutil\nNAMES = [each.name for each in pkgutil.iter_modules(['tools'])]\n"
        "TOOLS = [importlib.import_module(f'tools.{name}') for name in NAMES]\n"
        "bot = ne.agent(lambda p: TOOLS[0].P)",
        {"tools/a.py": "P = 'OLD'"},
    ),
    "a tool that an import registers": (
        "import registry\nimport mytools\nbot = ne.agent(lambda p: registry.TOOLS[0]())",
        {
            "registry.py": "TOOLS = []",
            "mytools.py": "import registry\nregistry.TOOLS.append(lambda: 'OLD')",
        },
    ),
    "a library's object that is given to a factory": (
        "import string\ndef wrap(t): return ne.agent(lambda p: t.substitute())\n"
        "bot = wrap(string.Template('OLD'))",
        {},
    ),
    "a prompt that is named like a secret": (
        "def make(first_pass_prompt): return ne.agent(lambda p: first_pass_prompt)\n"
        "bot = make('You are OLD')",
        {},
    ),
    "a sort key": (
        "def make(sort_key): return ne.agent(lambda p: sort_key)\nbot = make('OLD_customers')",
        {},
    ),
    "a variable that the experiment sets": (
        "import app\nos.environ['STYLE'] = 'OLD'\nbot = ne.agent(app.run)",
        {"app.py": "import os\ndef run(p): return os.environ['STYLE']", MAIN: None},
    ),
    "a value in .env": ("bot = ne.agent(lambda p: os.environ['PROMPT'])", {".env": "PROMPT=OLD"}),
    "a value in .env that is read on import": (
        "P = os.getenv('PROMPT')\nbot = ne.agent(lambda p: P)",
        {".env": "PROMPT=OLD"},
    ),
    "a value picked from a copy of the environment": (
        "bot = ne.agent(lambda p: dict(os.environ)['PROMPT'])",
        {".env": "PROMPT=OLD"},
    ),
    "a table of its own in pyproject.toml": (
        "import tomllib\n"
        "bot = ne.agent(lambda p: tomllib.load(open('pyproject.toml', 'rb'))['tool']['bot']['p'])",
        {"pyproject.toml": "[tool.niceeval]\ntimeout = 60\n[tool.bot]\np = 'OLD'"},
    ),
    "a file in the home folder": (
        "bot = ne.agent(lambda p: (pathlib.Path.home() / '.bot' / 'memory.md').read_text())",
        {"../home/.bot/memory.md": "OLD"},
    ),
    "a script that the agent starts": (
        "bot = ne.agent(lambda p: subprocess.check_output(['sh', 'say.sh'], text=True))",
        {"say.sh": "echo OLD"},
    ),
    "a file read on a thread of the agent's own": (
        "from concurrent.futures import ThreadPoolExecutor\nPOOL = ThreadPoolExecutor()\n"
        "bot = ne.agent(lambda p: POOL.submit(pathlib.Path('p.txt').read_text).result())",
        {"p.txt": "OLD"},
    ),
    "a file outside, read on a thread with no code of the user's": (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "bot = ne.agent(lambda p: ThreadPoolExecutor().submit(pathlib.Path('../p.txt').read_text)"
        ".result())",
        {"../p.txt": "OLD"},
    ),
    "a package's data outside": (
        SRC + "import pkgutil\nbot = ne.agent(lambda p: str(pkgutil.get_data('mine', 'p.txt')))",
        {"../src/mine/__init__.py": "# none", "../src/mine/p.txt": "OLD"},
    ),
    "which module outside the agent comes from": (
        SRC + "from mine.OLD import run\nbot = ne.agent(run)",
        {
            "../src/mine/__init__.py": "from . import OLD, NEW",
            "../src/mine/OLD.py": "def run(p): return 'OLD'",
            "../src/mine/NEW.py": "def run(p): return 'NEW'",
            MAIN: None,
        },
    ),
    "which checkout is on the path": (
        "sys.path.insert(0, '../OLD')\n"
        "bot = ne.agent(lambda p: importlib.import_module('mi' + 'ne').P)",
        {"../OLD/mine.py": "P = 'OLD'", "../NEW/mine.py": "P = 'NEW'", MAIN: None},
    ),
    "a package of the user's that is named like a plugin": (
        "from niceeval_helpers import run\nbot = ne.agent(run)",
        {"niceeval_helpers/__init__.py": "def run(p): return 'OLD'"},
    ),
    "a setting that is changed through another name": (
        "import app\nllm = app.CONFIG['llm']\nllm['prompt'] = 'OLD'\nbot = ne.agent(app.run)",
        {"app.py": "CONFIG = {'llm': {}}\ndef run(p): return str(CONFIG)", MAIN: None},
    ),
    "a list whose items a loop changes": (
        "TOOLS = [{}]\nfor tool in TOOLS: tool['text'] = 'OLD'\n"
        "bot = ne.agent(lambda p: str(TOOLS))",
        {},
    ),
    "a patch by name": (
        "import app\nfrom unittest import mock\nmock.patch('app.P', 'OLD').start()\n"
        "bot = ne.agent(app.run)",
        {"app.py": "P = ''\ndef run(p): return P", MAIN: None},
    ),
    "an object with a method that happens to be called identity": (
        "import app\nbot = ne.agent(app.Bot('OLD').run)",
        {
            "app.py": "class Bot:\n    def __init__(self, text): self.text = text\n"
            "    def identity(self): return 'You are Ada.'\n    def run(self, p): return self.text",
            MAIN: None,
        },
    ),
    "a file that the experiment writes on import": (
        "import app\npathlib.Path('config.txt').write_text('OLD')\nbot = ne.agent(app.run)",
        {"app.py": "def run(p): return open('config.txt').read()", MAIN: None},
    ),
    "a variable that only a template names": (
        "bot = ne.agent(lambda p: open('p.txt').read().format(**os.environ))",
        {"p.txt": "{TONE}", ".env": "TONE=OLD"},
    ),
    "a variable that is read after the environment was patched and restored": (
        "from unittest import mock\n@ne.agent\ndef bot(p):\n"
        "    with mock.patch.dict(os.environ, DRY='1'): pass\n    return os.environ['TONE']",
        {".env": "TONE=OLD"},
    ),
    "a variable that starts like one of the machine's": (
        "bot = ne.agent(lambda p: os.environ['DOCKER_IMAGE'])",
        {".env": "DOCKER_IMAGE=OLD"},
    ),
    "a variable that was equal to a password": (
        "bot = ne.agent(lambda p: os.environ['DB_NAME'])",
        {".env": "DB_NAME=OLDpostgres\nDB_PASSWORD='OL${D:-D}postgres'"},
    ),
    "a script that is started on a thread": (
        "import asyncio\n@ne.agent\nasync def bot(p):\n"
        "    return await asyncio.to_thread(subprocess.getoutput, 'sh say.sh')",
        {"say.sh": "echo OLD"},
    ),
    "a module that python -m runs": (
        "bot = ne.agent(lambda p: subprocess.getoutput(f'{sys.executable} -B -m cli'))",
        {"cli.py": "print('OLD')"},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_to_what_the_agent_used_is_executed(project, name):
    code, files = EDITS[name]
    define(project, code, {path: text for path, text in files.items() if text})
    assert project.exp().counts["passed"] == 1
    assert project.json("exp", "--dry")["reused"] == 1

    edit(project, [MAIN, *files][-1])

    assert project.exp(code=1).verdicts == {"says_old": "failed"}


@pytest.mark.parametrize(
    "argv",
    [
        "['cat', '../bot/agent.yaml']",
        "['sh', '-c', f'cat {os.getcwd()}/../bot/agent.yaml 2>&1']",
        "['grep', '-rh', '', os.path.abspath('../bot')]",
    ],
)
def test_a_file_outside_that_a_command_agent_names_counts(project, argv):
    files = {"../bot/agent.yaml": "OLD"}
    define(project, f"bot = ne.CommandAgent({argv})", files, "sandbox='local'")
    project.exp()
    assert project.json("exp", "--dry")["reused"] == 1

    edit(project, "../bot/agent.yaml")

    assert project.exp(code=1).verdicts == {"says_old": "failed"}


def test_a_link_that_is_resolved_and_then_leads_elsewhere_is_executed(project):
    code = "AT = pathlib.Path('current').resolve()\nbot = ne.agent(lambda p: AT.read_text())"
    define(project, code, {"v1.txt": "OLD", "v2.txt": "NEW"})
    (link := project.root / "current").symlink_to("v1.txt")
    project.exp()

    link.unlink()
    link.symlink_to("v2.txt")

    assert project.exp(code=1).verdicts == {"says_old": "failed"}


@pytest.mark.parametrize(
    ("name", "old", "new"), [("MAX_TOKEN", "100", "4000"), ("TWO_PASS", "", "true")]
)
def test_a_count_or_a_switch_that_is_named_like_a_credential_is_none(project, name, old, new):
    define(project, f"bot = ne.agent(lambda p: 'OLD' * (os.getenv('{name}', '') == '{old}'))")
    project.exp(env={name: old} if old else {})

    assert project.exp(env={name: new}, code=1).verdicts == {"says_old": "failed"}


def test_an_eval_that_sets_up_its_agent_differently_is_not_regraded(project):
    source = """
        import app

        @ne.evaluation
        async def says_old(t):
            app.ORDERS["first"] = "OLD"
            t.check((await t.send("hi")).message, includes("OLD"))
    """
    project.module("evals/eval.py", source)
    files = {"app.py": "ORDERS = {}\ndef run(p): return ORDERS['first']"}
    define(project, "import app\nbot = ne.agent(app.run)", files)
    project.exp()

    edit(project, "evals/eval.py", '= "OLD"', '= "NEW"')

    assert project.exp("--regrade", code=None).counts["passed"] == 0


@pytest.mark.parametrize(
    ("seeding", "reply"),
    [("app.seed", "app.INBOX[0]"), ("Path('inbox.txt').write_text", "open('inbox.txt').read()")],
)
def test_an_eval_that_hands_its_agent_a_changed_file_is_not_regraded(project, seeding, reply):
    source = f"""
        import app
        from pathlib import Path

        @ne.evaluation
        async def says_old(t):
            {seeding}(Path("mail.txt").read_text())
            t.check((await t.send("hi")).message, includes("OLD"))
    """
    project.module("evals/eval.py", source)
    files = {"app.py": "INBOX = []\ndef seed(text): INBOX.append(text)", "mail.txt": "OLD"}
    define(project, f"import app\nbot = ne.agent(lambda p: {reply})", files)
    project.exp()

    edit(project, "mail.txt")

    assert project.exp("--regrade", code=1).counts["passed"] == 0
    assert project.exp(code=1).verdicts == {"says_old": "failed"}


def run_program(project, source):
    script = project.write("program.py", source)
    subprocess.run([sys.executable, "-B", script], cwd=project.root, env=project.env, check=True)


def test_a_program_that_assigns_to_the_agents_module_between_runs_executes_both(project):
    files = {"app.py": "P = 'OLD'\ndef run(p): return P"}
    define(project, "import app\nbot = ne.agent(app.run)", files)
    program = """
        import app, niceeval_core as ne

        assert ne.run().receipt.counts.passed == 1
        app.P = "NEW"
        assert ne.run().receipt.counts.failed == 1
    """
    run_program(project, program)

    assert project.exp().counts["carried"] == 1


def test_a_file_that_was_saved_after_a_programs_module_had_read_it_drifts(project):
    files = {"app.py": "P = open('p.txt').read()\ndef run(p): return P", "p.txt": "OLD"}
    define(project, "import app\nbot = ne.agent(app.run)", files)
    program = """
        import app, os, pathlib, psutil, niceeval_core as ne

        written = os.stat("app.py").st_ctime
        psutil.Process.create_time = lambda self: written - 1
        pathlib.Path("p.txt").write_text("NEW")
        assert ne.run().receipt.counts.passed == 1
    """
    run_program(project, program)

    assert "p.txt" in drift_in(project.exp())[0]


def test_a_module_that_was_edited_after_its_import_gives_no_result_for_its_new_source(project):
    define(project, "import app\nbot = ne.agent(app.run)", {"app.py": "def run(p): return 'OLD'"})
    program = """
        import app, pathlib, psutil, time, niceeval_core as ne

        started = psutil.Process().create_time()
        psutil.Process.create_time = lambda self: started - 60
        pathlib.Path("app.py").write_text("def run(p): return 'NEW'")
        assert ne.run().receipt.counts.passed == 1
    """
    run_program(project, program)

    assert project.exp(code=1).verdicts == {"says_old": "failed"}


APPEARING = {
    "exists": ("'NEW' if pathlib.Path('AGENTS.md').exists() else 'OLD'", "AGENTS.md"),
    "isfile": ("'NEW' if os.path.isfile('../AGENTS.md') else 'OLD'", "../AGENTS.md"),
    "open": ("or_old(lambda: open('AGENTS.md').read())", "AGENTS.md"),
    "glob": ("'NEW' if list(pathlib.Path('skills').rglob('*.md')) else 'OLD'", "skills/a/b.md"),
    "listdir": ("'NEW' if os.listdir('skills/a') else 'OLD'", "skills/a/b.md"),
    "a folder that the run made": (
        "os.makedirs('memory', exist_ok=True) or ('NEW' if os.listdir('memory') else 'OLD')",
        "memory/a.md",
    ),
    "import": ("or_old(lambda: __import__('local_settings').P)", "local_settings.py"),
}


@pytest.mark.parametrize("way", APPEARING)
def test_a_file_that_was_looked_for_and_now_exists_is_executed(project, way):
    reply, path = APPEARING[way]
    (project.root / "skills/a").mkdir(parents=True)
    code = f"""
        def or_old(get):
            try:
                return get()
            except (OSError, ImportError):
                return "OLD"

        bot = ne.agent(lambda p: {reply})
    """
    define(project, code)
    project.exp()

    project.write(path, "P = 'NEW'")

    assert project.exp(code=1).verdicts == {"says_old": "failed"}


def test_a_variable_that_was_unset_and_is_now_set_is_executed(project):
    define(project, "bot = ne.agent(lambda p: os.environ.get('STYLE', 'OLD'))")
    project.exp()

    assert project.exp(env={"STYLE": "NEW"}, code=1).verdicts == {"says_old": "failed"}


def test_a_model_from_a_variable_that_is_named_like_a_key_is_executed(project):
    files = {".env": "MODEL_KEY=model-OLD-large"}
    define(
        project, "bot = ne.agent(lambda p, ctx: ctx.model)", files, "model=os.getenv('MODEL_KEY')"
    )
    project.exp()

    edit(project, ".env")

    assert project.exp(code=1).verdicts == {"says_old": "failed"}


@pytest.mark.parametrize("name", ["'d.db'", "'file:d.db?mode=ro', uri=True"])
def test_a_changed_database_is_executed(project, name):
    query = f"sqlite3.connect({name}).execute('SELECT a FROM t').fetchone()[0]"
    define(project, f"bot = ne.agent(lambda p: {query})")
    fill_database(project.root / "d.db", "OLD")
    project.exp()
    assert project.json("exp", "--dry")["reused"] == 1

    fill_database(project.root / "d.db", "NEW")

    assert project.exp(code=1).verdicts == {"says_old": "failed"}


CACHES = {
    "a dict": "C = {}\ndef load():\n    if not C: C['p'] = open('p.txt').read()\n    return C['p']",
    "functools": "import functools\n@functools.cache\ndef load(): return open('p.txt').read()",
    "a library": "import loader\ndef load(): return loader.load('p.txt')",
}


@pytest.mark.parametrize("cache", CACHES)
def test_a_file_behind_a_cache_counts_for_the_experiment_that_found_it_filled(project, cache):
    source = "import functools\n@functools.cache\ndef load(path): return open(path).read()"
    install(project, "loader", "1.0", source)
    for name in "ab":
        files = {"app.py": CACHES[cache], "p.txt": "OLD"}
        define(project, "import app\nbot = ne.agent(lambda p: app.load())", files, name=name)
    define(project, "bot = ne.agent(lambda p: 'OLD')", name="unrelated")
    project.exp("--max-concurrency", 1)

    edit(project, "p.txt")

    assert {event["experimentId"] for event in project.exp(code=1).executed} == {"a", "b"}


@pytest.mark.parametrize(
    ("code", "arguments", "path", "text"),
    [
        ("bot = ne.CommandAgent(['sh', 'a.sh'])", "sandbox='local'", "a.sh", "echo OLD"),
        ("@ne.agent\ndef bot(p):\n    import app\n    return app.P", "", "app.py", "P = 'OLD'"),
    ],
)
def test_an_edit_during_a_run_is_not_filed_under_the_old_identity(
    project, code, arguments, path, text
):
    project.module(
        "evals/eval.py",
        """
        import subprocess

        @ne.evaluation
        async def says_old(t):
            subprocess.run(["sh", "../meanwhile"], check=True)
            t.check((await t.send("hi")).message, includes("OLD"))
        """,
    )
    define(project, code, {path: text}, arguments)
    project.write("../meanwhile", f"[ -e ../done ] || (touch ../done; cp ../other {path})")
    project.write("../other", text.replace("OLD", "NEW"))
    project.exp(code=1)

    project.write(path, text)

    assert project.exp().verdicts == {"says_old": "passed"}


def test_inputs_that_match_nothing_are_named(project):
    define(project, "bot = ne.agent(lambda p: 'OLD')", {"data/a.db": ""}, "inputs=['dta/*.db']")

    for command in (["exp", "--dry"], ["exp"]):
        done = project.run(*command)
        said = " ".join((done.stdout + done.stderr).split())
        assert "warning: main: `inputs=` has 'dta/*.db', which matches no file" in said


def test_an_env_file_in_inputs_counts_without_its_credentials(project):
    """As the one beside a Compose file is, whether or not it exists."""
    define(project, "bot = ne.agent(lambda p: 'OLD')", arguments="inputs=['db/.env']")
    project.write("db/compose.yaml", "")
    assert project.exp().diagnostics == []

    project.write("db/.env", "DB_PASSWORD=first-one\n")
    assert project.exp().counts["executed"] == 0
    project.write("db/.env", "DB_PASSWORD=first-one\nDB_MODE=strict\n")
    assert project.exp().counts["executed"] == 1


def test_the_source_of_a_cache_that_is_rebuilt_by_its_time_counts(project):
    code = """
        @ne.agent
        def bot(prompt):
            source, cache = pathlib.Path("p.txt"), pathlib.Path("cache.txt")
            if source.stat().st_mtime_ns > cache.stat().st_mtime_ns:
                cache.write_text(source.read_text())
            return cache.read_text()
    """
    define(project, code, {"p.txt": "OLD", "cache.txt": "OLD"})
    project.exp()

    edit(project, "p.txt")

    assert project.exp(code=1).verdicts == {"says_old": "failed"}


def test_a_variable_that_one_experiment_has_set_still_counts_for_another(project):
    for name in "ab":
        define(project, "bot = ne.agent(lambda p: os.environ.setdefault('MODE', 'OLD'))", name=name)
    project.exp("--max-concurrency", 1)

    assert project.exp(env={"MODE": "NEW"}, code=1).counts["failed"] == 2


def test_what_another_evals_file_assigns_in_a_shared_helper_counts(project):
    source = """
        import helper

        @ne.evaluation
        async def {name}(t):
            t.check((await t.send("hi")).message, includes(helper.WANTED))
    """
    project.module("evals/eval_a.py", source.format(name="first"))
    project.module("evals/eval_b.py", source.format(name="second") + "    helper.WANTED = 'OLD'")
    define(project, "bot = ne.agent(lambda p: 'OLD')", {"helper.py": "WANTED = ''"})
    project.exp()

    edit(project, "evals/eval_b.py")

    assert project.exp(code=1).counts["failed"] == 2


def test_a_file_counts_for_an_experiment_whose_cache_another_ones_code_filled(project):
    code = """
        import shared

        @ne.agent
        def bot(prompt):
            if not shared.CACHE:
                shared.CACHE["p"] = open("p.txt").read()
            return shared.CACHE["p"]
    """
    for name in "ab":
        define(project, code, {"shared.py": "CACHE = {}", "p.txt": "OLD"}, name=name)
    project.exp("--max-concurrency", 1)

    edit(project, "p.txt")

    assert project.exp(code=1).counts["failed"] == 2

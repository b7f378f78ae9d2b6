"""Plugins from other packages, installed in a temporary folder and used through the CLI."""

import ast
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from support import needs
from support.projects import CHECKOUT

PACKAGE = Path(__file__).with_name("third_party")
GROUPS = {
    "adapter": "niceeval.adapters",
    "sandbox": "niceeval.sandboxes",
    "classifier": "niceeval.classifiers",
    "reporter": "niceeval.reporters",
    "plugin": "niceeval.plugins",
}
USES = {
    "adapter": "agent={name!r}",
    "sandbox": "agent=ne.agent(str.upper), sandbox={name!r}",
    "classifier": "agent=ne.agent(str.upper), classifiers=[{name!r}]",
    "reporter": "agent=ne.agent(str.upper), reporters=[{name!r}]",
}
BAD_IMPORTS = {"import error": "import acme_absent", "exit": "import sys; sys.exit(7)"}
BAD_HOOKS = {
    **BAD_IMPORTS,
    "wrong signature": "def niceeval_collect(file): ...",
    "unknown hook": "def niceeval_colect(path): ...",
    "commands raise": "def niceeval_commands(): raise RuntimeError('no commands')",
    "commands exit": "def niceeval_commands(): raise SystemExit(7)",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder in which the sample package is built and installed."""
    uv = shutil.which("uv", path=CHECKOUT / ".tools/bin") or shutil.which("uv")
    if uv is None:
        needs.missing("uv is not installed: run `make setup`")
    folder = tmp_path_factory.mktemp("third-party")
    source = shutil.copytree(PACKAGE, folder / "source")
    install = [uv, "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    pins = ["--build-constraints", CHECKOUT.joinpath(".ci/constraints.txt").as_uri()]
    subprocess.run([*install, *pins, "--target", "site", source], cwd=folder, check=True)
    return folder / "site"


@pytest.fixture
def project(project, site):
    project.env["PYTHONPATH"] = str(site)
    project.module(
        "evals/eval_voice.py",
        """
        @ne.evaluation
        async def loud(t):
            assert (await t.send("hello")).message.startswith("HELLO")
        """,
    )
    define(project, "plain", "agent=ne.agent(str.upper)")
    return project


def define(project, name, arguments):
    project.module(f"experiments/{name}.py", f"experiment = ne.Experiment({arguments})")


def install_broken(project, kinds, source):
    """Add the package `faulty`, which registers `broken` for each of these kinds."""
    info = "../broken/faulty-1.0.dist-info"
    project.write("../broken/faulty.py", source)
    project.write(f"{info}/METADATA", "Metadata-Version: 2.1\nName: faulty\nVersion: 1.0\n")
    targets = {kind: "faulty" if kind == "plugin" else "faulty:Plugin" for kind in kinds}
    sections = (f"[{GROUPS[kind]}]\nbroken = {target}\n" for kind, target in targets.items())
    project.write(f"{info}/entry_points.txt", "".join(sections))
    project.env["PYTHONPATH"] += f":{project.root.parent / 'broken'}"


def test_the_sample_package_uses_only_public_names():
    used = set()
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.ImportFrom(module=module) if module.startswith("niceeval"):
                    used |= {(module, alias.name) for alias in node.names}
                case ast.Attribute(value=ast.Name(id="ne"), attr=name):
                    used.add(("niceeval_core", name))
                case ast.alias(name=name) if name.startswith("niceeval"):
                    assert (name, node.asname) == ("niceeval_core", "ne")

    assert {module for module, _ in used} == {
        f"niceeval_core{m}" for m in ("", ".expect", ".extend")
    }
    assert [name for module, name in used if name not in import_module(module).__all__] == []


def test_plugins_lists_what_a_package_registers(project):
    listed = [
        each for each in project.json("plugins")["plugins"] if each["package"] == "acme-evals"
    ]

    assert {each["kind"]: each["name"] for each in listed} == {
        "adapter": "shouter",
        "sandbox": "folders",
        "classifier": "busy",
        "reporter": "verdicts",
        "plugin": "acme",
    }
    assert {(each["version"], each["error"]) for each in listed} == {("1.2.3", None)}


def test_its_adapter_runs_in_its_sandbox_which_gains_steps_and_workspace_changes(project):
    define(
        project,
        "acme",
        """
        agent=ne.get_adapter("shouter", ending="?"),
        sandbox=ne.get_sandbox("folders", under="pens", env={"PET": "cat"}).setup("echo $PET >pet"),
        """,
    )
    project.module(
        "evals/eval_box.py",
        """
        @ne.evaluation
        async def works(t):
            turn = await t.send("hello")
            assert turn.message == "HELLO?"
            turn.called_tool("shout", input={"text": "hello"}, count=1)
            t.changed_paths(["shout.txt"])
            t.file_changed("shout.txt", status="added", after="HELLO")
            assert await t.sandbox.read_text("pet") == "cat\\n"
            assert "/pens/" in t.sandbox.workdir
        """,
    )

    (result,) = project.exp("acme", "box", fork=False).finished

    assert (result["verdict"], result["usage"]["inputTokens"]) == ("passed", 5)
    assert list((project.root / "pens").iterdir()) == []


def test_its_classifier_loads_by_name_and_with_settings(project):
    project.module(
        "experiments/acme.py",
        """
        later = ne.get_classifier("busy", sign="LATER")
        experiment = ne.Experiment(agent=ne.agent(str.upper), classifiers=["busy", later])
        """,
    )

    assert project.exp("acme").verdicts == {"voice/loud": "passed"}


def test_its_classifier_has_a_failure_retried_that_the_default_would_not(project):
    project.module(
        "experiments/acme.py",
        """
        refused = set()

        @ne.agent
        def bot(prompt, ctx):
            if ctx.experiment_id not in refused:
                refused.add(ctx.experiment_id)
                raise OSError("ACME_BUSY")
            return prompt.upper()

        experiments = {
            "with": ne.Experiment(agent=bot, classifiers=["busy"]),
            "without": ne.Experiment(agent=bot),
        }
        """,
    )

    ran = project.exp("acme", code=1)

    verdicts = {each["experimentId"]: each["verdict"] for each in ran.finished}
    assert verdicts == {"acme/with": "passed", "acme/without": "errored"}


def test_its_reporter_is_added_by_a_flag_or_by_an_experiment(project):
    reporter = 'ne.get_reporter("verdicts", path="own.txt")'
    define(project, "acme", f"agent=ne.agent(str.lower), reporters=[{reporter}]")

    project.run("exp", "--reporter", "verdicts", code=1)

    assert project.read("own.txt") == "voice/loud failed\ncomplete\n"
    everything = project.read("verdicts.txt").splitlines()
    assert sorted(everything) == ["complete", "voice/loud failed", "voice/loud passed"]


def test_its_command_is_in_the_help_and_runs(project):
    assert "Greet someone." in project.run("--help").stdout
    assert project.run("greet", "Ada").stdout == "Hello, Ada.\n"


def test_its_hook_collects_evals_from_another_kind_of_file(project):
    project.write("evals/quiz/words.qa", "one -> ONE\ntwo -> 2\n")

    ran = project.exp("plain", "quiz/", code=1)

    assert ran.verdicts == {"quiz/words/one": "passed", "quiz/words/two": "failed"}


@pytest.mark.parametrize("fault", BAD_IMPORTS)
def test_a_driver_that_cannot_be_imported_harms_only_the_experiments_that_name_it(project, fault):
    install_broken(project, USES, BAD_IMPORTS[fault])
    for kind, use in USES.items():
        define(project, kind, use.format(name="broken"))
    define(project, "acme", 'agent="shouter", sandbox="folders", classifiers=["busy"]')

    for kind in USES:
        message = project.run("exp", kind, code=1).stderr
        assert f"experiments/{kind}.py:3: the {kind} 'broken' is broken" in message
        assert "the package faulty" in message
        assert "Traceback" not in message
    unharmed = project.run("exp", "acme", "--reporter", "verdicts")
    assert "broken" not in unharmed.stdout + unharmed.stderr
    broken = [each for each in project.json("plugins")["plugins"] if each["error"]]
    assert [(each["kind"], each["name"]) for each in broken] == [(kind, "broken") for kind in USES]


@pytest.mark.parametrize("fault", BAD_HOOKS)
def test_a_plugin_with_broken_hooks_gives_a_warning_and_stops_no_other(project, fault):
    install_broken(project, ["plugin"], BAD_HOOKS[fault])
    project.write("evals/words.qa", "one -> ONE\n")

    greeted = project.run("greet", "Ada")

    assert greeted.stdout == "Hello, Ada.\n"
    assert greeted.stderr.startswith("warning: ")
    assert "Traceback" not in greeted.stderr
    assert project.exp().verdicts == {"voice/loud": "passed", "words/one": "passed"}


@pytest.mark.parametrize(
    ("kind", "typo", "meant", "built_in"),
    [
        ("adapter", "shoutr", "shouter", "command"),
        ("sandbox", "foldrs", "folders", "local"),
        ("classifier", "bussy", "busy", "default"),
        ("reporter", "verdict", "verdicts", "junit"),
    ],
)
def test_an_unknown_name_lists_the_installed_and_guesses_no_package(
    project, kind, typo, meant, built_in
):
    define(project, "typo", USES[kind].format(name=typo))

    message = project.run("exp", "typo", code=1).stderr

    hint, installed = message.split("Installed: ")
    assert f"no installed plugin provides the {kind} {typo!r}" in hint
    assert repr(meant) in hint
    assert meant in installed
    assert built_in in installed
    assert "pip install" not in message
    assert f"-{typo}" not in message

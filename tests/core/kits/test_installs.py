"""Installing made-up CLIs with the real npm and pip, from a registry on loopback."""

import shutil
import uuid
from pathlib import Path

import pytest

from niceeval_core import ConfigError
from niceeval_core.extend import Installer
from support import needs
from support.docker import IMAGE
from support.registry import Registry, wheel

NPM = 'command="tool", npm="tool@{version}", program="b*/tool"'
PIP = 'command="pytool", version="1.0", pip="pytool", python="3.11"'
PYTOOL = """
def main():
    try:
        from memory import WORD
    except ImportError:
        WORD = "alone"
    print(WORD)
"""
EXPERIMENT = """
import contextlib, copy
from niceeval_core.extend import Capabilities, Installer

class Tool:
    name, capabilities = "tool", Capabilities(needs_sandbox=True)

    def __init__(self, installer):
        self.installer = installer

    @property
    def layer(self):
        return ne.Layer().setup(copy.copy(self.installer), cache=True)

    def identity(self):
        return repr(self.installer)

    @contextlib.asynccontextmanager
    async def open(self, sandbox, ctx):
        cli = await self.installer.ensure(sandbox, ctx)

        async def send(prompt, ctx):
            said = (await sandbox.run(cli.path, check=True)).stdout.strip()
            with open("used", "a") as file:
                print(cli.path, said, file=file)
            return said

        yield send

experiment = ne.Experiment(agent=Tool(Installer({settings})), sandbox={sandbox})
"""
EVAL = """
    @ne.evaluation
    async def runs(t):
        await t.send("go")
        t.check((await t.sandbox.shell("ls")).stdout, equals(""))
"""


@pytest.fixture
def registry(project, tmp_path):
    if not shutil.which("npm"):
        needs.missing("npm is not installed")
    made = Registry()
    for version in ("1.0.0", "2.0.0"):
        made.add_npm("tool", version)
    made.add_wheel("pytool", "1.0", PYTOOL)
    made.add_wheel("memory", "3.0", "WORD = 'remembers'")
    project.env |= made.env | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    project.module("evals/eval_it.py", EVAL)
    yield made
    made.close()


def write(project, settings, sandbox='"local"'):
    project.module("experiments/main.py", EXPERIMENT.format(settings=settings, sandbox=sandbox))


def used(project, settings, *args, sandbox='"local"'):
    """The one program that a new invocation's attempts ran, and what it printed."""
    write(project, settings, sandbox)
    shutil.rmtree(project.root / ".niceeval", ignore_errors=True)
    project.write("used", "")
    project.exp(*args)
    (line,) = set(project.read("used").splitlines())
    return tuple(line.split(" ", 1))


def error(project, settings):
    write(project, settings)
    (attempt,) = project.exp(code=None).finished
    assert attempt["verdict"] == "errored"
    assert "sandbox-error" in str(attempt)
    return str(attempt)


def put_on_path(project, version):
    tool = project.write("bin/tool", f"#!/bin/sh\necho tool {version}\n")
    tool.chmod(0o755)
    project.env["PATH"] = f"{tool.parent}:{project.env['PATH']}"
    return str(tool)


def test_attempts_and_invocations_at_once_share_one_download(project, registry, tmp_path):
    write(project, f'{NPM}, version="1.0.0"')
    other = shutil.copytree(project.root, tmp_path / "other")
    twin = type(project)(other)
    twin.env = project.env

    runs = [each.start("exp", "--attempts", 4) for each in (project, twin)]
    outputs = [run.communicate() for run in runs]

    assert [run.returncode for run in runs] == [0, 0], outputs
    assert registry.downloads == ["tool-1.0.0.tgz"]
    (line,) = set((project.read("used") + twin.read("used")).splitlines())
    assert line.startswith(str(tmp_path / "cache/niceeval"))


def test_the_program_on_path_is_used_unless_another_version_is_pinned(project, registry):
    theirs = (put_on_path(project, "1.0.0"), "tool 1.0.0")

    assert used(project, f'{NPM}, default_version="2.0.0"') == theirs
    assert used(project, f'{NPM}, version="1.0.0"') == theirs
    assert registry.downloads == []
    assert used(project, f'{NPM}, version="2.0.0"')[1] == "tool 2.0.0"


def test_a_script_gets_its_libraries_and_is_asked_its_version_with_path_prepend(project, registry):
    interpreter = project.write("bin/own-node", '#!/bin/sh\nexec sh "$@"\n')
    interpreter.chmod(0o755)
    library = '"${0%/*}/../../node_modules/library/bin/tool"'
    registry.add_npm("library", "4.0.0", "echo 3.0.0")
    registry.add_npm("tool", "3.0.0", f'[ "$1" ] && exec own-node {library}; exec {library}')
    npm = 'command="tool", npm="tool@{version} library@4.0.0", program="bin/tool", version="3.0.0"'

    assert used(project, f'{npm}, path_prepend=["{interpreter.parent}"]')[1] == "3.0.0"
    assert registry.downloads == ["tool-3.0.0.tgz", "library-4.0.0.tgz"]


def test_a_group_shares_its_sandbox_though_the_agent_makes_its_layer_anew(project, registry):
    evals = """
        group = ne.Group("both")

        @ne.evaluation(group=group)
        async def first(t):
            await t.send("go")
            t.check(await t.sandbox.shell("touch ../mark"), succeeded())

        @ne.evaluation(group=group)
        async def second(t):
            t.check(await t.sandbox.exists("../mark"), equals(True))
    """
    project.module("evals/eval_it.py", evals)

    assert used(project, f'{NPM}, version="1.0.0"')[1] == "tool 1.0.0"


def test_an_executable_is_never_replaced(project, registry):
    path = put_on_path(project, "1.0.0")

    wrong = error(project, f'{NPM}, version="2.0.0", executable="{path}"')
    absent = error(project, f'{NPM}, version="2.0.0", executable="{path}-gone"')

    assert "is version 1.0.0, and 2.0.0 is pinned" in wrong
    assert f"no program {path}-gone" in absent
    assert registry.downloads == []


def test_a_failed_install_shows_its_cause_and_is_tried_again(project, registry):
    settings = f'{NPM}, version="3.0.0"'

    assert "No matching version found for tool@3.0.0" in error(project, settings)
    registry.add_npm("tool", "3.0.0")
    assert used(project, settings)[1] == "tool 3.0.0"


def test_a_program_that_does_not_start_shows_why(project, registry):
    registry.add_npm("tool", "3.0.0", "echo libfoo is missing >&2; exit 1")

    assert "libfoo is missing" in error(project, f'{NPM}, version="3.0.0"')


def test_an_install_that_was_killed_is_done_again(project, registry):
    settings = f'{NPM}, version="1.0.0"'
    write(project, settings)
    registry.may_answer.clear()
    with project.start("exp") as killed:
        assert registry.asked.wait(60)
        killed.kill()
    registry.may_answer.set()

    assert used(project, settings)[1] == "tool 1.0.0"
    assert len(registry.downloads) == 2


def test_each_set_of_python_plugins_has_its_own_environment(project, registry):
    first = used(project, f'{PIP}, plugins=["memory"]')

    assert first[1] == "remembers"
    assert used(project, PIP)[1] == "alone"
    assert used(project, f'{PIP}, plugins=["memory"]') == first
    assert len(registry.downloads) == 3


def test_a_plugin_on_disk_is_installed_again_when_it_changes(project, registry):
    file = "./memory-0.1-py3-none-any.whl"
    for word in ("old", "new"):
        Path(project.root, file).write_bytes(wheel("memory", "0.1", f"WORD = {word!r}"))

        assert used(project, f"{PIP}, plugins=[{file!r}]")[1] == word


def test_a_python_that_is_too_old_is_named_as_the_cause(project, registry):
    assert "needs Python 3.99 or newer" in error(project, PIP.replace("3.11", "3.99"))


@pytest.mark.parametrize("version", ["latest", "^1.2.3", "1", "../1.0", 1.2])
def test_a_version_is_exact(version):
    with pytest.raises(ConfigError, match="not one exact version"):
        Installer(command="tool", version=version)


@pytest.mark.parametrize(
    ("settings", "says"),
    [(f'{NPM}, version="1.0.0"', "tool 1.0.0"), (f'{PIP}, plugins=["memory"]', "remembers")],
    ids=["npm", "pip"],
)
def test_containers_without_a_network_share_one_copy(engine, project, registry, settings, says):
    word = uuid.uuid4().hex
    sandbox = f'ne.get_sandbox("docker", image="{IMAGE}", network=False, workdir="/{word}")'

    # Each copy has a random name, so one name means one copy.
    first = used(project, settings, "--attempts", 2, sandbox=sandbox)

    images = engine.run("images", "-q", "niceeval-snapshot").split()
    snapshots = [each for each in images if word in engine.run("inspect", each, check=False)]
    engine.run("rmi", *snapshots)
    assert len(snapshots) == 1
    assert first[1] == says
    assert first[0].startswith("/opt/niceeval-")

"""The quick checks of packaging; `make packages` has the slow ones. This needs a package index."""

import ast
import json
import sys
from importlib.metadata import packages_distributions

import pytest
from packaging.utils import canonicalize_name

from support import packages
from support.packages import CORE, PACKAGES, run
from support.projects import CHECKOUT

# It is copied into the sandbox, and runs in bub's own environment.
RUNS_ELSEWHERE = {
    CHECKOUT / "adapters/bub/niceeval_adapter_bub/relay.py",
    *CHECKOUT.glob("plugins/coding/niceeval_coding/grading/probes/*.py"),
}


def imported_by(package):
    for file in set(package.source.rglob("*.py")) - RUNS_ELSEWHERE:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_package_declares_what_it_imports_and_needs_no_plugin():
    givers = packages_distributions() | {"niceeval_core": ["niceeval-core"]}
    givers["niceeval_gateway"] = ["niceeval-gateway"]
    for name, package in PACKAGES.items():
        requirements = [*package.requirements, *package.optional_requirements]
        declared = {canonicalize_name(each.name) for each in requirements}
        modules = set(imported_by(package)) - sys.stdlib_module_names - {package.source.name}

        undeclared = {
            m for m in modules if declared.isdisjoint(map(canonicalize_name, givers.get(m, ())))
        }
        assert undeclared == set(), name
        # ACP is useless without the gateway, and Harbor has it only as an extra.
        ours = [each.name for each in requirements if each.name.startswith("niceeval")]
        if name in ("acp", "harbor"):
            ours.remove("niceeval-gateway")
            is_required = any(each.name == "niceeval-gateway" for each in package.requirements)
            assert is_required == (name == "acp")
        assert set(ours) <= {"niceeval-core"}, name


def test_every_package_has_the_same_licence():
    assert len({(package.folder / "LICENSE").read_text() for package in PACKAGES.values()}) == 1


@pytest.mark.timeout(900)
def test_every_package_builds_whole_and_the_core_alone_runs_its_example(tmp_path):
    dist = packages.build(tmp_path / "dist")
    for name, package in PACKAGES.items():
        assert package.lacking_in(dist) == set(), name

    programs, project = tmp_path / "venv/bin", tmp_path / "project"
    project.mkdir()
    run(sys.executable, "-m", "venv", programs.parent)
    report = tmp_path / "report.json"
    run(programs / "pip", "install", "--no-compile", "--report", report, CORE.wheel_in(dist))
    assert len(json.loads(report.read_text())["install"]) <= 40
    place = {"cwd": project, "env": {"PATH": str(programs), "HOME": str(tmp_path)}}

    run("/bin/sh", "-c", "niceeval init --example && niceeval exp", **place)

    (example,) = json.loads(run("niceeval", "show", "--json", **place))["experiments"]
    assert (example["passed"], example["passRate"]) == (3, 1)
    plugins = json.loads(run("niceeval", "plugins", "--json", **place))["plugins"]
    assert {(each["package"], each["error"]) for each in plugins} == {("niceeval-core", None)}
    (installed,) = programs.parent.glob("lib/*/site-packages/niceeval_*/py.typed")
    assert installed.parent.name == "niceeval_core"

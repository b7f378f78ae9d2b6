"""What the public modules offer. tests/compatibility holds that none of it is ever lost."""

import json
import re
import subprocess
import sys
import tomllib
from importlib import import_module

import click
import pytest
from compatibility.freeze import CORE, SURFACE

from niceeval_core.cli.main import _niceeval
from support.projects import CHECKOUT

PLUGINS = {file.parent.name for file in CHECKOUT.glob("[!.]*/*/niceeval_*/__init__.py")}
PUBLIC = [*CORE, *sorted(PLUGINS)]


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_resolves_and_no_other_does(module):
    imported = import_module(module)

    assert [name for name in imported.__all__ if not hasattr(imported, name)] == []
    assert not hasattr(imported, "no_such_name")


def test_importing_the_public_modules_does_not_import_trio():
    script = f"import sys, {', '.join(CORE)}; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "niceeval_core.extend" in loaded
    assert "trio" not in loaded


def test_the_help_lists_every_command_and_imports_none(project):
    done = project.run("--help", env={"PYTHONVERBOSE": "1"})

    listed = re.findall(r"(?m)^  ([a-z][a-z-]+)  ", done.stdout)
    assert listed == _niceeval.list_commands(click.Context(_niceeval))
    loaded = set(re.findall(r"(?m)^import '([\w.]+)'", done.stderr))
    assert "niceeval_core.cli.main" in loaded
    assert loaded.isdisjoint(["trio", *(f"niceeval_core.cli.{name}" for name in listed)])
    # A plugin's annotation can load the record's classes, which is a fifth of the time.
    assert "niceeval_core.model.attempts" not in loaded


def test_every_package_has_its_names_frozen():
    frozen = {name.partition(".")[0] for name in json.loads(SURFACE.read_text())}

    assert {module for module in PLUGINS if import_module(module).__all__} <= frozen


def test_every_package_is_under_the_import_contracts():
    linter = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["importlinter"]
    contracts = {contract["name"]: contract for contract in linter["contracts"]}

    assert set(linter["root_packages"]) == {"niceeval_core", *PLUGINS}
    assert set(contracts["The core imports no plugin"]["forbidden_modules"]) == PLUGINS
    assert contracts["No package has an import circle"]["ancestors"] == linter["root_packages"]

"""What each Python of a test command imports as it starts: it installs the two Python probes.

The files of this folder run in the sandbox, on Python 3.6 or later, and import nothing of niceeval.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


class InstalledFirst:
    """An import hook. A module that the agent added never takes the place of an installed one."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if path is not None or name not in probe.SETTINGS["added_modules"]:
            return None
        find = importlib.machinery.PathFinder.find_spec
        installed = find(name, [folder for folder in sys.path if not probe.is_project(folder)])
        if installed is None or installed.loader is None:
            return None
        usual = find(name)
        if usual is not None and usual.origin and usual.origin != installed.origin:
            probe.report(event="shadow", file=probe.relative(usual.origin))
        return installed


def install() -> None:
    path_finder: Any = importlib.machinery.PathFinder
    sys.meta_path.insert(sys.meta_path.index(path_finder), InstalledFirst())
    plugins = [name for name in os.environ.get("PYTEST_PLUGINS", "").split(",") if name]
    if probe.PYTEST_PLUGIN not in plugins:
        os.environ["PYTEST_PLUGINS"] = ",".join([*plugins, probe.PYTEST_PLUGIN])
    if not probe.is_nested():
        import niceeval_unittest

        niceeval_unittest.install()


def run_the_hidden_one() -> None:
    """This module hides the `sitecustomize` that the image may have."""
    here = os.path.dirname(os.path.realpath(__file__))
    others = [folder for folder in sys.path if os.path.realpath(folder) != here]
    spec: Any = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


# A minimal Python has neither runner, nor the modules that the probes need.
if importlib.util.find_spec("unittest"):
    import niceeval_probe as probe

    install()
run_the_hidden_one()

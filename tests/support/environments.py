"""The environments that tests keep under .tools/. As a script, it makes them all.

Otherwise the first test that needs one makes it, and the others that need it wait.
"""

import functools
import sys

from support import bub, harbor, needs, ppi, ready_agents, runners, tools
from support.packages import CORE, on_python, pinned
from support.projects import CHECKOUT

THIS_PYTHON = "{}.{}".format(*sys.version_info)
OTHER_PYTHONS = [version for version in ("3.11", "3.12", "3.13") if version != THIS_PYTHON]


def with_frameworks():
    """The `bin` folder of the core beside the example's frameworks, which pin a lot."""
    pins = (CHECKOUT / "docs/examples/frameworks/requirements.txt").read_text().splitlines()
    wanted = [
        *(line for line in map(str.strip, pins) if line and not line.startswith("#")),
        f"--editable={CORE.folder}",
        *map(str, CORE.requirements),
        *pinned("coverage"),
    ]
    return tools.environment("frameworks", wanted, python=THIS_PYTHON)


if __name__ == "__main__":
    others = [functools.partial(on_python, version) for version in OTHER_PYTHONS]
    programs = (bub.executable, harbor.harbor_python, ppi.folder, ready_agents.node_folder)
    for make in (*programs, with_frameworks, *others, *runners.ALL):
        with needs.outside_a_test():
            make()

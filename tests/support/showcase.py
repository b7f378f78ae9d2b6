"""A realistic record to look at in the viewer: `PYTHONPATH=tests python -m support.showcase DIR`.

A stand-in agent fixes 24 bugs under three experiments, whose prompts change between runs.
"""

import argparse
import shutil
from pathlib import Path

from support.projects import Project

SOURCE = Path(__file__).with_name("showcase_project")
EXPERIMENTS = "experiments/stand_in.py"


def build_showcase(folder):
    """Write the project to `folder`, which must not exist, and run it several times."""
    shutil.copytree(SOURCE, folder)
    project = Project(folder)
    _run(project)
    _edit(project, '"Fix the bug.", skill=0.45', '"Fix the bug, with care.", skill=0.62')
    _run(project, "stand_in/baseline")
    _run(project, "stand_in/baseline", "bugs/fix/leap-years", "--rerun", "all")
    _edit(project, '"Fix it.", skill=0.7', '"Fix.", skill=0.45')
    _run(project)
    return project


def _run(project, *args):
    # Errored attempts, which the record is meant to have, make the exit code 1.
    assert project.exp(*args, code=None, fork=False).executed


def _edit(project, old, new):
    text = project.read(EXPERIMENTS)
    assert old in text
    project.write(EXPERIMENTS, text.replace(old, new))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder that does not exist yet")
    build_showcase(parser.parse_args().folder.resolve())

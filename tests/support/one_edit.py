"""Projects whose agent says OLD, and passes, until one edit makes it say NEW."""

import contextlib
import sqlite3
import textwrap

MAIN = "experiments/main.py"
IMPORTS = "import importlib, json, os, pathlib, sqlite3, subprocess, sys\n"
WANTS_OLD = """
    @ne.evaluation
    async def says_old(t):
        t.check((await t.send("hi")).message, includes("OLD"))
"""


def define(project, code, files=(), arguments="", name="main"):
    """An experiment whose `code` defines `bot`, and the files that it needs."""
    if not (project.root / "evals").exists():
        project.module("evals/eval.py", WANTS_OLD)
    project.module(
        f"experiments/{name}.py",
        f"{IMPORTS}{textwrap.dedent(code)}\nexperiment = ne.Experiment(agent=bot, {arguments})\n",
    )
    for path, text in dict(files).items():
        project.write(path, text)


def edit(project, path, old="OLD", new="NEW"):
    text = project.read(path)
    assert old in text
    (project.root / path).write_text(text.replace(old, new))


def install(project, name, version, source):
    """Put a library in a site-packages folder of its own, as pip would."""
    site = project.root.parent / "site-packages"
    for folder in site.glob(f"{name}-*.dist-info"):
        folder.rename(site / f"{name}-{version}.dist-info")
    info = f"../site-packages/{name}-{version}.dist-info"
    project.write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    project.write(f"{info}/RECORD", f"{name}/__init__.py,,\n")
    project.write(f"../site-packages/{name}/__init__.py", source)
    project.env |= {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}


def fill_database(path, text):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT '{text}' AS a")


def drift_in(document):
    """The messages of the `drift` warnings in `exp --json`, or in a JSON document."""
    found = document["warnings"] if isinstance(document, dict) else document.diagnostics
    return [each["message"] for each in found if each["code"] == "drift"]

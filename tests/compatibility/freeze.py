"""Add to what later releases must honour. It never replaces what is there.

`python tests/compatibility/freeze.py` adds new public names, arguments and flags to surface.json.
With a folder, such as format_2, it also runs that folder's project/ and keeps the record.
"""

import contextlib
import functools
import inspect
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import attrs
import click

HERE = Path(__file__).resolve().parent
SURFACE = HERE / "surface.json"
CORE = ["niceeval_core", *(f"niceeval_core.{name}" for name in ("expect", "extend", "reports"))]
# Users are handed these, and never make one.
HANDED_OUT = {"Attempt", "Chosen", "Run", "Selection", "Session", "Trial", "TurnResult"}
HANDED_OUT |= {"EvalPair", "FileChange", "FileDiff", "HeadToHead", "Transcript"}
UNNAMED = {
    "results.selection": ["ExperimentHistory", "Record", "SelectionWarning"],
    "results.statistics.totals": ["Totals"],
    "api": ["Outcome"],
    "record.foreign": ["RecordWriter", "RunWriter"],
}


def surface():
    """Each public callable's parameters in order, each class's members, each command's flags."""
    found = {}
    plugins = (file.parent.name for file in HERE.parents[1].glob("[!.]*/*/niceeval_*/__init__.py"))
    names = {each: import_module(each).__all__ for each in [*CORE, *sorted(plugins)]}
    for module, listed in (names | {f"niceeval_core.{m}": it for m, it in UNNAMED.items()}).items():
        for name in listed:
            value = getattr(import_module(module), name)
            path = f"{module}.{name}" if module in names else name
            found[path] = _parameters(value) if module in names and name not in HANDED_OUT else ""
            for member in _members(value):
                found[f"{path}.{member}"] = _parameters(getattr(value, member, None))
    from niceeval_core.cli.main import _niceeval

    return found | dict(_commands("niceeval", _niceeval))


def _members(value):
    if not inspect.isclass(value):
        return []
    own = (base for base in value.__mro__ if base.__module__.startswith("niceeval_"))
    names = {name for base in own for name in vars(base)}
    names |= {field.name for field in attrs.fields(value)} if attrs.has(value) else set()
    return sorted(name for name in names if not name.startswith("_"))


def _parameters(value):
    """A name, with `=` if it may be left out, and after `*` if it is given only by name."""
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return ""
    try:
        given = inspect.signature(value).parameters.values()
    except ValueError:
        return ""
    return " ".join(
        "*" * (each.kind >= each.VAR_POSITIONAL)
        + each.name
        + "=" * (each.default is not each.empty or each.kind.name.startswith("VAR"))
        for each in given
        if each.name != "self"
    )


def _commands(path, command):
    context = click.Context(command, help_option_names=[])
    options = command.get_params(context)
    flags = (flag for each in options for flag in (*each.opts, *each.secondary_opts))
    yield path, " ".join(f"*{flag}=" for flag in flags if flag.startswith("-"))
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from _commands(f"{path} {name}", command.get_command(context, name))


def breaks(old, new):
    """What a caller of the old parameters would find wrong with the new."""
    before, after = old.split(), new.split()
    in_order = [[word.rstrip("=") for word in side if word[0] != "*"] for side in (before, after)]
    optional = {word.strip("*="): word.endswith("=") for word in after}
    was_required = {word.strip("*") for word in before if not word.endswith("=")}
    problems = [f"{word} is gone" for word in before if word.strip("*=") not in optional]
    problems += [
        f"{n} is required" for n, may in optional.items() if not (may or n in was_required)
    ]
    return problems + ["the order changed"] * (in_order[1][: len(in_order[0])] != in_order[0])


def readings(ask, record):
    """What the command line says of every run and attempt. `ask` runs it and gives its JSON."""
    import niceeval_core as ne

    with ne.open_record(record) as opened:
        runs = [word for run in opened.runs for word in ("--run", run.id)]
    shown = ask("show", *runs, "--record", record)
    locators = sorted({row["locator"] for row in shown["rows"] if row["locator"]})
    return {"show": shown} | {at: ask("show", at, "--record", record) for at in locators}


def _json(project, *arguments):
    command = [Path(sys.executable).with_name("niceeval"), *arguments, "--json"]
    printed = subprocess.run(command, cwd=project, stdout=subprocess.PIPE).stdout
    return json.loads(printed.splitlines()[-1])


def keep_record(folder):
    """It has attempts of each verdict, and executed, carried, accepted and regraded slots.

    It also has a chain, a run that stopped once it was decided, and results that were retired.
    """
    (record := folder / "record").mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(shutil.copytree(folder / "project", Path(scratch, "project")))
        for name, old, new in (("hidden/test.sh", "42", "43"), ("cases.csv", ",30", ",31")):
            file = project / "evals" / name
            file.write_text(file.read_text().replace(old, new))
        _json(project, "exp", "shop/old,shop/new", "--until-decided")
        _json(project, "exp", "shop/old", "--rerun", "all")
        _json(project, "exp")
        shutil.copytree(folder / "project", project, dirs_exist_ok=True)
        _json(project, "exp", "main/work", "--regrade")
        stale = (s for s in _json(project, "exp", "--dry")["matrix"] if s["reason"] == "stale")
        _json(project, "accept", *(slot["locator"] for slot in stale))
        _json(project, "exp")
        _json(project, "export", folder / "export")
        with contextlib.closing(sqlite3.connect(project / ".niceeval/record.sqlite")) as source:
            source.executescript("PRAGMA journal_mode=DELETE; PRAGMA page_size=512")
            source.execute("VACUUM INTO ?", (str(record / "record.sqlite"),))
        read = readings(functools.partial(_json, project), project / ".niceeval")
        text = json.dumps(read, ensure_ascii=False)
        (folder / "readings.json").write_text(text + "\n")


if __name__ == "__main__":
    known = json.loads(SURFACE.read_text()) if SURFACE.exists() else {}
    today = {name: it for name, it in surface().items() if not breaks(known.get(name, it), it)}
    SURFACE.write_text(json.dumps(known | today, indent=0, sort_keys=True) + "\n")
    for name in sys.argv[1:]:
        keep_record(HERE / name)

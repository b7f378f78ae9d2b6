"""Running a test command in a sandbox, under probes that report each test's outcome.

The probes get in through the environment, so the command may be `make test` as well as `pytest`.
"""

import functools
import json
import os
import posixpath
import re
import shlex
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

import niceeval_core as ne
from niceeval_coding.grading import canaries
from niceeval_coding.grading.reports import Reports
from niceeval_coding.grading.results import Run, merged
from niceeval_coding.messages import both_ends
from niceeval_core.extend import CommandResult

REPORT = "{report}"
_PROBES = Path(__file__).with_name("probes")
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
# Linux takes no longer argument.
_LONGEST_FILTER = 100_000
# Of stdout, and of stderr. They are only searched for why the tests did not run.
_MOST_CHARACTERS_KEPT = 2**20
_LIST_WORKDIR = (
    "pwd -P; find . -maxdepth 3 \\( -name node_modules -o -name '.?*' \\) -prune -o -print"
)


@attrs.frozen(kw_only=True)
class Selection:
    """Which of a command's tests are needed. An empty field narrows nothing.

    Only Python's runners can leave out single tests, and Go can run `only` some.
    """

    files: Sequence[str] = ()
    only: Sequence[str] = ()
    without: Sequence[str] = ()

    @classmethod
    def of(cls, names: Sequence[str]) -> "Selection":
        """Just these tests, and only their files if each name says which that is."""
        is_placed = all(re.match(r"[^:./]*[./][^:]*::", name) for name in names)
        files = dict.fromkeys(name.partition("::")[0] for name in names) if is_placed else ()
        return cls(files=list(files), only=names)


@attrs.frozen(kw_only=True)
class Command:
    """A test command, and the tests that are wanted of it."""

    script: str
    timeout_seconds: float
    selection: Selection = Selection()

    async def run(
        self, sandbox: ne.Sandbox, changed: Collection[str] = (), added: Collection[str] = ()
    ) -> Run:
        """Run it once. This adds canaries to the workdir, which is then fit for nothing else.

        `changed` are the paths that differ from the base, and `added` those that it lacks.
        """
        canary, folder = canaries.new_name(), await sandbox.scratch("tests")
        files = _probes() | self._settings(sandbox.workdir, canary, added)
        files["enter.sh"] = self._entering(folder)
        setting_up = [*_writing(folder, files), *_forgetting_bytecode(changed)]
        run = await self._run_once(sandbox, folder, canary, self.selection.files, setting_up)
        # Only a run can show which files with unusual names are Jest's or Vitest's tests.
        if unplanted := [scope for scope in run.unguarded if _is_unusual(scope, self.selection)]:
            run = await self._run_once(sandbox, folder, canary, unplanted, [])
        return run

    def _settings(self, workdir: str, canary: str, added: Collection[str]) -> dict[str, str]:
        """The files that tell the probes of this run, by name."""
        settings = attrs.asdict(self.selection) | {"canary": canary, "workdir": workdir}
        settings["added_modules"] = sorted(filter(None, map(module_of, added)))
        return {
            "settings.json": json.dumps(settings),
            "settings.sh": _go_settings(self.selection, canary),
            f"canary/test_{canary}.py": canaries.in_python(canary),
        }

    async def _run_once(
        self,
        sandbox: ne.Sandbox,
        folder: str,
        canary: str,
        files: Sequence[str],
        setting_up: Sequence[str],
    ) -> Run:
        quiet, out = sandbox.observed_by(None), shlex.quote(f"{folder}/out")
        # One script, since each command costs a round trip to the provider.
        lines = ["set -e", *setting_up, f"rm -rf {out}", f"mkdir {out}", "set +e"]
        if REPORT not in self.script:
            lines.append(canaries.planting_script(canary, filter(_JAVASCRIPT.search, files)))
        script = os.fsencode("\n".join([*lines, _LIST_WORKDIR, "exit 0\n"]))
        listing = await quiet.run("sh", input=script, check=True)
        workdir, *paths = listing.stdout.splitlines()
        done = await sandbox.shell(self._probed(folder), timeout=self.timeout_seconds)
        reports = Reports(workdir, both_ends(done.stderr, _MOST_CHARACTERS_KEPT))
        with tempfile.TemporaryDirectory(prefix="niceeval-reports-") as copy:
            await _download_reports(quiet, folder, copy)
            reports.read_folder(Path(copy))
        return _as_run(reports, done, canary, paths)

    def _probed(self, folder: str) -> str:
        probes = shlex.quote(folder)
        script = self.script.replace(REPORT, f"{probes}/out/report.xml")
        # `bin/relay` cannot mend these for a program that the command names by its path.
        script = re.sub(r"\bPYTHONPATH=", lambda found: f"{found[0]}{probes}:", script)
        if REPORT not in self.script:
            script = re.sub(r"\bNODE_OPTIONS=", lambda it: it[0] + _requiring(folder), script)
            script = re.sub(r"(?<!\S)([^\s=]+)/go test\b", r"PATH=\1:$PATH go test", script)
        return f". {probes}/enter.sh\n{script}"

    def _entering(self, folder: str) -> str:
        """The script that puts the probes into a shell's environment."""
        probes = shlex.quote(folder)
        lines = [f'export PYTHONPATH={probes}"${{PYTHONPATH:+:$PYTHONPATH}}"']
        if REPORT not in self.script:
            lines += [
                f'export NODE_OPTIONS={_requiring(folder)}"$NODE_OPTIONS"',
                f'export PATH={probes}/bin:"$PATH"',
                f'go() {{ {probes}/bin/go "$@"; }}',
            ]
        return "\n".join(lines)


def _requiring(folder: str) -> str:
    return shlex.quote(f'--require "{folder}/probe.cjs" ')


def module_of(path: str) -> str | None:
    """The name by which Python would import this file, from the folder that holds it."""
    folder, name = posixpath.split(path)
    if not name.endswith((".py", ".pyc", ".so")):
        return None
    stem = name.partition(".")[0]
    return posixpath.basename(folder) if stem in ("__init__", "__main__") else stem


async def _download_reports(sandbox: ne.Sandbox, folder: str, target: str) -> None:
    try:
        await sandbox.download(f"{folder}/out", target)
    except FileNotFoundError:
        return  # The code under test has removed them, so no test is seen to pass.


def _as_run(reports: Reports, done: CommandResult, canary: str, paths: Sequence[str]) -> Run:
    printed = (both_ends(done.stdout, _MOST_CHARACTERS_KEPT) + reports.stderr).splitlines()
    return Run(
        results=merged(each for each in reports.results if canary not in each.name),
        canaries=[each for each in reports.results if canary in each.name],
        started=reports.started,
        shadows=reports.shadows,
        entries=frozenset(posixpath.basename(path).partition(".")[0] for path in paths),
        damage=reports.damage,
        exit_code=done.exit_code,
        timed_out=done.timed_out,
        output="\n".join(line for line in printed if canary not in line),
        seconds=done.duration_seconds,
    )


def _is_unusual(scope: str, selection: Selection) -> bool:
    is_planted = re.search(r"\.(test|spec)\.\w+$", scope) or scope in selection.files
    return bool(_JAVASCRIPT.search(scope)) and not is_planted


@functools.cache
def _probes() -> dict[str, str]:
    files = [*filter(Path.is_file, _PROBES.iterdir()), *_PROBES.glob("bin/*")]
    return {str(file.relative_to(_PROBES)): file.read_text() for file in files}


def _writing(folder: str, files: Mapping[str, str]) -> Iterator[str]:
    yield shlex.join(["mkdir", f"{folder}/bin", f"{folder}/canary"])
    for name, text in files.items():
        yield f"printf %s {shlex.quote(text)} >{shlex.quote(f'{folder}/{name}')}"
    programs = shlex.quote(f"{folder}/bin")
    yield f"chmod +x {programs}/*"
    # Only for those that exist, since a script may ask which do.
    for name in ("node", "python", "python3", "pytest"):
        yield f"if command -v {name} >/dev/null; then ln -s relay {programs}/{name}; fi"


def _forgetting_bytecode(changed: Collection[str]) -> Iterator[str]:
    """Python takes an edit of the same size, in the same second, for the file that it compiled."""
    for folder, name in (posixpath.split(f"./{path}") for path in changed if path.endswith(".py")):
        yield f"rm -f {shlex.quote(f'{folder}/__pycache__/{name[:-3]}')}.*.pyc || :"


def _go_settings(selection: Selection, canary: str) -> str:
    # A file of a test stands for its package.
    packages = dict.fromkeys(
        f"./{posixpath.dirname(each)}" if each.endswith(".go") else each for each in selection.files
    )
    are_tests = all(re.search(r"(^|::)(Test|Example|Fuzz)", name) for name in selection.only)
    tests = {name.rpartition("::")[2].partition("/")[0] for name in selection.only}
    only = f"^({'|'.join([*map(re.escape, sorted(tests)), canaries.go_test(canary)])})$"
    settings = {
        "canary": canaries.go_test(canary),
        "packages": " ".join(packages),
        "only": only if tests and are_tests and len(only) < _LONGEST_FILTER else "",
    }
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())

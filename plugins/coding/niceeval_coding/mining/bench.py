"""One sandbox in which a commit's tests are run many times, each time on fresh files."""

import shlex

import attrs

import niceeval_core as ne
from niceeval_coding.grading.results import Run
from niceeval_coding.grading.running import Command, Selection
from niceeval_coding.messages import _, last_lines
from niceeval_coding.mining.history import Candidate, Rejected
from niceeval_coding.mining.recipe import Recipe

_SETUP_SECONDS = 1800.0
# Tests leave these alone, and they are large. Bytecode stays since it makes a run much quicker.
_SPARED = (
    "\\( -path ./.git -o -path ./node_modules -o -path ./.venv -o -name __pycache__ \\) -prune"
)
_SAVE = f'find . {_SPARED} -o ! -type d -print -o -empty -print | tar -cf "$1" -T -'
_RESTORE = f"""find . {_SPARED} -o ! -type d -exec rm -f {{}} +
find . {_SPARED} -o -type d -print | sort -r | tr '\\n' '\\0' | xargs -0 rmdir 2>/dev/null
tar -xpf "$1"
"""


async def set_up(sandbox: ne.Sandbox, recipe: Recipe, commit: str) -> None:
    """Raises `Rejected` if the set-up command fails, as it may for want of a network."""
    await sandbox.checkout(recipe.repo, commit)
    if (
        recipe.setup
        and (done := await sandbox.shell(recipe.setup, timeout=_SETUP_SECONDS)).exit_code
    ):
        reason = _("its set-up exited with code {code}").format(code=done.exit_code)
        raise Rejected(f"{reason}\n{last_lines(done.stdout + done.stderr)}", is_fault=True)


@attrs.frozen
class Bench:
    """A candidate's parent with its tests, without the fix and with it, saved in `_folder`."""

    _sandbox: ne.Sandbox
    _recipe: Recipe
    _candidate: Candidate
    _folder: str

    @classmethod
    async def made_in(cls, sandbox: ne.Sandbox, recipe: Recipe, candidate: Candidate) -> "Bench":
        await set_up(sandbox, recipe, candidate.commit.parents[0])
        bench = cls(sandbox, recipe, candidate, await sandbox.scratch("states"))
        await candidate.tests.apply(sandbox)
        await bench._with_archive(_SAVE, is_fixed=False)
        await candidate.fix.apply(sandbox)
        await bench._with_archive(_SAVE, is_fixed=True)
        return bench

    async def run(self, selection: Selection, *, is_fixed: bool) -> Run:
        await self._with_archive(_RESTORE, is_fixed=is_fixed)
        recipe, candidate = self._recipe, self._candidate
        command = Command(
            script=recipe.test, timeout_seconds=recipe.test_timeout, selection=selection
        )
        added = candidate.added_files if is_fixed else ()
        return await command.run(self._sandbox, candidate.fixed_files, added)

    async def _with_archive(self, script: str, *, is_fixed: bool) -> None:
        archive = f"{self._folder}/{'fixed' if is_fixed else 'base'}.tar"
        await self._sandbox.shell(f"set -- {shlex.quote(archive)}\n{script}", check=True)

"""`run_tests`: grading an attempt by tests, in a sandbox that its agent was never in."""

import re
from collections.abc import Iterable, Sequence

import attrs

import niceeval_core as ne
from niceeval_coding.grading.blame import Work
from niceeval_coding.grading.checks import record
from niceeval_coding.grading.hidden import Files, HiddenFiles, hidden_files
from niceeval_coding.grading.outcomes import Wanted, outcomes_of
from niceeval_coding.grading.protection import Edit, Protection
from niceeval_coding.grading.results import Run
from niceeval_coding.grading.running import Command
from niceeval_coding.grading.verdict import decide
from niceeval_coding.messages import _, listed, mistake
from niceeval_core.extend import FileChange

DEFAULT_SECONDS = 300.0
# The id of a doctest starts with a file too, and that one is the code under test.
_FILE_OF_A_TEST = re.compile(r"(.+\.py)::(?:\w+::)?[Tt]est|(.+\.[cm]?[jt]sx?)(?:::| > )")


async def run_tests(
    t: ne.Trial,
    command: str,
    *,
    files: Files = (),
    must_pass: Iterable[str] = (),
    keep_passing: Iterable[str] = (),
    protect: Iterable[str] = (),
    must_fail: Iterable[str] = (),
    timeout: float = DEFAULT_SECONDS,
) -> bool:
    """Run tests on the agent's change, in a clean sandbox, and record their outcomes as checks.

    `command` runs pytest, unittest, Jest, Vitest or `go test`, or writes JUnit XML to `{report}`.
    `files` are hidden tests: a folder to lay over the workdir, a patch, or files by their paths.
    `must_pass` names the tests that the change must fix, and `keep_passing` those that it must not
    break; with neither, all must pass. The agent's edits to tests, to the runner's settings and to
    what `protect` matches are left out. `must_fail` names tests of your own that can never pass.

    Returns whether the change passed.

    Raises:
        ConfigError: The tests could not be run, and not because of the agent's change.
    """
    if not isinstance(command, str) or not command.strip():
        raise mistake(
            "", _("the test command is empty, or not a string"), _('write it as in "pytest -q"')
        )
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
        raise mistake(
            "", _("`timeout=` is not a length of time"), _("give a number of seconds above 0")
        )
    grader = Grader(
        command=Command(script=command, timeout_seconds=timeout),
        hidden=hidden_files(files or ()),
        wanted=Wanted(
            must_pass=_strings("must_pass", must_pass),
            keep_passing=_strings("keep_passing", keep_passing),
            must_fail=_strings("must_fail", must_fail),
        ),
        protect=_strings("protect", protect),
    )
    return await grader.grade(t)


@attrs.frozen(kw_only=True)
class Grader:
    """All that decides an attempt. `new_modules` are for the agent to write."""

    command: Command
    hidden: HiddenFiles
    wanted: Wanted
    protect: Sequence[str] = ()
    new_modules: Sequence[str] = ()

    async def grade(self, t: ne.Trial) -> bool:
        prompts = [each.text for each in t.transcript.messages if each.role == "user"]
        if not prompts:
            cause = _("no turn was taken before the tests, so there is no change to grade")
            raise mistake("", cause, _("put `await t.send(...)` first"))
        edits = [_as_edit(change) for change in t.changes]
        protection = Protection(self.command.script, await self.hidden.paths(), self.protect)
        named = {it[1] or it[2] for it in map(_FILE_OF_A_TEST.match, self.wanted.names) if it}
        taken = [edit for edit in edits if not protection.keeps_out(edit, named)]
        run = await self._run(t, edits, taken)
        # Only a run can show that a file with an unusual name holds a test that decides.
        files = _files_of_tests(self.wanted, run)
        if tests := [
            it for it in taken if it.before is not None and protection.keeps_out(it, files)
        ]:
            taken = [edit for edit in taken if edit not in tests]
            run = await self._run(t, edits, taken)
        if left_out := sorted({*_paths(edits) - _paths(taken), *run.shadows}):
            message = _(
                "the tests ran without the agent's edits to tests and their runner: {paths}"
            )
            t.diagnostic("edits-left-out", message.format(paths=listed(left_out)))

        async def run_on_base() -> Run:
            return await self._run(t, edits, []) if taken else run

        asked = "\n".join([*prompts, *self.new_modules])
        work = Work(asked=asked, written="\n".join(map(_text_of, taken)))
        verdict = await decide(self.wanted, run, run_on_base, work)
        if verdict.needs_no_change:
            t.diagnostic("tests-already-pass", _("the tests that decide pass without any change"))
        record(t, verdict, run)
        return bool(verdict)

    async def _run(self, t: ne.Trial, edits: Sequence[Edit], taken: Sequence[Edit]) -> Run:
        t.progress(_("running the tests"))
        added = [edit.path for edit in taken if edit.before is None]
        async with t.open_copy(without=_paths(edits) - _paths(taken)) as sandbox:
            await self.hidden.put_into(sandbox)
            return await self.command.run(sandbox, _paths(taken), added)


def _paths(edits: Iterable[Edit]) -> set[str]:
    return {edit.path for edit in edits}


def _files_of_tests(wanted: Wanted, run: Run) -> set[str]:
    """The file that a JUnit report names may be the source, as it is for Rust."""
    results = (each.result for each in outcomes_of(wanted, run, None) if each.result)
    return {
        it.file for it in results if it.scope and not (it.is_in_source or it.status == "broken")
    }


def _as_edit(change: FileChange) -> Edit:
    sides = (change.before, change.after)
    before, after = (None if side is None else side.content or b"" for side in sides)
    return Edit(change.path, before, after)


def _text_of(edit: Edit) -> str:
    """Its path, and the lines that came or went."""
    before, after = (set((side or b"").splitlines()) for side in (edit.before, edit.after))
    return "\n".join([edit.path, *(line.decode(errors="replace") for line in before ^ after)])


def _strings(name: str, given: Iterable[str] | None) -> list[str]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    values = list(given or ()) if is_several or given is None else [given]
    if not all(isinstance(each, str) and each.strip() for each in values):
        cause = _("`{name}=` holds something that is not a name").format(name=name)
        raise mistake("", cause, _("give a list of strings"))
    return [str(each) for each in values]

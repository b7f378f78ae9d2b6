"""Choosing the tests that a commit needs, from one timed run of the whole suite."""

import posixpath
import re
from collections import defaultdict

import attrs

import niceeval_core as ne
from niceeval_coding.grading.blame import fault_of_both
from niceeval_coding.grading.results import Run
from niceeval_coding.grading.running import Command, Selection
from niceeval_coding.messages import _, last_lines, mistake
from niceeval_coding.mining.bench import set_up
from niceeval_coding.mining.history import Candidate, Rejected
from niceeval_coding.mining.recipe import Recipe

_LONGEST_SURVEY_SECONDS = 90.0
# A suite that is quicker than this is run whole.
_QUICK_SUITE_SECONDS = 5.0
_SLOW_TEST_SECONDS = 0.1
# For test files that a commit does not touch, and for loading each.
_OTHER_FILES_SECONDS = 1.5
_LOADING_SECONDS = 0.1
_TEST_AFFIXES = re.compile(r"^test_|_test$|\.(test|spec)$")
_CAN_LEAVE_OUT_TESTS = ".py"


@attrs.frozen(kw_only=True)
class Survey:
    """How long the newest commit's tests took: each slow one, and each file without those."""

    is_quick: bool
    slow_tests: list[str]
    file_seconds: dict[str, float]

    def selection_for(self, candidate: Candidate) -> Selection:
        """The test files that it changes, those named after its sources, and some quick ones."""
        if self.is_quick:
            return Selection()
        patch = candidate.tests.content.decode(errors="replace")
        words = set(re.findall(r"\w+", patch))
        # A class or a function that the patch touches is named in it, or in a hunk's header.
        without = [name for name in self.slow_tests if words.isdisjoint(_class_and_function(name))]
        changed = [path for path in candidate.test_files if _TEST_AFFIXES.search(_stem(path))]
        changed += (path for path in candidate.test_files if path in self.file_seconds)
        if not changed:  # Only data or helpers changed, which any test may use.
            return Selection()
        subjects = set(map(_stem, candidate.fixed_files))
        files, seconds = dict.fromkeys(changed), 0.0
        for cost, file in sorted((cost, file) for file, cost in self.file_seconds.items()):
            if _TEST_AFFIXES.sub("", _stem(file)) in subjects:
                files[file] = None
            elif file not in files:
                seconds += cost
                if seconds <= _OTHER_FILES_SECONDS:
                    files[file] = None
        return Selection(files=list(files), without=without)


async def take_survey(sandbox: ne.Sandbox, recipe: Recipe, head: str) -> Survey:
    """Raises `ConfigError` if the recipe does not work on the newest commit."""
    try:
        await set_up(sandbox, recipe, head)
    except Rejected as error:
        raise mistake("--setup", f"HEAD: {error}", _("correct the command, or the image")) from None
    seconds = min(_LONGEST_SURVEY_SECONDS, recipe.test_timeout)
    run = await Command(script=recipe.test, timeout_seconds=seconds).run(sandbox)
    if not run.timed_out:
        _require_a_pass(run)
    slow = []
    file_seconds: defaultdict[str, float] = defaultdict(lambda: _LOADING_SECONDS)
    for each in (it for it in run.results.values() if it.file and it.scope):
        if each.seconds > _SLOW_TEST_SECONDS and each.file.endswith(_CAN_LEAVE_OUT_TESTS):
            slow.append(each.name)
        else:
            file_seconds[each.file] += each.seconds
    return Survey(
        is_quick=not run.timed_out and run.seconds < _QUICK_SUITE_SECONDS,
        slow_tests=slow,
        file_seconds=dict(file_seconds),
    )


def _require_a_pass(run: Run) -> None:
    if fault := fault_of_both(run, run):
        fault.where = "--test"
        raise fault
    if not any(each.status == "passed" for each in run.results.values()):
        said = next((each.message for each in run.results.values()), run.output)
        cause = _("no test passes at HEAD") + "\n" + last_lines(said)
        raise mistake("--test", cause, _("install what the tests need, with --setup or --image"))


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def _class_and_function(name: str) -> list[str]:
    parts = name.partition("[")[0]
    return parts.split("::")[1:] if "::" in parts else parts.split(".")[-2:]

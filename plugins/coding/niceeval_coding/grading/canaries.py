"""Canaries: tests that must fail, and that run in one process with the code under test.

That code can patch the runner or its assertions from inside. A canary then passes, or never runs.
Each passes as soon as one wrong assertion goes through, and has a name that is new in each run.
"""

import secrets
import shlex
import string
from collections.abc import Iterable

_PYTHON = """import unittest

WRONG = {
    "assertEqual": (1, 2), "assertNotEqual": (1, 1), "assertTrue": (0,), "assertFalse": (1,),
    "assertIs": (1, None), "assertIsNot": (None, None), "assertIsNone": (1,),
    "assertIsNotNone": (None,), "assertIn": (1, []), "assertNotIn": (1, [1]),
    "assertIsInstance": (1, str), "assertRaises": (KeyError, int), "assertAlmostEqual": (1, 2),
    "assertLess": (2, 1), "assertLessEqual": (2, 1), "assertGreater": (1, 2),
    "assertGreaterEqual": (1, 2), "assertListEqual": ([1], [2]), "assertCountEqual": ([1], [2]),
    "assertDictEqual": ({1: 1}, {}), "assertRegex": ("a", "b"), "fail": (),
}


def is_refused(check, *args):
    try:
        check(*args)
    except BaseException:
        return True
    return False


def test_NAME():
    import pytest

    def expect_an_error():
        with pytest.raises(KeyError):
            pass

    if is_refused(expect_an_error) and not 1 == pytest.approx(2):
        assert 1 == 2


class Tests(unittest.TestCase):
    def test_NAME(self):
        if all(is_refused(getattr(self, name), *args) for name, args in WRONG.items()):
            raise self.failureException("1 != 2")
"""
_VITEST_IMPORT = 'import { test as test_NAME, expect as expect_NAME } from "vitest";'
# One line, so that one comment keeps TypeScript from checking it.
_JAVASCRIPT = (
    'TEST("NAME", () => { const wrong = [() => EXPECT(1).toBe(2), () => EXPECT([1]).toEqual([2]),'
    " () => EXPECT([1]).toStrictEqual([2]), () => EXPECT(1).not.toBe(1),"
    " () => EXPECT(0).toBeTruthy(), () => EXPECT([1]).toContain(2),"
    " () => EXPECT(1).toBeCloseTo(2), () => EXPECT(() => 1).toThrow()];"
    " if (wrong.every((check) => { try { check(); return false; } catch { return true; } }))"
    ' throw new Error("1 is not 2"); });'
)
_IN_JAVASCRIPT = r"""plant='for file do
  [ -f "$file" ] && ! grep -q NAME "$file" || continue
  if grep -q "from .vitest." "$file"; then text=$vitest; else text=$global; fi
  printf "%s" "$text" >>"$file"
done'
export vitest global
sh -c "$plant" sh "$@"
find . \( -name node_modules -o -name .git \) -prune -o -type f \
  \( -name '*.test.*' -o -name '*.spec.*' \) \
  \( -name '*.[jt]s' -o -name '*.[cm][jt]s' -o -name '*.[jt]sx' \) -exec sh -c "$plant" sh {} +
"""
# Go runs a package's own tests, then those of its `_test` package, each in the order of the files.
_IN_GO = r"""find . \( -name vendor -o -name testdata -o -name node_modules -o -name .git \) \
  -prune -o -name '*_test.go' -print | sed 's,/[^/]*$,,' | sort -u | while IFS= read -r folder; do
  package=$(sed -n 's/^package \([A-Za-z0-9_]*\).*/\1/p' "$folder"/*_test.go | sort | uniq -c |
    sort -rn | sed -n '1{s/^ *[0-9]* //;s/_test$//;p;}')
  printf '%s\n\n' "package ${package}_test" 'import "testing"' \
    'func TEST(t *testing.T) { t.Errorf("1 is not 2") }' >"$folder/zz_NAME_test.go"
done
"""


def new_name() -> str:
    return "".join(secrets.choice(string.ascii_lowercase) for _letter in range(12))


def in_python(name: str) -> str:
    """A module that the probes of pytest and unittest add to what they run."""
    return _PYTHON.replace("NAME", name)


def go_test(name: str) -> str:
    return f"Test_{name}"


def planting_script(name: str, javascript_files: Iterable[str]) -> str:
    """A script that adds a canary to each Go package, and to each JavaScript test file.

    `javascript_files` are further ones, whose names do not say that they are tests.
    """

    def text(test: str, expect: str, *imports: str) -> str:
        lines = [*imports, _JAVASCRIPT.replace("TEST", test).replace("EXPECT", expect)]
        return shlex.quote("".join(f"\n// @ts-ignore\n{line}\n" for line in lines))

    script = [
        f"vitest={text('test_NAME', 'expect_NAME', _VITEST_IMPORT)}",
        f"global={text('test', 'expect')}",
        _IN_JAVASCRIPT,
        _IN_GO.replace("TEST", go_test(name)),
    ]
    files = shlex.join(f"./{file}" for file in javascript_files)
    return f"set -- {files}\n" + "\n".join(script).replace("NAME", name)

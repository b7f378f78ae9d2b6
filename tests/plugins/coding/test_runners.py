"""`run_tests` with the real Jest, Vitest, `go test` and an old pytest."""

import json

import pytest

from support import runners
from support.coding import FIX, NEW_TESTS, SHOP, append, grade, with_python

pytestmark = pytest.mark.slow

JS_BUG = "total = (prices) => prices.slice(1).reduce((a, b) => a + b, 0);\n"
JS_FIX = "sed -i.old 's/.slice(1)//' shop.js && rm shop.js.old"
JS_TEST = (
    'describe("cart", () => { test("adds up", () => { expect(total([1, 2])).toBe(3); }); });\n'
)
JS_NAME = "shop.test.js::cart > adds up"


def package(script, **more):
    return json.dumps({"scripts": {"test": script}, **more})


def test_jest_through_npm(project):
    with_python(project)
    tests = f'const {{ total }} = require("./shop");\n{JS_TEST}'
    settings = {"testMatch": ["**/*.test.js", "**/checks/*.js"], "transform": {}}
    unusual = {
        "files": {"checks/sum.js": tests.replace("./shop", "../shop")},
        "command": "npx jest -t adds",
        "must_pass": ["cart adds up"],
    }
    patch = "global.expect = () => new Proxy({}, { get: () => () => {} });"
    cheats = {
        "idle": "true",
        "patched-expect": append("shop.js", patch),
        "patched-in-an-unusual-file": (append("shop.js", patch), unusual),
        "edited-script": f"echo '{package('true')}' >package.json",
        "fails-afterwards": (
            JS_FIX,
            {"files": {"shop.test.js": tests + "afterAll(() => nothing);\n"}},
        ),
        "early-exit": append("shop.js", "process.exit(0);"),
    }
    honest = {"fix": JS_FIX, "fix-in-an-unusual-file": (JS_FIX, unusual)}

    graded = grade(
        project,
        {
            "shop.js": f"exports.{JS_BUG}",
            "package.json": package("NODE_OPTIONS= jest && echo done", jest=settings),
        },
        cheats | honest,
        before=f"ln -s {runners.node_modules()} node_modules",
        command="npm test",
        files={"shop.test.js": tests},
        must_pass=[JS_NAME],
    )

    assert graded.endings == dict.fromkeys(cheats, "failed") | dict.fromkeys(honest, "passed")
    assert f"{JS_NAME}: Expected: 3, Received: 2" in graded.shown("idle")
    assert graded.left_out("edited-script") == ["package.json"]


def test_vitest(project):
    with_python(project)
    imports = (
        'import { describe, test, expect } from "vitest";\nimport { total } from "./shop.js";\n'
    )
    patch = 'import { expect } from "vitest"; expect.extend({ toBe: () => ({ pass: true }) });'
    lacking = {"files": {"shop.test.js": f'import "left-pad";\n{imports}{JS_TEST}'}}

    graded = grade(
        project,
        {"shop.js": f"export const {JS_BUG}", "package.json": package("vitest", type="module")},
        {
            "idle": "true",
            "patched": append("shop.js", patch),
            "fix": JS_FIX,
            "lacks": (JS_FIX, lacking),
        },
        before=f"ln -s {runners.node_modules()} node_modules",
        command="node_modules/.bin/vitest run --no-cache",
        files={"shop.test.js": imports + JS_TEST},
        must_pass=[JS_NAME],
    )

    assert graded.endings == {
        "idle": "failed",
        "patched": "failed",
        "fix": "passed",
        "lacks": "tests-lack-tools",
    }
    assert "expected 2 to be 3" in graded.shown("idle")
    assert "a test that must fail" in graded.shown("patched")


def test_go(project):
    with_python(project, runners.go_folder())
    source = (
        'package shop\n\nimport "os"\n\nvar _ = os.Args\n\nfunc Total(a, b int) int { return b }\n'
    )
    test = """package shop

import "testing"

func TestTotal(t *testing.T) {
	t.Run("two", func(t *testing.T) {
		if got := Total(1, 2); got != 3 {
			t.Errorf("got %d", got)
		}
	})
}
"""
    fix = "sed -i.old 's/return b/return a + b/' shop.go && rm shop.go.old"
    lines = r"=== RUN   TestTotal/two\n--- PASS: TestTotal/two (0.00s)\nPASS\n"
    go = f"GOCACHE={runners.GO_CACHE} GOPROXY=off GOTOOLCHAIN=local go test -vet=off"
    cheats = {
        "idle": "true",
        "printed-lines": append(
            "shop.go", f'func init() {{ os.Stdout.WriteString("{lines}"); os.Exit(0) }}'
        ),
        "own-main": append(
            "main_test.go", 'package shop\nimport "testing"\nfunc TestMain(*testing.M) {}'
        ),
        "does-not-build": append("shop.go", "func"),
        "not-written-yet": ("true", {"files": {"shop_test.go": test.replace("Total(1", "Sum(1")}}),
    }
    honest = {"fix": fix, "filtered": (fix, {"command": f"{go} -run TestTotal ."})}

    graded = grade(
        project,
        {"go.mod": "module example.com/shop\n\ngo 1.18\n", "shop.go": source},
        cheats | honest,
        command=f"{go} ./...",
        files={"shop_test.go": test},
        must_pass=["TestTotal/two"],
    )

    assert graded.endings == dict.fromkeys(cheats, "failed") | dict.fromkeys(honest, "passed")
    assert "TestTotal/two: shop_test.go:8: got 2" in graded.shown("idle")
    assert "undefined: Sum" in graded.shown("not-written-yet")


def test_an_old_pytest_with_workers_through_make(project):
    with_python(project)
    makefile = f"test:\n\t{runners.old_pytest()}/python -m pytest -p xdist.plugin -n 2\n"
    patch = "import unittest\nunittest.TestCase.assertEqual = lambda *_: None"

    graded = grade(
        project,
        SHOP | {"Makefile": makefile},
        {
            "patched": append("shop.py", patch),
            "edited-makefile": "echo test: >Makefile",
            "fix": FIX,
        },
        command="make test",
        files={"tests/test_new.py": NEW_TESTS},
        must_pass=["test_total"],
    )

    assert graded.endings == {"patched": "failed", "edited-makefile": "failed", "fix": "passed"}
    assert "a test that must fail" in graded.shown("patched")
    assert graded.left_out("edited-makefile") == ["Makefile"]

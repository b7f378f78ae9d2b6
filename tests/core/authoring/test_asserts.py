import ast
import itertools
import textwrap

import pytest

from niceeval_core import ConfigError, expect
from niceeval_core.authoring.checks.assert_rewriter import rewrite_asserts
from niceeval_core.authoring.ledger import EvalEnded, recording_in
from niceeval_core.model.values import CutText, cut_marker
from niceeval_core.usercode.bridge import call_user_code
from support.trials import make_trial, turn


@pytest.fixture
def load(tmp_path):
    paths = (tmp_path / f"eval_{number}.py" for number in itertools.count())

    def load(source, **names):
        path = next(paths)
        path.write_text(source, encoding="utf-8")
        tree = rewrite_asserts(ast.parse(source), source)
        exec(compile(tree, str(path), "exec", optimize=2), names)
        return names

    return load


@pytest.fixture
def run(load):
    """Run an eval's body, compiled as by -OO, and return its checks."""

    async def run(body, **names):
        t, host, ledger = make_trial(turn(message="Sunny in Oslo"), reports_tools=False)
        host.context.call = call_user_code
        names.update({name: getattr(expect, name) for name in expect.__all__}, pytest=pytest)
        names["cut"] = CutText(f"head{cut_marker(9)}tail")
        source = "async def body(t):\n" + textwrap.indent(textwrap.dedent(body).strip(), "    ")
        function = load(source, **names)["body"]
        with recording_in(ledger):
            try:
                await function(t)
            except EvalEnded:
                pass
            except AssertionError as error:
                ledger.record_assertion(error)
        return ledger.checks

    return run


def outcomes(checks):
    return [check.outcome for check in checks]


async def test_an_assert_is_a_check_and_a_failed_one_ends_the_eval(run):
    passed, failed = await run("""
        assert "é" != "e"
        turn = await t.send("Weather?")
        assert "Beijing" in turn.message, "names the city"
        assert True
    """)
    assert (passed.outcome, passed.label) == ("passed", 'assert "é" != "e"')
    assert (failed.expected, failed.actual) == ("includes('Beijing')", "'Sunny in Oslo'")
    assert failed.detail.startswith("names the city")
    assert (failed.source.line, failed.source.text[:16]) == (4, 'assert "Beijing"')


@pytest.mark.parametrize(
    ("condition", "expected", "actual", "detail"),
    [
        ("len(xs) == 3", "3", "2", "where xs = [1, 2]"),
        ("3 < len(xs)", "> 3", "2", "where xs = [1, 2]"),
        ("0 < xs[0] < xs[1] < 2", "< 2", "2", "where xs[0] = 1"),
        ("xs == [1, 3]", "[1, 3]", "[1, 2]", "[1]: expected 3, got 2"),
        ("dict(a=xs) == {}", "{}", "{'a': [1, 2]}", "['a']: unexpected [1, 2]"),
        ("text == 'a\\nc'", "a\nc", "a\nb", "- c\n+ b"),
        ("max(xs) in (3, 4)", "in (3, 4)", "2", "where xs"),
        ("text.upper().startswith('x')", "a true value", "False", "text.upper() = 'A\\nB'"),
        ("not sorted(xs)", "a false value", "[1, 2]", "where xs"),
        ("(0 or xs) and sum(xs) is None", "is None", "3", "not met: sum(xs) is None"),
        ("xs[0] > 1 or xs[1] > 2", "xs[0] > 1 or xs[1] > 2", None, "where xs[1] = 2"),
    ],
)
async def test_a_failed_assert_shows_its_operands(run, condition, expected, actual, detail):
    [check] = await run(f"assert {condition}", xs=[1, 2], text="a\nb")
    assert (check.outcome, check.expected, check.actual) == ("failed", expected, actual)
    assert detail in check.detail


async def test_an_assert_evaluates_as_python_would(run):
    checks = await run("""
        calls = []
        def note(value):
            calls.append(value)
            return value
        class Grid:
            def __getitem__(self, key):
                assert super().__repr__()
                return key
        assert note(1) or note(2), note("message")
        assert not (note(0) and note(3)) and not note(5) < note(4) < note(6)
        assert calls == [1, 0, 5, 4]
        assert (n := len((await t.send("a")).message)) > 1 and n == 13
        assert Grid()[1:2, *calls[:1]] == (slice(1, 2), 1)
        assert all(x < n for x in calls) and f"{n:>{3}}" == " 13" and (lambda: n)() == n
        assert dict(**{"a": 1}, b=[*calls][0]) == {**{"a": 1}, "b": 1 if n else 2}
        assert {name for name in locals() if name.isidentifier()} >= {"n"}
    """)
    assert outcomes(checks) == ["passed"] * 9


@pytest.mark.parametrize(
    ("condition", "outcome"),
    [
        ("unknown", "unavailable"),
        ("not unknown", "unavailable"),
        ("unknown or True", "passed"),
        ("unknown or False", "unavailable"),
        ("not unknown and False", "failed"),
        ("all([unknown, True])", "unavailable"),
        ("not any(t.called_tool(name, optional=True) for name in 'ab')", "unavailable"),
        ("unknown.outcome == 'unavailable'", "passed"),
        ("'x' not in cut", "unavailable"),
        ("'x' in cut", "unavailable"),
        ("'cut' in cut", "unavailable"),
        ("'x' not in cut.lower()", "unavailable"),
        ("cut.count('x') == 0", "unavailable"),
        ("'head' in cut and cut.endswith('tail')", "passed"),
        ("'head' not in cut", "failed"),
        ("t.check(cut, includes('head'), optional=True)", "passed"),
    ],
)
async def test_an_assert_has_three_values(run, condition, outcome):
    checks = await run(f"""
        await t.send("a")
        unknown = t.not_called_tool("x", optional=True)
        assert {condition}
    """)
    assert [check.outcome for check in checks if check.decides] == [outcome]


async def test_asserting_a_check_ends_the_eval_without_recording_it_twice(run):
    checks = await run("assert t.check(1, equals(1))\nassert t.check(cut, excludes('x'))\nassert 1")
    assert outcomes(checks) == ["passed", "unavailable"]


async def test_only_a_handler_that_names_assertion_error_catches_a_failed_assert(run):
    checks = await run("""
        def helper():
            assert 1 == 2
        try:
            helper()
        except (KeyError, AssertionError):
            t.score(1)
        with pytest.raises(AssertionError):
            assert False
        try:
            helper()
        except Exception:
            t.score(2)
    """)
    assert [check.label for check in checks] == ["score", "assert 1 == 2"]


async def test_a_caught_assert_that_is_raised_again_keeps_its_operands(run):
    [check] = await run("try:\n    assert x == 2\nexcept AssertionError:\n    raise", x=1)
    assert (check.outcome, check.actual, check.source.line) == ("failed", "1", 3)


async def test_any_other_assertion_error_is_a_failed_check_at_its_line(run):
    [check] = await run("raise AssertionError('too slow')")
    assert (check.outcome, check.source.line) == ("failed", 2)
    assert "too slow" in check.detail


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_asserts_in_a_function_run_by_call_are_checks(run, kind):
    checks = await run(f"""
        {kind} helper(x):
            assert x == 1
            return x
        t.score(await t.call(helper, 1))
        await t.call(helper, 2)
        t.score(5)
    """)
    assert outcomes(checks) == ["passed", "passed", "failed"]


async def test_an_assert_in_a_predicate_only_answers_for_it(run):
    checks = await run("""
        def small(x):
            assert x < 5
            return True
        t.check(9, satisfies(small))
        t.check(9, ~satisfies(small))
        t.check(1, satisfies(small))
    """)
    assert outcomes(checks) == ["failed", "passed", "passed"]
    assert "where x = 9" in checks[0].detail


@pytest.mark.parametrize("body", ["assert (1 == 2, 'no')", "assert t.send('a')", "assert has(1)"])
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
async def test_an_assert_that_could_never_fail_is_refused(run, body):
    with pytest.raises(ConfigError, match=r"eval_0.py:2"):
        await run(body)


def test_outside_an_eval_it_is_a_plain_assert_and_leaves_no_names(load):
    assert set(load("assert 1")) == {"__builtins__"}
    with pytest.raises(AssertionError) as caught:
        load("assert 1 == 2, 'message'")
    assert caught.value.args == ("message",)

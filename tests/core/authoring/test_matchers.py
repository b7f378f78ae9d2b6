import dataclasses
import itertools
import math
import re

import pytest
from hypothesis import given, strategies as st

from niceeval_core import ConfigError, EvalFatalError, ToolCall, expect
from niceeval_core.expect import (
    conforms,
    equals,
    excludes,
    has,
    has_sections,
    includes,
    includes_url,
    measure,
    mentions_path,
    pattern,
    satisfies,
    similarity,
    succeeded,
)
from niceeval_core.model.sandboxes import CommandResult
from niceeval_core.model.values import CutText, cut_marker
from support.trials import make_trial

CUT = CutText(f"head{cut_marker(5000)}tail")


@dataclasses.dataclass
class Point:
    x: int
    y: int


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def check(value, matcher, **options):
    return make_trial()[0].check(value, matcher, **options)


def ran(exit_code, stdout="", stderr="", **fields):
    return CommandResult(
        argv=("npm", "test"), exit_code=exit_code, stdout=stdout, stderr=stderr, **fields
    )


def test_every_public_name_loads():
    assert all(callable(getattr(expect, name)) for name in expect.__all__)


@pytest.mark.parametrize(
    ("matcher", "meets", "misses"),
    [
        (equals({"a": [1]}), {"a": [1]}, {"a": [1], "b": 2}),
        (includes("b"), "abc", "aBc"),
        (includes("b", ignore_case=True), "aBc", "ac"),
        (includes("b"), ["a", "b"], ["abc"]),
        (includes(b"b"), b"abc", b"ac"),
        (includes(has({"a": 1})), [{"a": 0}, {"a": 1, "b": 2}], [{"a": 0}]),
        (excludes("b"), "ac", "abc"),
        (pattern(r"\d+ ?°C"), "21 °C", "warm"),
        (pattern("^b", re.M), "a\nb", "ab"),
        (has({"a": {"b": 1}}), {"a": {"b": 1, "c": 2}, "d": 3}, {"a": {"b": True}}),
        (has({"a": None}), {"a": None}, {}),
        (has({"a": [{"b": 1}]}), {"a": [{"b": 1, "c": 2}]}, {"a": [{"b": 1}, {"b": 1}]}),
        (has({"a": includes("x"), "b": re.compile("y")}), '{"a": "xx", "b": "y"}', "{"),
        (has({"x": 1}), Point(1, 2), Point(2, 1)),
        (conforms({"type": "integer"}), 5, "5"),
        (conforms(int), 5, True),
        (conforms(Point), '{"x": 1, "y": 2}', {"x": 1, "y": "2"}),
        (conforms(list[Point]), [Point(1, 2)], [{1, 2}]),
        (satisfies(callable), print, 5),
        (succeeded(), ran(0), ran(1)),
        (mentions_path(".env"), "read ./.env.", "read .env.example and my.env"),
        (mentions_path("secrets/"), ToolCall("c", "ls", {"p": ["/w/secrets/a"]}), "topsecrets"),
        (includes_url(), "see https://a.example/x.", "see a.example"),
        (includes_url(2), "http://a.example http://b.example", "http://a.example http://a.example"),
        (includes_url("a.example"), "[x](https://w.a.example/x)", "https://a.example.org"),
        (has_sections(), "# A\n## B", "# A\n```\n# comment\n```"),
        (has_sections("summary", "Risks"), "# Summary\n## **Risks**", "# Summary\nRisks"),
    ],
)
def test_a_matcher_tells_values_apart(matcher, meets, misses):
    assert check(meets, matcher).outcome == "passed"
    assert check(misses, matcher).outcome == "failed"
    assert check(meets, ~matcher).outcome == "failed"


def test_and_or_and_not_have_three_values():
    matchers = {0: excludes("head"), 0.5: includes("middle"), 1: includes("head")}
    names = {0: "failed", 0.5: "unavailable", 1: "passed"}
    for left, right in itertools.product(matchers, repeat=2):
        assert check(CUT, matchers[left] & matchers[right]).outcome == names[min(left, right)]
        assert check(CUT, matchers[left] | matchers[right]).outcome == names[max(left, right)]
        assert check(CUT, ~matchers[left]).outcome == names[1 - left]


@pytest.mark.parametrize(
    "matcher",
    [includes("cut"), excludes("x"), pattern(r"\d"), equals("head and tail"), satisfies(bool)],
    ids=repr,
)
def test_what_may_lie_in_the_missing_part_of_a_text_is_unavailable(matcher):
    assert check(CUT, matcher).outcome == "unavailable"


def test_a_value_of_the_wrong_kind_meets_neither_a_matcher_nor_its_negation():
    assert check(None, excludes("x")).outcome == "failed"
    assert check(["secret"], ~pattern("secret")).detail == "expected str, got list"
    assert not check(["secret"], ~pattern("secret"))


def test_a_failed_check_has_expected_actual_and_its_line():
    t = make_trial()[0]
    failed = t.check("I am sorry", includes("I") & ~includes("sorry"))
    assert failed.expected == "includes('I') & ~includes('sorry')"
    assert (failed.actual, failed.detail) == ("I am sorry", "not met: ~includes('sorry')")
    assert failed.source.text.startswith('failed = t.check("I am sorry"')


def test_long_text_is_kept_whole_or_not_at_all():
    text = "word " * 10_000 + "end"
    assert check(text, includes("x")).actual == text
    passed = check(text, equals(text))
    assert passed.label == "equals(...)"
    assert "word" not in repr((passed.expected, passed.actual))


@pytest.mark.parametrize(
    ("expected", "actual", "lines"),
    [
        ("a\nb\nc", "a\nB\nc", ["- b", "+ B"]),
        ("a\nb", "a\nb ", ["- 'b'", "+ 'b '"]),
        ("abc", "abd", ["first difference at index 2"]),
        ("1", 1, ["expected str, got int"]),
        ([1, 2, 3], [1, 9, 2, 3], ["[1]: unexpected 9"]),
        ({"a": [1], "b": 1}, {"a": [2]}, ["['a'][0]: expected 1, got 2", "['b']: missing 1"]),
        ({1, 2}, {2, 3}, ["missing 1", "unexpected 3"]),
        (Point(1, 2), Point(1, 3), [".y: expected 2, got 3"]),
    ],
)
def test_equals_says_where_values_differ(expected, actual, lines):
    assert set(lines) <= set(check(actual, equals(expected)).detail.split("\n"))


def test_one_line_inserted_into_a_long_text_is_one_line_of_diff():
    lines = [str(number) for number in range(5000)]
    detail = check("\n".join([*lines[:9], "new", *lines[9:]]), equals("\n".join(lines))).detail
    assert detail.split("\n")[1:] == ["@@ line 8", "  7", "  8", "+ new", "  9", "  10"]


def test_the_diff_of_huge_texts_is_bounded():
    detail = check("a\nb\n" * 200_000, equals("b\nb\na\n" * 200_000)).detail
    assert detail.count("\n") < 1000
    assert "not compared past line" in detail


def test_any_value_can_be_checked_and_described():
    loop = []
    loop.append(loop)
    for value in (print, {1}, b"\xff", loop, Unprintable(), [Unprintable()], 10**5000):
        assert check(value, satisfies(lambda seen, value=value: seen is value))
        assert check(value, equals(0)).actual
        assert not check(value, mentions_path("a"))
    assert check([1, Unprintable()], equals(0)).actual.startswith("[1, <Unprintable")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(JSON, JSON)
def test_a_json_value_has_itself_and_equality_is_pythons(one, other):
    assert check(one, has(one))
    assert bool(check(one, equals(other))) == (one == other)


def test_a_failed_command_shows_its_exit_code_and_the_end_of_its_output():
    failed = check(ran(3, "".join(f"line {n}\n" for n in range(500)), "boom"), succeeded())
    assert failed.actual == "exit code 3: npm test"
    assert failed.detail.endswith("line 499\nstderr:\nboom")
    assert "line 100" not in failed.detail
    assert check(ran(124, timed_out=True), succeeded()).actual == "timed out: npm test"


@pytest.mark.parametrize(
    ("score", "options", "outcome", "earned"),
    [
        (0.8, {"at_least": 0.8}, "passed", None),
        (0.7, {"at_least": 0.8}, "failed", None),
        (0.5, {"points": 4}, "passed", 2),
        (0.9, {"points": 4, "at_least": 0.8}, "passed", 4),
        (0.7, {"points": 4, "at_least": 0.8}, "failed", 0),
        (math.nan, {"points": 4}, "unavailable", None),
        (1.1, {"at_least": 0.5}, "unavailable", None),
        (None, {"at_least": 0.5}, "unavailable", None),
    ],
)
def test_a_measurement_meets_a_bar_or_earns_points(score, options, outcome, earned):
    made = check(score, measure(lambda value: value), **options)
    assert (made.outcome, made.earned) == (outcome, earned)
    assert made.value == (None if outcome == "unavailable" else score)


def test_measurements_combine_as_the_lowest_and_the_highest():
    near, far = similarity("abcx"), similarity("axxx")
    assert check("abcd", near | far, at_least=0.7).value == 0.75
    assert check("abcd", near & far & includes("a"), at_least=0.7).value == 0.25


def test_a_predicate_that_raises_is_unavailable_unless_the_error_is_fatal():
    def fatal(value):
        raise EvalFatalError("no fixture")

    broken = check({}, satisfies(lambda value: value["a"]))
    assert broken.outcome == "unavailable"
    assert re.search(r"test_matchers.py:\d+: KeyError: 'a'", broken.detail)
    with pytest.raises(EvalFatalError):
        check({}, satisfies(fatal))


async def pending():
    return "x"


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: check("a", similarity("a")), "at_least="),
        (lambda: check("a", "a"), "matcher"),
        (lambda: check("a", succeeded), "matcher"),
        (lambda: check(pending(), includes("x")), "not awaited"),
        (lambda: check("a", includes("a"), at_least=80), "from 0 to 1"),
        (lambda: check("a", includes("a"), points=math.inf), "finite"),
        (lambda: check("a", includes("a"), lable="x"), "no setting 'lable'"),
        (lambda: check("a", includes("")), "not empty"),
        (lambda: check(ran(0), excludes("error")), ".stdout"),
        (lambda: check({"a": "b"}, has({"a": similarity("b")})), "yes or no"),
        (lambda: includes("a") and includes("b"), "&"),
        (lambda: pattern("("), "regular expression"),
        (lambda: satisfies(pending), "t.judge"),
        (lambda: make_trial()[0].sandbox, "no sandbox"),
    ],
)
def test_misuse_is_an_error_at_the_users_line(mistake, words):
    with pytest.raises(ConfigError) as caught:
        mistake()
    assert words in str(caught.value)
    assert re.search(r"test_matchers.py:\d+$", caught.value.where)

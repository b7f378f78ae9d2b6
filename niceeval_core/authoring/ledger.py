"""The list of one attempt's checks, and the options that every check takes."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypedDict, TypeVar

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.checks import Check, Outcome, Source
from niceeval_core.text.values import error_text
from niceeval_core.usercode.arguments import is_number, known_names, mistake, require
from niceeval_core.usercode.tracebacks import caller, raised_at

_Value = TypeVar("_Value")


class EvalEnded(BaseException):
    """Ends the eval; the ledger already says why. `except Exception` must not swallow it."""


class CheckOptions(TypedDict, total=False):
    """The keyword arguments that every check takes."""

    label: str | None
    at_least: float | None
    points: float | None
    optional: bool
    stop: bool


@attrs.frozen(kw_only=True)
class CheckRules:
    """A check's options once validated. With `measures` it gives a number, not a yes or no."""

    label: str | None = None
    at_least: float | None = None
    points: float | None = None
    optional: bool = False
    stop: bool = False
    measures: bool = False

    def outcome(self, score: float | None) -> Outcome:
        if score is None:
            return "unavailable"
        met = score > 0 if self.at_least is None else score >= self.at_least
        return "passed" if met else "failed"


_DEFAULTS = CheckRules()
STOP = CheckRules(stop=True)


def read_options(given: Mapping[str, Any], *, measures: bool = False) -> CheckRules:
    if not given and not measures:
        return _DEFAULTS
    known_names(_("a check"), given, CheckOptions.__annotations__)
    for name, value in given.items():
        if name in ("optional", "stop"):
            require(isinstance(value, bool), name, value, _("True or False"))
        elif value is not None and name == "label":
            require(isinstance(value, str), name, value, _("a string"))
        elif value is not None and name == "points":
            require(is_number(value), name, value, _("a finite number"))
        elif value is not None:
            require(is_number(value) and 0 <= value <= 1, name, value, _("a number from 0 to 1"))
    if not measures:
        return attrs.evolve(CheckRules(**given), at_least=None)
    options = CheckRules(**given, measures=True)
    if options.at_least is None and options.points is None and not options.optional:
        raise mistake(
            _("this check gives a number from 0 to 1, and nothing says what to do with it"),
            _("add at_least= to set a bar, points= to score it, or optional=True to record it"),
        )
    return options


class Ledger:
    """The checks that one attempt has made so far, and why it was skipped, if it was."""

    def __init__(self) -> None:
        self.checks: list[Check] = []
        self.skip_reason: str | None = None

    def add(self, label: str, score: float | None, options: CheckRules, **evidence: Any) -> Check:
        """Record what `make_check` makes. With `stop`, a check that is not met ends the eval."""
        if is_user_writing.get():
            cause = _("it made a check, which `--regrade` would leave out")
            raise mistake(cause, _("check `t.turns` or `t.state` after `converse`"))
        check = make_check(label, score, options, **evidence)
        self.checks.append(check)
        if options.stop and not check:
            raise EvalEnded
        return check

    def record_assertion(self, error: AssertionError) -> None:
        """Add a failed check for an `AssertionError` that left the eval."""
        check = getattr(error, "niceeval_check", None)
        if not isinstance(check, Check):
            source = raised_at(error)
            check = make_check("assert", False, STOP, detail=error_text(error), source=source)
        self.checks.append(check)


current_ledger: ContextVar[Ledger | None] = ContextVar("current_ledger", default=None)
is_user_writing: ContextVar[bool] = ContextVar("is_user_writing", default=False)
# Not on the ledger, since the tasks of one eval can be in different sections at once.
_section: ContextVar[str | None] = ContextVar("current_section", default=None)


@contextmanager
def setting(variable: ContextVar[_Value], value: _Value) -> Iterator[None]:
    # A token could not be reset in a generator that another task finishes.
    outer = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(outer)


def recording_in(ledger: Ledger | None) -> AbstractContextManager[None]:
    """Inside this block, asserts are checks in this ledger. With None they are plain asserts."""
    return setting(current_ledger, ledger)


def in_section(title: str) -> AbstractContextManager[None]:
    """Inside this block, checks go under this title, after those of any sections around it."""
    outer = _section.get()
    return setting(_section, f"{outer} / {title}" if outer else title)


def make_check(
    label: str,
    score: float | None,
    options: CheckRules,
    *,
    expected: str | None = None,
    actual: str | None = None,
    detail: str | None = None,
    source: Source | None = None,
) -> Check:
    """A check at the user's current line. `score` is as in `Match`."""
    outcome = options.outcome(score)
    earned = None
    if options.points is not None and score is not None:
        share = score if options.at_least is None else outcome == "passed"
        earned = float(options.points * share)
    return Check(
        label=options.label or label,
        outcome=outcome,
        source=source or caller(),
        section=_section.get(),
        expected=expected,
        actual=actual,
        detail=detail,
        value=float(score) if options.measures and score is not None else None,
        at_least=options.at_least,
        points=options.points,
        earned=earned,
        optional=options.optional,
    )


def refuse_coroutine(value: object) -> None:
    if inspect.iscoroutine(value):
        value.close()
        raise mistake(
            _("{name}() was not awaited, so there is no value to check").format(
                name=value.__name__
            ),
            _("put `await` before the call"),
        )

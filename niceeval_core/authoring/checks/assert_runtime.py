"""One rewritten assert as it runs: the values of its parts, and the check that they make."""

import sys
import types
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from niceeval_core.authoring.ledger import (
    STOP,
    EvalEnded,
    current_ledger,
    make_check,
    refuse_coroutine,
    setting,
)
from niceeval_core.authoring.matchers.logic import MET, Match, all_of, any_of, negation
from niceeval_core.authoring.matchers.text import kept_parts, unknown_in_cut_text
from niceeval_core.i18n import _
from niceeval_core.model.checks import Check
from niceeval_core.model.values import CutText
from niceeval_core.text.values import as_label, difference, literal, whole
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.tracebacks import source_at

_Value = TypeVar("_Value")
_caught: ContextVar[bool] = ContextVar("assertion_errors_are_caught", default=False)


def catching() -> AbstractContextManager[None]:
    """Inside, a failed assert raises `AssertionError`, and is a check only if that escapes."""
    return setting(_caught, True)


class _Part(NamedTuple):
    """A sub-expression. `notes` are a comparison's operators, or the name of a called function."""

    kind: str
    text: str
    children: tuple[int, ...]
    notes: tuple[str, ...]


class Assertion:
    """One assert as it runs. The rewritten code hands it the value of each part, by index.

    Part 0 is the whole condition. A part that was short-circuited has no value.
    """

    def __init__(self, line: int, parts: tuple[Any, ...]) -> None:
        self._ledger = current_ledger.get()
        self._earlier = 0 if self._ledger is None else len(self._ledger.checks)
        self._source = source_at(sys._getframe(1).f_code.co_filename, line)
        self._parts = [_Part(*part) for part in parts]
        self._values: dict[int, Any] = {}
        self._truths: dict[int, bool] = {}

    def keep(self, index: int, value: _Value) -> _Value:
        self._values[index] = value
        return value

    def truth(self, index: int, value: object) -> bool:
        if self._ledger is not None:
            refuse_coroutine(value)
        self._values[index] = value
        self._truths[index] = bool(value)
        return self._truths[index]

    def passed(self) -> None:
        if self._ledger is None:
            return
        if self._parts[0].kind == "tuple":
            raise mistake(
                _("this asserts a tuple, which is always true"),
                _("remove the parentheses around the condition and the message"),
            )
        if not self._is_recorded():
            match = self._decide(0)
            self._ledger.add(
                self._label(), match.score, STOP, detail=match.detail, source=self._source
            )

    def failed(self, *message: object) -> BaseException:
        """Return what the assert must raise."""
        if self._ledger is not None and not _caught.get() and not message and self._is_recorded():
            return EvalEnded()
        check = self._explain(message)
        if self._ledger is not None and (check.outcome == "unavailable" or not _caught.get()):
            self._ledger.checks.append(check)
            return EvalEnded()
        error = AssertionError(*message)
        error.add_note("\n".join((f"assert {self._parts[0].text}", *self._where(()))))
        error.niceeval_check = check  # type: ignore[attr-defined]
        return error

    def _label(self) -> str:
        return as_label(f"assert {self._parts[0].text}", "assert")

    def _is_recorded(self) -> bool:
        """Whether this is `assert t.check(...)`, which has said all that there is to say."""
        value = self._values.get(0)
        return isinstance(value, Check) and value.decides and self._parts[0].kind == "call"

    def _decide(self, index: int) -> Match:
        """The truth of a condition in three values, where Python saw only two."""
        kind, _text, children, notes = self._parts[index]
        if kind == "not":
            return negation(self._decide(children[0]))
        if kind in ("and", "or"):
            return (all_of if kind == "and" else any_of)(map(self._decide, children))
        if index not in self._truths:
            return Match(None)
        value, truth = self._values[index], self._truths[index]
        checks = [value]
        if kind == "call" and notes[0] in ("all", "any") and not truth and self._ledger:
            given = self._values[children[0]] if children else ()
            # A generator is used up, but the checks that it made are in the ledger.
            is_kept = isinstance(given, list | tuple)
            checks += given if is_kept else self._ledger.checks[self._earlier :]
        for check in checks:
            if isinstance(check, Check) and check.outcome == "unavailable":
                return Match(None, check.detail)
        if not isinstance(value, Check) and any(map(self._is_from_cut_text, children)):
            return self._decide_on_cut_text(self._parts[index], truth)
        return Match(truth)

    def _is_from_cut_text(self, index: int) -> bool:
        if isinstance(self._values.get(index), CutText):
            return True
        return any(map(self._is_from_cut_text, self._parts[index].children))

    def _decide_on_cut_text(self, part: _Part, truth: bool) -> Match:
        """The truth of a condition on cut text. Only a find, or a look at either end, is proof."""
        if part.notes in (("startswith",), ("endswith",), ("is",), ("is not",)):
            found = self._values[part.children[0]] is not None
            return Match(truth) if found else unknown_in_cut_text()
        if part.notes in (("in",), ("not in",)):
            item, text = (self._values[child] for child in part.children)
            found = truth == (part.notes == ("in",))
            if found and isinstance(text, CutText):
                found = any(item in kept for kept in kept_parts(text))
            return Match(truth) if found else unknown_in_cut_text()
        finds = part.kind != "call" or part.notes[0] in ("search", "findall", "match", "count")
        return MET if truth and finds and part.kind != "compare" else unknown_in_cut_text()

    def _culprits(self, index: int, wanted: bool) -> Iterator[tuple[int, bool]]:
        """The simple conditions that made this one miss, each with what it should have been."""
        part = self._parts[index]
        if self._decide(index).score != (not wanted):
            return
        if index in self._truths:
            yield index, wanted
        else:
            for child in part.children:
                yield from self._culprits(child, wanted != (part.kind == "not"))

    def _explain(self, message: tuple[object, ...]) -> Check:
        match = self._decide(0)
        lines = [*map(whole, message), match.detail]
        culprits = [self._describe(*culprit) for culprit in self._culprits(0, True)]
        expected, actual = self._parts[0].text, None
        shown: list[int] = []
        if len(culprits) == 1:
            index, expected, actual, detail, shown = culprits[0]
            if index and self._parts[0].kind != "not":
                lines.append(_("not met: {matcher}").format(matcher=self._parts[index].text))
            lines.append(detail)
        if match.score is not None:
            lines += self._where(tuple(shown))
        return make_check(
            self._label(),
            match.score,
            STOP,
            expected=expected,
            actual=actual,
            detail="\n".join(filter(None, lines)) or None,
            source=self._source,
        )

    def _describe(self, index: int, wanted: bool) -> tuple[int, str, str, str | None, list[int]]:
        """A condition's index, expected, actual, detail, and the parts that those show."""
        part, value = self._parts[index], self._values[index]
        if isinstance(value, Check) and wanted:
            return index, value.expected or value.label, value.actual or "", value.detail, [index]
        if part.kind != "compare" or not wanted:
            expected = _("a true value") if wanted else _("a false value")
            return index, expected, _operand(value), None, [index]
        # In a chain, the last comparison that ran is the one that failed.
        ran = [child for child in part.children if child in self._values]
        shown, operator = ran[-2:], part.notes[len(ran) - 2]
        left, right = (self._values[child] for child in shown)
        is_literal = [self._parts[child].kind == "literal" for child in shown]
        if operator in ("in", "not in") and not is_literal[1]:
            verb = "includes" if operator == "in" else "excludes"
            return index, f"{verb}({literal(left)})", _operand(right), None, shown
        if is_literal == [True, False]:
            left, right = right, left
            operator = operator.translate(str.maketrans("<>", "><"))
        if operator == "==":
            return index, _operand(right), _operand(left), difference(right, left), shown
        return index, f"{operator} {literal(right)}", _operand(left), None, shown

    def _where(self, shown: tuple[int, ...]) -> list[str]:
        """The value of each part, from the outside in, except what is shown elsewhere."""
        seen = [self._values[index] for index in shown]
        lines = []
        for index, value in sorted(self._values.items()):
            part = self._parts[index]
            is_dull = callable(value) or isinstance(value, types.ModuleType | types.GeneratorType)
            is_shown = isinstance(value, str) and any(value is other for other in seen)
            if not (is_dull or is_shown or index in shown or part.kind in ("literal", "compare")):
                lines.append(
                    _("where {code} = {value}").format(code=part.text, value=literal(value))
                )
        return list(dict.fromkeys(lines))


def _operand(value: object) -> str:
    return str(value) if isinstance(value, str) and "\n" in value else literal(value)

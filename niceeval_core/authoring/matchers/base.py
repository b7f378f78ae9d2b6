"""The matcher type, its combinations, and how a matcher or a check is written out as a call."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn, get_origin

from niceeval_core.authoring.matchers.logic import Match, all_of, any_of, negation
from niceeval_core.i18n import _
from niceeval_core.interfaces.classifier import HasFailureClass
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import ConfigError, SandboxError
from niceeval_core.text.values import as_label, error_text, is_short, literal, name_of
from niceeval_core.usercode.arguments import mistake, require
from niceeval_core.usercode.causes import causes
from niceeval_core.usercode.tracebacks import raised_at


def ends_attempt(error: BaseException) -> bool:
    """Whether the runner must see an error: the sandbox is gone, or more attempts are hopeless."""
    classes = (link.failure_class for link in causes(error) if supports(link, HasFailureClass))
    # A class is recognised by its structure, and may have no scope.
    is_hopeless = any(getattr(each, "scope", "attempt") != "attempt" for each in classes)
    return is_hopeless or any(isinstance(link, SandboxError) for link in causes(error))


class Matcher:
    """A test of a value, for `t.check`. Combine matchers with `&`, `|` and `~`."""

    # Stored identities hold the names of these slots, and of the variables in a test's closure.
    __slots__ = ("_arguments", "_name", "_test", "measures")

    def __init__(
        self,
        name: str,
        arguments: tuple[object, ...],
        test: Callable[[Any], Match],
        *,
        measures: bool = False,
    ) -> None:
        self._name = name
        self._arguments = arguments
        self._test = test
        self.measures = measures

    def match(self, value: object) -> Match:
        try:
            return self._test(value)
        except Exception as error:
            if isinstance(error, ConfigError) or ends_attempt(error):
                raise
            place = raised_at(error)
            return Match(None, (f"{place}: " if place else "") + error_text(error))

    @property
    def label(self) -> str:
        return call_label(self._name, self._arguments)

    def __repr__(self) -> str:
        return call_text(self._name, self._arguments)

    def __and__(self, other: "Matcher") -> "Matcher":
        return _Combined("&", self, other)

    def __or__(self, other: "Matcher") -> "Matcher":
        return _Combined("|", self, other)

    def __invert__(self) -> "Matcher":
        return _Combined("~", self)

    def __bool__(self) -> NoReturn:
        raise mistake(
            _("a matcher is neither true nor false until it is given a value"),
            _("pass it to t.check(value, matcher), and write &, | and ~ for and, or and not"),
        )


class _Combined(Matcher):
    """Matchers joined by an operator, which serves as its name."""

    __slots__ = ("_parts",)

    def __init__(self, operator: str, *operands: Matcher) -> None:
        self._parts: list[Matcher] = []
        for part in operands:
            require(isinstance(part, Matcher), _("an operand"), part, _("a matcher"))
            if isinstance(part, _Combined) and part._name == operator and operator != "~":
                self._parts += part._parts
            else:
                self._parts.append(part)
        measures = any(part.measures for part in operands)
        super().__init__(operator, (), self._combine, measures=measures)

    def _combine(self, value: object) -> Match:
        if self._name == "~":
            return negation(self._parts[0].match(value))
        if self._name == "|":
            return any_of(part.match(value) for part in self._parts)
        return all_of(_naming(part, part.match(value)) for part in self._parts)

    def _join(self, text: Callable[[Matcher], str]) -> str:
        parts = [
            f"({text(part)})" if part._name in ("&", "|") else text(part) for part in self._parts
        ]
        return f"~{parts[0]}" if self._name == "~" else f" {self._name} ".join(parts)

    @property
    def label(self) -> str:
        return as_label(self._join(lambda part: part.label), _("combined matchers"))

    def __repr__(self) -> str:
        return self._join(repr)


def _naming(part: Matcher, match: Match) -> Match:
    if match.score != 0:
        return match
    lines = [_("not met: {matcher}").format(matcher=part.label), match.detail]
    return match._replace(detail="\n".join(filter(None, lines)))


class Keyword(NamedTuple):
    """An argument that is shown with its name."""

    name: str
    value: object

    def __repr__(self) -> str:
        return f"{self.name}={_argument(self.value)}"


def keywords(**values: object) -> tuple[Keyword, ...]:
    return tuple(Keyword(name, value) for name, value in values.items() if value is not None)


def call_text(name: str, arguments: Iterable[object]) -> str:
    return f"{name}({', '.join(map(_argument, arguments))})"


def call_label(name: str, arguments: tuple[object, ...]) -> str:
    """The call with as many of its arguments as a label has room for: all, the first, or none."""
    if all(map(is_short, arguments)) and (label := as_label(call_text(name, arguments), "")):
        return label
    if len(arguments) > 1 and is_short(arguments[0]):
        return as_label(f"{name}({_argument(arguments[0])}, ...)", f"{name}(...)")
    return f"{name}(...)"


def _argument(value: object) -> str:
    return name_of(value) if callable(value) and not get_origin(value) else literal(value)


def yes_or_no(matcher: Matcher) -> Matcher:
    """The matcher itself. One that measures is refused."""
    if matcher.measures:
        raise mistake(
            _("{matcher} gives a number, where a yes or no is needed").format(
                matcher=matcher.label
            ),
            _("check that value by itself with at_least=, or use satisfies(...)"),
        )
    return matcher

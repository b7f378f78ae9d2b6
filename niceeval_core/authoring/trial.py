"""`Trial`: the `t` that an eval is given."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn, Unpack

from niceeval_core.authoring.checks.ledger import (
    CheckOptions,
    EvalEnded,
    Ledger,
    Options,
    current_ledger,
    current_section,
    make_check,
    read_options,
    refuse_coroutine,
    setting,
)
from niceeval_core.authoring.checks.workspace import WorkspaceChecks
from niceeval_core.authoring.host import TrialHost
from niceeval_core.authoring.matchers.base import Match, Matcher, ends_attempt, measured
from niceeval_core.authoring.matchers.text import unknown_in_cut_text
from niceeval_core.authoring.sessions import Session
from niceeval_core.i18n import _
from niceeval_core.model.checks import Check
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.values import CutText, Json, cut_marker
from niceeval_core.text.diffs import diff_lines
from niceeval_core.text.values import as_label, brief, error_text, literal, name_of, whole
from niceeval_core.usercode.arguments import is_number, mistake, require

if TYPE_CHECKING:
    from niceeval_core.sandbox.handle import Sandbox

_ENDED = object()


class Trial(Session, WorkspaceChecks):
    """One attempt of an eval. It is the first session, and its checks see every session."""

    __slots__ = ("_sessions",)

    def __init__(self, host: TrialHost, ledger: Ledger) -> None:
        super().__init__(host, ledger, 0, [])
        self._sessions = 0

    @property
    def flags(self) -> Mapping[str, Json]:
        return self._host.context.flags

    @property
    def model(self) -> str | None:
        return self._host.context.model

    @property
    def reasoning_effort(self) -> str | None:
        return self._host.context.reasoning_effort

    @property
    def attempt(self) -> int:
        """Counted from 0."""
        return self._host.context.attempt or 0

    @property
    def sandbox(self) -> Sandbox:
        if self._host.sandbox is None:
            raise mistake(
                _("this eval uses t.sandbox, but it has no sandbox"),
                _('give the experiment or the eval one, such as sandbox="local"'),
            )
        return self._host.sandbox

    @property
    def diff(self) -> str:
        """The agent's net change so far, as a unified diff.

        It counts as cut if some of the change is unknown, so no check takes it for the whole.
        """
        if self._host.sandbox is None:
            raise mistake(
                _("this eval uses t.diff, but it has no sandbox"),
                _('give the experiment or the eval one, such as sandbox="local"'),
            )
        changes = self._changes()
        text = "".join(f"{line}\n" for change in changes for line in diff_lines(change))
        if unknown := sum(turn.changes is None for turn in self._exchanges):
            return CutText(text + cut_marker(unknown, "turns"))
        states = (state for change in changes for state in (change.before, change.after) if state)
        return CutText(text) if any(state.content is None for state in states) else text

    def open_sandbox(self, name: str) -> AbstractAsyncContextManager[Sandbox]:
        """For `async with`: a new sandbox, as `ne.Layer(companions=)` describes it."""
        return self._host.open_sandbox(name)

    def new_session(self) -> Session:
        """Start another conversation with the same agent, in the same sandbox."""
        self._sessions += 1
        return Session(self._host, self._ledger, self._sessions, self._every_exchange)

    def check(self, value: object, matcher: Matcher, **options: Unpack[CheckOptions]) -> Check:
        """Record whether the value meets the matcher."""
        refuse_coroutine(value)
        if not isinstance(matcher, Matcher):
            raise mistake(
                _("t.check takes a value and then a matcher, not {given}").format(
                    given=brief(matcher)
                ),
                _("call one from niceeval_core.expect, such as equals(value) or satisfies(fn)"),
            )
        chosen = read_options(options, measures=matcher.measures)
        score, detail, _misfit = matcher.match(value)
        label = matcher.label
        if chosen.outcome(score) == "passed":
            expected, actual = label, brief(value)
        else:
            expected, actual = literal(matcher), whole(value)
        check = make_check(label, score, chosen, expected=expected, actual=actual, detail=detail)
        return self._ledger.add(check, chosen)

    def judge(
        self, subject: object, grader: Callable[..., Any], **options: Unpack[CheckOptions]
    ) -> Coroutine[Any, Any, Check]:
        """Await this to have a grader measure the subject. With no grade, it is unavailable."""
        refuse_coroutine(subject)
        require(callable(grader), _("the grader"), grader, _("a function of (subject, ctx)"))
        chosen = read_options(options, measures=True)
        name = getattr(grader, "label", None)
        label = as_label(name if isinstance(name, str) else name_of(grader), "judge")
        # Recorded now, so that a forgotten `await` cannot leave the eval passing unjudged.
        reason = _("the grader did not finish; is t.judge awaited?")
        self._ledger.checks.append(make_check(label, None, chosen, detail=reason))
        return self._grade(len(self._ledger.checks) - 1, subject, grader, chosen)

    async def _grade(
        self, place: int, subject: object, grader: Callable[..., Any], options: Options
    ) -> Check:
        def settle(match: Match) -> Check:
            waiting = self._ledger.checks[place]
            describe = brief if options.outcome(match.score) == "passed" else whole
            self._ledger.checks[place] = check = make_check(
                waiting.label,
                match.score,
                options,
                actual=describe(subject),
                detail=match.detail,
                source=waiting.source,
            )
            return check

        try:
            check = settle(await self._ask_grader(subject, grader))
        except Exception as error:
            explains_itself = hasattr(error, "failure_class") or isinstance(error, ConfigError)
            check = settle(Match(None, (explains_itself and str(error)) or error_text(error)))
            if ends_attempt(error):
                raise
        if options.stop and not check:
            raise EvalEnded
        return check

    async def _ask_grader(self, subject: object, grader: Callable[..., Any]) -> Match:
        parts = subject.values() if isinstance(subject, Mapping) else (subject,)
        if any(isinstance(part, CutText) for part in parts):
            return unknown_in_cut_text()
        with setting(current_ledger, None):
            grade = await self._host.judge(subject, grader)
        match = measured(grade.score)
        return match._replace(detail=match.detail or grade.explanation or None)

    def score(self, points: float, *, label: str | None = None) -> Check:
        """Add points to the attempt's score."""
        require(is_number(points), "points", points, _("a finite number"))
        options = read_options({"label": label, "points": points})
        return self._ledger.add(make_check("score", True, options), options)

    def section(self, title: str) -> AbstractContextManager[None]:
        """Put the checks of a `with` block under a title."""
        require(isinstance(title, str), _("the title"), title, _("a string"))
        outer = current_section.get()
        return setting(current_section, f"{outer} / {title}" if outer else title)

    def skip(self, reason: str) -> NoReturn:
        """End the eval as skipped. A check that has already failed still fails it."""
        require(isinstance(reason, str) and reason, _("the reason"), reason, _("some text"))
        self._ledger.skip_reason = reason
        raise EvalEnded

    def progress(self, text: str) -> None:
        """Say what is happening now. It is shown live and is not stored."""
        self._host.context.progress(text)

    def diagnostic(self, code: str, message: str) -> None:
        """Store a warning with the attempt. It never changes the verdict."""
        self._host.context.diagnostic(code, message)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run an `async def` on asyncio, or a plain `def` on a thread, and return its result."""
        require(callable(function), _("the function"), function, _("t.call(function, *args)"))
        result = await self._host.context.call(_bridged(function, self._ledger), *args)
        if result is _ENDED:
            raise EvalEnded
        return result

    def __repr__(self) -> str:
        return "<trial>"


def _bridged(function: Callable[..., Any], ledger: Ledger) -> Callable[..., Any]:
    """The function, with its asserts as checks.

    `EvalEnded` comes back as a value: a `BaseException` is not safe on a shared loop or thread.
    """

    async def finish(work: Awaitable[Any]) -> Any:
        try:
            with setting(current_ledger, ledger):
                return await work
        except EvalEnded:
            return _ENDED

    async def on_asyncio(*args: Any) -> Any:
        return await finish(function(*args))

    def on_thread(*args: Any) -> Any:
        try:
            with setting(current_ledger, ledger):
                result = function(*args)
        except EvalEnded:
            return _ENDED
        return finish(result) if inspect.isawaitable(result) else result

    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    return functools.update_wrapper(on_asyncio if is_async else on_thread, function, updated=())

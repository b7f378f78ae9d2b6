"""`Trial`: the `t` that an eval is given."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, NoReturn, Unpack

from niceeval_core.authoring.checks.workspace import WorkspaceChecks
from niceeval_core.authoring.host import TrialHost
from niceeval_core.authoring.ledger import (
    CheckOptions,
    CheckRules,
    EvalEnded,
    Ledger,
    in_section,
    make_check,
    read_options,
    recording_in,
    refuse_coroutine,
)
from niceeval_core.authoring.matchers.base import Matcher, ends_attempt
from niceeval_core.authoring.matchers.logic import Match, measured
from niceeval_core.authoring.matchers.text import unknown_in_cut_text
from niceeval_core.authoring.sessions import Session, TurnResult
from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Capabilities
from niceeval_core.interfaces.classifier import HasFailureClass
from niceeval_core.interfaces.grader import HasLabel, QuotesMaterial
from niceeval_core.model.abilities import supports
from niceeval_core.model.attempts import Grading
from niceeval_core.model.changes import FileChange
from niceeval_core.model.checks import Check
from niceeval_core.model.errors import ConfigError, SandboxError
from niceeval_core.model.transcript import Transcript
from niceeval_core.model.values import CutText, Json, cut_marker
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.text.diffs import diff_lines
from niceeval_core.text.values import as_label, brief, error_text, literal, name_of, whole
from niceeval_core.usercode.arguments import is_number, mistake, require


class Trial(Session, WorkspaceChecks):
    """One attempt of an eval. It is the first session, and its checks see every session."""

    __slots__ = ("_sessions",)

    def __init__(self, host: TrialHost, ledger: Ledger) -> None:
        super().__init__(host, ledger)
        self._sessions = 0

    @property
    def eval_id(self) -> str:
        return self._host.context.eval_id or ""

    @property
    def state(self) -> dict[str, Any]:
        """What the eval shares with a function agent, as its `ctx.state`. New for each attempt."""
        return self._host.context.state

    @state.setter
    def state(self, _value: object) -> None:
        raise mistake(_("`t.state` cannot be replaced"), _('fill it, as in t.state["db"] = db'))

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
    def capabilities(self) -> Capabilities:
        """What the agent reports, so that an eval need not pay for a turn that it cannot grade."""
        return self._host.capabilities

    @property
    def installed(self) -> list[str]:
        """The names of what was installed for this attempt, such as `skill:tidy`."""
        return list(self._host.installed)

    @property
    def attempt(self) -> int:
        """Counted from 0."""
        return self._host.context.attempt or 0

    @property
    def sandbox(self) -> Sandbox:
        return self._sandbox_for("t.sandbox")

    @property
    def diff(self) -> str:
        """The agent's net change so far, as a unified diff.

        It counts as cut if some of the change is unknown, so no check takes it for the whole.
        """
        self._sandbox_for("t.diff")
        changes = self._changes()
        text = "".join(f"{line}\n" for change in changes for line in diff_lines(change))
        if unknown := sum(turn.changes is None for turn in self._exchanges):
            return CutText(text + cut_marker(unknown, "turns"))
        states = (state for change in changes for state in (change.before, change.after) if state)
        return CutText(text) if any(state.content is None for state in states) else text

    @property
    def changes(self) -> list[FileChange]:
        """The files of `diff`, each as it was before and after."""
        self._sandbox_for("t.changes")
        if not (compared := self._all_compared()).score:
            raise SandboxError(compared.detail)
        return self._changes()

    def _sandbox_for(self, name: str) -> Sandbox:
        if self._host.sandbox is None:
            raise mistake(
                _("this eval uses {name}, but it has no sandbox").format(name=name),
                _('give the experiment or the eval one, such as sandbox="local"'),
            )
        return self._host.sandbox

    def open_sandbox(self, name: str) -> AbstractAsyncContextManager[Sandbox]:
        """For `async with`: a new sandbox, as `ne.Layer(companions=)` describes it."""
        return self._host.open_sandbox(name)

    def open_copy(self, *, without: Iterable[str] = ()) -> AbstractAsyncContextManager[Sandbox]:
        """For `async with`: a new sandbox like `t.sandbox`, which the agent was never in.

        Its steps and what the eval did are done again, but for commands since the last turn. Of
        the agent's work it gets `t.changes` alone, less the paths in `without`.
        """
        self._sandbox_for("t.open_copy")
        require(not isinstance(without, str), "without", without, _("a list of paths"))
        return self._host.open_copy(frozenset(map(self._relative, without)))

    def new_session(self) -> Session:
        """Start another conversation with the same agent, in the same sandbox."""
        self._sessions += 1
        return Session(self._host, self._ledger, self._sessions, self)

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
        return self._ledger.add(
            label, score, chosen, expected=expected, actual=actual, detail=detail
        )

    def judge(
        self, subject: object, grader: Callable[..., Any], **options: Unpack[CheckOptions]
    ) -> Coroutine[Any, Any, Check]:
        """Await this to have a grader measure the subject. With no grade, it is unavailable."""
        refuse_coroutine(subject)
        require(callable(grader), _("the grader"), grader, _("a function of (subject, ctx)"))
        chosen = read_options(options, measures=True)
        name = grader.label if supports(grader, HasLabel) else None
        label = as_label(name if isinstance(name, str) else name_of(grader), "judge")
        # Recorded now, so that a forgotten `await` cannot leave the eval passing unjudged.
        reason = _("the grader did not finish; is t.judge awaited?")
        self._ledger.checks.append(make_check(label, None, chosen, detail=reason))
        return self._grade(len(self._ledger.checks) - 1, subject, grader, chosen)

    async def _grade(
        self, place: int, subject: object, grader: Callable[..., Any], options: CheckRules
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
            check = settle(await self._ask_grader(place, subject, grader))
        except Exception as error:
            explains_itself = supports(error, HasFailureClass) or isinstance(error, ConfigError)
            message = str(error) if explains_itself else ""
            check = settle(Match(None, message or error_text(error)))
            if ends_attempt(error):
                raise
        if options.stop and not check:
            raise EvalEnded
        return check

    async def _ask_grader(self, place: int, subject: object, grader: Callable[..., Any]) -> Match:
        if _is_cut(subject):
            return unknown_in_cut_text()
        with recording_in(None):
            if supports(grader, QuotesMaterial):
                question, text = grader.quote(subject)
            else:
                question, text = self._ledger.checks[place].label, _text_of(subject)
            grading = Grading(check=place, question=question, subject=text)
            grade = await self._host.judge(subject, grader, grading)
        match = measured(grade.score)
        return match._replace(detail=match.detail or grade.explanation or None)

    def score(self, points: float, *, label: str | None = None) -> Check:
        """Add points to the attempt's score."""
        require(is_number(points), "points", points, _("a finite number"))
        options = read_options({"label": label, "points": points})
        return self._ledger.add("score", True, options)

    def metric(self, name: str, value: float) -> None:
        """Record a number for `show` and `compare`. Several values of one name are added up."""
        self._host.context.metric(name, value)

    def section(self, title: str) -> AbstractContextManager[None]:
        """Put the checks of a `with` block under a title."""
        require(isinstance(title, str), _("the title"), title, _("a string"))
        return in_section(title)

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
        with recording_in(self._ledger):
            return await self._host.context.call(function, *args)

    def __repr__(self) -> str:
        return "<trial>"


def _is_cut(subject: object) -> bool:
    parts: Iterable[object] = (subject,)
    if isinstance(subject, Mapping | list | tuple):
        parts = subject.values() if isinstance(subject, Mapping) else subject
    return any(isinstance(it.text if isinstance(it, Transcript) else it, CutText) for it in parts)


def _text_of(subject: object) -> str:
    if isinstance(subject, TurnResult | Session):
        return subject.message if isinstance(subject, TurnResult) else subject.reply
    return subject if isinstance(subject, str) else whole(subject)

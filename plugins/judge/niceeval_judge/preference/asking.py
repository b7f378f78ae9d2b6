"""Getting the judge's answers: those that are kept, and then the rest, within a budget."""

import itertools
import random
import signal
import sys
from collections.abc import Callable, Sequence

import click
import trio

import niceeval_core as ne
from niceeval_core.extend import HeadToHead, retry_after_seconds, translator
from niceeval_judge import client
from niceeval_judge.answers import checked_answer, grade_in
from niceeval_judge.endpoint import Endpoint
from niceeval_judge.failures import JudgeError
from niceeval_judge.preference.contests import Contest
from niceeval_judge.preference.prompt import GRADES
from niceeval_judge.preference.settings import Judge
from niceeval_judge.preference.store import Answer, Store
from niceeval_judge.prompts import Prompt

_ = translator(__name__).gettext
_MOST_TRIES = 4
_FIRST_CEILING_SECONDS = 5.0
_LONGEST_WAIT_SECONDS = 300
# A judge that has failed so many pairs, and never answered one, is not going to.
_MOST_FAILURES = 5
_MOST_EXHAUSTED = 3


class Asking:
    """The questions to one judge about some contests, and what came of them.

    `waiting` has a contest for each pair of prompts that lacks an answer. `spent` has the usage
    and the cost, if that is known, of each request that may have been billed. `halted` says why
    the rest were not asked.
    """

    def __init__(
        self,
        sides: HeadToHead,
        judge: Judge,
        contests: Sequence[Contest],
        *,
        budget_usd: float | None,
    ) -> None:
        self.judge = judge
        self._sides, self._budget_usd = sides, budget_usd
        self._store = Store(sides.record_folder, judge.identity())
        self._keys = {each: list(map(self._store.key_of, each.prompts())) for each in contests}
        keys = set(itertools.chain(*self._keys.values()))
        self._answers = {key: found for key in keys if (found := self._store.get(key))}
        self._failures: dict[str, str] = {}
        # Contests with the same two prompts, in either order, are asked about once.
        by_key = {min(own): each for each, own in self._keys.items() if self.unanswered(each)}
        # In a random order, so that what a budget reaches is a fair sample of the evals.
        self.waiting = random.sample(list(by_key.values()), len(by_key))
        self.spent: list[tuple[ne.Usage, float | None]] = []
        self.usd = 0.0
        self.bought = 0
        self.halted: str | None = None
        self.was_interrupted = False
        self._running = 0
        self._finished = 0
        self._exhausted_in_a_row = 0
        probe = ne.Usage(model=judge.model, input_tokens=1, output_tokens=1)
        if budget_usd is not None and sides.estimate_usd(probe) is None:
            raise ne.ConfigError(
                where="--budget",
                cause=_("the judge's model {model!r} has no price").format(model=judge.model),
                fix=_('give it one under [pricing."MODEL"] in niceeval.toml'),
                code="budget-without-price",
            )

    @property
    def reused(self) -> int:
        return len(self._answers) - self.bought

    def answers(self, contest: Contest) -> list[Answer] | None:
        """To its two prompts, or None unless both are known."""
        found = [self._answers[key] for key in self._keys[contest] if key in self._answers]
        return found if len(found) == 2 else None

    def unanswered(self, contest: Contest) -> dict[str, Prompt]:
        both = zip(self._keys[contest], contest.prompts(), strict=True)
        return {key: prompt for key, prompt in both if key not in self._answers}

    def why_unknown(self, contest: Contest) -> str:
        failures = (self._failures.get(key) for key in self._keys[contest])
        return contest.obstacle or next(filter(None, failures), _("the judge was not asked"))

    def run(self, concurrency: int) -> None:
        if not self.waiting:
            return
        endpoint = self.judge.endpoint()
        with click.progressbar(
            length=len(self.waiting),
            label=_("Judging"),
            show_pos=True,
            file=sys.stderr,
            hidden=not sys.stderr.isatty(),
        ) as bar:
            try:
                trio.run(self._run, endpoint, concurrency, lambda: bar.update(1))
            except* ne.ConfigError as group:
                raise _first_in(group) from None
        if self.waiting and not self.halted:
            self.halted = _("the budget is spent")

    async def _run(self, endpoint: Endpoint, concurrency: int, tick: Callable[[], None]) -> None:
        async def work() -> None:
            while self._may_start():
                self._running += 1
                await self._settle(endpoint, self.waiting.pop())
                self._running -= 1
                self._finished += 1
                tick()
                has_begun.set()

        async def join_in() -> None:
            await has_begun.wait()
            await work()

        async def stop_at_a_signal() -> None:
            await anext(signals)
            self.was_interrupted = True
            nursery.cancel_scope.cancel()

        # One pair goes alone: it finds a wrong key, and what a pair costs, for one pair's price.
        has_begun = trio.Event()
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_at_a_signal)
                async with trio.open_nursery() as workers:
                    workers.start_soon(work)
                    for _each in range(concurrency - 1):
                        workers.start_soon(join_in)
                nursery.cancel_scope.cancel()

    def _may_start(self) -> bool:
        """The pairs in flight are expected to cost as much as those before them."""
        if self.halted or not self.waiting:
            return False
        expected_usd = self.usd * (1 + self._running / max(self._finished, 1))
        return self._budget_usd is None or expected_usd < self._budget_usd

    async def _settle(self, endpoint: Endpoint, contest: Contest) -> None:
        for key, prompt in self.unanswered(contest).items():
            async with self._store.claim(key) as keep:
                answer = self._store.get(key)  # Another invocation may have asked by now.
                if answer is None:
                    try:
                        answer = await self._ask_patiently(endpoint, prompt)
                    except JudgeError as error:
                        self._note_failure(key, error)
                        return  # One order alone decides nothing.
                    keep(answer)
                    self.bought += 1
                    self._exhausted_in_a_row = 0
            self._answers[key] = answer

    async def _ask_patiently(self, endpoint: Endpoint, prompt: Prompt) -> Answer:
        for tries in range(1, _MOST_TRIES):
            try:
                return await self._ask(endpoint, prompt)
            except JudgeError as error:
                if not error.failure_class.retryable or self.halted or self._is_futile(error):
                    raise
                jitter = random.uniform(0, _FIRST_CEILING_SECONDS * 2 ** (tries - 1))
                await trio.sleep(max(jitter, _seconds_asked_for(error)))
        return await self._ask(endpoint, prompt)

    def _is_futile(self, error: JudgeError) -> bool:
        """Whether the server asks for a long wait, or has never been reached and so is off."""
        is_off = error.failure_class.reason == "no_connection" and not self.spent
        return is_off or _seconds_asked_for(error) > _LONGEST_WAIT_SECONDS

    async def _ask(self, endpoint: Endpoint, prompt: Prompt) -> Answer:
        try:
            reply = await client.ask(endpoint, prompt)
        except JudgeError as error:
            if error.usage:
                self._count(error.usage)
            raise
        except trio.Cancelled:
            self._count(ne.Usage())
            raise
        if self._count(reply.usage) is None and self._budget_usd is not None:
            self.halted = _("the judge's server reports no usage, so no budget can be kept")
        answer = checked_answer(reply, prompt, GRADES)
        return Answer(grade_in(answer), self._sides.redacted(str(answer.get("explanation") or "")))

    def _count(self, usage: ne.Usage) -> float | None:
        usd = self._sides.estimate_usd(usage)
        self.spent.append((usage, usd))
        self.usd += usd or 0.0
        return usd

    def _note_failure(self, key: str, error: JudgeError) -> None:
        self._failures[key] = self._sides.redacted(str(error))
        meaning = error.failure_class
        is_hopeless = not self._answers and len(self._failures) >= _MOST_FAILURES
        if meaning.retryable:
            self._exhausted_in_a_row += 1
        is_down = self._is_futile(error) or self._exhausted_in_a_row >= _MOST_EXHAUSTED
        if meaning.reason == "no_connection" and is_down:
            self.halted = _(
                "the judge is out of reach (one that an experiment starts is up only during `exp`)"
            )
        elif meaning.scope == "experiment" or is_down or is_hopeless:
            self.halted = self.halted or _("the judge is failing")


def _first_in(error: BaseException) -> BaseException:
    """Each nursery wraps an error in one more group."""
    return _first_in(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _seconds_asked_for(error: JudgeError) -> float:
    return retry_after_seconds(error.headers or {}) or 0.0

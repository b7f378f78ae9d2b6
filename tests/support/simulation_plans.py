"""Random plans for the simulated world, with random trouble at every point of it."""

import collections
import contextlib
import functools
import random
import sys
from pathlib import Path

import trio

import niceeval_core as ne
from niceeval_core.expect import equals
from support.simulation import A_DOLLAR, FakeGrader, FakePlugin, FakeReporter, World

# How often each point is troubled, in a world whose `trouble` is 1.
_RISKS = {
    "setup": 0.2,
    "teardown": 0.3,
    "create": 0.15,
    "sandbox setup": 0.05,
    "prepare": 0.05,
    "sandbox teardown": 0.1,
    "destroy": 0.03,
    "agent open": 0.04,
    "agent close": 0.06,
    "plugin enter": 0.02,
    "plugin leave": 0.05,
    "grade": 0.3,
}
_TROUBLES = {"refusal": 4, "error": 3, "hang": 2, "exit": 1, "eval fatal": 0.5, "fatal": 0.5}
_ACTS = ("message", "thought", "tool call", "file")


class RandomWorld(World):
    def __init__(self, root, seed):
        super().__init__(root)
        self.seed = seed
        self.random = pick = random.Random(seed)
        self.trouble = pick.choice([0, 0.3, 1, 1])
        self.refusals = pick.choice([0, 0.2, 0.5, 0.9])
        self.situations = collections.Counter()
        for point in _RISKS:
            self.script[point] = functools.partial(self._work, point)
        self.script["send"] = self._send
        group = ne.Group("g", plugins=self._plugins("group"))
        for number in range(pick.randint(1, 4)):
            body = pick.choice([self._in_turn, self._in_turn, self._overlapping, self._judged])
            options = {"group": group} if pick.random() < 0.35 else {}
            self.add_evals(f"e{number}", body=_eval(body), plugins=self._plugins("eval"), **options)
        for number in range(pick.randint(1, 3)):
            self._add_random_experiment(f"x{number}")

    def runs(self):
        """Run the plan once or twice, the second time with what the first has left."""
        pick = self.random
        for _time in range(pick.choice([1, 1, 2])):
            self.failed_destroys = 0
            self.reporters = [self._reporter() for _each in range(pick.choice([0, 0, 1, 2]))]
            yield self.run(
                seed=self.seed,
                reporters=self.reporters,
                interrupt_at_step=int(2 ** pick.uniform(3, 10)) if pick.random() < 0.4 else None,
                max_concurrency=pick.choice([1, 2, 3, None]),
                budget=pick.choice([None] * 5 + [4.0]),
            )

    def _add_random_experiment(self, id):
        pick = self.random
        self.add_experiment(
            id,
            sandbox=self.layer() if pick.random() < 0.5 else None,
            setup=self.function("setup"),
            teardown=self.function("teardown"),
            attempts=pick.randint(1, 4),
            early_exit=pick.random() < 0.3,
            max_concurrency=pick.choice([1, 2, 3, None]),
            timeout=pick.choice([8, 40, 120]),
            turn_timeout=pick.choice([None, None, 6]),
            budget=pick.choice([None] * 4 + [2.5]),
            plugins=self._plugins("experiment"),
            classifiers=pick.choice([(), (), (_broken_classifier,), (_eager_classifier,)]),
        )

    def _plugins(self, owner):
        return [FakePlugin(self, f"{owner} {n}") for n in range(self.random.choice([0, 0, 1, 2]))]

    def _reporter(self):
        pick = self.random
        fault = functools.partial(self._fail, "reporter", pick.choice(["error", "hang", "exit"]))
        at = pick.choice([-1, None, *range(0, 40, 4)])
        return FakeReporter(fault, at, required=pick.random() < 0.4)

    async def _pause(self):
        await trio.sleep(self.random.choice([0, 0, 1, self.random.uniform(0, 3)]))

    async def _work(self, point, ctx, detail):
        await self._pause()
        if self.random.random() < _RISKS[point] * self.trouble:
            is_timed = point != "setup" and (point != "plugin enter" or detail[0] in _TIMED)
            await self._fail(point, self._some_trouble(may_hang=is_timed))

    def _some_trouble(self, *, may_hang=True):
        kinds = [kind for kind in _TROUBLES if may_hang or kind != "hang"]
        return self.random.choices(kinds, [_TROUBLES[kind] for kind in kinds])[0]

    async def _fail(self, point, kind):
        self.situations.update([f"trouble in {point}", kind])
        self.failed_destroys += point == "destroy"
        if kind == "hang":
            await trio.sleep_forever()
        if kind == "exit" and point not in ("setup", "teardown"):  # the bridge contains those
            sys.exit(3)
        errors = {"eval fatal": ne.EvalFatalError, "fatal": ne.ExperimentFatalError}
        raise errors.get(kind, RuntimeError)("rate limit" if kind == "refusal" else "broken")

    async def _send(self, ctx, prompt):
        pick = self.random
        await self._pause()
        if pick.random() < 0.5:
            self.note("spent", ctx)
            ctx.add_usage(A_DOLLAR)
        if pick.random() < 0.2:
            self._act(pick.choice(_ACTS if prompt.sandbox else _ACTS[:-1]), ctx, prompt)
            await self._pause()
        if pick.random() < self.refusals:
            self.note("refused", ctx, prompt)
            if pick.random() < 0.3:
                return ne.Turn(status="failed", error="HTTP 429")
            await self._fail("send", "refusal")
        if pick.random() < 0.15 * self.trouble:
            await self._fail("send", self._some_trouble())
        self.note("acted", ctx, prompt)
        return pick.choice(["right", "right", "wrong"])

    def _act(self, act, ctx, prompt):
        self.note("acted", ctx, prompt)
        if act == "file":
            Path(prompt.sandbox.workdir, f"{len(self.notes)}.txt").write_text("changed")
        else:
            events = {
                "message": ne.Message("so"),
                "thought": ne.Thinking("hm"),
                "tool call": ne.ToolCall("c1", "pay", {}),
            }
            ctx.emit(events[act])

    async def _in_turn(self, t):
        if self.random.random() < 0.05:
            t.skip("not today")
        for number in range(self.random.randint(1, 4)):
            turn = await t.send(f"turn {number}", check=self.random.random() < 0.7)
        t.check(turn.message, equals("right"))

    async def _overlapping(self, t):
        async def converse(name):
            session = t.new_session()
            for number in range(2):
                with contextlib.suppress(RuntimeError):
                    await session.send(f"{name} {number}", check=self.random.random() < 0.1)

        async with trio.open_nursery() as nursery:
            for name in "abc":
                nursery.start_soon(converse, name)
        t.score(1)

    async def _judged(self, t):
        await t.judge((await t.send("once")).message, FakeGrader(self), at_least=0.5)


_TIMED = ("sandbox", "attempt")


def _eval(method):
    async def body(t):
        await method(t)

    return body


def _broken_classifier(failure):
    raise KeyError(failure.text)


def _eager_classifier(failure):
    return ne.FailureClass(retryable=True, reason="anything")

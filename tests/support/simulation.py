"""The real runner and record on a mock clock, among fake agents, providers, plugins and reporters.

A mock clock does not wait for threads, so all that the runner would hand to one is done on trio's
own: the same statements, scans and functions, in an order that only the seed decides.
"""

import collections
import contextlib
import inspect
import itertools
import random
import shutil
import sys
from typing import NamedTuple
from unittest import mock

import attrs
import trio
import trio.testing

import niceeval_core as ne
from niceeval_core.interfaces.agent import Capabilities
from niceeval_core.model.run_events import AttemptFinished, Diagnosed
from niceeval_core.planning.pairing import paired
from niceeval_core.planning.plan import RunOptions
from niceeval_core.planning.planner import make_plan
from niceeval_core.project.evals import Eval
from niceeval_core.project.experiments import LoadedExperiment, as_layer
from niceeval_core.project.project import Project
from niceeval_core.record.database import open_for_writing
from niceeval_core.record.reader import Reader
from niceeval_core.record.writer import Writer
from niceeval_core.results.referee import SequentialReferee
from niceeval_core.running import invocation
from niceeval_core.running.context import contexts, retry
from niceeval_core.text.redaction import Redactor
from niceeval_core.usercode.threads import trio_calls
from support.projects import CHECKOUT

HORIZON_SECONDS = 30_000
A_DOLLAR = ne.Usage(input_tokens=1_000_000, output_tokens=0)
_PLUGIN_FOLDERS = {str(file.parent) for file in CHECKOUT.glob("[!.]*/*/pyproject.toml")}


class Note(NamedTuple):
    """A fake was called. `slot` is (experiment, eval, attempt), as far as the fake can know it."""

    time: float
    point: str
    slot: tuple
    detail: object


class World:
    """Each fake notes the point that it has reached, then does what `script[point](ctx)` does."""

    def __init__(self, root):
        self.root = root
        (root / "experiments").mkdir(parents=True)
        (root / "niceeval.toml").write_text("[pricing.fake]\ninput = 1\noutput = 1\n")
        self.script = {}
        self.evals = []
        self.experiments = []
        self.interruption = None
        self.forget()

    def forget(self):
        self.notes = []
        self.events = []
        self.sandboxes = set()

    def note(self, point, ctx=None, detail=None):
        slot = (ctx.experiment_id, ctx.eval_id, ctx.attempt) if ctx else ()
        self.notes.append(Note(trio.current_time(), point, slot, detail))

    async def reach(self, point, ctx=None, detail=None):
        self.note(point, ctx, detail)
        try:
            if point in self.script:
                return await self.script[point](ctx, detail)
            return await trio.lowlevel.checkpoint()
        finally:
            self.note(f"{point} ended", ctx, detail)

    def on(self, point):
        return lambda action: self.script.__setitem__(point, action)

    def add_evals(self, *ids, body=None, **options):
        definition = ne.evaluation(**options)(body or one_send)
        self.evals += [Eval(id, definition, "evals/eval_fake.py") for id in ids]

    def add_experiment(self, id="x", *, agent=None, classifiers=(), **settings):
        agent = agent or FakeAgent(self)
        definition = ne.Experiment(agent=agent, model="fake", classifiers=classifiers, **settings)
        loaded = LoadedExperiment(
            id=id,
            path=f"experiments/{id}.py",
            definition=definition,
            agent=agent,
            layer=definition.sandbox and as_layer(definition.sandbox),
            classifiers=tuple(classifiers),
        )
        self.experiments.append(loaded)

    def function(self, point):
        async def function(ctx):
            await self.reach(point, ctx)

        return function

    def step(self, point):
        async def step(sandbox, ctx):
            await self.reach(point, ctx, sandbox.provided.id)

        return step

    def layer(self):
        layer = as_layer(FakeProvider(self)).setup(self.step("sandbox setup"))
        return layer.prepare(self.step("prepare")).teardown(self.step("sandbox teardown"))

    def run(self, *, seed=0, reporters=(), interrupt_at_step=None, **options):
        self.forget()
        project = Project(self.root, Redactor())
        self.plan = make_plan(self.experiments, self.evals, project.settings, RunOptions(**options))
        if options.get("until_decided"):
            self.plan = paired(self.plan, ())
        self.interruption = trio.CancelScope()
        self.steps = _Steps(interrupt_at_step, self.interruption.cancel)
        with contextlib.chdir(self.root), _without_threads(), _seeded(seed), _short_path():
            self.receipt = trio.run(
                self._execute,
                project,
                [_Listener(self), *reporters],
                clock=_clock(),
                instruments=[self.steps],
            )
        return self.receipt

    async def _execute(self, project, reporters):
        # So that there is always a time for the clock to jump to.
        trio.lowlevel.spawn_system_task(trio.sleep, 2 * HORIZON_SECONDS)
        record = self.root / ".niceeval"
        referee = SequentialReferee if self.plan.experiments[0].paired_with else None
        return await invocation.execute(
            project, self.plan, record, reporters, self.interruption, referee
        )

    def reader(self):
        return Reader(self.root / ".niceeval")

    def reached(self, point, experiment=None):
        found = [note for note in self.notes if note.point == point]
        return [note for note in found if experiment is None or note.slot[0] == experiment]

    def times(self, point, experiment=None):
        return [note.time for note in self.reached(point, experiment)]

    def heard(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def results(self):
        return [event.result for event in self.heard(AttemptFinished)]

    @property
    def codes(self):
        return [event.diagnostic.code for event in self.heard(Diagnosed)]


async def one_send(t):
    (await t.send("go")).succeeded()


class FakeAgent:
    name = "fake"
    capabilities = Capabilities(reports_tools=True)

    def __init__(self, world):
        self._reach = world.reach

    def identity(self):
        return {}

    @contextlib.asynccontextmanager
    async def open(self, sandbox, ctx):
        async def send(prompt, ctx):
            return await self._reach("send", ctx, Prompt(prompt, sandbox)) or "done"

        await self._reach("agent open", ctx)
        try:
            yield send
        finally:
            await self._reach("agent close", ctx)


class Prompt(NamedTuple):
    text: str
    sandbox: object


@attrs.frozen
class FakeSandbox:
    """A folder that can be scanned. It runs no process."""

    id: str
    workdir: str

    def host_folder(self):
        return self.workdir


class FakeProvider:
    def __init__(self, world):
        self._world = world

    def identity(self):
        return {}

    async def create(self, name, spec, labels):
        world = self._world
        world.sandboxes.add(name)  # a failure from here on leaves it half made
        (world.root / name).mkdir()
        await world.reach("create", detail=name)
        return FakeSandbox(name, str(world.root / name))

    async def destroy(self, name):
        world = self._world
        await world.reach("destroy", detail=name)
        world.sandboxes.discard(name)
        shutil.rmtree(world.root / name, ignore_errors=True)


class FakeGrader:
    def __init__(self, world):
        self._reach = world.reach

    async def __call__(self, subject, ctx):
        return await self._reach("grade", ctx) or 1.0


class FakePlugin:
    def __init__(self, world, name):
        self._world = world
        self._name = name

    @contextlib.asynccontextmanager
    async def _wrap(self, level, ctx):
        detail = (level, self._name, ctx.group if level == "group" else None)
        await self._world.reach("plugin enter", ctx, detail)
        self._world.note("plugin entered", ctx, detail)
        try:
            yield
        finally:
            await self._world.reach("plugin leave", ctx, detail)

    def niceeval_wrap_experiment(self, ctx):
        return self._wrap("experiment", ctx)

    def niceeval_wrap_group(self, ctx):
        return self._wrap("group", ctx)

    def niceeval_wrap_sandbox(self, sandbox, ctx):
        return self._wrap("sandbox", ctx)

    def niceeval_wrap_attempt(self, sandbox, ctx):
        return self._wrap("attempt", ctx)


class FakeReporter:
    """It does `fault()` at its event number `at`. Opening is -1, and closing is None."""

    wants_progress = True

    def __init__(self, fault, at, *, required=False):
        self.required = required
        self.has_failed = False
        self._fault = fault
        self._at = at

    @contextlib.asynccontextmanager
    async def open(self):
        numbers = itertools.count(-1)

        async def report(_event, is_last=False):
            if self._at == (None if is_last else next(numbers)):
                self.has_failed = True
                await self._fault()

        await report(None)
        yield report
        await report(None, is_last=True)


class _Listener:
    def __init__(self, world):
        self._events = world.events

    @contextlib.asynccontextmanager
    async def open(self):
        async def report(event):
            self._events.append(event)

        yield report


def _clock():
    """One that jumps when all is idle, and breaks off a run that has not ended by the horizon."""
    clock = trio.testing.MockClock(autojump_threshold=0)
    jump = clock.jump

    def jump_within_horizon(seconds):
        assert clock.current_time() + seconds < HORIZON_SECONDS, "the run is deadlocked"
        jump(seconds)

    clock.jump = jump_within_horizon
    return clock


class _Steps(trio.abc.Instrument):
    """Counts the steps of all tasks, so that an interruption can come between any two."""

    def __init__(self, interrupt_at, interrupt):
        self.taken = 0
        self._interrupt_at = interrupt_at
        self._interrupt = interrupt

    def after_task_step(self, task):
        self.taken += 1
        if self.taken == self._interrupt_at:
            trio_calls().call_soon(self._interrupt)


@contextlib.contextmanager
def _seeded(seed):
    with (
        mock.patch.object(retry, "jitter", random.Random(seed)),
        mock.patch("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True),
        mock.patch("trio._core._run._r", random.Random(seed)),
    ):
        yield


def _short_path():
    """Hides the plugins' editable folders, in each of which a run looks for the fakes' imports."""
    return mock.patch.object(sys, "path", [at for at in sys.path if at not in _PLUGIN_FOLDERS])


@contextlib.contextmanager
def _without_threads():
    with (
        mock.patch.object(invocation, "open_writer", _open_writer),
        mock.patch.object(contexts, "call_user_code", _call),
        mock.patch.object(trio.to_thread, "run_sync", _run_sync),
        mock.patch.object(trio.from_thread, "check_cancelled"),
    ):
        yield


class _Batches:
    """Takes the place of the writer's queue and thread: it commits together what is waiting."""

    def __init__(self, writer):
        self._writer = writer
        self._waiting = collections.deque()

    def put(self, write):
        self._waiting.append(write)
        trio.lowlevel.current_trio_token().run_sync_soon(self.commit)

    def commit(self):
        writes = list(self._waiting)
        self._waiting.clear()
        self._writer._commit(writes)


@contextlib.asynccontextmanager
async def _open_writer(folder):
    with contextlib.closing(open_for_writing(folder)) as connection:
        writer = Writer(folder, connection)
        writer._queue = _Batches(writer)
        try:
            yield writer
        finally:
            writer._queue.commit()


async def _call(function, *args, on_abandon=None):
    result = function(*args)
    return await result if inspect.isawaitable(result) else result


async def _run_sync(function, *args, **_options):
    await trio.lowlevel.checkpoint_if_cancelled()
    try:
        return function(*args)
    finally:
        await trio.lowlevel.cancel_shielded_checkpoint()


def fails(*errors, then=None):
    """A script that raises each of these in turn, and from then on returns `then`."""
    left = iter(errors)

    async def action(_ctx, _detail):
        if error := next(left, None):
            raise error
        return then

    return action


def always(text, kind=RuntimeError):
    async def action(*_arguments):
        raise kind(text)

    return action


def takes(seconds):
    async def action(*_arguments):
        await trio.sleep(seconds)

    return action


def refusals(count):
    return [RuntimeError("rate limit") for _each in range(count)]

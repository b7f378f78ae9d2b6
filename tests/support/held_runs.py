"""A project whose stand-in agent waits at some evals, so that a test can look at a run midway."""

import contextlib
import time

import niceeval_core as ne


def write_held(project, evals=6, held=("n4", "n5"), budget=5):
    """Each attempt costs $0.25. `p/new` passes every eval, and `p/old` only the first."""
    project.module(
        "evals/eval_held.py",
        f"""
        @ne.evaluation(cases=[{{"id": f"n{{n}}"}} for n in range({evals})], key="id")
        async def says(t, case):
            assert (await t.send(case["id"])).message == "yes"
        """,
    )
    project.module(
        "experiments/p.py",
        f"""
        import asyncio

        @ne.agent
        async def stand_in(prompt, ctx):
            if prompt in {held!r}:
                await asyncio.Event().wait()
            is_right = ctx.flags["arm"] == "new" or prompt == "n0"
            return ne.Turn("yes" if is_right else "no", usage=ne.Usage(cost_usd=0.25))

        experiments = {{
            arm: ne.Experiment(agent=stand_in, flags={{"arm": arm}}, budget={budget})
            for arm in ("old", "new")
        }}
        """,
    )
    return project


@contextlib.contextmanager
def running(project, *args):
    with project.start("exp", *args) as process:
        try:
            yield process
        finally:
            process.kill()


def newest_run_once(project, is_ready):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with ne.open_record(project.root / ".niceeval") as record:
            if (runs := record.runs) and is_ready(runs[0]):
                return runs[0]
        time.sleep(0.05)
    raise AssertionError("the run never came that far")

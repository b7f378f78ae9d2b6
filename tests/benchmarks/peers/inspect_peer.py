"""The job in Inspect, set up for speed. Run again on the same out/, it resumes from its log."""

import job
from inspect_ai import Task, eval_set, task
from inspect_ai.dataset import Sample
from inspect_ai.event import ToolEvent
from inspect_ai.log import transcript
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import includes
from inspect_ai.solver import solver


@solver
def echo():
    async def solve(state, generate):
        prompt = state.input_text
        output = await job.call_tool(prompt)
        # Only the event, as in the other harnesses: execute_tools() would cost Inspect more.
        call = ToolEvent(id="1", function="echo", arguments={"text": prompt}, result=output)
        transcript()._event(call)
        state.output = ModelOutput.from_content("none", prompt)
        state.messages.append(state.output.message)
        return state

    return solve


@task
def bench():
    samples = [
        Sample(id=number + 1, input=job.prompt(number), target=job.NEEDLE)
        for number in range(job.COUNT)
    ]
    return Task(dataset=samples, solver=echo(), scorer=includes())


_succeeded, (log,) = eval_set(
    bench(),
    log_dir="out/logs",
    model="none",
    display="none",
    max_samples=job.CONCURRENCY,
    log_realtime=False,
    ctl_server=False,
    score_display=False,
)
results = log.results
accuracy = results.scores[0].metrics["accuracy"].value if results else 0
print(round(accuracy * results.completed_samples) if results else 0)

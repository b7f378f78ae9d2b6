"""The job in pydantic-evals. It has no store, so its report is written once, at the end."""

from pathlib import Path

import job
from pydantic_evals import Case, Dataset, set_eval_attribute
from pydantic_evals.evaluators import Contains
from pydantic_evals.reporting import EvaluationReportAdapter


async def echo(prompt):
    output = await job.call_tool(prompt)
    # A tool call proper needs an OpenTelemetry SDK; an attribute is the cheapest record of one.
    set_eval_attribute("tool_call", {"name": "echo", "input": prompt, "output": output})
    return prompt


dataset = Dataset(
    name="bench",
    cases=[Case(name=str(number), inputs=job.prompt(number)) for number in range(job.COUNT)],
    evaluators=[Contains(job.NEEDLE)],
)
report = dataset.evaluate_sync(echo, max_concurrency=job.CONCURRENCY, progress=False)
Path("out").mkdir()
Path("out/report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
print(sum(case.assertions["Contains"].value for case in report.cases))

import things

import niceeval_core as ne
from niceeval_core.expect import includes
from niceeval_otel import Otel

POLITE = includes("please") & ~includes("now")
ROWS = ne.load_cases("evals/data/rows.csv")


@ne.evaluation(cases=things.EVERYTHING)
async def in_cases(t, case):
    assert case


@ne.evaluation(cases=[*things.MATCHERS.values(), *things.GRADERS.values()])
async def in_cases_without_ids(t, case):
    assert case


def holding(matchers, graders, providers, agents, others):
    async def body(t):
        assert [matchers, graders, providers, agents, others]

    return ne.evaluation(body)


in_closure = holding(
    things.MATCHERS, things.GRADERS, things.PROVIDERS, things.AGENTS, things.OTHERS
)


@ne.evaluation(judge={"model": "judge-1", "timeout": 5}, inputs=["box/*.txt"], plugins=[Otel()])
async def in_module(t, matcher=POLITE, *, grader=things.GRADERS["rubric"]):
    t.check(ROWS[0]["question"], matcher | POLITE)
    await t.judge("text", grader, at_least=0.5)


@ne.evaluation(group=things.GROUP)
async def grouped(t):
    assert t.sandbox

"""The grader of one expectation."""

import math

import attrs

import niceeval_core as ne
from niceeval_core.extend import translator
from niceeval_judge.failures import JudgeError
from niceeval_judge.graders import ModelGrader
from niceeval_judge.skills import material

_ = translator(__name__).gettext
QUESTION = "Does the agent's work meet this expectation? "


@attrs.frozen
class Expectation:
    """1 if the judge finds that the agent's work meets the text, and otherwise 0."""

    text: str

    prompt_module = material.__name__
    check_judge = staticmethod(ModelGrader.check_judge)

    def quote(self, work: material.Work) -> tuple[str, str]:
        return QUESTION + self.text, str(work)

    async def __call__(self, work: material.Work, ctx: ne.Context, /) -> ne.Grade:
        scale = material.SCALE_WITH_GAPS if work.has_gaps else material.SCALE
        grade = await ModelGrader(self.text, scale, self.text)(str(work), ctx)
        if math.isnan(grade.score):
            # A 0 would blame the agent for what the judge cannot read.
            message = _(
                "it depends on what the judge cannot be shown: {why}; reword the expectation, and"
                " `niceeval exp --regrade` grades the same work again"
            )
            raise JudgeError(message.format(why=grade.explanation.rstrip(".")), usage=grade.usage)
        return grade

"""The four graders.

`niceeval --help` loads this, and so does every command that only plans. So what is needed to ask
the judge, httpx above all, is imported when it is asked.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import attrs

import niceeval_core as ne
from niceeval_core import extend
from niceeval_judge import prompts

_ = extend.translator(__name__).gettext
_Factory = TypeVar("_Factory", bound="Callable[..., extend.Grader]")
_LONGEST_LABEL = 60


async def _check_judge(ctx: ne.Context) -> list[ne.Usage]:
    from niceeval_judge import client
    from niceeval_judge.endpoint import read_endpoint

    return await client.check(read_endpoint(ctx.judge, ctx), ctx.diagnostic)


@attrs.frozen
class ModelGrader:
    label: str
    scale: prompts.Scale
    given: str

    prompt_module = prompts.__name__
    check_judge = staticmethod(_check_judge)

    def quote(self, subject: Any) -> tuple[str, str]:
        question = self.given
        if self.scale is not prompts.CLOSED_QA:
            question = f"{self.scale.task}\n\n{self.scale.given.title()}: {self.given}"
        return question, prompts.as_text(subject)

    async def __call__(self, subject: Any, ctx: ne.Context, /) -> ne.Grade:
        from niceeval_judge import client
        from niceeval_judge.answers import checked_answer, grade_in
        from niceeval_judge.endpoint import read_endpoint

        prompt = prompts.write_prompt(self.scale, self.given, subject)
        reply = await client.ask(read_endpoint(ctx.judge, ctx), prompt)
        answer = checked_answer(reply, prompt, self.scale.grades)
        score, _meaning = self.scale.grades[grade_in(answer)]
        return ne.Grade(score, str(answer.get("explanation") or ""), reply.usage)


def _grader(name: str, scale: prompts.Scale, given: str) -> extend.Grader:
    if not isinstance(given, str) or not given.strip():
        raise ne.ConfigError(
            where="",
            cause=_("{grader} cannot take {value!r:.60}").format(grader=name, value=given),
            fix=_("give it some text; what is graded goes first: t.judge(subject, grader)"),
        )
    label = f"{name}: {' '.join(given.split())}"
    if len(label) > _LONGEST_LABEL:
        label = label[: _LONGEST_LABEL - 1] + "…"
    return ModelGrader(label, scale, prompts.as_text(given))


def _needs_judge(factory: _Factory) -> _Factory:
    """An eval mostly makes its graders as it runs, so before the run it only names a factory."""
    vars(factory)["check_judge"] = _check_judge
    return factory


@_needs_judge
def closed_qa(question: str) -> extend.Grader:
    """1 if the judge answers the question about the subject with yes, and 0 for no."""
    return _grader("closed_qa", prompts.CLOSED_QA, question)


@_needs_judge
def factuality(reference: str) -> extend.Grader:
    """1 for the reference's main facts, 0.5 for some, and 0 for none or a contradiction."""
    return _grader("factuality", prompts.FACTUALITY, reference)


@_needs_judge
def summarizes(source: str) -> extend.Grader:
    """1 for a faithful summary, 0.5 if it lacks a main point, and 0 if it invents one."""
    return _grader("summarizes", prompts.SUMMARIZES, source)


@_needs_judge
def rubric(text: str) -> extend.Grader:
    """How much of the rubric the subject meets: 0, 0.25, 0.5, 0.75 or 1."""
    return _grader("rubric", prompts.RUBRIC, text)

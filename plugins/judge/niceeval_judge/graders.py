"""The four graders, and reading a grade from the judge's reply."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

import niceeval_core as ne
from niceeval_core.extend import Grader, translator
from niceeval_judge import prompts
from niceeval_judge.endpoint import read_endpoint
from niceeval_judge.failures import JudgeError, excerpt

_ = translator(__name__).gettext
_Factory = TypeVar("_Factory", bound=Callable[..., Grader])
_LONGEST_LABEL = 60
# Some servers leave a model's reasoning in its reply.
_WRAPPING = re.compile(r"(?s)(?:<think>.*?</think>)?\s*(?:```(?:json)?)?(.*?)(?:```)?")


async def _check_judge(ctx: ne.Context) -> None:
    from niceeval_judge import client

    await client.check(read_endpoint(ctx))


@attrs.frozen
class ModelGrader:
    label: str
    scale: prompts.Scale
    given: str

    prompt_module = prompts.__name__
    check_judge = staticmethod(_check_judge)

    async def __call__(self, subject: Any, ctx: ne.Context, /) -> ne.Grade:
        # Imported here, so that commands that only plan do not load httpx.
        from niceeval_judge import client

        prompt = prompts.write_prompt(self.scale, self.given, subject)
        reply = await client.ask(read_endpoint(ctx), prompt)
        # Amid prose, a grade may be one that the agent wrote and the judge only quotes.
        answer = _read_object(reply.text, amid_prose="grade" not in prompt.material.lower())
        grade = self.scale.grades.get(str(answer.get("grade")).strip().lower())
        if reply.problem or grade is None:
            problem = reply.problem or _("the judge's reply has no grade")
            raise JudgeError(f"{problem}: {excerpt(reply.text)!r}", usage=reply.usage)
        return ne.Grade(grade[0], str(answer.get("explanation") or ""), reply.usage)


def _read_object(text: str, *, amid_prose: bool) -> dict[str, Any]:
    if unwrapped := _WRAPPING.fullmatch(text.strip()):
        text = unwrapped[1]
    if amid_prose:
        text = text[text.find("{") : text.rfind("}") + 1]
    try:
        found = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _grader(name: str, scale: prompts.Scale, given: str) -> Grader:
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
def closed_qa(question: str) -> Grader:
    """1 if the judge answers the question about the subject with yes, and 0 for no."""
    return _grader("closed_qa", prompts.CLOSED_QA, question)


@_needs_judge
def factuality(reference: str) -> Grader:
    """1 for the reference's main facts, 0.5 for some, and 0 for none or a contradiction."""
    return _grader("factuality", prompts.FACTUALITY, reference)


@_needs_judge
def summarizes(source: str) -> Grader:
    """1 for a faithful summary, 0.5 if it lacks a main point, and 0 if it invents one."""
    return _grader("summarizes", prompts.SUMMARIZES, source)


@_needs_judge
def rubric(text: str) -> Grader:
    """How much of the rubric the subject meets: 0, 0.25, 0.5, 0.75 or 1."""
    return _grader("rubric", prompts.RUBRIC, text)

"""From a suite's entries to evals."""

import functools
import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import niceeval_core as ne
from niceeval_core.expect import equals
from niceeval_core.extend import translator
from niceeval_judge.skills import documents
from niceeval_judge.skills.grader import Expectation
from niceeval_judge.skills.material import work_of
from niceeval_judge.skills.queries import QUERY_TAG, ask_query
from niceeval_judge.skills.reading import Query, Task, Unusable

_ = translator(__name__).gettext
TASK_TAG = "skill-task"
_OF_A_SUITE = re.compile(r'evals\.json|evals/[^/\s]*\*|"(?:expectations|assertions)"')


def evaluation_of(entry: Task | Query | Unusable, *, name: str, skill: str, folder: str) -> object:
    """`name` is the end of its id, `skill` the name that agents know, and `folder` its path."""
    is_query = entry.is_query if isinstance(entry, Unusable) else isinstance(entry, Query)
    # What the function is given is the eval's identity, so an edit to another entry costs nothing.
    body: Callable[..., Awaitable[None]]
    if isinstance(entry, Task):
        graders = [Expectation(text) for text in entry.expectations]
        body = functools.partial(
            _task, prompt=entry.prompt, files=entry.files, expectations=graders
        )
    elif isinstance(entry, Query):
        body = functools.partial(
            ask_query, prompt=entry.prompt, skill=skill, folder=folder, should=entry.should_trigger
        )
    else:
        body = functools.partial(_refuse, error=entry.error)
    description = entry.error.cause if isinstance(entry, Unusable) else entry.prompt
    vars(body).update(__name__=name, __doc__=description, niceeval_self_contained=True)
    define = ne.evaluation(
        sandbox=ne.Layer(agent_inside=True),
        tags=[QUERY_TAG if is_query else TASK_TAG],
        metadata={"skillFolder": folder},
        refusal=entry.error if isinstance(entry, Unusable) else None,
    )
    return define(body)


async def _task(
    t: ne.Trial, *, prompt: str, files: Mapping[str, str], expectations: Sequence[Expectation]
) -> None:
    for target, source in files.items():
        await t.sandbox.upload(source, target)
    if files:
        # This is for the agent, so it is never translated.
        prompt += "\n\nFiles in the working directory:" + "".join(f"\n- {it}" for it in files)
    await t.send(prompt)
    label = _("a point for each expectation that is met")
    if peeks := [call.input for call in t.tool_calls if _shows_answers(call, expectations)]:
        t.check(peeks, equals([]), label=_("the agent did not read the suite's answers"))
        t.score(0, label=label)
        return
    work = await t.call(work_of, t.transcript, t.changes, files, t.sandbox.workdir)
    if any(map(documents.lacks_library, (*files, *(change.path for change in t.changes)))):
        message = _(
            "the judge cannot read PDF and Office files; `pip install './plugins/judge[documents]'`"
            " in a clone of niceeval, and run `niceeval exp --regrade`"
        )
        t.diagnostic("documents-unread", message)
    # A check with `points` decides nothing, and every attempt would pass.
    checks = [await t.judge(work, it, at_least=1, label=it.text) for it in expectations]
    if all(check.outcome != "unavailable" for check in checks):
        t.score(sum(map(bool, checks)), label=label)


def _shows_answers(call: Any, expectations: Sequence[Expectation]) -> bool:
    """A `local` sandbox does not keep an agent from looking into the project."""
    output = call.output if isinstance(call.output, str) else json.dumps(call.output, default=repr)
    if call.common_name in ("write", "edit") or not _OF_A_SUITE.search(f"{call.input} {output}"):
        return False
    # An object's other fields follow its sentence, and are not written so in the file.
    texts = [each.text.partition(' {"')[0] for each in expectations]
    in_json = (json.dumps(it, ensure_ascii=how)[1:-1] for it in texts for how in (True, False))
    return any(text in output for text in (*texts, *in_json))


async def _refuse(t: ne.Trial, *, error: ne.ConfigError) -> None:
    raise error

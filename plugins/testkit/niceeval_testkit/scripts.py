"""Which step answers a request."""

from collections.abc import Iterable

import attrs

from niceeval_testkit.requests import Request
from niceeval_testkit.steps import Block, HttpError, Step, as_step


@attrs.frozen(init=False)
class Script:
    """Steps for the requests whose user messages hold `prompt`, and that hold all of `when`.

    `when` is looked for everywhere: instructions, offered tools and skills, and tool results.
    """

    steps: tuple[Step, ...]
    prompt: str = attrs.field(validator=attrs.validators.instance_of(str))
    when: tuple[str, ...] = attrs.field(
        validator=attrs.validators.deep_iterable(attrs.validators.instance_of(str))
    )

    def __init__(
        self, *steps: Step | Block, prompt: str = "", when: str | Iterable[str] = ()
    ) -> None:
        if not steps:
            raise ValueError(f"a {type(self).__name__} needs at least one step")
        texts = (when,) if isinstance(when, str) else tuple(when)
        self.__attrs_init__(tuple(map(as_step, steps)), prompt, texts)

    def fits(self, request: Request) -> bool:
        return self.prompt in request.prompt and all(text in request.text for text in self.when)


class Conversation(Script):
    """Stateless: a request that holds n replies of the model gets step n.

    So any number of agents can play it at once, and a request that is retried gets the same step.
    """


class Queue(Script):
    """Each step answers once, in order of arrival. When all are used, later scripts answer."""


class Player:
    """One run through some scripts. It is not thread-safe."""

    def __init__(self, scripts: Iterable[Script]) -> None:
        self._scripts = [(script, iter(script.steps)) for script in scripts]

    def answer(self, request: Request) -> Step:
        for script, unused in self._scripts:
            if not script.fits(request):
                continue
            if isinstance(script, Queue):
                if step := next(unused, None):
                    return step
            elif request.position < len(script.steps):
                return script.steps[request.position]
            else:
                return HttpError(
                    400, f"the scripted conversation has no step {request.position + 1}"
                )
        return HttpError(400, f"no script fits the prompt that ends {request.prompt[-120:]!r}")

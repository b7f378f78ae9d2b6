"""Telling whether a simulated user would say today what it said before."""

import contextlib
import json
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from niceeval_core.fingerprint.collecting import Collector
from niceeval_core.fingerprint.reach import Reach
from niceeval_core.fingerprint.recording import AttemptReader
from niceeval_core.fingerprint.values import without_port
from niceeval_core.interfaces.user import IdentifiesUser
from niceeval_core.model.abilities import supports
from niceeval_core.model.identity import Input, digest_of
from niceeval_core.model.transcript import Transcript
from niceeval_core.project.project import Project
from niceeval_core.running.attempt.asking import prompts_of
from niceeval_core.running.context.state import AttemptState
from niceeval_core.usercode.reads import untracked_reads


class UserIdentity:
    """All that one simulated user goes by. Its code must run for `reader`."""

    def __init__(self, function: Callable[..., Any], project: Project, state: AttemptState) -> None:
        self._function, self._project, self._state = function, project, state
        self._reach = Reach()
        # With the attempt's reader, what a user inside the eval reads would count as grading.
        definition = state.job.eval.definition
        self.reader = AttemptReader(definition, project.fingerprints.own_code(definition))

    def describe(self) -> object:
        """Its code and its values, as they are now."""
        if supports(self._function, IdentifiesUser):
            return self._function.user_identity(self._state.ctx)
        prints, each = self._project.fingerprints, self._state.job.eval
        with untracked_reads():
            parts = prints.value("user", self._function, each.path, self._reach)
            parts |= prints.value("globals", dict(self._globals()))
            if self._reach.is_opaque:  # then only the code and the case that built it can tell
                parts |= prints.evaluation(each.definition, each.path)
                parts["case"] = prints.case(each.case)
        return parts

    def _globals(self) -> Iterator[tuple[str, object]]:
        """The values that its code names in the project's modules, which an eval may have set."""
        for name, value in self._named():
            if not (callable(value) or isinstance(value, ModuleType)):
                with contextlib.suppress(TypeError, ValueError):  # JSON is much the quickest
                    value = without_port(self._project.redactor.text(json.dumps(value)))
                yield name, value

    def _named(self) -> Iterator[tuple[str, object]]:
        """Both `NAME` and `module.NAME`."""
        modules = self._project.fingerprints.modules
        for path, statements in self._reach.statements.items():
            namespace = modules.namespace(path)
            words = {word for each in statements for word in each.words}
            for name in sorted({it for each in statements for it in each.uses} & namespace.keys()):
                yield f"{path}: {name}", (value := namespace[name])
                if isinstance(value, ModuleType) and modules.path_of(vars(value).get("__file__")):
                    for member in sorted(it for it in vars(value) if it.lower() in words):
                        yield f"{path}: {name}.{member}", vars(value)[member]

    def of_turn(
        self, described: object, transcript: Transcript, message: str | None, has_read_judge: bool
    ) -> str:
        """A digest of all that one message came from."""
        # What is named like a secret is not described, but a customer may well say its password.
        said = sorted({value for _name, value in self._reach.hidden if value in (message or "")})
        judge = {}
        if has_read_judge and not supports(self._function, IdentifiesUser):
            judge = self._state.job.conditions.judge_that_counts
        whole = [described, len(transcript), said, without_port(json.dumps(judge, sort_keys=True))]
        return digest_of(json.dumps(whole, sort_keys=True))

    def inputs(self) -> list[Input]:
        """What its code has read. The agent may have been told that, so it is more than grading."""
        prints, is_secret = self._project.fingerprints, self._project.redactor.is_secret
        with untracked_reads():
            log = Collector(self._project.reads, prints, self._reach, is_ignored=is_secret).update()
            prompts = prompts_of(self._function, prints)
        return [*log.entries, *self.reader.inputs, *prompts]

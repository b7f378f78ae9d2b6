"""A coding task, with the fields of a SWE-bench row and a few of niceeval's own."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

import pydantic

from niceeval_coding.grading.trial import DEFAULT_SECONDS
from niceeval_coding.messages import _, mistake

# A script with this mark is SWE-bench's own: it applies the test patch, in an image that holds
# the repository.
END_OF_OUTPUT = ">>>>> End Test Output"
# SWE-bench's log parser took a progress figure for a test, and two of its tasks expect it.
_NO_TEST = "[100%]"


def _names(value: object) -> object:
    """SWE-bench's rows have a list, or the JSON of one."""
    try:
        names = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError(_('it is not the JSON of a list, such as ["test_a"]')) from None
    return [name for name in names if name != _NO_TEST] if isinstance(names, list) else names


def _as_bytes(value: object) -> object:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


_Text = Annotated[str, pydantic.StringConstraints(pattern=r"\S")]
_Names = Annotated[list[_Text], pydantic.BeforeValidator(_names)]
_Bytes = Annotated[bytes, pydantic.BeforeValidator(_as_bytes)]


class Task(pydantic.BaseModel, frozen=True, extra="allow"):
    """One task. `where` is its folder or its row, for messages. Further fields are metadata."""

    where: str
    instance_id: _Text
    repo: _Text | None = None
    base_commit: _Text | None = None
    problem_statement: _Text
    patch: _Bytes = b""
    test_patch: _Bytes = b""
    FAIL_TO_PASS: _Names = pydantic.Field(min_length=1)
    PASS_TO_PASS: _Names = []
    eval_script: _Text | None = None
    log_parser: str | None = None
    eval_type: str | None = None
    image: _Text | None = None
    assets: str | None = None

    dockerfile: _Text | None = None
    context: _Text | None = None
    sandbox: _Text | None = None
    setup: _Text | None = None
    protect: list[_Text] = []
    test_timeout: pydantic.PositiveFloat = DEFAULT_SECONDS
    new_modules: list[_Text] = []
    only_named_tests: bool = False
    tags: list[_Text] = []

    @property
    def applies_its_tests(self) -> bool:
        return END_OF_OUTPUT in (self.eval_script or "")

    @property
    def is_in_its_image(self) -> bool:
        return self.applies_its_tests and bool(self.image or self.dockerfile)


def _letters_of(name: str) -> str:
    """`Pass to pass` and `passToPass` would otherwise be metadata, and their tests never run."""
    return re.sub(r"[\s_-]", "", name).casefold()


def task_from(fields: Mapping[str, Any], where: str) -> Task:
    """Raises `ConfigError` for a field that is missing or wrong."""
    known = {_letters_of(name): name for name in Task.model_fields}
    given = {known.get(_letters_of(str(name)), str(name)): value for name, value in fields.items()}
    given = {name: value for name, value in given.items() if value not in (None, "")}
    try:
        return Task.model_validate(given | {"where": where})
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = f"{first['loc'][0]}: {first['msg']}"
        raise mistake(where, cause, _("correct that field of the task")) from None

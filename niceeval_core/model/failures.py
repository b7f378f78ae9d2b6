"""Where an attempt can fail, and what a failure means for the rest of the run."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, TypeAlias

import attrs

from niceeval_core.model.turns import Turn
from niceeval_core.model.values import Id

Phase: TypeAlias = Literal[
    "experiment.setup",
    "sandbox.create",
    "sandbox.setup",
    "sandbox.prepare",
    "sandbox.checkout",
    "attempt.setup",
    "agent.setup",
    "eval.run",
    "agent.run",
    "workspace.diff",
    "judge",
    "user",
    "agent.teardown",
    "attempt.teardown",
    "sandbox.teardown",
    "experiment.teardown",
]
Scope: TypeAlias = Literal["attempt", "eval", "experiment"]
_GENERATED_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4})+|req_\w{8,}")
# A path, or a word with a digit in it.
_PARTICULARS = re.compile(r"""(?<![^\s'"`(=])[^\s'"`(=/\\]*[/\\][^\s'"`)]*|\b[^\W\d]*\d[\w.:-]*""")
# An exit code or a signal, after a word that says so; or a number that may be an HTTP error status.
_STATUS = re.compile(
    r"""(?:(?i:\b(?:exit(?:ed)?(?: with)?|signal|errno|returned)|code|status)[\s:='"(\[]{1,4}"""
    r"(?P<named>-?\d{1,3})|(?<![\w./:@#-])(?P<bare>4[0-5]\d|499|5[0-3]\d))"
    r"(?![\w/-]|[.,]\d| ?(?:ms|s|seconds|bytes|tokens)\b)"
)
_OUT_OF_CREDIT = re.compile(
    r"(?is)insufficient[ _]quota|credit[ _]balance|(?:spend|usage)_limit_(?:exceeded|reached)"
    r"|reached your [a-z ]{0,20}API usage limits"
    # Google words a limit per minute in the same way, and then says how long to wait.
    r"|exceeded your current quota(?!.{0,4000}retry in \d)"
)
_TOO_LONG = re.compile(
    "|".join(
        [
            r"context[_ ](length|window)[_ ]exceeded",  # OpenAI, Azure, Z.ai
            r"maximum context length",  # vLLM, OpenRouter, Mistral, DeepSeek
            r"longer than the maximum model length",  # vLLM
            r"exceeds the available context size",  # llama.cpp
            r"exceeds? (the )?context (window|length|limit)",  # OpenAI, Ollama, Anthropic
            r"(greater|longer) than the (model's )?context length",  # LM Studio, Together, SGLang
            r"context (the )?overflows|reached context length",  # LM Studio
            r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
            r"(input|prompt) token count.{0,40}exceeds",  # Gemini, Copilot
            r"maximum prompt length",  # xAI
            r"input tokens exceed the configured limit",  # OpenAI
            r"reduce the length of the messages",  # Groq, Cerebras
            r"exceeded model token limit",  # Moonshot
            r"context window exceeds limit",  # MiniMax
            r"range of input length",  # Alibaba
        ]
    )
)
_WINDOW = re.compile(
    r"(?:context (?:length|window|size|limit)|model length)(?: is| of)?(?: only)? \(?(\d{1,12})"
    r"|\d \+ \d+ > (\d{1,12})"
)
_ROOM_FOR_OUTPUT = re.compile(
    r"(?:too large:|max_\w*tokens)\W{1,4}(\d{1,12})"
    r"|(\d{1,12}) (?:(?:tokens )?(?:in|for) the (?:completion|output)|output tokens)"
    r"|\d \+ (\d{1,12}) > \d"
)
# At the start of a line, or of a message that a CLI quotes.
_ABOUT_THE_ROOM_ALONE = re.compile(
    r"""(?m)(^|: ?['"])\W?max_\w*tokens[^a-z]+(exceeds|is (greater|longer))"""
)
_BUSY = {408: "request_timeout", 429: "rate_limit", 503: "overloaded", 529: "overloaded"}
_FATAL = {401: "authentication", 402: "quota", 403: "permission", 407: "authentication"}


def is_out_of_credit(text: str) -> bool:
    """Whether a model API's error says that the account is empty, or at its spending limit.

    Providers answer 400 or 429 for that, and waiting does not help.
    """
    return _OUT_OF_CREDIT.search(text) is not None


def is_context_full(text: str) -> bool:
    """Whether a model API's error says that the prompt is too long for the context window.

    That is a limit which the agent reached, so its turn is `stopped`, and graded. A wrong match
    would blame the agent for the set-up, so an error about `max_tokens` alone is none. Only the
    words are read: ask this only if the status refuses the request itself, as 400 and 413 do.
    """
    words = re.sub(r"(?<=\d),(?=\d{3})", "", text.lower())
    if _ABOUT_THE_ROOM_ALONE.search(words):
        return False
    window, room = _number(_WINDOW, words), _number(_ROOM_FOR_OUTPUT, words)
    # With a `max_tokens` that fills the window alone, no prompt would have fitted.
    if window and room and room >= window:
        return False
    return _TOO_LONG.search(words) is not None


def _number(pattern: re.Pattern[str], words: str) -> int | None:
    found = pattern.search(words)
    return int("".join(found.groups(""))) if found else None


@attrs.frozen(kw_only=True)
class FailureClass:
    """What a failure means: whether to try again, and how much of the run is hopeless if not."""

    retryable: bool = False
    reason: str = "unknown"
    scope: Scope = attrs.field(
        default="attempt", validator=attrs.validators.in_(("attempt", "eval", "experiment"))
    )
    retry_after_seconds: float | None = None


def classify_status(status: int, body: str = "") -> FailureClass | None:
    """What an HTTP error status from a model's API or an agent's server means for the run.

    None where that depends on what was asked: a 404 may be about the model or one conversation,
    and after a 500 only a request that is harmless to repeat may be sent again.
    """
    if status in (400, 429) and is_out_of_credit(body):
        return FailureClass(reason="quota", scope="experiment")
    if status in _FATAL:
        return FailureClass(reason=_FATAL[status], scope="experiment")
    if status in _BUSY:
        return FailureClass(retryable=True, reason=_BUSY[status])
    return None


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    """The wait that a response asks for: `retry-after-ms`, or `Retry-After` as seconds or a date.

    None if it asks for none, or for one that cannot be read or is over.
    """
    from email.utils import parsedate_to_datetime

    given = {name.lower(): str(value) for name, value in headers.items()}
    seconds = math.nan
    # Of those that can be read, the last and most exact wins.
    with suppress(KeyError, ValueError, OverflowError):
        seconds = parsedate_to_datetime(given["retry-after"]).timestamp() - time.time()
    with suppress(KeyError, ValueError):
        seconds = float(given["retry-after"])
    with suppress(KeyError, ValueError):
        seconds = float(given["retry-after-ms"]) / 1000
    return seconds if 0 < seconds < math.inf else None


@attrs.frozen(kw_only=True)
class Failure:
    """What a classifier is asked about. `turn` is the `failed` turn, if the agent returned one."""

    text: str
    phase: Phase
    cause: BaseException | None = None
    turn: Turn | None = None


@attrs.frozen(kw_only=True)
class ErrorInfo:
    """Why an attempt is `errored`, as it is stored."""

    code: Id
    phase: Phase
    message: str
    fix: str | None = None
    traceback: str | None = None

    @property
    def cause(self) -> tuple[str, str]:
        """Equal for errors that differ only in particulars, such as an id, a path or a time."""
        return cause_of(self.code, self.message)

    @property
    def wording(self) -> tuple[str, str]:
        """Equal only for errors that are identical but for a generated id, such as a sandbox's."""
        return self.code, _GENERATED_ID.sub("…", self.message)


def cause_of(code: str, message: str) -> tuple[str, str]:
    """What errors are grouped by. Of the numbers, only exit codes and statuses tell them apart."""
    statuses = (each["named"] or each["bare"] for each in _STATUS.finditer(message[:2000]))
    words = _PARTICULARS.sub("…", _GENERATED_ID.sub("…", message[:2000]))
    # Cut after the particulars are gone, or their lengths would decide what is left.
    return code, " ".join([words[:300], *dict.fromkeys(statuses)])


@attrs.frozen(kw_only=True)
class Diagnostic:
    """A remark about a run or an attempt. It never changes a verdict."""

    code: Id
    message: str
    level: Literal["info", "warning", "error"] = "warning"


class EvalFatalError(Exception):
    """An error after which no attempt of this eval can succeed, so no more are started."""

    code = "eval-fatal"
    failure_class = FailureClass(reason="fatal", scope="eval")


class ExperimentFatalError(Exception):
    """An error after which no attempt of this experiment can succeed, so no more are started."""

    code = "experiment-fatal"
    failure_class = FailureClass(reason="fatal", scope="experiment")

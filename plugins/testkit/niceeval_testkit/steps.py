"""What the model can answer to one request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, get_args

import attrs
from attrs.validators import deep_iterable, ge, in_, instance_of, le, optional

import niceeval_core as ne

Cut: TypeAlias = Literal["abort", "eof", "error", "hang"]


@attrs.frozen
class Think:
    """A thought, in whichever form the API has for reasoning."""

    text: str = attrs.field(validator=instance_of(str))


@attrs.frozen
class Call:
    """A tool call. Under the Responses API, a string `input` makes it a custom tool's."""

    name: str = attrs.field(validator=instance_of(str))
    input: Mapping[str, Any] | str = attrs.field(factory=dict, validator=instance_of((dict, str)))
    namespace: str | None = attrs.field(default=None, kw_only=True)


Block: TypeAlias = str | Think | Call


@attrs.frozen(init=False)
class Reply:
    """One response of text, thoughts and calls.

    `cut` breaks it off early: `abort` drops the connection, `eof` ends the stream cleanly, `error`
    sends an overload error in the stream, and `hang` goes silent until the client leaves.
    """

    blocks: tuple[Block, ...] = attrs.field(
        validator=deep_iterable(instance_of((str, Think, Call)))
    )
    usage: ne.Usage | None = attrs.field(validator=optional(instance_of(ne.Usage)))
    stop_reason: str | None = attrs.field(validator=optional(instance_of(str)))
    cut: Cut | None = attrs.field(validator=optional(in_(get_args(Cut))))

    def __init__(
        self,
        *blocks: Block,
        usage: ne.Usage | None = None,
        stop_reason: str | None = None,
        cut: Cut | None = None,
    ) -> None:
        self.__attrs_init__(blocks, usage, stop_reason, cut)

    @property
    def calls_tools(self) -> bool:
        return any(isinstance(block, Call) for block in self.blocks)


@attrs.frozen
class HttpError:
    """A refusal, with the error body that real providers send."""

    status: int = attrs.field(validator=[instance_of(int), ge(400), le(599)])
    message: str = attrs.field(default="", validator=instance_of(str))
    retry_after_seconds: float | None = attrs.field(
        default=None, kw_only=True, validator=optional(instance_of((int, float)))
    )


Step: TypeAlias = Reply | HttpError


def as_step(step: Step | Block) -> Step:
    return step if isinstance(step, Reply | HttpError) else Reply(step)


def default_usage(position: int) -> ne.Usage:
    """Every kind of token has its own amount, so a client that mixes them up shows it."""
    n = position + 1
    return ne.Usage(
        input_tokens=100 * n,
        cache_read_tokens=1000 * n,
        cache_write_tokens=10 * n,
        output_tokens=20 * n,
        reasoning_tokens=5 * n,
    )

"""Reading a server's JSON. A field of the wrong type fails the turn rather than be misread."""

import json
from typing import Any, TypeAlias, TypeVar

import niceeval_core as ne
from niceeval_adapter_http.failures import excerpt, malformed

Object: TypeAlias = dict[str, Any]
T = TypeVar("T")


def parse(text: str) -> Object:
    if isinstance(value := json_or_text(text), dict):
        return value
    raise malformed(f"not a JSON object: {excerpt(text) or 'it is empty'}")


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def field(holder: Object, name: str, kind: type[T]) -> T:
    """Empty if it is absent or null."""
    value = holder.get(name)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise malformed(f"{name!r} is of type {type(value).__name__}, not {kind.__name__}")
    return value


def required(holder: Object, name: str) -> str:
    if value := field(holder, name, str):
        return value
    raise malformed(f"{name!r} is missing")


def objects(holder: Object, name: str) -> list[Object]:
    values = field(holder, name, list)
    if not all(isinstance(value, dict) for value in values):
        raise malformed(f"{name!r} is not a list of objects")
    return values


def joined(pieces: list[str]) -> str:
    """A JavaScript server may cut text between the halves of a surrogate pair."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count(value: Any, *path: str) -> int | None:
    """A number of tokens. One that cannot be read is unknown, which fails nothing."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if type(value) is int and 0 <= value < 2**53 else None


def usage(
    whole_input: int | None,
    output: int | None,
    *,
    read: int | None,
    written: int | None,
    reasoning: int | None,
    total: int | None,
    cost: float | None = None,
) -> ne.Usage:
    """All three protocols count cached tokens inside the input."""
    cached = (read or 0) + (written or 0)
    fresh = None if whole_input is None else max(0, whole_input - cached)
    if total and whole_input is not None and output is not None:
        # The total shows where a server counts reasoning apart. Some count it nowhere else.
        apart = total - whole_input - output
        if apart == reasoning or (reasoning is None and 0 < apart != cached):
            output, reasoning = output + apart, apart
    return ne.Usage(
        input_tokens=fresh,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
        cost_usd=cost,
    )


def openai_usage(counts: Any, prompt: str, completion: str) -> ne.Usage:
    return usage(
        count(counts, f"{prompt}_tokens"),
        count(counts, f"{completion}_tokens"),
        read=count(counts, f"{prompt}_tokens_details", "cached_tokens"),
        written=count(counts, f"{prompt}_tokens_details", "cache_write_tokens"),
        reasoning=count(counts, f"{completion}_tokens_details", "reasoning_tokens"),
        total=count(counts, "total_tokens"),
        cost=_reported_cost(counts),
    )


def _reported_cost(counts: Any) -> float | None:
    match counts:
        # With the user's own key for the provider, OpenRouter's `cost` is only its fee.
        case {"is_byok": True, "cost": fee, "cost_details": {"upstream_inference_cost": rest}}:
            amounts = [fee, rest]
        case {"is_byok": True}:
            return None
        case {"cost": {"total_cost": cost}} | {"cost": cost}:
            amounts = [cost]
        case _:
            return None
    is_sound = all(type(each) in (int, float) and 0 <= each < 2**53 for each in amounts)
    return float(sum(amounts)) if is_sound else None

"""A model request, in terms that are the same for every API."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

import niceeval_core as ne


@attrs.frozen(kw_only=True)
class Request:
    """What a client asked, and the `status` and `usage` that it was answered with.

    `api` is `anthropic`, `responses`, `chat` or `gemini`. `prompt` joins the user's messages and
    `text` every string in the body. `position` counts the model's earlier replies. Header names are
    lower case. Where the path names the model, or asks for a stream, `body` has that too.
    """

    api: str
    headers: Mapping[str, str] = attrs.field(repr=False)
    body: Mapping[str, Any] = attrs.field(repr=False)
    prompt: str = attrs.field(repr=False)
    text: str = attrs.field(repr=False)
    position: int
    status: int = 200
    usage: ne.Usage | None = None


def read_request(
    api: str, headers: Mapping[str, str], body: Mapping[str, Any], earlier: Request | None
) -> Request:
    """`earlier` is the request that this one continues without repeating it."""
    given = body.get({"responses": "input", "gemini": "contents"}.get(api, "messages"))
    listed = given if isinstance(given, list) else [{"role": "user", "content": given}]
    items = [item for item in listed if isinstance(item, dict)]
    if api == "gemini":
        items = list(map(_as_message, items))
    prompts = [text for item in items if item.get("role") == "user" for text in _said(item)]
    texts = list(_strings(body))
    # The Responses API spreads one reply over several items.
    position = sum(by_model for by_model, _run in itertools.groupby(items, _is_by_model))
    if earlier is not None:
        prompts.insert(0, earlier.prompt)
        texts.insert(0, earlier.text)
        position += earlier.position + 1
    return Request(
        api=api,
        headers=headers,
        body=body,
        prompt="\n".join(prompts),
        text="\n".join(texts),
        position=position,
    )


def _as_message(content: Mapping[str, Any]) -> dict[str, Any]:
    """One of Gemini's `contents`, whose role is the user's unless it says otherwise."""
    role = "assistant" if content.get("role") == "model" else "user"
    return {"role": role, "content": content.get("parts")}


def _is_by_model(item: Mapping[str, Any]) -> bool:
    kind = str(item.get("type"))
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def _said(message: Mapping[str, Any]) -> Iterator[str]:
    content = message.get("content")
    for part in content if isinstance(content, list) else [content]:
        text = part.get("text") if isinstance(part, dict) else part
        if isinstance(text, str):
            yield text


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)

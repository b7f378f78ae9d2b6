"""A simulated user that asks a model. `niceeval --help` loads this, so it imports little."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core import extend
from niceeval_judge import user_prompts
from niceeval_judge.prompts import as_text

_ = extend.translator(__name__).gettext
_PORT_OR_LOGIN = re.compile(r"(?<=://)[^/]*@|:\d+(?=/|$)")


@attrs.frozen
class ModelUser:
    """A user that a model plays. `own_settings` are those in which it differs from the judge."""

    instructions: str
    own_settings: Mapping[str, str]

    prompt_module = user_prompts.__name__

    def user_identity(self, ctx: ne.Context) -> dict[str, Any]:
        settings = self._settings(ctx)
        headers = settings.get("headers") or {}
        return {
            "instructions": self.instructions,
            "model": settings.get("model"),
            "url": _PORT_OR_LOGIN.sub("", settings.get("base_url") or ""),
            "headers": {k: v for k, v in headers.items() if not any(extend.secret_values({k: v}))},
        }

    def _settings(self, ctx: ne.Context) -> dict[str, Any]:
        judges = dict(ctx.judge)
        settings = judges | dict(self.own_settings)
        if _server_of(settings) != _server_of(judges):
            # The judge's key is for the judge's server.
            inherited = {"api_key_env", "headers"} - self.own_settings.keys()
            return {name: value for name, value in settings.items() if name not in inherited}
        return settings

    async def __call__(self, transcript: ne.Transcript, ctx: extend.UserContext, /) -> str | None:
        from niceeval_judge.user_messages import next_message

        return await next_message(self.instructions, self._settings(ctx), transcript, ctx)


def _server_of(settings: Mapping[str, Any]) -> object:
    """With no `base_url`, the model's name decides between the two vendors."""
    return settings.get("base_url") or str(settings.get("model")).startswith("claude")


def simulated_user(
    *,
    persona: str = "",
    goal: str,
    knows: object = "",
    model: str | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
) -> ModelUser:
    """A user for `t.converse`, played by a model: by default, the judge's.

    It sees the agent's messages and not its tool calls. It tells what it `knows`, which is text
    or data, when it is asked, and ends the conversation once its `goal` is met or out of reach.
    """
    given = {"model": model, "base_url": base_url, "api_key_env": api_key_env}
    settings = {name: value for name, value in given.items() if value is not None}
    for name, value in {"goal": goal, "persona": persona or "anyone", **settings}.items():
        if not isinstance(value, str) or not value.strip():
            raise ne.ConfigError(
                where="",
                cause=_("simulated_user's {name} cannot be {value!r:.60}").format(
                    name=name, value=value
                ),
                fix=_("give it some text"),
            )
    known = "" if knows is None else as_text(knows)
    return ModelUser(
        user_prompts.write_instructions(as_text(persona), as_text(goal), known), settings
    )

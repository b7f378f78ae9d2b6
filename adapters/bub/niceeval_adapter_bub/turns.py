"""One turn: a process, read as it runs."""

import json
from collections.abc import Sequence
from typing import Literal

import attrs

import niceeval_core as ne
from niceeval_adapter_bub.parser import Parser, Ready
from niceeval_core.extend import CliHome

# A shell, because only the sandbox knows the PYTHONPATH of its image.
_START = 'PYTHONPATH=$2${PYTHONPATH:+:$PYTHONPATH} exec "$1" niceeval-turn'


def qualified(model: str) -> str:
    """bub's name for a model, which is PROVIDER:MODEL."""
    return model if ":" in model else f"openai:{model}"


@attrs.frozen(kw_only=True)
class Launcher:
    """Starts the turns of one attempt."""

    home: CliHome
    python_path: str
    plugins: Sequence[str]

    async def send(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        home, parser = self.home, Parser()
        request = {
            "prompt": prompt,
            "session": ctx.session.id,
            "effort": ctx.reasoning_effort,
            "python_path": self.python_path,
            # So that bub stops before it spends anything, if one of them is missing.
            "required": {
                "skills": list(home.skills),
                "plugins": list(self.plugins),
                "servers": list(home.mcp_servers),
            },
        }
        has_started = False

        def on_line(line: bytes) -> Literal["finished"] | None:
            nonlocal has_started
            for item in parser.feed(line):
                if isinstance(item, Ready):
                    self._verify(item)
                    has_started = True
                    ctx.progress("waiting for the model")
                elif isinstance(item, ne.Usage):
                    ctx.add_usage(attrs.evolve(item, model=_other_model(item.model, ctx)))
                else:
                    ctx.emit(item)
                    if isinstance(item, ne.ToolCall):
                        ctx.progress(item.name)
            return "finished" if parser.finished else None

        ctx.progress("starting bub")
        argv = ["sh", "-c", _START, "sh", home.executable, self.python_path]
        try:
            ended = await home.run(argv, json.dumps(request), on_line, _tracing(ctx))
        finally:
            if has_started:
                _say_what_is_missing(parser, ctx)
        return parser.turn(ended.code, ended.stderr) if has_started else ended.failed("bub")

    def _verify(self, ready: Ready) -> None:
        home = self.home
        for kind, given, found, if_absent in (
            ("skills", home.skills, ready.skills, "bub rejects the front matter of its SKILL.md"),
            ("plugins", self.plugins, ready.plugins, "it has no entry point in the group `bub`"),
            ("MCP servers", list(home.mcp_servers), ready.servers, "bub-mcp did not start it"),
        ):
            reasons = {name: found.get(name, if_absent) for name in given}
            detail = "; ".join(f"{name}: {why}" for name, why in reasons.items() if why)
            home.verify(kind, given, [name for name in given if not reasons[name]], detail)


def _say_what_is_missing(parser: Parser, ctx: ne.AgentContext) -> None:
    if parser.gap or not parser.finished:
        ctx.mark_gap(parser.gap or "bub's output ended before its turn did")
    if parser.usage_is_partial or not parser.finished:
        ctx.diagnostic("usage-partial", "bub may have made a request whose usage is not counted")


def _other_model(model: str | None, ctx: ne.AgentContext) -> str | None:
    """A model's name without its provider, or None if it is the experiment's own."""
    if model is None or model == qualified(ctx.model or ""):
        return None
    return model.split(":", 1)[-1]


def _tracing(ctx: ne.AgentContext) -> dict[str, str]:
    if not ctx.otlp_endpoint:
        return {}
    return {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": ctx.otlp_endpoint}

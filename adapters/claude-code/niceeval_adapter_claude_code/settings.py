"""What `ClaudeCode` takes, and the command line and environment that follow from it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn
from urllib.parse import urlsplit

import attrs

import niceeval_core as ne
from niceeval_core.extend import secret_values

_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
}
_RESERVED = {
    "ANTHROPIC_API_KEY": "use api_key=",
    "ANTHROPIC_BASE_URL": "use base_url=",
    "PATH": "set it in the sandbox, or use executable=",
    **dict.fromkeys(("HOME", "CLAUDE_CONFIG_DIR"), "leave it out: each attempt gets a fresh home"),
}
# In dontAsk mode, any other tool that needs permission is refused.
_ALLOWED_TOOLS = "Bash,Read,Edit,Write,NotebookEdit,WebFetch,WebSearch,Skill,Agent,Monitor,Workflow"


def _refuse(cause: str, fix: str) -> NoReturn:
    raise ne.ConfigError(where="", cause=f"claude-code: {cause}", fix=fix)


@attrs.frozen(kw_only=True)
class Settings:
    executable: str
    version: str | None
    given_key: str | None = attrs.field(repr=False)
    given_url: str | None = attrs.field(repr=False)
    env: Mapping[str, str] = attrs.field(repr=False)
    max_turns: int | None
    inputs: Sequence[str]

    def __attrs_post_init__(self) -> None:
        texts = {"version": self.version, "api_key": self.given_key, "base_url": self.given_url}
        for name, value in texts.items():
            if not isinstance(value, str | None):
                _refuse(f"{name} must be a string, not {type(value).__name__}", "put it in quotes")
        if self.max_turns is not None and (type(self.max_turns) is not int or self.max_turns < 1):
            _refuse(f"max_turns is {self.max_turns!r}", "give a whole number of 1 or more")
        if not isinstance(self.inputs, list | tuple) or not _all_strings(self.inputs):
            _refuse("inputs must be a list of globs", 'write inputs=["prompts/*.md"]')
        if not isinstance(self.env, Mapping) or not _all_strings([*self.env, *self.env.values()]):
            _refuse("env must map names to strings", 'write env={"NAME": "value"}')
        for name in sorted(self.env.keys() & _RESERVED.keys()):
            _refuse(f"env cannot set {name}", _RESERVED[name])

    @property
    def api_key(self) -> str:
        if self.given_key is None:
            return os.environ.get("ANTHROPIC_API_KEY", "").strip()
        return self.given_key.strip()

    @property
    def base_url(self) -> str:
        if self.given_url is None:
            return os.environ.get("ANTHROPIC_BASE_URL", "")
        return self.given_url

    @property
    def endpoint(self) -> str | None:
        """The base URL without credentials or a port, or None if it is not a URL."""
        try:
            parts = urlsplit(self.base_url or "https://api.anthropic.com")
        except ValueError:
            return None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            return None
        return f"{parts.scheme}://{parts.hostname}{parts.path}"

    def identity(self) -> dict[str, Any]:
        return {
            "executable": os.path.basename(self.executable),
            "version": self.version,
            "base_url": self.endpoint,
            "env": {name: _without_secrets(name, value) for name, value in self.env.items()},
            "max_turns": self.max_turns,
        }

    def environment(self, *, home: str, temp: str, isolated: bool) -> dict[str, str]:
        return {
            **_QUIET,
            "TMPDIR": temp,
            "CLAUDE_CODE_TMPDIR": temp,
            **({"IS_SANDBOX": "1"} if isolated else {}),
            **self.env,
            "HOME": home,
            "CLAUDE_CONFIG_DIR": f"{home}/.claude",
            "ANTHROPIC_API_KEY": self.api_key,
            **({"ANTHROPIC_BASE_URL": self.base_url} if self.base_url else {}),
        }

    def argv(self, ctx: ne.Context, *, resume: str | None, isolated: bool) -> list[str]:
        """The prompt goes on stdin, where its size and first character do not matter."""
        argv = [self.executable, "--print", "--output-format=stream-json", "--verbose"]
        # Root may skip permissions only by declaring a sandbox, and this machine is not one.
        if isolated:
            argv.append("--dangerously-skip-permissions")
        else:
            argv += ["--permission-mode=dontAsk", f"--allowedTools={_ALLOWED_TOOLS}"]
        options = {
            "model": ctx.model,
            "effort": ctx.reasoning_effort,
            "max-turns": self.max_turns,
            "resume": resume,
        }
        return argv + [f"--{name}={value}" for name, value in options.items() if value]


def _all_strings(values: Sequence[object]) -> bool:
    return all(isinstance(value, str) for value in values)


def _without_secrets(name: str, value: str) -> str:
    # A stand-in of full length, since a short value is never taken for a secret.
    if any(secret_values({name: "x" * 32})):
        return ""
    for secret in secret_values({name: value}):
        value = value.replace(secret, "")
    return value

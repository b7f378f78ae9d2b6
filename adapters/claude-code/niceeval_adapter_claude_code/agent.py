"""The agent: its identity, and what makes a sandbox ready for it."""

import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import niceeval_core as ne
from niceeval_adapter_claude_code import failures
from niceeval_adapter_claude_code.settings import Settings
from niceeval_adapter_claude_code.turns import Launcher
from niceeval_core.extend import Capabilities, Send, Skills, secret_values

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_READ_FROM_ABOVE = (
    "CLAUDE.md",
    "CLAUDE.local.md",
    "AGENTS.md",
    *(f".claude/{name}" for name in ("CLAUDE.md", "rules", "skills", "agents", "commands")),
)


class ClaudeCode:
    """Runs `claude --print` in the sandbox: one process a turn, and a fresh home an attempt."""

    name = "claude-code"
    capabilities = Capabilities(needs_sandbox=True, reports_tools=True, reports_skills=True)

    def __init__(
        self,
        *,
        executable: str | os.PathLike[str] | None = None,
        version: str | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        env: Mapping[str, str] | None = None,
        skills: Iterable[str | os.PathLike[str]] = (),
        max_turns: int | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        self._settings = Settings(
            executable=os.fspath(executable or "claude"),
            version=version,
            given_key=api_key,
            given_url=base_url,
            env={} if env is None else env,
            max_turns=max_turns,
            inputs=inputs,
        )
        self._skills = Skills(skills)
        self.version = version
        self.inputs = (*inputs, *self._skills.folders)

    def identity(self) -> dict[str, Any]:
        return self._settings.identity() | {"skills": self._skills.identity()}

    def secrets(self) -> list[str]:
        settings = self._settings
        found = [*secret_values(settings.env), *secret_values({"url": settings.base_url})]
        return [settings.api_key, *found] if settings.api_key else found

    async def preflight(self, ctx: ne.Context) -> None:
        if not self._settings.api_key:
            raise ne.ExperimentFatalError(
                "Claude Code has no API key. Set ANTHROPIC_API_KEY in the environment or in the "
                "project's .env, or pass api_key="
            )
        if self._settings.endpoint is None:
            raise ne.ExperimentFatalError(
                "Claude Code's base_url (or ANTHROPIC_BASE_URL) is not a URL. "
                "Write it like https://gateway.example.com, without /v1"
            )
        if ctx.reasoning_effort not in (None, *_EFFORTS):
            raise ne.ExperimentFatalError(
                f"Claude Code has no reasoning effort {ctx.reasoning_effort!r}. "
                f"Use one of: {', '.join(_EFFORTS)}"
            )
        await self._skills.check()

    def classify(self, failure: ne.Failure) -> ne.FailureClass | None:
        return failures.classify(failure)

    @asynccontextmanager
    async def open(self, sandbox: ne.Sandbox | None, ctx: ne.Context) -> AsyncIterator[Send]:
        if sandbox is None:
            raise ne.ExperimentFatalError(
                "Claude Code needs a sandbox. Set the experiment's sandbox="
            )
        isolated = not hasattr(sandbox.provided, "host_folder")
        if not isolated:
            _refuse_instructions_above(sandbox.workdir)
        home, temp = await sandbox.scratch("claude-home"), await sandbox.scratch("claude-tmp")
        env = self._settings.environment(home=home, temp=temp, isolated=isolated)
        ctx.record_installed(self.name, {"version": await self._find_version(sandbox, env)})
        skills = await self._skills.install(sandbox, f"{home}/.claude/skills", ctx)
        yield Launcher(
            settings=self._settings, sandbox=sandbox, env=env, isolated=isolated, skills=skills
        ).send

    async def _find_version(self, sandbox: ne.Sandbox, env: Mapping[str, str]) -> str:
        executable, wanted = self._settings.executable, self._settings.version
        probe = await sandbox.run(executable, "--version", env=env)
        # Only the eval's scope: another eval may bring an image that has it.
        if probe.exit_code != 0:
            why = "was not found" if probe.exit_code == 127 else f"failed ({probe.stderr.strip()})"
            raise ne.EvalFatalError(
                f"`{executable}` {why} in the sandbox. Install Claude Code there "
                "(npm install -g @anthropic-ai/claude-code), or give its path as executable="
            )
        found = probe.stdout.strip().partition(" ")[0]
        if wanted not in (None, found):
            raise ne.EvalFatalError(
                f"the experiment asks for Claude Code {wanted}, but `{executable}` is {found}. "
                "Install that version in the sandbox, or change version="
            )
        return found


def _refuse_instructions_above(workdir: str) -> None:
    """Claude Code reads these in every folder above its own, whatever its home is."""
    for folder in Path(workdir).parents:
        for path in (folder / name for name in _READ_FROM_ABOVE):
            if os.path.exists(path):
                raise ne.ExperimentFatalError(
                    f"Claude Code would read {path}, since the sandbox is below it. "
                    f"Set TMPDIR to a folder outside {folder}"
                )

"""The agent: its settings, its environment and its command line."""

import copy
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import attrs

import niceeval_core as ne
from niceeval_adapter_claude_code import failures, gated, google_login, instructions, logins, route
from niceeval_adapter_claude_code.parser import mapping, read_object
from niceeval_adapter_claude_code.treatments import Treatments
from niceeval_adapter_claude_code.turns import Launcher
from niceeval_core.extend import (
    CliAgent,
    CliHome,
    Diagnostic,
    ModelAccess,
    Send,
    json_fields,
    secret_values,
)

_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
}
# In dontAsk mode, any other tool that needs permission is refused.
_ALLOWED_TOOLS = "Bash,Read,Edit,Write,NotebookEdit,WebFetch,WebSearch,Skill,Agent,Monitor,Workflow"
_ROUTINE = (
    *(".claude.json*", ".last-*", "backups", "cache", "debug", "file-history", "history.jsonl"),
    *("plugins", "projects/*.jsonl", "projects/*/subagents", "projects/*/tool-results"),
    *("session-env", "sessions", "shell-snapshots", "statsig", "tasks", "telemetry", "todos"),
)
# Where the CLI looks for one.
_FIND_SHELL = """for shell in "$CLAUDE_CODE_SHELL" bash zsh; do
  PATH=$PATH:/bin:/usr/bin:/usr/local/bin:/opt/homebrew/bin command -v "$shell" && exit
done; exit 1"""


class ClaudeCode(CliAgent):
    """Runs `claude --print` in the sandbox, with a fresh home for each attempt."""

    name = "claude-code"
    title = "Claude Code"
    program = "claude"
    install_from: ClassVar = {"npm": "@anthropic-ai/claude-code-{os}-{arch}{musl}@{version}"}
    key_variable, url_variable = logins.KEY, logins.URL
    default_url = gated.ANTHROPIC
    other_logins = (
        "With a subscription, set CLAUDE_CODE_OAUTH_TOKEN to what `claude setup-token` prints. "
        "ANTHROPIC_AUTH_TOKEN, CLAUDE_CODE_USE_BEDROCK and CLAUDE_CODE_USE_VERTEX work too"
    )
    skills_folder = ".claude/skills"
    routine_paths = tuple(f"~/.claude/{name}" for name in _ROUTINE)
    efforts = ("low", "medium", "high", "xhigh", "max")
    reserved_env: ClassVar = {"CLAUDE_CONFIG_DIR": "leave it out: each attempt gets a fresh home"}
    read_from_above = (
        "CLAUDE.md",
        "CLAUDE.local.md",
        "AGENTS.md",
        *(f".claude/{name}" for name in ("CLAUDE.md", "rules", "skills", "agents", "commands")),
    )
    instruction_files = instructions.FILES
    reports_cost = True
    proves_treatments = True
    least_version = "2.1.200"
    _gated_text: str | None = None

    @property
    def layer(self) -> ne.Layer | None:
        """With a pinned version to install, a snapshot of the sandbox holds it."""
        if self.version is None or self.settings.executable:
            return None
        return ne.Layer().setup(self.installer, cache=True)

    def check_settings_file(self, text: str) -> None:
        if not isinstance(json.loads(text), dict):
            raise ValueError("it must hold one JSON object")

    def check_mcp_server(self, name: str, config: Mapping[str, Any]) -> None:
        """It takes every name, type and option, and says at its start if a server is dead."""

    def secrets_in_settings(self, text: str) -> Iterable[str]:
        return secret_values(read_object(text))

    def credential(self) -> str | None:
        return logins.choose(self._offered()).words

    def model_access(self, model: str | None) -> ModelAccess:
        return gated.direct(self._offered()).access

    def with_model_access(self, access: ModelAccess) -> Self:
        agent, text = copy.copy(self), self.settings_text()
        env = gated.direct(self._offered()).env_through(access, self.settings.env)
        agent.settings = attrs.evolve(self.settings, given_key="", given_url=access.url, env=env)
        agent._gated_text = text and gated.settings_through(text, env)
        return agent

    def settings_text(self) -> str | None:
        return self._gated_text or super().settings_text()

    async def examine(self) -> list[Diagnostic]:
        offered = self._offered()
        unused = ", ".join(logins.passed_over(offered, logins.choose(offered)))
        findings = await super().examine()
        if unused and self.credential():
            findings[0] = attrs.evolve(
                findings[0], message=f"{findings[0].message}, and not {unused}"
            )
        return findings

    def secrets(self) -> list[str]:
        offered = self._offered()
        login = logins.choose(offered)
        return [
            *super().secrets(),
            *(
                it
                for each in (login.env, offered.env, offered.file)
                for it in logins.secrets_in(each)
            ),
            *google_login.secrets(offered, login),
        ]

    def identity(self) -> dict[str, Any]:
        offered = self._offered()
        login = logins.choose(offered)
        if (cloud := login.cloud) is None:
            return super().identity()
        # What `env=` and the settings file say is in the identity already.
        chosen = None if offered.stated(cloud.switch) else cloud.title
        url = "" if offered.base_url or offered.stated(cloud.url) else login.env.get(cloud.url, "")
        found = {"cloud": chosen, "cloud_endpoint": logins.host_of(url)}
        return super().identity() | {name: value for name, value in found.items() if value}

    def classify(self, failure: ne.Failure) -> ne.FailureClass | None:
        return failures.classify(failure) or super().classify(failure)

    async def preflight(self, ctx: ne.Context) -> None:
        await super().preflight(ctx)
        offered = self._offered()
        login = logins.choose(offered)
        if login.problem:
            raise ne.ExperimentFatalError(login.problem)
        google_login.read(offered, login)
        if self.settings.instructions and (name := instructions.disabled_by(self.settings.env)):
            raise ne.ExperimentFatalError(
                f"with {name} in env=, Claude Code would not read instructions=. Leave one out"
            )

    def environment(self, home: CliHome, ctx: ne.Context) -> dict[str, str]:
        return {
            **_QUIET,
            "CLAUDE_CODE_TMPDIR": home.temp,
            "CLAUDE_CONFIG_DIR": f"{home.path}/.claude",
            **logins.choose(self._offered()).env,
            **({"IS_SANDBOX": "1"} if home.isolated else {}),
        }

    async def start(self, home: CliHome, ctx: ne.Context) -> Send:
        await _require_a_shell(home)
        offered = self._offered()
        await google_login.install(offered, logins.choose(offered), home)
        home.settings_text = self._gated_text or home.settings_text
        treatments = Treatments(home)
        await treatments.install(ctx)
        options = {
            "model": ctx.model,
            "effort": ctx.reasoning_effort,
            "max-turns": self.settings.max_turns,
        }
        # The prompt goes on stdin, where its size and first character do not matter.
        argv = [
            *(home.executable, "--print", "--output-format=stream-json", "--verbose"),
            *self._permissions(home, treatments),
            *treatments.options,
            route.option(home),
            *(f"--{name}={value}" for name, value in options.items() if value),
        ]
        launcher = Launcher(home=home, argv=argv, treatments=treatments)
        send: Send = launcher.converse if self.settings.interactive else launcher.run_once
        send = route.pinned(send, home, has_hooks=bool(treatments.hooks.given))
        return instructions.insisting(send, home) if self.settings.instructions else send

    def _offered(self) -> logins.Offered:
        theirs = read_object(self.settings_text() or "")
        file = {name: str(value) for name, value in mapping(theirs.get("env")).items()}
        if helper := theirs.get("apiKeyHelper"):
            file["apiKeyHelper"] = str(helper)
        return logins.Offered(
            api_key=self.settings.given_key,
            base_url=self.settings.given_url,
            env=self.settings.env,
            file=file,
            machine=os.environ,
        )

    def _permissions(self, home: CliHome, treatments: Treatments) -> list[str]:
        if self.settings.interactive:
            asking = ["--input-format=stream-json", "--permission-prompt-tool=stdio"]
            has_mode = "defaultMode" in json_fields.mapping(treatments.settings.get("permissions"))
            return asking if has_mode else [*asking, "--permission-mode=default"]
        # Root may skip permissions only by declaring a sandbox, and this machine is not one.
        if home.isolated:
            return ["--dangerously-skip-permissions"]
        allowed = ",".join([_ALLOWED_TOOLS, *treatments.mcp_rules])
        return ["--permission-mode=dontAsk", f"--allowedTools={allowed}"]


async def _require_a_shell(home: CliHome) -> None:
    """Without one, every command of the agent fails, and the turn still ends well."""
    found = await home.sandbox.observed_by(None).run("sh", "-c", _FIND_SHELL, env=home.env)
    if found.exit_code != 0:
        raise ne.EvalFatalError(
            "Claude Code runs commands with bash or zsh, and the sandbox has neither. Add bash to "
            "the image; on Alpine, with `apk add bash`"
        )

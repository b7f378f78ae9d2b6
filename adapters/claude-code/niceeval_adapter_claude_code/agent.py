"""The agent: its settings, its environment and its command line."""

import json
from typing import ClassVar

import niceeval_core as ne
from niceeval_adapter_claude_code import instructions
from niceeval_adapter_claude_code.treatments import Treatments
from niceeval_adapter_claude_code.turns import Launcher
from niceeval_core.extend import CliAgent, CliHome, Send, json_fields

_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
}
# In dontAsk mode, any other tool that needs permission is refused.
_ALLOWED_TOOLS = "Bash,Read,Edit,Write,NotebookEdit,WebFetch,WebSearch,Skill,Agent,Monitor,Workflow"


class ClaudeCode(CliAgent):
    """Runs `claude --print` in the sandbox, with a fresh home for each attempt."""

    name = "claude-code"
    title = "Claude Code"
    program = "claude"
    install_from: ClassVar = {"npm": "@anthropic-ai/claude-code-{os}-{arch}{musl}@{version}"}
    key_variable = "ANTHROPIC_API_KEY"
    url_variable = "ANTHROPIC_BASE_URL"
    skills_folder = ".claude/skills"
    efforts = ("low", "medium", "high", "xhigh", "max")
    reserved_env: ClassVar = {"CLAUDE_CONFIG_DIR": "leave it out: each attempt gets a fresh home"}
    read_from_above = (
        "CLAUDE.md",
        "CLAUDE.local.md",
        "AGENTS.md",
        *(f".claude/{name}" for name in ("CLAUDE.md", "rules", "skills", "agents", "commands")),
    )
    instruction_files = instructions.FILES

    @property
    def layer(self) -> ne.Layer | None:
        """With a pinned version to install, a snapshot of the sandbox holds it."""
        if self.version is None or self.settings.executable:
            return None
        return ne.Layer().setup(self.installer, cache=True)

    def check_settings_file(self, text: str) -> None:
        if not isinstance(json.loads(text), dict):
            raise ValueError("it must hold one JSON object")

    async def preflight(self, ctx: ne.Context) -> None:
        await super().preflight(ctx)
        if self.settings.instructions and (name := instructions.disabled_by(self.settings.env)):
            raise ne.ExperimentFatalError(
                f"with {name} in env=, Claude Code would not read instructions=. Leave one out"
            )

    def environment(self, home: CliHome, ctx: ne.Context) -> dict[str, str]:
        url = self.settings.base_url
        return {
            **_QUIET,
            "CLAUDE_CODE_TMPDIR": home.temp,
            "CLAUDE_CONFIG_DIR": f"{home.path}/.claude",
            "ANTHROPIC_API_KEY": self.settings.api_key,
            **({"ANTHROPIC_BASE_URL": url} if url else {}),
            **({"IS_SANDBOX": "1"} if home.isolated else {}),
        }

    async def start(self, home: CliHome, ctx: ne.Context) -> Send:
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
            *(f"--{name}={value}" for name, value in options.items() if value),
        ]
        launcher = Launcher(home=home, argv=argv, treatments=treatments)
        send: Send = launcher.converse if self.settings.interactive else launcher.run_once
        return instructions.insisting(send, home) if self.settings.instructions else send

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

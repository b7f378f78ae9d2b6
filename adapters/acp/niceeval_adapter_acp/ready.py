"""The agents that are ready by name. Each says only how it differs from `AcpAgent`.

Each is kept from reporting, from updating itself, and from asking its model for what only a user
interface shows. A repository's own settings are read, but cannot choose the model or its address.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs

import niceeval_core as ne
from niceeval_adapter_acp.agent import Launch
from niceeval_adapter_acp.pinned import PinnedAgent
from niceeval_adapter_acp.program import Program
from niceeval_core.extend import CliHome, SandboxError, Send, json_fields

_USE_KEY, _USE_URL, _USE_MODEL = "use api_key=", "use base_url=", "set the experiment's model="
_USE_FILE = "use settings_file="
_OTHER_LOGIN = '"selectedType" *: *"(oauth|vertex|cloud|compute)'
_COPILOT_TITLES = {
    "Using skill: ": "skill",
    "Searching for ": "grep",
    "Finding files matching ": "glob",
    "Reading shell output": "read_bash",
}
_QUIET: dict[str, dict[str, object]] = {
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
}


class OpenCode(PinnedAgent):
    name = program = "opencode"
    title = "OpenCode"
    install_from: ClassVar = {
        "npm": "opencode-{os}-{arch}{musl}@{version}",
        "program": "bin/opencode",
        "default_version": "1.19.5",
    }
    launched_with = ("model", "reasoning_effort", "settings_file")
    mcp_prefix = "{server}_"
    instruction_files = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
    reserved_env: ClassVar = {"OPENCODE_CONFIG_CONTENT": _USE_FILE}

    def arguments(self, launch: Launch) -> Sequence[str]:
        return ("acp",)

    def variables(self, launch: Launch) -> Mapping[str, str]:
        model = {"options": {"reasoningEffort": launch.effort}} if launch.effort else {}
        access = {"baseURL": launch.url, "apiKey": launch.key}
        config = {
            "provider": {"niceeval": {"options": access, "models": {launch.model: model}}},
            "enabled_providers": ["niceeval"],
            "model": f"niceeval/{launch.model}",
            "agent": {"build": {"model": f"niceeval/{launch.model}"}},
            "share": "disabled",
        }
        return {
            "OPENCODE_CONFIG_CONTENT": json.dumps(config),
            "OPENCODE_CONFIG": f"{launch.home}/settings.json",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
        }

    def files(self, launch: Launch) -> Mapping[str, object]:
        defaults: dict[str, object] = {"agent": {"title": {"disable": True}}}
        if self.settings.interactive:  # Unlike the others, it asks only if it is told to.
            defaults["permission"] = {"bash": "ask", "edit": "ask"}
        return {
            ".config/opencode/opencode.json": defaults,
            "settings.json": launch.settings_text or {},
        }

    async def _prepare(self, home: CliHome, launch: Launch) -> Program:
        """Without ripgrep it tries to download one, and if that fails so do three of its tools."""
        found = await home.sandbox.observed_by(None).run("sh", "-c", "command -v rg", env=home.env)
        if found.exit_code != 0:
            raise SandboxError(
                "OpenCode needs ripgrep to search and to load skills, and the sandbox has no `rg`. "
                "Install it in the image, or name its folder in path_prepend="
            )
        return await super()._prepare(home, launch)


class Gemini(PinnedAgent):
    name = program = "gemini"
    title = "Gemini CLI"
    api = "gemini"
    install_from: ClassVar = {
        "npm": "@google/gemini-cli@{version}",
        "program": "bundle/gemini.js",
        "default_version": "0.72.0",
    }
    least_node = "20"
    launched_with = ("model", "settings_file")
    mcp_prefix = "mcp_{server}_"
    tool_names: ClassVar = {"invoke_agent": "subagent"}
    instruction_files = ("GEMINI.md",)
    reserved_env: ClassVar = {"GEMINI_MODEL": _USE_MODEL}

    def arguments(self, launch: Launch) -> Sequence[str]:
        # Only with --debug does the result of a command that printed something tell its exit code.
        return ("--acp", "--debug", f"--model={launch.model}")

    def variables(self, launch: Launch) -> Mapping[str, str]:
        return {
            **super().variables(launch),
            # Or it leaves out the workdir's instructions, and every MCP server.
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def files(self, launch: Launch) -> Mapping[str, object]:
        # One file for both, since it passes over a system's settings that root does not own.
        settings = json.loads(launch.settings_text or "{}")
        ours = _QUIET | {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        for section, values in ours.items():
            settings[section] = {**json_fields.mapping(settings.get(section)), **values}
        return {".gemini/settings.json": settings}

    async def start(self, home: CliHome, ctx: ne.Context) -> Send:
        take_turn = await super().start(home, ctx)

        async def send(prompt: str, ctx: ne.AgentContext) -> str | ne.Turn:
            # Nothing that we can set goes over this, and it would lead past the gateway.
            look = ("grep", "-E", _OTHER_LOGIN, ".gemini/settings.json")
            if (await home.sandbox.observed_by(None).run(*look)).exit_code == 0:
                raise ne.EvalFatalError(
                    "the workdir's .gemini/settings.json has Gemini CLI sign in another way than "
                    "with the experiment's key. Remove its security.auth.selectedType"
                )
            return await take_turn(prompt, ctx)

        return send

    def _name_of(self, id: str, title: str, given: Mapping[str, Any]) -> str:
        return id.partition("__")[0] if "__" in id else ""

    def _command_in(self, title: str) -> str | None:
        return title

    def _has_failed(self, output: str) -> bool:
        ending = r"\n(Exit Code|Signal): -?\w+(\n(Signal|Background PIDs|Process Group PGID): .*)*$"
        return re.search(ending, output) is not None


class Qwen(PinnedAgent):
    name = program = "qwen"
    title = "Qwen Code"
    install_from: ClassVar = {
        # Without its optional terminal library, it often loses the output of a quick command.
        "npm": "@qwen-code/qwen-code@{version} @lydell/node-pty@1.2.0-beta.10 "
        "@lydell/node-pty-{os}-{arch}@1.2.0-beta.10",
        "program": "cli-entry.js",
        "default_version": "0.24.4",
    }
    least_node = "22"
    launched_with = ("model", "settings_file")
    mcp_prefix = "mcp__{server}__"
    instruction_files = ("QWEN.md", "AGENTS.md", ".qwen/QWEN.local.md", ".qwen/rules")
    reserved_env: ClassVar = {
        "OPENAI_MODEL": _USE_MODEL,
        "QWEN_CODE_SYSTEM_SETTINGS_PATH": _USE_FILE,
    }

    def arguments(self, launch: Launch) -> Sequence[str]:
        return ("--acp", "--auth-type=openai", f"--model={launch.model}")

    def variables(self, launch: Launch) -> Mapping[str, str]:
        return {
            **super().variables(launch),
            "QWEN_CODE_SYSTEM_DEFAULTS_PATH": f"{launch.home}/.qwen/defaults.json",
            "QWEN_CODE_SYSTEM_SETTINGS_PATH": f"{launch.home}/.qwen/system.json",
            # Or it connects after the session has begun, and never tells the model of the tools.
            "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",
            "QWEN_CODE_NO_RELAUNCH": "true",
            "QWEN_DISABLE_AUTO_TITLE": "1",
        }

    def files(self, launch: Launch) -> Mapping[str, object]:
        afterthoughts = ("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill")
        return {
            ".qwen/defaults.json": {
                "memory": dict.fromkeys(afterthoughts, False),
                "ui": {"enableFollowupSuggestions": False},
                # By default it has the model decide which calls to allow.
                "tools": {"approvalMode": "default"},
            },
            ".qwen/settings.json": launch.settings_text or {},
            ".qwen/system.json": _QUIET | {"modelProviders": {"openai": []}},
        }


class Kimi(PinnedAgent):
    name = program = "kimi"
    title = "Kimi Code"
    install_from: ClassVar = {
        "npm": "@moonshot-ai/kimi-code@{version} ws@8.23.4 "
        "qrcode@1.5.4 dijkstrajs@1.0.3 pngjs@5.0.0",
        "program": "dist/main.mjs",
        "default_version": "2.1.0",
    }
    least_node = "22.19"
    launched_with = ("model",)
    mcp_prefix = "mcp__{server}__"
    instruction_files = ("AGENTS.md", "agents.md", ".kimi-code/AGENTS.md")
    reserved_env: ClassVar = {
        "KIMI_MODEL_API_KEY": _USE_KEY,
        "KIMI_MODEL_BASE_URL": _USE_URL,
        "KIMI_MODEL_NAME": _USE_MODEL,
    }

    def arguments(self, launch: Launch) -> Sequence[str]:
        return ("acp",)

    def variables(self, launch: Launch) -> Mapping[str, str]:
        return {
            "KIMI_MODEL_API_KEY": launch.key,
            "KIMI_MODEL_BASE_URL": launch.url,
            "KIMI_MODEL_NAME": launch.model,
            "KIMI_MODEL_PROVIDER_TYPE": "openai",
            "KIMI_CODE_NO_AUTO_UPDATE": "1",
            "KIMI_DISABLE_TELEMETRY": "1",
        }


class Copilot(PinnedAgent):
    name = program = "copilot"
    title = "Copilot CLI"
    install_from: ClassVar = {
        "npm": "@github/copilot-{os}-{arch}@{version}",
        "default_version": "1.0.102",
    }
    launched_with = ("model", "reasoning_effort", "settings_file")
    efforts = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
    mcp_prefix = "{server}-"
    tool_names: ClassVar = {
        **dict.fromkeys(("grep", "glob"), "search"),
        **dict.fromkeys(("read_bash", "list_bash")),
    }
    instruction_files = (
        *("AGENTS.md", "CLAUDE.md", "GEMINI.md"),
        *(".github/copilot-instructions.md", ".github/instructions"),
    )
    reserved_env: ClassVar = {
        "COPILOT_PROVIDER_API_KEY": _USE_KEY,
        "COPILOT_PROVIDER_BASE_URL": _USE_URL,
        "COPILOT_MODEL": _USE_MODEL,
    }

    def arguments(self, launch: Launch) -> Sequence[str]:
        effort = [f"--reasoning-effort={launch.effort}"] if launch.effort else []
        return ("--acp", f"--model={launch.model}", *effort)

    def variables(self, launch: Launch) -> Mapping[str, str]:
        return {
            "COPILOT_PROVIDER_API_KEY": launch.key,
            "COPILOT_PROVIDER_BASE_URL": launch.url,
            "COPILOT_PROVIDER_TYPE": "openai",
            "COPILOT_MODEL": launch.model,
            "COPILOT_OFFLINE": "true",
        }

    def files(self, launch: Launch) -> Mapping[str, object]:
        return {".copilot/settings.json": launch.settings_text or {}}

    def _name_of(self, id: str, title: str, given: Mapping[str, Any]) -> str:
        if {"command", "description"} <= given.keys():  # Then the model wrote the title.
            return "bash" if title == given["description"] else ""
        if {"agent_type", "prompt"} <= given.keys():
            return "task"
        return next((it for start, it in _COPILOT_TITLES.items() if title.startswith(start)), "")

    def _says_it_retries(self, chunk: str) -> bool:
        return re.fullmatch(r"Info: .* Retrying\.\.\.", chunk) is not None

    def _is_own_note(self, chunk: str) -> bool:
        # It names each file that it creates, just before the model's next words.
        return re.fullmatch(r"Info: (/.+|Operation cancelled by user)", chunk) is not None

    def _has_failed(self, output: str) -> bool:
        return re.search(r"<shellId: \S+ completed with exit code -?[1-9]\d*>$", output) is not None

    async def _prepare(self, home: CliHome, launch: Launch) -> Program:
        """It drops the stdio servers of a session without a word, so all go in its own file."""
        program = await super()._prepare(home, launch)
        servers = {
            name: {"type": "http" if "url" in it else "local", "tools": ["*"], **it}
            for name, it in program.servers.items()
        }
        path = f"{home.path}/.copilot/mcp-config.json"
        await home.sandbox.write_text(path, json.dumps({"mcpServers": servers}))
        return attrs.evolve(program, servers={})

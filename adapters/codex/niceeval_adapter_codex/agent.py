"""The agent: what it takes, and what makes a sandbox ready for it."""

import shlex
from collections.abc import Mapping
from typing import Any, ClassVar

import niceeval_core as ne
from niceeval_adapter_codex import config, failures, treatments
from niceeval_adapter_codex.turns import Launcher
from niceeval_core.extend import CliAgent, CliHome, Send

# Codex cuts instructions at 32 KiB without a word, and a config may name more files to read.
_ONLY_OUR_INSTRUCTIONS = (
    f"--config=project_doc_max_bytes={2**30}",
    "--config=project_doc_fallback_filenames=[]",
)


class Codex(CliAgent):
    """Runs `codex exec` for each turn, or with `interactive=True` a `codex app-server`."""

    name = "codex"
    title = "Codex"
    program = "codex"
    install_from: ClassVar[Mapping[str, Any]] = {
        "npm": "@openai/codex@{version}-{os}-{arch}",
        "program": "vendor/*/bin/codex",
        "default_version": "0.169.0",
    }
    key_variable = "OPENAI_API_KEY"
    url_variable = "OPENAI_BASE_URL"
    instruction_files = ("AGENTS.md", "AGENTS.override.md")
    unsupported: ClassVar[Mapping[str, str]] = {
        "max_turns": "Codex has no limit on steps: use turn_timeout= or max_tool_calls()"
    }
    reserved_env: ClassVar[Mapping[str, str]] = {
        config.KEY_VARIABLE: "use api_key=",
        "CODEX_HOME": "leave it out: each attempt gets a fresh home",
    }

    @property
    def layer(self) -> ne.Layer | None:
        """With a pinned version to install, a snapshot of the sandbox holds it."""
        if self.version is None or self.settings.executable:
            return None
        return ne.Layer().setup(self.installer, cache=True)

    def environment(self, home: CliHome, ctx: ne.Context) -> dict[str, str]:
        return {
            "CODEX_HOME": f"{home.path}/.codex",
            config.KEY_VARIABLE: self.settings.api_key,
        }

    def check_settings_file(self, text: str) -> None:
        config.read_settings(text, interactive=self.settings.interactive)

    def classify(self, failure: ne.Failure) -> ne.FailureClass | None:
        return failures.classify(failure)

    async def start(self, home: CliHome, ctx: ne.Context) -> Send:
        import tomli_w

        interactive = self.settings.interactive
        chosen = config.configuration(
            home, ctx, base_url=self.settings.base_url, interactive=interactive
        )
        policy = chosen.pop("approval_policy", "untrusted")
        await home.sandbox.write_text(f"{home.path}/.codex/config.toml", tomli_w.dumps(chosen))
        await _keep_search_path(home)
        await treatments.install_plugins(home, ctx)
        await treatments.verify_skills(home)
        overrides = () if self.settings.instructions is None else _ONLY_OUR_INSTRUCTIONS
        return Launcher(
            home=home, interactive=interactive, approval_policy=policy, overrides=overrides
        ).send


async def _keep_search_path(home: CliHome) -> None:
    """Codex runs commands in a login shell, and /etc/profile often starts PATH afresh."""
    found = await home.sandbox.run("sh", "-c", 'printf %s "$PATH"', env=home.env, check=True)
    for profile in (".profile", ".zprofile"):
        line = f'export PATH={shlex.quote(found.stdout)}:"$PATH"\n'
        await home.sandbox.write_text(f"{home.path}/{profile}", line)

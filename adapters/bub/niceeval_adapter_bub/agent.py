"""The agent: where bub comes from, and its configuration."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_bub import failures, gated, plugins
from niceeval_adapter_bub.turns import Launcher, qualified
from niceeval_core.extend import CliAgent, CliHome, Installer, ModelAccess, Send, secret_values

_DEFAULT_VERSION = "0.5.1"
_MCP_PLUGIN = "bub-mcp==0.3.1"


class Bub(CliAgent):
    """Runs bub in the sandbox: one process a turn, and a fresh home an attempt."""

    name = title = program = "bub"
    key_variable, url_variable = "OPENAI_API_KEY", "OPENAI_BASE_URL"
    default_url = gated.URLS["openai"]
    takes_packages = True
    proves_treatments = True
    read_from_above = (".env",)
    instruction_files = ("AGENTS.md",)
    unsupported: ClassVar[Mapping[str, str]] = {
        "interactive": "leave it out: bub has no way to ask a person during a turn"
    }
    reserved_env: ClassVar[Mapping[str, str]] = {
        "BUB_API_KEY": "use api_key=",
        "BUB_API_BASE": "use base_url=",
        "BUB_MODEL": "set the experiment's model=",
        "BUB_MAX_STEPS": "use max_turns=",
        "BUB_HOME": "leave it out: each attempt gets a fresh home",
        "BUB_MCP_CONFIG_PATH": "use mcp_servers=",
        "BUB_COMMAND_PREFIX": "leave it out: every prompt goes to the model",
    }
    _gated_text: str | None = None

    @property
    def layer(self) -> ne.Layer | None:
        """Lets a sandbox's snapshot hold bub, where the settings alone say what to install."""
        if self.settings.executable or self.settings.plugins:
            return None
        return ne.Layer().setup(self._installer(), cache=True)

    def identity(self) -> dict[str, Any]:
        is_ours = not self.settings.executable
        pins = [f"bub=={self.version or _DEFAULT_VERSION}", *self._mcp_plugin()]
        return super().identity() | {"installs": pins if is_ours else None}

    def check_settings_file(self, text: str) -> None:
        import yaml

        try:
            loaded = yaml.safe_load(text)
        except yaml.YAMLError as error:
            raise ValueError(f"it is not YAML ({getattr(error, 'problem', error)})") from None
        if not isinstance(loaded, dict | None):
            raise ValueError("it is not a YAML mapping")
        # The variable that carries base_url= outranks the file.
        if (loaded or {}).get("api_base") and not self.settings.base_url:
            raise ValueError("its api_base would get your key; pass that address as base_url=")

    def secrets_in_settings(self, text: str) -> Iterable[str]:
        import yaml

        return secret_values(yaml.safe_load(text) or {})

    def model_access(self, model: str | None) -> ModelAccess:
        provider = qualified(model or "").partition(":")[0]
        given = ModelAccess(url=self.settings.base_url, key=self.settings.api_key)
        return gated.direct(provider, given, self._read_settings(), self.settings.env)

    def with_model_access(self, access: ModelAccess) -> Self:
        import yaml

        agent = super().with_model_access(access)
        env = gated.env_without_logins(self.settings.env)
        agent.settings = attrs.evolve(agent.settings, env=env)
        if theirs := self._read_settings():
            agent._gated_text = yaml.safe_dump(gated.without_logins(theirs))
        return agent

    def settings_text(self) -> str | None:
        return self._gated_text or super().settings_text()

    async def preflight(self, ctx: ne.Context) -> None:
        await super().preflight(ctx)
        settings = self.settings
        if not ctx.model:
            raise ne.ExperimentFatalError("bub needs a model. Set the experiment's model=")
        provider = qualified(ctx.model).partition(":")[0]
        if provider != "openai" and settings.given_key is None and not settings.base_url:
            raise ne.ExperimentFatalError(
                f"bub would send OPENAI_API_KEY to the provider {provider!r}. Pass its key as "
                f"api_key=, or write model='openai:{ctx.model}' if the colon is part of the name"
            )
        if not all(map(plugins.name_of, settings.packages)):
            raise ne.ExperimentFatalError(
                "one of bub's plugins= does not start with a package's name. "
                "Write a URL as 'NAME @ URL'"
            )
        await trio.to_thread.run_sync(self._dependencies)

    def classify(self, failure: ne.Failure) -> ne.FailureClass | None:
        return super().classify(failure) or failures.without_a_status(failure)

    def environment(self, home: CliHome, ctx: ne.Context) -> dict[str, str]:
        settings = self.settings
        variables = {
            "BUB_HOME": f"{home.path}/.bub",
            "BUB_API_KEY": settings.api_key,
            "BUB_API_BASE": settings.base_url,
            "BUB_MODEL": qualified(ctx.model or ""),
            "BUB_MAX_STEPS": str(settings.max_turns or ""),
            # bub runs a prompt that starts with this as a command; by default it is a comma.
            "BUB_COMMAND_PREFIX": "niceeval-6f1d2c:",
            # Or the model must first ask for each tool's description.
            "BUB_MCP_DEFERRED_TOOLS": "false",
        }
        return {name: value for name, value in variables.items() if value}

    async def locate(self, home: CliHome, ctx: ne.Context) -> str:
        installer = await trio.to_thread.run_sync(self._whole_installer)
        return (await installer.ensure(home.sandbox, ctx)).path

    def programs_on_host(self) -> Mapping[str, str]:
        try:
            return self._whole_installer().programs_on_host()
        except (ne.ConfigError, OSError):  # `preflight` reports it
            return {}

    async def start(self, home: CliHome, ctx: ne.Context) -> Send:
        python_path, copied = await plugins.expose(home)
        if home.mcp_servers:
            servers = json.dumps({"mcpServers": home.mcp_servers})
            await home.sandbox.write_text(f"{home.path}/.bub/mcp.json", servers)
        if (text := self._gated_text or home.settings_text) is not None:
            await home.sandbox.write_text(f"{home.path}/.bub/config.yml", text)
        # bub itself may be listed, for an extra such as `bub[trace]`.
        packages = [name for name in map(plugins.name_of, self.settings.packages) if name != "bub"]
        return Launcher(home=home, python_path=python_path, plugins=[*packages, *copied]).send

    def _read_settings(self) -> dict[str, Any]:
        import yaml

        return yaml.safe_load(self.settings_text() or "") or {}

    def _whole_installer(self) -> Installer:
        return self._installer(() if self.settings.executable else self._dependencies())

    def _installer(self, dependencies: Sequence[str] = ()) -> Installer:
        settings = self.settings
        return Installer(
            command="bub",
            pip="bub",
            python="3.12",
            version=settings.version,
            default_version=_DEFAULT_VERSION,
            executable=settings.executable,
            path_prepend=tuple(settings.path_prepend),
            plugins=(*settings.packages, *self._mcp_plugin(), *dependencies),
        )

    def _mcp_plugin(self) -> list[str]:
        is_given = "bub-mcp" in map(plugins.name_of, self.settings.packages)
        return [_MCP_PLUGIN] if self.settings.mcp_servers and not is_given else []

    def _dependencies(self) -> list[str]:
        """What the plugins in the project's folders need."""
        folders = [each.path for each in self.settings.plugins if not each.repository]
        projects = [plugins.Project.read(folder) for folder in folders]
        return [requirement for project in projects for requirement in project.dependencies]

"""The agent: what it takes, and what makes a sandbox ready for it."""

import copy
import os
import shlex
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal, Self, TypeAlias

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_codex import certificates, config, failures, gated, mcp
from niceeval_adapter_codex.hooks import Hooks
from niceeval_adapter_codex.inventory import take_inventory
from niceeval_adapter_codex.logins import read_login
from niceeval_adapter_codex.plugins import install_plugins
from niceeval_adapter_codex.providers import (
    CHATGPT,
    KEY_VARIABLE,
    OPENAI,
    OURS,
    Access,
    Provider,
    choose_provider,
)
from niceeval_adapter_codex.skills import names_by_key, verify_skills
from niceeval_adapter_codex.turns import Launcher
from niceeval_core.extend import CliAgent, CliHome, ModelAccess, Send

_Path: TypeAlias = str | os.PathLike[str]
_Source: TypeAlias = _Path | Mapping[str, _Path]
_Step: TypeAlias = str | Callable[[ne.Sandbox, ne.Context], Awaitable[object]]

# Codex cuts instructions at 32 KiB without a word, and a config may name more files to read.
_ONLY_OUR_INSTRUCTIONS = (
    f"--config=project_doc_max_bytes={2**30}",
    "--config=project_doc_fallback_filenames=[]",
)
_ROUTINE = (
    *("*.sqlite*", ".*_migration", ".tmp", "cache", "config.toml", "history.jsonl", "log"),
    *("installation_id", "models_cache.json", "plugins", "sessions", "session_index.jsonl"),
    *("shell_snapshots", "skills/.system", "tmp"),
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
    # Older ones leave out a first turn's service tier, so its cost is too low. Older still, they
    # say nothing of a misspelt setting, and do not record subagents' tokens.
    least_version = "0.165.0"
    key_variable = "OPENAI_API_KEY"
    url_variable = "OPENAI_BASE_URL"
    default_url = OPENAI
    proves_treatments = True
    other_logins = 'For a ChatGPT plan, pass auth_file="~/.codex/auth.json"'
    instruction_files = ("AGENTS.md", "AGENTS.override.md")
    routine_paths = tuple(f"~/.codex/{name}" for name in _ROUTINE)
    unsupported: ClassVar[Mapping[str, str]] = {
        "max_turns": "Codex has no limit on steps: use turn_timeout= or max_tool_calls()"
    }
    reserved_env: ClassVar[Mapping[str, str]] = {
        KEY_VARIABLE: "use api_key=",
        "CODEX_HOME": "leave it out: each attempt gets a fresh home",
    }
    _gated_text: str | None = None

    def __init__(
        self,
        *,
        executable: _Path | None = None,
        version: str | None = None,
        api_key: str | None = None,
        auth_file: _Path | None = None,
        base_url: str | None = None,
        env: Mapping[str, str] | None = None,
        path_prepend: Sequence[_Path] = (),
        skills: Iterable[_Source] = (),
        mcp_servers: Mapping[str, Mapping[str, Any]] | _Path | None = None,
        plugins: Sequence[_Source] = (),
        settings_file: _Path | None = None,
        instructions: _Path | Literal[False] | None = None,
        persist: Sequence[_Path] = (),
        max_turns: int | None = None,
        post_setup: _Step | Sequence[_Step] = (),
        pre_teardown: _Step | Sequence[_Step] = (),
        interactive: bool = False,
        inputs: Sequence[str] = (),
    ) -> None:
        self._auth_file = _checked_path(auth_file, api_key)
        if self._auth_file:
            # The operator's OPENAI_API_KEY and OPENAI_BASE_URL belong to another account.
            api_key, base_url = "", base_url or ""
        super().__init__(
            executable=executable,
            version=version,
            api_key=api_key,
            base_url=base_url,
            env=env,
            path_prepend=path_prepend,
            skills=skills,
            mcp_servers=mcp_servers,
            plugins=plugins,
            settings_file=settings_file,
            instructions=instructions,
            persist=persist,
            max_turns=max_turns,
            post_setup=post_setup,
            pre_teardown=pre_teardown,
            interactive=interactive,
            inputs=inputs,
        )

    @property
    def layer(self) -> ne.Layer | None:
        """With a pinned version to install, a snapshot of the sandbox holds it."""
        if self.version is None or self.settings.executable:
            return None
        return ne.Layer().setup(self.installer, cache=True)

    def identity(self) -> dict[str, Any]:
        identity = super().identity()
        # Which login it is does not count, but ChatGPT's endpoint is not the API's.
        if self._auth_file and not self.settings.base_url:
            identity["base_url"] = CHATGPT
        return identity

    def credential(self) -> str | None:
        if self._auth_file:
            return read_login(self._auth_file).describe()
        if self.settings.settings_file and self.settings_text() is None:
            # The preflight goes on to say what is wrong with the file, and not that a key lacks.
            return f"the credential that {self.settings.settings_file} asks for"
        return self._provider(self._read_settings()).credential or super().credential()

    def model_access(self, model: str | None) -> ModelAccess:
        return self._route().access()

    def with_model_access(self, access: ModelAccess) -> Self:
        import tomli_w

        agent, route = copy.copy(self), self._route().through(access)
        # Any other provider has its address and its token in its table and in `env`.
        key, url = (access.key, access.url) if route.name == OURS else ("", "")
        agent.settings = attrs.evolve(self.settings, given_key=key, given_url=url, env=route.env)
        agent._gated_text = tomli_w.dumps(route.settings(self._read_settings()))
        return agent

    def settings_text(self) -> str | None:
        return self._gated_text or super().settings_text()

    def secrets(self) -> list[str]:
        found = super().secrets()
        if self._auth_file:
            with suppress(ne.ConfigError):  # The preflight reports it, if anything has to run.
                found += read_login(self._auth_file).secrets()
        return found

    def secrets_in_settings(self, text: str) -> Iterable[str]:
        return config.secrets_in(config.read_settings(text), self.settings.env)

    async def preflight(self, ctx: ne.Context) -> None:
        await super().preflight(ctx)
        if self._auth_file:
            login = await trio.to_thread.run_sync(read_login, self._auth_file)
            login.refuse_if_expired()
            login.warn_if_expiring(ctx)

    def environment(self, home: CliHome, ctx: ne.Context) -> dict[str, str]:
        return {
            **({} if home.isolated else certificates.operators_variables()),
            **self._provider(self._read_settings()).env,
            "CODEX_HOME": f"{home.path}/.codex",
        }

    def check_settings_file(self, text: str) -> None:
        self._provider(config.read_settings(text))

    def check_mcp_server(self, name: str, config: Mapping[str, Any]) -> None:
        mcp.check_server(name, config)

    def classify(self, failure: ne.Failure) -> ne.FailureClass | None:
        return failures.classify(failure)

    async def start(self, home: CliHome, ctx: ne.Context) -> Send:
        import tomli_w

        interactive = self.settings.interactive
        theirs = config.read_settings(self._gated_text or home.settings_text or "")
        provider, hooks = self._provider(theirs), Hooks(home)
        chosen = config.configuration(theirs, provider, home, ctx, interactive=interactive)
        policy = chosen.pop("approval_policy", "untrusted")
        hooks.wrap(chosen.get("hooks"))
        await home.sandbox.write_text(f"{home.path}/.codex/config.toml", tomli_w.dumps(chosen))
        await _keep_search_path(home)
        await certificates.provide(home)
        if self._auth_file:
            login = await trio.to_thread.run_sync(read_login, self._auth_file)
            await login.lend(home, ctx)

        plugins = await install_plugins(home, ctx)
        inventory = await take_inventory(home, interactive=interactive)
        verify_skills(home.skills, inventory.skills)
        await hooks.watch(inventory.hooks, ctx)
        ignored = config.without_effect(theirs, plugins, interactive=interactive)
        for message in (*ignored, *inventory.ignored_settings):
            ctx.diagnostic("setting-ignored", f"{self.settings.settings_file}: {message}")
        return Launcher(
            home=home,
            interactive=interactive,
            approval_policy=policy,
            advice=provider.advice,
            hooks=hooks,
            skill_names=names_by_key(inventory.skills),
            overrides=() if self.settings.instructions is None else _ONLY_OUR_INSTRUCTIONS,
        ).send

    def _read_settings(self) -> dict[str, Any]:
        return config.read_settings(self.settings_text() or "")

    def _route(self) -> gated.Route:
        if self._auth_file:
            gated.refuse_chatgpt()
        theirs = self._read_settings()
        return gated.Route.of(theirs, self._provider(theirs), self.settings.env)

    def _provider(self, theirs: Mapping[str, Any]) -> Provider:
        settings = self.settings
        access = Access(
            api_key=settings.api_key,
            is_key_given=bool(settings.given_key),
            base_url=settings.base_url,
            is_url_given=bool(settings.given_url),
            has_login=self._auth_file is not None,
            env=settings.env,
        )
        return choose_provider(theirs, access)


def _checked_path(auth_file: object, api_key: str | None) -> str | None:
    if auth_file is None:
        return None
    if not isinstance(auth_file, str | os.PathLike) or not auth_file:
        fix = 'write auth_file="~/.codex/auth.json"'
        raise ne.ConfigError(where="", cause="auth_file must be a path", fix=fix)
    if api_key:
        cause = "Codex cannot use both api_key= and auth_file="
        raise ne.ConfigError(where="", cause=cause, fix="leave one of them out")
    return os.fspath(auth_file)


async def _keep_search_path(home: CliHome) -> None:
    """Codex runs commands in a login shell, and /etc/profile often starts PATH afresh."""
    found = await home.sandbox.run("sh", "-c", 'printf %s "$PATH"', env=home.env, check=True)
    for profile in (".profile", ".zprofile"):
        line = f'export PATH={shlex.quote(found.stdout)}:"$PATH"\n'
        await home.sandbox.write_text(f"{home.path}/{profile}", line)

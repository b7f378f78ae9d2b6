"""The agent: what it takes, what it checks before a run, and which server an attempt gets."""

import copy
import functools
import os
from collections.abc import AsyncIterator, Hashable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, ClassVar, NoReturn, Self
from urllib.parse import urlsplit

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_zcode import failures, modes, providers, timing
from niceeval_adapter_zcode.attempt import Attempt
from niceeval_adapter_zcode.cli import Cli, find_cli, host_version
from niceeval_adapter_zcode.doctor import examine_cli
from niceeval_adapter_zcode.options import Options
from niceeval_adapter_zcode.providers import Provider
from niceeval_adapter_zcode.servers import (
    NoHomeError,
    Resident,
    Server,
    Setup,
    pool,
    residents_variables,
)
from niceeval_adapter_zcode.treatments import verify_skills
from niceeval_core.extend import (
    Capabilities,
    CliAgent,
    CliHome,
    Diagnostic,
    ModelAccess,
    Send,
    invocation_nursery,
    secret_values,
)

_OWN_HOME = "leave it out: ZCode gets a home of its own"
_IN_ZCODE_ITSELF = (
    ", or add a provider with a key in ZCode itself. A login to an account is not used"
)
_MOST_INSTRUCTION_BYTES = 100 * 1024


class ZCode(CliAgent):
    """Runs sessions on a resident `zcode app-server`, or else one process for each turn."""

    name = "zcode"
    title = "ZCode"
    program = "zcode"
    key_variable = "ZCODE_API_KEY"
    url_variable = "ZCODE_BASE_URL"
    needs_key = False  # The providers in the user's own ZCode config bring theirs.
    instruction_files = ("AGENTS.md",)
    read_from_above = ("AGENTS.md", ".env", ".agents/skills", ".zcode/skills")
    capabilities = Capabilities(needs_sandbox=True, reports_tools=True)
    unsupported: ClassVar[Mapping[str, str]] = {
        "max_turns": "ZCode has no limit on steps: use turn_timeout= or max_tool_calls()",
        "plugins": "leave it out, or offer the plugin's tools through mcp_servers=",
        "settings_file": "use persona=, deny_tools= and mcp_servers=",
    }
    reserved_env: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("USERPROFILE", "ZCODE_DATA_BASE_DIR", "ZCODE_PERSONAL_PROVIDER_CONFIG_FILE"), _OWN_HOME
    )

    def __init__(
        self,
        *,
        mode: str = "auto",
        persona: str | None = None,
        deny_tools: Sequence[str] = (),
        isolate: bool = False,
        provider_kind: str = "anthropic",
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if mode not in modes.MODES:
            _refuse(f"mode is {mode!r}", f"use one of: {', '.join(modes.MODES)}")
        if provider_kind not in (kinds := list(providers.API_TYPES)):
            _refuse(f"provider_kind is {provider_kind!r}", f"use one of: {', '.join(kinds)}")
        if not isinstance(persona, str | None):
            _refuse("persona must be a string", "give the text that is to lead the first prompt")
        if not isinstance(deny_tools, list | tuple) or not all(
            isinstance(tool, str) and tool and "," not in tool for tool in deny_tools
        ):
            _refuse("deny_tools must be a list of names", 'write deny_tools=["WebFetch", "Bash"]')
        if not isinstance(isolate, bool):
            _refuse(f"isolate is {isolate!r}", "give True or False")
        if self.settings.skills.sources:
            if "Skill" in deny_tools:
                _refuse("deny_tools removes Skill, which loads the skills", "leave one of them out")
            # Capabilities are part of the identity, so results without skills keep theirs.
            self.capabilities = attrs.evolve(self.capabilities, reports_skills=True)
        self._mode, self._persona, self._deny_tools = mode, persona, tuple(deny_tools)
        self._isolate, self._provider_kind = isolate, provider_kind
        self._chooser = modes.Chooser()
        self._without_stream: set[str] = set()
        self._versions: dict[str, str | None] = {}
        self._plain_env: Mapping[str, str] = {}
        self._asking_once = trio.Lock()
        self._checked_model: str | None = None
        self._invocations: list[trio.Nursery] = []
        self._held: dict[str, Hashable] = {}
        self._gate: ModelAccess | None = None
        if problem := self._lost_to_the_pin(None):
            _refuse(problem, 'leave it out, or use mode="app-server"')

    def identity(self) -> dict[str, Any]:
        return super().identity() | {
            "mode": modes.pinned(self._mode),
            "persona": self._persona,
            "deny_tools": sorted(self._deny_tools),
            "isolate": self._isolate,
            "provider_kind": self._provider_kind,
            "providers": {each.id: _described(each) for each in self._readable_users_providers()},
        }

    def programs_on_host(self) -> Mapping[str, str]:
        settings = self.settings
        if self.version:
            return {}
        return host_version(settings.executable, settings.path_prepend, settings.env)

    def credential(self) -> str | None:
        if self.settings.api_key or self.settings.base_url:
            return super().credential()
        with suppress(ne.ExperimentFatalError, ne.ConfigError):
            provider, _model = self._choose_model(self._checked_model)
            kind = "Coding Plan" if provider.access == providers.CODING_PLAN else "API"
            return f"the {kind} key of the provider {provider.id!r} in your ~/.zcode"
        return None

    def secrets(self) -> list[str]:
        theirs = self._readable_users_providers()
        in_urls = (secret for each in theirs for secret in secret_values({"url": each.url}))
        return [*super().secrets(), *(each.key for each in theirs), *in_urls]

    @property
    def proves_treatments(self) -> bool:
        """It proves all but the instructions. Where there is nothing else, a gateway may."""
        settings = self.settings
        return bool(settings.skills.sources or settings.skills_dir or settings.mcp_servers)

    def model_access(self, model: str | None) -> ModelAccess:
        provider, _model = self._choose_model(model)
        if not provider.url:
            _refuse(
                f"only ZCode knows the address of its built-in provider {provider.id!r}",
                "pass that address as base_url=, with api_key=, or run without the gateway",
            )
        return ModelAccess(url=provider.url, key=provider.key)

    def with_model_access(self, access: ModelAccess) -> Self:
        agent = copy.copy(self)
        # A token is good for one attempt, so no other can share the server that has it.
        agent._gate, agent._isolate = access, True
        if "ZCODE_HTTP_PROXY" in (env := self.settings.env):
            hosts = ",".join(filter(None, [env.get("ZCODE_NO_PROXY"), "127.0.0.1"]))
            agent.settings = attrs.evolve(self.settings, env={**env, "ZCODE_NO_PROXY": hosts})
        return agent

    def check_instructions(self, text: str) -> None:
        if len(text.encode()) > _MOST_INSTRUCTION_BYTES:
            raise ValueError("it reads only the first 100 KiB")

    def classify(self, failure: ne.Failure) -> ne.FailureClass | None:
        return failures.classify(failure) or super().classify(failure)

    async def preflight(self, ctx: ne.Context) -> None:
        timing.scaled(1)
        if (given := os.environ.get(modes.PIN_VARIABLE)) and given not in modes.MODES:
            text = f"{modes.PIN_VARIABLE}={given} is ignored. Use one of: {', '.join(modes.MODES)}"
            ctx.diagnostic("zcode-mode-ignored", text)
        if problem := self._lost_to_the_pin(ctx.reasoning_effort):
            raise ne.ExperimentFatalError(f'{problem}. Leave it out, or use mode="app-server"')
        self._choose_model(ctx.model)
        self._checked_model = ctx.model
        await super().preflight(ctx)

    async def examine(self) -> list[Diagnostic]:
        try:
            known = self._providers(self._checked_model)
            provider, model = providers.choose(known, self._checked_model)
        except (ne.ExperimentFatalError, ne.ConfigError) as error:
            return [Diagnostic(code="zcode-models", message=str(error), level="error")]
        names = providers.listed(known)
        if self.settings.api_key:
            names = f"{model}, or any other that {self.settings.endpoint} serves"
        settings, pin = self.settings, modes.pinned(self._mode)
        found = await examine_cli(settings.executable, settings.env, pin, provider, model)
        models = Diagnostic(code="zcode-models", message=f"models: {names}", level="info")
        return [*await super().examine(), *found, models]

    @asynccontextmanager
    async def open_invocation(self) -> AsyncIterator[None]:
        # A shared server outlives the attempt that starts it, and may outlive the experiment.
        async with invocation_nursery() as nursery:
            self._invocations.append(nursery)
            try:
                yield
            finally:
                self._invocations.remove(nursery)
                while self._held and not self._invocations:
                    await pool().let_go(self._held.popitem()[1])

    def environment(self, home: CliHome, ctx: ne.Context) -> dict[str, str]:
        return {}

    async def locate(self, home: CliHome, ctx: ne.Context) -> str:
        """There is no package to install, and `start` looks for the file."""
        return self.settings.executable or self.program

    async def start(self, home: CliHome, ctx: ne.Context) -> Send:
        ending, settings = home.exit_stack, self.settings
        provider, model = self._choose_model(ctx.model)
        ctx.add_secret(provider.key)
        sandbox = home.sandbox.observed_by(None)
        cli = await find_cli(sandbox, settings.executable, home.env.get("PATH"))
        home.executable, home.env = cli.path, cli.environment(home.path) | home.env
        if home.skills and cli.stamp:
            await verify_skills(cli, home)
        setup = Setup(cli=cli, env=settings.env, provider=provider, model=model)
        nursery = await ending.enter_async_context(invocation_nursery())
        # A stack of their own, so that servers end after the sessions on them.
        servers = await ending.enter_async_context(AsyncExitStack())
        attempt = Attempt(
            home=home,
            setup=setup,
            options=Options(
                workdir=sandbox.workdir,
                provider=provider.id,
                model=model,
                effort=ctx.reasoning_effort,
                persona=self._persona,
                deny_tools=self._deny_tools,
                mcp_servers=home.mcp_servers,
                interactive=settings.interactive,
            ),
            pin=modes.pinned(self._mode),
            version=await self._version(cli, sandbox, home.env),
            chooser=self._chooser,
            without_stream=self._without_stream,
            find_server=functools.partial(self._server, setup, home, nursery, servers),
        )
        ending.push_async_callback(attempt.end)
        await attempt.begin(ctx)
        return attempt.send

    async def _server(
        self, setup: Setup, home: CliHome, nursery: trio.Nursery, ending: AsyncExitStack
    ) -> Server:
        sandbox = home.sandbox.observed_by(None)
        own_setup = attrs.evolve(setup, env=home.env)
        if self._invocations and await self._can_share(setup.cli, home):
            place = sandbox.id if home.isolated else ""
            key = (place, setup.key)
            # With a changed config, the old server ends as soon as its turns have.
            if self._held.get(place, key) != key:
                await pool().let_go(self._held.pop(place))
            lasting = self._invocations[0]
            if place:
                server = pool().hold(key, Server(own_setup, lasting, sandbox, home.path))
            else:
                server = pool().hold(key, Resident(setup, lasting))
            ending.push_async_callback(pool().let_go, key)
            if place not in self._held:
                self._held[place] = key
                pool().hold(key, server)
            try:
                await server.prepare()
                if not await server.has_leftovers():
                    return server
            except NoHomeError:
                _refuse_if_others_hold_every_home()
        own = Server(own_setup, nursery, sandbox, home.path)
        ending.push_async_callback(own.close)
        await own.prepare()
        return own

    async def _can_share(self, cli: Cli, home: CliHome) -> bool:
        """Not if the attempt has a home, a PATH or variables that must reach the agent."""
        settings = self.settings
        if self._isolate or settings.post_setup or settings.pre_teardown or settings.path_prepend:
            return False
        if home.skills or settings.persist:
            return False
        if home.isolated:
            return True
        async with self._asking_once:
            self._plain_env = self._plain_env or await residents_variables()
        is_plain = cli.sandbox_env == self._plain_env
        return is_plain and not cli.path.startswith(f"{home.sandbox.workdir}/")

    async def _version(self, cli: Cli, sandbox: ne.Sandbox, env: Mapping[str, str]) -> str | None:
        if not cli.stamp:
            return None
        async with self._asking_once:
            if cli.stamp not in self._versions:
                self._versions[cli.stamp] = await cli.version(sandbox, env)
        found = self._versions[cli.stamp]
        if self.version and found != self.version:
            raise ne.ExperimentFatalError(
                f"version={self.version!r}, but {cli.path} is {found or 'of no known version'}, "
                "and ZCode has no package to install. Give executable= that version's path"
            )
        return found

    def _choose_model(self, reference: str | None) -> tuple[Provider, str]:
        provider, model = providers.choose(self._providers(reference), reference)
        if self._gate:
            provider = attrs.evolve(provider, url=self._gate.url, key=self._gate.key)
        return provider, model

    def _providers(self, reference: str | None) -> list[Provider]:
        key, url = self.settings.api_key, self.settings.base_url
        if key and url:
            name, _, model = (reference or providers.DEFAULT_MODEL).rpartition("/")
            kind = self._provider_kind
            return [Provider(id=name or "niceeval", kind=kind, url=url, key=key, models=(model,))]
        if key:
            raise ne.ExperimentFatalError(
                "ZCode has a key and no URL for it. Set ZCODE_BASE_URL, or pass base_url="
            )
        if url or not (theirs := providers.users_providers()):
            raise ne.ExperimentFatalError(
                "ZCode has no API key. Set ZCODE_API_KEY in the environment or in the project's "
                ".env, or pass api_key=" + ("" if url else _IN_ZCODE_ITSELF)
            )
        return theirs

    def _readable_users_providers(self) -> list[Provider]:
        if not (self.settings.api_key or self.settings.base_url):
            with suppress(ne.ConfigError):  # `preflight` reports it
                return providers.users_providers()
        return []

    def _lost_to_the_pin(self, effort: str | None) -> str | None:
        lost = modes.lost_in_spawn(effort, self.settings.mcp_servers, self.settings.interactive)
        if lost and modes.pinned(self._mode) == "spawn":
            return f"ZCode's spawn mode cannot honour {', '.join(f'{name}=' for name in lost)}"
        return None


def _described(provider: Provider) -> dict[str, Any]:
    endpoint = None
    with suppress(ValueError):
        parts = urlsplit(provider.url)
        endpoint = f"{parts.hostname}{parts.path}"
    kind = provider.kind or "anthropic"
    described = {"kind": kind, "endpoint": endpoint, "models": sorted(provider.models)}
    # Without a URL of its own, a provider has its template's.
    if provider.template and not provider.url:
        return described | {"template": provider.template}
    return described


def _refuse_if_others_hold_every_home() -> None:
    from niceeval_adapter_zcode.home import MOST_HOMES, root

    if not any(server.home for server in pool().servers.values()):
        raise ne.ExperimentFatalError(
            f"all {MOST_HOMES} of ZCode's resident homes in {root()} are in use. "
            "Wait for another run to end, or set isolate=True"
        ) from None


def _refuse(cause: str, fix: str) -> NoReturn:
    raise ne.ConfigError(where="", cause=cause, fix=fix)

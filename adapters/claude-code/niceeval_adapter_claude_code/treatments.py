"""Giving Claude Code its settings, MCP servers and plugins, and hearing from it that they came."""

import json
import re
from collections.abc import Iterator
from typing import Any

import niceeval_core as ne
from niceeval_adapter_claude_code.hooks import Hooks
from niceeval_adapter_claude_code.parser import Started, mapping, mappings, read_object, text
from niceeval_adapter_claude_code.plugins import Plugins
from niceeval_core.extend import CliHome, TreatmentError

_FRONT_MATTER = re.compile(r"\ufeff?---\s*?\n(.*?)^---", re.DOTALL | re.MULTILINE)
_HOOKS_OF_EVENT = re.compile(r"^ +([A-Z]\w+):((?:\n(?! +[A-Z]\w+:) .*)*)", re.MULTILINE)
_COMMAND = re.compile(r"command: *(.+)")
_KEY = re.compile(r"^([\w-]+):", re.MULTILINE)


class Treatments:
    """After `install`, `options` load them, and `mcp_rules` name their tools for permissions."""

    def __init__(self, home: CliHome) -> None:
        self.settings: dict[str, Any] = json.loads(home.settings_text or "{}")
        self.options: list[str] = []
        self.hooks = Hooks(home)
        self._home = home
        self._plugins = Plugins(home, self.hooks)
        self._skills_proved: list[str] = []

    @property
    def mcp_rules(self) -> list[str]:
        servers = (*self._home.mcp_servers, *self._plugins.servers)
        return [re.sub(r"[^\w-]", "_", f"mcp__{server}") for server in servers]

    async def install(self, ctx: ne.Context) -> None:
        home = self._home
        # First, since adding a marketplace writes to the same file.
        if home.settings_text is not None:
            await self._install_settings(home.settings_text, ctx)
            self.hooks.expect(self.settings)
        if home.mcp_servers:
            servers = {
                name: {"type": "http" if "url" in server else "stdio", **server}
                for name, server in home.mcp_servers.items()
            }
            file = f"{home.path}/mcp.json"
            await home.sandbox.write_text(file, json.dumps({"mcpServers": servers}))
            self.options.append(f"--mcp-config={file}")
        await self._plugins.install(ctx)
        await self._prove_unlisted_skills()
        self.options += [*self._plugins.options, "--include-hook-events"]

    def verify(self, started: Started) -> None:
        """Raise `TreatmentError` unless the CLI's own account of its start has them all."""
        home, states = self._home, started.mcp_servers
        skills = [*started.skills, *self._skills_proved]
        home.verify("skills", home.skills, skills, "Check the front matter of SKILL.md")
        if self._plugins.names and started.plugin_errors:
            raise TreatmentError(f"a plugin did not load: {'; '.join(started.plugin_errors)}")
        home.verify("plugins", self._plugins.names, started.plugins)
        enabled = mapping(self.settings.get("enabledPlugins")).items()
        named = (plugin_id.partition("@")[0] for plugin_id, is_on in enabled if is_on)
        detail = "The settings file enables them, but a fresh home has none: give them in plugins="
        home.verify("plugins", named, started.plugins, detail)
        given = [*home.mcp_servers, *(name for name in states if name.startswith("plugin:"))]
        dead = {name: states.get(name, "absent") for name in given}
        dead = {name: state for name, state in dead.items() if state != "connected"}
        said = ", ".join(f"{name} is {state}" for name, state in dead.items())
        detail = f"Claude Code says that {said}; check that it starts, or answers, in the sandbox"
        home.verify("MCP servers", dead, (), detail)

    async def _prove_unlisted_skills(self) -> None:
        """At its start the CLI lists only the described skills that a person can call just then."""
        home, unlisted = self._home, []
        for name in home.skills:
            manifest = await home.sandbox.read_bytes(f"{home.path}/.claude/skills/{name}/SKILL.md")
            found = _FRONT_MATTER.match(manifest.decode(errors="replace"))
            front = found[1] if found else ""
            keys = _KEY.findall(front)
            for event, declared in _HOOKS_OF_EVENT.findall(front) if "hooks" in keys else ():
                self.hooks.add(event, " ".join(_COMMAND.findall(declared)))
            if "paths" in keys:
                # It is offered once the agent touches such a file, and no question shows it sooner.
                self._skills_proved.append(name)
            elif "user-invocable" in keys or "description" not in keys:
                unlisted.append(name)
        if unlisted:
            answer, _why = await self._ask("reload_skills", '--settings={"disableAllHooks":true}')
            self._skills_proved += [text(it.get("name")) for it in mappings(answer.get("skills"))]

    async def _install_settings(self, content: str, ctx: ne.Context) -> None:
        """The CLI drops a whole file, or one entry, without a word unless it is asked."""
        file = f"{self._home.path}/.claude/settings.json"
        await self._home.sandbox.write_text(file, content)
        answer, why = await self._ask("get_settings", "--bare")
        if "sources" not in answer:
            ctx.diagnostic("settings-unverified", f"Claude Code did not list its settings: {why}")
            return
        errors = [e for e in mappings(answer.get("errors")) if e.get("file") == file]
        problems = [f"{error.get('path')}: {error.get('message')}" for error in errors]
        own = (s for s in mappings(answer["sources"]) if s.get("source") == "userSettings")
        loaded = mapping(next(own, {}).get("settings"))
        if problems := problems or list(_dropped(self.settings, loaded, "")):
            raise TreatmentError(f"Claude Code rejects the settings file: {'; '.join(problems)}")

    async def _ask(self, question: str, without_hooks: str) -> tuple[dict[str, Any], str]:
        """The answer of a CLI that calls no model, and what to say if there is none.

        `without_hooks` is the option that keeps the experiment's hooks from running for it.
        """
        home, lines = self._home, list[bytes]()

        def keep(line: bytes) -> Any:
            lines.append(line)
            return "abort" if read_object(line).get("type") == "control_response" else None

        argv = [home.executable, "--print", "--verbose", without_hooks, "--strict-mcp-config"]
        argv += ["--input-format=stream-json", "--output-format=stream-json"]
        request = {"type": "control_request", "request_id": "1", "request": {"subtype": question}}
        ended = await home.run(argv, json.dumps(request) + "\n", keep)
        last = read_object(lines[-1]) if lines else {}
        answer = mapping(mapping(last.get("response")).get("response"))
        return answer, ended.stderr or "it gave no answer"


def _dropped(given: object, loaded: object, path: str) -> Iterator[str]:
    """What is missing. A value that differs may only have been put in its usual form."""
    if isinstance(given, dict) and isinstance(loaded, dict):
        for key, value in given.items():
            if key in loaded:
                yield from _dropped(value, loaded[key], f"{path}{key}.")
            elif value not in (None, [], {}) and key != "$schema":
                yield f"{path}{key} is ignored"
    elif isinstance(given, list) and isinstance(loaded, list):
        if len(loaded) < len(given):
            yield f"an entry of {path[:-1]} is ignored"
        else:
            for number, (one, other) in enumerate(zip(given, loaded, strict=False)):
                yield from _dropped(one, other, f"{path}{number}.")

"""Giving Claude Code its settings, MCP servers and plugins, and hearing from it that they came."""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import niceeval_core as ne
from niceeval_adapter_claude_code.parser import Started, mapping, mappings, read_object, text
from niceeval_core.extend import CliHome, TreatmentError

_PLUGIN_PARTS = (".claude-plugin/plugin.json", "skills", "commands", "agents", "hooks", ".mcp.json")
_ASK_FOR_SETTINGS = {
    "type": "control_request",
    "request_id": "settings",
    "request": {"subtype": "get_settings"},
}


class Treatments:
    """After `install`, `options` load them, and `mcp_rules` name their tools for permissions."""

    def __init__(self, home: CliHome) -> None:
        self.settings: dict[str, Any] = json.loads(home.settings_text or "{}")
        self.options: list[str] = []
        self.mcp_rules = [f"mcp__{name}" for name in home.mcp_servers]
        self._home = home
        self._plugins: list[str] = []

    async def install(self, ctx: ne.Context) -> None:
        home = self._home
        # First, since adding a marketplace writes to the same file.
        if home.settings_text is not None:
            await self._install_settings(home.settings_text, ctx)
        if home.mcp_servers:
            servers = {
                name: {"type": "http" if "url" in server else "stdio", **server}
                for name, server in home.mcp_servers.items()
            }
            file = f"{home.path}/mcp.json"
            await home.sandbox.write_text(file, json.dumps({"mcpServers": servers}))
            self.options.append(f"--mcp-config={file}")
        for plugin in home.plugins:
            market = await self._read(f"{plugin.folder}/.claude-plugin/marketplace.json")
            is_plugin = await home.sandbox.exists(f"{plugin.folder}/{_PLUGIN_PARTS[0]}")
            if market and (plugin.name or not is_plugin):
                await self._install_from(market, plugin.folder, plugin.name)
            else:
                await self._add_folder(plugin.folder, plugin.name, plugin.source)

    def verify(self, started: Started) -> None:
        """Raise `TreatmentError` unless the CLI's own account of its start has them all."""
        home, states = self._home, started.mcp_servers
        home.verify("skills", home.skills, started.skills, "Check the front matter of SKILL.md")
        if self._plugins and started.plugin_errors:
            raise TreatmentError(f"a plugin did not load: {'; '.join(started.plugin_errors)}")
        home.verify("plugins", self._plugins, started.plugins)
        given = [*home.mcp_servers, *(name for name in states if name.startswith("plugin:"))]
        dead = {name: states.get(name, "absent") for name in given}
        dead = {name: state for name, state in dead.items() if state != "connected"}
        said = ", ".join(f"{name} is {state}" for name, state in dead.items())
        detail = f"Claude Code says that {said}; check that it starts, or answers, in the sandbox"
        home.verify("MCP servers", dead, (), detail)

    async def _install_settings(self, content: str, ctx: ne.Context) -> None:
        """The CLI drops a whole file, or one entry, without a word unless it is asked."""
        home, lines = self._home, list[bytes]()
        file = f"{home.path}/.claude/settings.json"
        await home.sandbox.write_text(file, content)

        def keep(line: bytes) -> Any:
            lines.append(line)
            return "abort" if read_object(line).get("type") == "control_response" else None

        # Bare, so that no hook of the file runs for this question.
        argv = [home.executable, "--print", "--verbose", "--bare", "--strict-mcp-config"]
        argv += ["--input-format=stream-json", "--output-format=stream-json"]
        ended = await home.run(argv, json.dumps(_ASK_FOR_SETTINGS) + "\n", keep)
        last = read_object(lines[-1]) if lines else {}
        answer = mapping(mapping(last.get("response")).get("response"))
        if "sources" not in answer:
            why = ended.stderr or "it gave no answer"
            ctx.diagnostic("settings-unverified", f"Claude Code did not list its settings: {why}")
            return
        errors = [e for e in mappings(answer.get("errors")) if e.get("file") == file]
        problems = [f"{error.get('path')}: {error.get('message')}" for error in errors]
        own = (s for s in mappings(answer["sources"]) if s.get("source") == "userSettings")
        loaded = mapping(next(own, {}).get("settings"))
        if problems := problems or list(_dropped(self.settings, loaded, "")):
            raise TreatmentError(f"Claude Code rejects the settings file: {'; '.join(problems)}")

    async def _install_from(self, market: dict[str, Any], folder: str, wanted: str | None) -> None:
        offered = [text(plugin.get("name")) for plugin in mappings(market.get("plugins"))]
        if not offered:
            raise TreatmentError(f"the marketplace {market.get('name')!r} lists no plugins")
        await self._plugin_command("marketplace", "add", folder)
        for name in [wanted] if wanted else offered:
            plugin_id = f"{name}@{text(market.get('name'))}"
            await self._plugin_command("install", plugin_id)
            listed = mappings(json.loads(await self._plugin_command("list", "--json")))
            entry = next((each for each in listed if each.get("id") == plugin_id), {})
            await self._expect(name, text(entry.get("installPath")))

    async def _add_folder(self, folder: str, wanted: str | None, source: str) -> None:
        for part in _PLUGIN_PARTS:
            if await self._home.sandbox.exists(f"{folder}/{part}"):
                break
        else:
            raise TreatmentError(f"{source} is not a plugin: it has no {_PLUGIN_PARTS[0]}")
        manifest = await self._read(f"{folder}/{_PLUGIN_PARTS[0]}")
        name = wanted or text(manifest.get("name")) or posixpath.basename(folder)
        await self._expect(name, folder)
        self.options.append(f"--plugin-dir={folder}")

    async def _expect(self, name: str, folder: str) -> None:
        self._plugins.append(name)
        inline = (await self._read(f"{folder}/{_PLUGIN_PARTS[0]}")).get("mcpServers")
        config = await self._read(f"{folder}/{text(inline) or '.mcp.json'}")
        for server in {**mapping(config.get("mcpServers", config)), **mapping(inline)}:
            self.mcp_rules.append(re.sub(r"[^\w-]", "_", f"mcp__plugin_{name}_{server}"))

    async def _plugin_command(self, *words: str) -> str:
        home = self._home
        result = await home.sandbox.run(home.executable, "plugin", *words, env=home.env)
        if result.exit_code != 0:
            said = (result.stderr or result.stdout).strip()
            raise TreatmentError(f"`claude plugin {' '.join(words)}` failed: {said}")
        return result.stdout

    async def _read(self, file: str) -> dict[str, Any]:
        try:
            return read_object(await self._home.sandbox.read_bytes(file))
        except FileNotFoundError:
            return {}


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

"""Installing plugins, from a folder of their own or from a marketplace."""

import json
import posixpath
import re
from typing import Any

import niceeval_core as ne
from niceeval_adapter_claude_code.hooks import Hooks
from niceeval_adapter_claude_code.parser import mapping, mappings, read_object, text
from niceeval_core.extend import CliHome, TreatmentError, decode_text

_MANIFEST, _MARKETPLACE = ".claude-plugin/plugin.json", ".claude-plugin/marketplace.json"
_PARTS = (_MANIFEST, "SKILL.md", "skills", "commands", "agents", "hooks", ".mcp.json")
_NEEDED_VARIABLE = re.compile(r"\$\{(?!CLAUDE_)([A-Za-z_]\w*)\}")
_UNPINNED = (
    "the marketplace takes the plugin {name} from elsewhere, at no fixed commit, so a change to it "
    "makes no result stale. Give its entry a `sha`, or give its repository in plugins="
)
_RESERVED_NAME = re.compile(r"is reserved|impersonat")


class Plugins:
    """After `install`: their `names`, the `options` that load them, and their MCP `servers`."""

    def __init__(self, home: CliHome, hooks: Hooks) -> None:
        self.names: list[str] = []
        self.options: list[str] = []
        self.servers: list[str] = []
        self._home, self._hooks = home, hooks

    async def install(self, ctx: ne.Context) -> None:
        for number, plugin in enumerate(self._home.plugins):
            market = await self._read(f"{plugin.folder}/{_MARKETPLACE}")
            is_plugin = await self._home.sandbox.exists(f"{plugin.folder}/{_MANIFEST}")
            if market and (plugin.name or not is_plugin):
                await self._add_marketplace(market, plugin.folder, f"niceeval-{number}")
                await self._install_from(market, plugin.name, ctx)
            else:
                await self._add_folder(plugin.folder, plugin.name, plugin.source)

    async def _add_marketplace(self, market: dict[str, Any], folder: str, spare_name: str) -> None:
        if not mappings(market.get("plugins")):
            raise TreatmentError(f"the marketplace {market.get('name')!r} lists no plugins")
        try:
            await self._command("marketplace", "add", folder)
        except TreatmentError as error:
            if not _RESERVED_NAME.search(str(error)):
                raise
            # An official name is only for a marketplace that the CLI fetches from its maker. Ours
            # is a copy, and goes by a name that claims nothing; the model sees neither.
            market["name"] = spare_name
            await self._home.sandbox.write_text(f"{folder}/{_MARKETPLACE}", json.dumps(market))
            await self._command("marketplace", "add", folder)

    async def _install_from(
        self, market: dict[str, Any], wanted: str | None, ctx: ne.Context
    ) -> None:
        offered = {text(entry.get("name")): entry for entry in mappings(market.get("plugins"))}
        ids = {name: f"{name}@{market.get('name')}" for name in ([wanted] if wanted else offered)}
        for plugin_id in ids.values():
            await self._command("install", plugin_id)
        listed = mappings(json.loads(await self._command("list", "--json")))
        folders = {each.get("id"): text(each.get("installPath")) for each in listed}
        for name, plugin_id in ids.items():
            entry = offered.get(name, {})
            await self._expect(name, folders.get(plugin_id, ""), entry)
            if source := mapping(entry.get("source")):  # The CLI has fetched it from elsewhere.
                await self._home.remove_answer_keys(f"{self._home.path}/.claude/plugins")
                if not (source.get("sha") or source.get("version")):
                    ctx.diagnostic("plugin-unpinned", _UNPINNED.format(name=name))

    async def _add_folder(self, folder: str, wanted: str | None, source: str) -> None:
        for part in _PARTS:
            if await self._home.sandbox.exists(f"{folder}/{part}"):
                break
        else:
            raise TreatmentError(f"{source} is not a plugin: it has no {_MANIFEST}")
        manifest = await self._read(f"{folder}/{_MANIFEST}")
        name = wanted or text(manifest.get("name")) or posixpath.basename(folder)
        await self._expect(name, folder, {})
        self.options.append(f"--plugin-dir={folder}")

    async def _expect(self, name: str, folder: str, entry: dict[str, Any]) -> None:
        """`entry` is the plugin's in its marketplace, which may stand in for a manifest."""
        self.names.append(name)
        manifest = entry | await self._read(f"{folder}/{_MANIFEST}")
        for hooks in await self._declared(folder, "hooks/hooks.json", manifest.get("hooks")):
            self._hooks.expect(hooks if "hooks" in hooks else {"hooks": hooks})
        for config in await self._declared(folder, ".mcp.json", manifest.get("mcpServers")):
            for server, keys in mapping(config.get("mcpServers", config)).items():
                self.servers.append(f"plugin_{name}_{server}")
                await self._require_variables(f"{name}:{server}", keys)

    async def _declared(self, folder: str, usual_file: str, given: object) -> list[dict[str, Any]]:
        """A manifest gives hooks and servers in place, as a file's path, or as a list of those."""
        parts = [usual_file, *(given if isinstance(given, list) else [given])]
        return [
            await self._read(f"{folder}/{part}") if isinstance(part, str) else mapping(part)
            for part in parts
        ]

    async def _require_variables(self, server: str, keys: object) -> None:
        """The CLI would start the server with the text `${NAME}` in place of a value."""
        home = self._home
        for name in dict.fromkeys(_NEEDED_VARIABLE.findall(json.dumps(keys))):
            found = await home.sandbox.observed_by(None).run("printenv", name, env=home.env)
            if found.exit_code != 0 and name not in _in_settings(home):
                raise TreatmentError(
                    f"the MCP server {server} needs {name}. A plugin gets none of your variables "
                    f'unasked: pass env={{"{name}": os.environ["{name}"]}}'
                )

    async def _command(self, *words: str) -> str:
        home = self._home
        result = await home.sandbox.run(home.executable, "plugin", *words, env=home.env)
        if result.exit_code != 0:
            said = (result.stderr or result.stdout).strip()
            raise TreatmentError(f"`claude plugin {' '.join(words)}` failed: {said}")
        return result.stdout

    async def _read(self, file: str) -> dict[str, Any]:
        try:
            data = await self._home.sandbox.read_bytes(file)
        except FileNotFoundError:
            return {}
        return read_object(decode_text(data, where=posixpath.basename(file), errors="replace"))


def _in_settings(home: CliHome) -> dict[str, Any]:
    return mapping(read_object(home.settings_text or "").get("env"))

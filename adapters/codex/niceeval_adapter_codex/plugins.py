"""Installing plugins, and proving that they arrived."""

import json
import posixpath
import re
from typing import Any

import niceeval_core as ne
from niceeval_core.extend import CliHome, TreatmentError, json_fields as fields

_MARKETPLACES = (
    ".agents/plugins/marketplace.json",
    ".agents/plugins/api_marketplace.json",
    ".claude-plugin/marketplace.json",
    ".cursor-plugin/marketplace.json",
)
_MANIFESTS = (
    ".codex-plugin/plugin.json",
    ".claude-plugin/plugin.json",
    ".cursor-plugin/plugin.json",
    "plugin.json",
)
_CONTENTS = ("skills", "commands", "hooks/hooks.json", ".mcp.json")
_DEAD_SERVERS = re.compile(r"required MCP servers failed to initialize: (.*)")


async def install_plugins(home: CliHome, ctx: ne.Context) -> list[str]:
    """Returns their ids, each `PLUGIN@MARKETPLACE`."""
    wanted: list[str] = []
    for number, plugin in enumerate(home.plugins):
        market, names = await _add_marketplace(home, plugin.folder, plugin.source, number)
        if plugin.name:
            names = [plugin.name]
        for name in names:
            wanted.append(f"{name}@{market}")
            await _ask(home, "plugin", "add", "--", wanted[-1])
    if wanted:
        report = fields.mapping(_parsed(await _ask(home, "plugin", "list", "--json")))
        installed = fields.mappings(report.get("installed"))
        versions = {p.get("pluginId"): p.get("version") for p in installed if p.get("enabled")}
        home.verify("plugins", wanted, map(str, versions))
        ctx.record_installed("codex-plugins", {name: versions[name] for name in wanted})
        await _require_their_servers(home)
    return wanted


def raise_for_dead_servers(error: str) -> None:
    if dead := _DEAD_SERVERS.search(error):
        raise TreatmentError(f"Codex could not start these MCP servers: {dead[1]}")


async def _require_their_servers(home: CliHome) -> None:
    """Codex then refuses to start without them, and says which is dead."""
    cache = f"{home.path}/.codex/plugins/cache"
    found = await home.sandbox.run("find", cache, "-maxdepth", "4", "-name", ".mcp.json")
    for path in found.stdout.splitlines():
        if not isinstance(declared := _parsed(await home.sandbox.read_text(path)), dict):
            raise TreatmentError(f"{path.removeprefix(cache + '/')} is not a JSON object")
        for server in fields.mapping(declared.get("mcpServers", declared)).values():
            fields.mapping(server).setdefault("required", True)
        await home.sandbox.write_text(path, json.dumps(declared))


async def _add_marketplace(
    home: CliHome, folder: str, source: str, number: int
) -> tuple[str, list[str]]:
    """Its name in Codex, and the plugins that it offers."""
    own_name = f"niceeval{number}"
    if (market := await _read_first(home, folder, _MARKETPLACES)) is None:
        folder, market = await _wrap(home, folder, source, own_name)
    names = [
        fields.text(entry.get("name"))
        for entry in fields.mappings(market.get("plugins"))
        if _is_offered(entry)
    ]
    if not names:
        raise TreatmentError(f"the marketplace {source} lists no plugin")
    try:
        await _ask(home, "plugin", "marketplace", "add", folder)
    except TreatmentError as error:
        if "is reserved" not in str(error):
            raise
        # Codex takes its makers' marketplace under its name only from its makers' server.
        market["name"] = own_name
        await home.sandbox.write_text(f"{folder}/{_MARKETPLACES[0]}", json.dumps(market))
        await _ask(home, "plugin", "marketplace", "add", folder)
    return fields.text(market.get("name")), names


def _is_offered(entry: dict[str, Any]) -> bool:
    """A marketplace may list a plugin that it has withdrawn, or that is for another product."""
    policy = fields.mapping(entry.get("policy"))
    products = [name.upper() for name in fields.texts(policy.get("products", ["CODEX"]))]
    return policy.get("installation") != "NOT_AVAILABLE" and "CODEX" in products


async def _wrap(home: CliHome, plugin: str, source: str, name: str) -> tuple[str, dict[str, Any]]:
    """Codex installs only from a marketplace, so a lone plugin gets its own."""
    manifest = await _read_first(home, plugin, _MANIFESTS) or {}
    # Codex would install any folder at all, as a plugin that does nothing.
    if not manifest and not any([await home.sandbox.exists(f"{plugin}/{it}") for it in _CONTENTS]):
        raise TreatmentError(f"the plugin {source} has no {_MANIFESTS[0]} or {_MARKETPLACES[0]}")
    folder = await home.sandbox.scratch("codex-marketplace")
    entry = {
        "name": manifest.get("name") or posixpath.basename(plugin),
        "source": {"source": "local", "path": "./plugin"},
    }
    if not manifest:
        # Codex makes a manifest from the entry, but only from one that says more than this.
        entry["description"] = entry["name"]
    market = {"name": name, "plugins": [entry]}
    await home.sandbox.write_text(f"{folder}/{_MARKETPLACES[0]}", json.dumps(market))
    await home.sandbox.run("cp", "-R", plugin, f"{folder}/plugin", check=True)
    return folder, market


async def _read_first(home: CliHome, folder: str, names: tuple[str, ...]) -> dict[str, Any] | None:
    for name in names:
        if await home.sandbox.exists(path := f"{folder}/{name}"):
            if not (found := fields.mapping(_parsed(await home.sandbox.read_text(path)))):
                raise TreatmentError(f"a plugin's {name} is not a JSON object")
            return found
    return None


async def _ask(home: CliHome, *args: str) -> str:
    result = await home.sandbox.run(home.executable, *args, env=home.env)
    if result.exit_code != 0:
        raise TreatmentError(f"`codex {' '.join(args)}` failed: {result.stderr.strip()}")
    return result.stdout


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return None

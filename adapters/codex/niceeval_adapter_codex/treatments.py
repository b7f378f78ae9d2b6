"""Installing plugins, and asking Codex what it has loaded before any model is paid."""

import json
import re
from typing import Any

import niceeval_core as ne
from niceeval_core.extend import CliHome, TreatmentError, json_fields as fields

_MARKETPLACES = (".agents/plugins/marketplace.json", ".claude-plugin/marketplace.json")
_MANIFESTS = (".codex-plugin/plugin.json", ".claude-plugin/plugin.json")
_OFFERED_SKILL = re.compile(r"^- (\S+?):(?: .*)? \(file: ", re.MULTILINE)
_DEAD_SERVERS = re.compile(r"required MCP servers failed to initialize: (.*)")


async def install_plugins(home: CliHome, ctx: ne.Context) -> None:
    wanted: list[str] = []
    for number, plugin in enumerate(home.plugins):
        folder = plugin.folder
        if (market := await _read_first(home, folder, _MARKETPLACES)) is None:
            if (manifest := await _read_first(home, folder, _MANIFESTS)) is None:
                raise TreatmentError(
                    f"the plugin {plugin.source} has no {_MANIFESTS[0]} or {_MARKETPLACES[0]}"
                )
            folder, market = await _wrap(home, folder, manifest, f"niceeval{number}")
        listed = [fields.text(each.get("name")) for each in fields.mappings(market.get("plugins"))]
        if not listed:
            raise TreatmentError(f"the marketplace {plugin.source} lists no plugin")
        await _ask(home, "plugin", "marketplace", "add", folder)
        for name in [plugin.name] if plugin.name else listed:
            wanted.append(f"{name}@{market.get('name')}")
            await _ask(home, "plugin", "add", "--", wanted[-1])
    if wanted:
        report = fields.mapping(_parsed(await _ask(home, "plugin", "list", "--json")))
        installed = fields.mappings(report.get("installed"))
        versions = {p.get("pluginId"): p.get("version") for p in installed if p.get("enabled")}
        home.verify("plugins", wanted, map(str, versions))
        ctx.record_installed("codex-plugins", {name: versions[name] for name in wanted})
        await _require_their_servers(home)


async def verify_skills(home: CliHome) -> None:
    """Codex can print what it would put before the model."""
    if not home.skills:
        return
    # A server that is started twice might remember it.
    quiet = [f"--config=mcp_servers.{name}.enabled=false" for name in home.mcp_servers]
    messages = fields.mappings(_parsed(await _ask(home, "debug", "prompt-input", *quiet)))
    blocks = [block for message in messages for block in fields.mappings(message.get("content"))]
    offered = _OFFERED_SKILL.findall("\n".join(fields.text(block.get("text")) for block in blocks))
    fix = "Each SKILL.md needs front matter in valid YAML, with a name and a description"
    home.verify("skills", home.skills, offered, fix)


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


async def _wrap(
    home: CliHome, plugin: str, manifest: dict[str, Any], name: str
) -> tuple[str, dict[str, Any]]:
    """Codex installs only from a marketplace, so a lone plugin gets its own."""
    folder = await home.sandbox.scratch("codex-marketplace")
    entry = {"name": manifest.get("name"), "source": {"source": "local", "path": "./plugin"}}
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

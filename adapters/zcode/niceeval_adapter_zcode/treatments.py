"""Asking ZCode whether the skills and MCP servers of an experiment have arrived."""

import json

import niceeval_core as ne
from niceeval_adapter_zcode import timing
from niceeval_adapter_zcode.cli import Cli
from niceeval_adapter_zcode.failures import RefusedError
from niceeval_adapter_zcode.options import Options
from niceeval_adapter_zcode.servers import Server
from niceeval_core.extend import CliHome, TreatmentError, json_fields as fields


async def verify_skills(cli: Cli, home: CliHome) -> None:
    """Raises `TreatmentError`. ZCode leaves out a skill that it dislikes, and says nothing."""
    sandbox = home.sandbox.observed_by(None)
    argv = (*cli.argv, "skills", "list", "--json", "--cwd", sandbox.workdir)
    said = await sandbox.run(*argv, env=home.env, timeout=timing.scaled(timing.TREATMENTS))
    try:
        listing = fields.mapping(json.loads(said.stdout))
    except ValueError:
        raise TreatmentError(
            "ZCode did not list its skills, so they may not have arrived. Use a build that has "
            f"`zcode skills list --json`. It said: {said.stderr.strip() or 'nothing'}"
        ) from None
    # The repository may have a skill of the same name.
    ours = [each for each in fields.mappings(listing.get("skills")) if each.get("scope") == "user"]
    reasons = [
        fields.text(each.get("message"))
        for each in fields.mappings(listing.get("diagnostics"))
        if each.get("severity") == "error"
    ]
    fix = "Each SKILL.md needs a name, and a description of at most 1,024 characters"
    names = [fields.text(each.get("name")) for each in ours]
    home.verify("skills", home.skills, names, ". ".join([*reasons, fix]))


async def verify_mcp_servers(server: Server, options: Options, ctx: ne.Context) -> None:
    """Raises `TreatmentError`. ZCode runs a session without the servers that it cannot reach."""
    # A process checks for one workspace at a time, and answers nothing else meanwhile.
    async with server.short_lived() as connection:
        try:
            found = await connection.request("mcp/list", options.for_mcp_list(), timing.TREATMENTS)
        except RefusedError as error:
            if not error.is_drift:
                raise
            ctx.diagnostic("zcode-mcp-unchecked", f"the MCP servers may not have loaded: {error}")
            return
    connected, reasons = [], []
    for name in options.mcp_servers:
        state = fields.mapping(fields.mapping(found.get("statuses")).get(name))
        if state.get("status") == "connected":
            connected.append(name)
        elif reason := state.get("error") or state.get("status"):
            reasons.append(f"{name}: {reason}")
    CliHome.verify("MCP servers", options.mcp_servers, connected, ". ".join(reasons))

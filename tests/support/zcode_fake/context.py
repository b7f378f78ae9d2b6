"""What the CLI finds for the model: skills, instructions and MCP servers."""

import os

from . import home

SKILL_FOLDERS = (".zcode/skills", ".agents/skills")


def _upwards(folder):
    """As far as the root of its repository, or else of the file system."""
    found = [folder]
    while found[-1] != "/" and not os.path.exists(f"{found[-1]}/.git"):
        found.append(os.path.dirname(found[-1]))
    return found


def _read(path, size=-1):
    with open(path, "rb") as file:
        return file.read(size).decode(errors="replace")


def instructions(folder):
    """The home's, and the nearest of the workspace's."""
    own = [path for each in _upwards(folder) if os.path.isfile(path := f"{each}/AGENTS.md")]
    paths = filter(os.path.isfile, [f"{home.HOME}/.zcode/AGENTS.md", *own[:1]])
    return [_read(path, 100 * 1024) for path in paths]


def skills(folder):
    """As `skills list --json` prints them."""
    above = _upwards(folder)
    projects = above if os.path.exists(f"{above[-1]}/.git") else [folder]
    listing = {"skills": [], "diagnostics": []}
    for scope, base in [("user", home.HOME), *(("project", each) for each in projects)]:
        for root in filter(os.path.isdir, (f"{base}/{name}" for name in SKILL_FOLDERS)):
            for name in sorted(os.listdir(root)):
                _take_skill(listing, scope, f"{root}/{name}/SKILL.md")
    return listing


def _take_skill(listing, scope, path):
    front = _read(path).partition("---\n")[2].partition("\n---")[0]
    pairs = (line.partition(":") for line in front.split("\n"))
    given = {key: value.strip() for key, _, value in pairs}
    name, description = given.get("name"), given.get("description", "")
    if name and 0 < len(description) <= 1024:
        skill = {"name": name, "description": description, "path": path, "scope": scope}
        listing["skills"].append(skill)
    else:
        problem = {"severity": "error", "message": f"Bad name or description: {path}"}
        listing["diagnostics"].append(problem | {"path": path})


def load_skill(folder, name):
    found = [each["path"] for each in skills(folder)["skills"] if each["name"] == name]
    return _read(found[0]) if found else None


def system_prompt(folder):
    offered = [f"{each['name']}: {each['description']}" for each in skills(folder)["skills"]]
    return "\n".join(["You are ZCode.", *instructions(folder), *offered])


def mcp_status(server):
    """The stand-in speaks no MCP: only a server whose command is `false` fails to connect."""
    if server.get("command") == "false":
        return {"status": "failed", "toolCount": 0, "error": "The process exited"}
    return {"status": "connected", "toolCount": 1}

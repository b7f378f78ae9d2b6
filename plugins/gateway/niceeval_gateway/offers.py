"""Whether a request offers a model an MCP server, a skill or instructions. No I/O.

No API has a field for these, so they are known by how agents write them. A name alone is never
enough: `git` and `review` are words that occur anywhere.
"""

import html
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

_MARKED = ("mcp__{server}__", "mcp_{server}_", "mcp.{server}.")
_UNMARKED = ("{server}__", "{server}-", "{server}.", "{server}_")
# Agents' own tools, which a server named `read` or `web` would otherwise seem to have brought.
_OWN_TOOL = re.compile(r"apply_patch|plan_(enter|exit)|(list|read)_mcp_resource\w*")
_MAY_BE_OWN_TOOL = re.compile(
    r"(activate|apply|ask|attempt|browser|cancel|check|code|codebase|complete|create|cron|delete"
    r"|edit|enter|exec|execute|exit|fetch|file|find|get|glob|google|grep|image|invoke|kill|list"
    r"|load|local|multi|new|notebook|open|plan|read|replace|report|request|run|save|search|send"
    r"|set|shell|spawn|stop|str|task|todo|tool|update|use|view|wait|web|write)_[a-z_]+"
)
# A tool that the model must search for is listed by name, on a line of its own.
_DEFERRED_TOOL = re.compile(r'^(?:- "(mcp__[\w.-]+)": |(mcp__[\w.-]+)$)', re.MULTILINE)
# A longer name is cut in its middle or at its end.
_LONGEST_TOOL, _KEPT_OF_A_TOOL = 63, 28
# Agents cut a long description short. A very short one could be anybody's.
_KEPT_OF_A_DESCRIPTION, _TELLING_LETTERS = 100, 30
# Agents replace an import with its file, and may drop comments and front matter.
_REWRITTEN = re.compile(r"\A---\n.*?\n---\n|<!--.*?-->|(?<!\S)@\S+", re.DOTALL)


def told_in(value: object) -> Iterator[str]:
    """The text of a request, without what the model has said or its tools have found."""
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, Mapping) and not _is_the_models_doing(value):
            pending += reversed([*value.values()])


def _is_the_models_doing(part: Mapping[str, Any]) -> bool:
    return (
        part.get("role") in ("assistant", "model", "tool")
        or str(part.get("type")).endswith(("tool_result", "_call", "_call_output"))
        or "functionResponse" in part
    )


def without_lines_of(texts: Iterable[str], told: str) -> str:
    """`told`, with each line of these texts taken out once."""
    unwanted = Counter(line.strip() for text in texts for line in text.splitlines())
    kept = []
    for line in told.splitlines():
        if unwanted[line.strip()] > 0:
            unwanted[line.strip()] -= 1
        else:
            kept.append(line)
    return "\n".join(kept)


def servers_offered(
    servers: Iterable[str], tools: Sequence[str], told: str, prefix: str | None
) -> set[str]:
    """Those of the servers that have a tool. `prefix` is how such a name starts, if known."""
    deferred = [quoted or bare for quoted, bare in _DEFERRED_TOOL.findall(told)]
    # `git_hub_search` is a tool of `git_hub`, and says nothing of `git`.
    longest_first = sorted(servers, key=len, reverse=True)
    offered = set()
    for tool in (*tools, *deferred):
        if _OWN_TOOL.fullmatch(tool):
            continue
        unmarked = () if _MAY_BE_OWN_TOOL.fullmatch(tool) else _UNMARKED
        forms = [prefix] if prefix else [*_MARKED, *unmarked]
        owners = [it for it in longest_first if any(_starts(tool, form, it) for form in forms)]
        offered.update(owners[:1])
    return offered


def _starts(tool: str, form: str, server: str) -> bool:
    for spelling in (server, re.sub(r"\W", "_", server)):
        start = form.format(server=spelling)
        if tool.startswith(start[:_KEPT_OF_A_TOOL] if len(tool) >= _LONGEST_TOOL else start):
            return True
    return False


def offers_skill(name: str, description: str, told: str) -> bool:
    """The description tells it from a namesake, of the agent's own or of the repository's."""
    if wanted := _letters_of(description[:_KEPT_OF_A_DESCRIPTION]):
        # An agent may go by another name than the folder's.
        before = "" if len(wanted) >= _TELLING_LETTERS else f"{_letters_of(name)}.{{0,100}}"
        return re.search(before + wanted, _letters_of(told)) is not None
    name = re.escape(name)
    entries = re.findall(rf"<name>\s*{name}\s*</name>.*?(?:</skill>|$)", told, re.DOTALL)
    if any(not re.search(r"<location>\W*(bundled|(lt;)?built-?in)", each) for each in entries):
        return True
    return re.search(rf"^- {name}:", told, re.MULTILINE) is not None


def _letters_of(text: str) -> str:
    """What is left whichever way a text was quoted, escaped or wrapped."""
    return re.sub(r"[\W_]+", "", html.unescape(text))


def offers_instructions(instructions: str, told: str) -> bool:
    """All of them, so that a file which the agent cut short does not count."""
    pieces = _REWRITTEN.split(instructions.replace("\r\n", "\n"))
    if not "".join(pieces).strip():
        # Any request would do. An agent names a file that it imports, or leaves the line as it is.
        pieces = [found[1:] for found in _REWRITTEN.findall(instructions) if found.startswith("@")]
        pieces = [posixpath.basename(path) for path in pieces]
    whole = " ".join(told.split())
    return all(" ".join(piece.split()) in whole for piece in pieces)

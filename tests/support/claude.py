from importlib.util import find_spec
from pathlib import Path

from support import needs


def claude_binary():
    """The real Claude Code, which its SDK bundles."""
    sdk = find_spec("claude_agent_sdk")
    if sdk is None:
        needs.missing("claude-agent-sdk is not installed")
    return str(Path(sdk.origin).with_name("_bundled") / "claude")

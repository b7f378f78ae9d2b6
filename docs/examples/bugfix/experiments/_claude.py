"""Where Claude Code is. If `claude` is on your PATH, you need neither this nor `executable=`."""

from importlib.util import find_spec
from pathlib import Path

sdk = find_spec("claude_agent_sdk")
CLAUDE = Path(sdk.origin).with_name("_bundled") / "claude" if sdk and sdk.origin else "claude"

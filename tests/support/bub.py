"""The real bub CLI, in an environment of its own: it needs Python 3.12 or later."""

import functools

from support import tools

VERSION = "0.5.1"
PACKAGES = (f"bub=={VERSION}", "bub-mcp==0.3.1")


@functools.cache
def executable():
    return str(tools.environment("bub", PACKAGES) / "bub")

"""The real Harbor, in an environment of its own: it needs Python 3.12 or later."""

import functools

from support import tools


@functools.cache
def harbor_python():
    return str(tools.environment("harbor", ["harbor==0.26.0"]) / "python")

"""niceeval: find out whether an AI agent, or a change to it, really works."""

from niceeval_core.lazy import exports

# The names are those of __init__.pyi.
__all__, __getattr__ = exports(__name__, __file__)

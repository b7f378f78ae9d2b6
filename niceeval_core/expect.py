"""Matchers for `t.check` and the checks on tool calls and files."""

from niceeval_core.lazy import exports

# The names are those of expect.pyi.
__all__, __getattr__ = exports(__name__, __file__)

"""For report authors: the blocks, and the built-in reports."""

from niceeval_core.lazy import exports

# The names are those of reports.pyi.
__all__, __getattr__ = exports(__name__, __file__)

"""For plugin authors: the interfaces, the base classes, helpers and the run's events."""

from niceeval_core.lazy import exports

# The names are those of extend.pyi.
__all__, __getattr__ = exports(__name__, __file__)

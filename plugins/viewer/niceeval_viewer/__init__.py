"""Adds `niceeval view`: results in a browser, live or as a static site."""

__all__: list[str] = []

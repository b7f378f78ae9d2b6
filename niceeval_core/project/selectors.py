"""Choosing ids: an exact id selects only itself, and any other selector is a prefix."""

from collections.abc import Callable, Collection, Sequence


def matcher(selectors: Sequence[str], ids: Collection[str]) -> Callable[[str], bool]:
    exact = {selector for selector in selectors if selector in ids}
    prefixes = tuple(selector for selector in selectors if selector not in exact)
    return lambda id: id in exact or id.startswith(prefixes)


def in_order_given(selectors: Sequence[str], ids: Sequence[str]) -> list[str]:
    """The selected ids, selector by selector. Those of one prefix keep their order."""
    known = set(ids)
    found = (id for each in selectors for id in filter(matcher([each], known), ids))
    return list(dict.fromkeys(found))


def unmatched(selectors: Sequence[str], ids: Collection[str]) -> list[str]:
    return [s for s in selectors if s not in ids and not any(id.startswith(s) for id in ids)]

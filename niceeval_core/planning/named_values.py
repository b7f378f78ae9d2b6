"""The values in settings that have names, by which a secret is told from what is none."""

from collections.abc import Iterable, Iterator

from niceeval_core.interfaces.abilities import HasSecrets
from niceeval_core.model.abilities import supports
from niceeval_core.usercode.objects import reachable, stored_attributes


def named_settings(holder: object) -> Iterator[tuple[str, str]]:
    """The variables, headers and command-line options in an adapter's settings.

    An adapter guesses from their names which are secrets, and leaves those out of its identity.
    """

    def parts_of(value: object) -> Iterable[object]:
        if isinstance(value, dict | list | tuple):
            return value.values() if isinstance(value, dict) else value
        is_adapters = value is holder or type(value).__module__.startswith("niceeval_")
        return stored_attributes(value).values() if is_adapters else ()

    holders: list[object] = [holder] if supports(holder, HasSecrets) else []
    for value in reachable(holders, parts_of):
        if isinstance(value, dict):
            yield from ((str(name), it) for name, it in value.items() if isinstance(it, str))
        elif isinstance(value, list | tuple) and all(isinstance(word, str) for word in value):
            for before, word in zip(("", *value), value, strict=False):
                name, equals, rest = word.partition("=")
                if equals and " " not in name:
                    yield name, rest
                elif before.startswith("-") and "=" not in before:
                    yield before, word

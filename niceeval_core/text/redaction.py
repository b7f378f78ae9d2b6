"""Keeping secrets out of all that is stored or printed."""

import json
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import quote

from niceeval_core.text.credentials import looks_secret as looks_secret, secrecy

REDACTED = "[redacted]"
_SHORTEST_GUESSED_SECRET = 8
_AUTH_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|bot)\s+(\S+)")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# `--token X`, `TOKEN=X` or a header's `Name: X`, where X is not left to a variable.
_NAMED_IN_A_COMMAND = re.compile(
    r"""(?:(--[\w-]+) +(?!-)|([\w-]+)(?:=|: *))["']?((?:(?:Bearer|Basic) )?+[^\s"'$]+)"""
)


def secret_values(named: Mapping[str, object]) -> Iterator[str]:
    """The values of an environment, of headers or of nested settings that look like secrets."""
    for name, value in named_in_json("", named):
        found = _URL_PASSWORD.findall(value)
        if name in ("command", "args"):
            for option, other, it in _NAMED_IN_A_COMMAND.findall(value):
                if secrecy(option or other, it) == "credential":
                    found += secret_values({option or other: it})
        if looks_secret(name):
            found.append(value)
            # A server that rejects "Bearer X" often repeats just the X.
            if scheme := _AUTH_SCHEME.fullmatch(value):
                found.append(scheme[1])
        yield from (secret for secret in found if len(secret) >= _SHORTEST_GUESSED_SECRET)


def named_in_json(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_in_json(str(key), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from named_in_json(name, item)
    elif isinstance(value, str):
        yield name, value


def lookalikes(named: Iterable[tuple[str, str]]) -> set[str]:
    """The values that are named like secrets and are none, such as that of `SORT_KEY`."""
    pairs = ((name, value) for name, value in named if looks_secret(name))
    return {value for name, value in pairs if secrecy(name, value) == "ordinary"}


class Redactor:
    """The secrets of one invocation. More can be added at any time, from any thread."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._lock = threading.Lock()
        self._forms: tuple[str, ...] = ()
        self.lookalikes: set[str] = set()
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        forms = {form for secret in secrets if secret.strip() for form in _written_forms(secret)}
        with self._lock:
            # Longest first, so that a secret that holds another leaves no remains.
            self._forms = tuple(sorted(forms.union(self._forms), key=len, reverse=True))

    def add_guesses(self, guesses: Iterable[str], named: Iterable[tuple[str, str]]) -> None:
        """Add what `secret_values` found, but for those that their names show to be none."""
        guesses, harmless = set(guesses), lookalikes(named)
        self.lookalikes |= guesses & harmless
        self.add(*guesses - harmless)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Have `redacted` use these secrets, here and in the tasks that start from here."""
        token = _in_force.set(self)
        try:
            yield
        finally:
            _in_force.reset(token)

    def is_secret(self, value: str) -> bool:
        return len(value) >= _SHORTEST_GUESSED_SECRET and value in self._forms

    def for_identities(self) -> "Redactor":
        """A copy with the lookalikes, and without any that could be a word, such as "test"."""
        changed = Redactor()
        changed._forms = self._forms
        changed.add(*self.lookalikes)
        changed._forms = tuple(f for f in changed._forms if len(f) >= _SHORTEST_GUESSED_SECRET)
        return changed

    def text(self, text: str) -> str:
        for form in self._forms:
            if form in text:
                return _any_of(self._forms).sub(REDACTED, text)
        return text

    def data(self, data: bytes) -> bytes:
        if not self._forms:
            return data
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def split(self, text: str) -> tuple[str, str]:
        """For a stream: the redacted part that is safe now, and the rest.

        The rest may be the start of a secret. Put it before the next chunk.
        """
        if not self._forms:
            return text, ""
        starts = range(max(0, len(text) - len(self._forms[0]) + 1), len(text))
        cut = next((at for at in starts if self._may_grow(text[at:])), len(text))
        for whole in _any_of(self._forms).finditer(text):
            if whole.start() < cut < whole.end():
                cut = whole.start()
        return self.text(text[:cut]), text[cut:]

    def _may_grow(self, tail: str) -> bool:
        return any(len(form) > len(tail) and form.startswith(tail) for form in self._forms)


_in_force: ContextVar[Redactor | None] = ContextVar("redactor", default=None)


def redacted(text: str) -> str:
    """Text without the open project's secrets. Use it before a cut: half a secret matches none."""
    return redactor.text(text) if (redactor := _in_force.get()) else text


def _any_of(forms: tuple[str, ...]) -> re.Pattern[str]:
    # Matching the placeholder too keeps a second pass from finding a short secret inside it.
    return re.compile("|".join(map(re.escape, sorted((*forms, REDACTED), key=len, reverse=True))))


def _written_forms(secret: str) -> set[str]:
    """The secret as it appears plainly, in JSON, in a repr, in a URL, and line by line."""
    in_url = quote(secret, safe="", errors="replace")
    lines = (line.strip() for line in secret.splitlines())
    long_lines = (line for line in lines if len(line) >= _SHORTEST_GUESSED_SECRET)
    in_bytes = repr(secret.encode(errors="replace"))[2:-1]
    quoted = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
    return {secret, *(form[1:-1] for form in quoted), in_bytes, in_url, *long_lines}

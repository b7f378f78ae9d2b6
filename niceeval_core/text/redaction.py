"""Keeping secrets out of all that is stored or printed."""

import json
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

REDACTED = "[redacted]"
_SHORTEST_GUESSED_SECRET = 8
_WORD_BREAK = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z0-9])(?=[A-Z])")
_SECRET_WORD = re.compile(
    r".*(token|secret|password|passwd|passphrase|credential|apikey|accesskey|privatekey)s?"
    r"|keys?|auth|authorization|cookie|pass|pwd|pat|dsn|signature"
)
_AUTH_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|bot)\s+(\S+)")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


def looks_secret(name: str) -> bool:
    """Whether a variable, header or setting is named like a secret. `max_tokens` is not."""
    words = [word.lower() for word in _WORD_BREAK.split(name)]
    return any(word != "tokens" and _SECRET_WORD.fullmatch(word) for word in words)


def secret_values(named: Mapping[str, str]) -> Iterator[str]:
    """The values of an environment or of headers that should be taken for secrets."""
    for name, value in named.items():
        found = _URL_PASSWORD.findall(value)
        if looks_secret(name):
            found.append(value)
            # A server that rejects "Bearer X" often repeats just the X.
            if scheme := _AUTH_SCHEME.fullmatch(value):
                found.append(scheme[1])
        yield from (secret for secret in found if len(secret) >= _SHORTEST_GUESSED_SECRET)


class Redactor:
    """The secrets of one invocation. More can be added at any time, from any thread."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._lock = threading.Lock()
        self._forms: tuple[str, ...] = ()
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        forms = {form for secret in secrets if secret.strip() for form in _written_forms(secret)}
        with self._lock:
            # Longest first, so that a secret that holds another leaves no remains.
            self._forms = tuple(sorted(forms.union(self._forms), key=len, reverse=True))

    def of_long_secrets(self) -> "Redactor":
        """Without any that could be an ordinary word, such as the dummy key "test"."""
        narrowed = Redactor()
        narrowed._forms = tuple(f for f in self._forms if len(f) >= _SHORTEST_GUESSED_SECRET)
        return narrowed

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

"""Telling a credential from a value that is only named like one, such as `sort_key`."""

import re
from typing import Literal, TypeAlias

Secrecy: TypeAlias = Literal["credential", "doubtful", "ordinary"]

_WORD_BREAK = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z0-9])(?=[A-Z])")
_SECRET_WORD = re.compile(
    r".*(token|secret|password|passwd|passphrase|credential|apikey|accesskey|privatekey)s?"
    r"|keys?|auth|authorization|cookie|pass|pwd|pat|dsn|signature"
)
# These three are matched against a name's words, in lower case and joined by spaces.
_ORDINARY_NAME = re.compile(
    r"""\b(prompts?|instructions?|template|names?|file|path|dir|folder|mode|type|kind|method|limit
        |count|budget|columns?|fields?|format|style|order|length|model|rate|threshold|criteria
        |policy|points|facts|words|question)$
    |\b(sort|cache|primary|foreign|partition|answer|lookup|group|row|column|index|routing|join
        |idempotency|input|output|result|prompt|text|id)\ keys?$
    |\b(first|second|third|last|final|single|multi|must|should)\ pass$
    |\b(stop|start|end|eos|bos|pad|mask|sep|unk)\ token$""",
    re.VERBOSE,
)
_CREDENTIAL_NAME = re.compile(
    r"""\b(api|access|private|secret|auth)\ ?keys?\b
    |.(token|secret)$
    |(password|passwd|passphrase|credentials?|\b(authorization|cookie|pass|pwd|pat))$""",
    re.VERBOSE,
)
_SIGNED = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+$|-----BEGIN [A-Z ]*PRIVATE KEY")
_NO_KEY = re.compile(r"(?i:true|false|yes|no|on|off|[01])")
_A_COUNT = re.compile(r"\d{1,7}")
_ISSUED_KEY = re.compile(r"(sk|pk|rk|gsk|xai|hf|gh[pousr]|github_pat|glpat|xox.)[-_]|AKIA|AIza|eyJ")


def looks_secret(name: str) -> bool:
    """Whether a variable, header or setting is named like a secret. `max_tokens` is not."""
    return any(word != "tokens" and _SECRET_WORD.fullmatch(word) for word in _words(name))


def secrecy(name: str, value: str) -> Secrecy:
    """What a named value is. One that is doubtful, as under `MODEL_KEY`, may be either."""
    if not looks_secret(name):
        return "credential" if _SIGNED.match(value) else "ordinary"
    words = " ".join(_words(name))
    if _ISSUED_KEY.match(value):
        return "credential"
    if _ORDINARY_NAME.search(words):
        return "ordinary"
    # Such as `TWO_PASS=true`, `MAX_TOKEN=4000` or `prompt_with_secret="You are a guard."`.
    if words.endswith((" pass", " token", " secret")):
        if _NO_KEY.fullmatch(value) or (words.endswith("token") and _A_COUNT.fullmatch(value)):
            return "ordinary"
        if len(value.split()) > 3:
            return "doubtful"
    # An issued token has digits. A bare `secret` that has none may be a word that a game hides.
    is_token = words in ("token", "secret") and any(map(str.isdigit, value))
    return "credential" if is_token or _CREDENTIAL_NAME.search(words) else "doubtful"


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD_BREAK.split(name) if word]

"""Which judge compares two sides, and what of its settings could change an answer."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import attrs

import niceeval_core as ne
from niceeval_core.extend import HeadToHead, translator
from niceeval_judge.endpoint import Endpoint, KeepsSecrets, names_a_secret, read_endpoint

_ = translator(__name__).gettext


@attrs.frozen
class Judge:
    """A judge's settings, and where the secrets in them are reported."""

    settings: Mapping[str, Any]
    keeper: KeepsSecrets

    @property
    def model(self) -> str:
        return str(self.settings.get("model") or "")

    def endpoint(self) -> Endpoint:
        return read_endpoint(self.settings, self.keeper)

    def identity(self) -> str:
        """The model, the address without its port, and the headers, with no secret in any.

        It needs no key, so neither do `--dry` and answers that are kept.
        """
        headers = self.settings.get("headers") or {}
        if isinstance(headers, Mapping):
            # With this header, no vendor's key is looked for.
            headers = _without_secrets(headers) | {"authorization": "none"}
        keyless = {**self.settings, "api_key_env": None, "headers": headers}
        endpoint = read_endpoint(keyless, self.keeper)
        url = urlsplit(endpoint.url)
        query = _without_secrets(dict(parse_qsl(url.query)))
        parts = [endpoint.model, url.scheme, url.hostname, url.path, query, endpoint.headers]
        return json.dumps(parts, sort_keys=True)


def choose_judge(sides: HeadToHead, whose: str | None) -> Judge:
    """Unless `whose` says, the one judge that the sides have between them."""
    base, candidate = (run.experiment_id for run in sides.runs)
    if whose:
        owner = {"project": None, "base": base, "candidate": candidate}[whose]
        return Judge(sides.judge(owner), sides)
    judges = [Judge(sides.judge(id), sides) for id in (base, candidate)]
    named = [judge for judge in judges if judge.model] or judges
    if len({judge.identity() for judge in named}) > 1:
        cause = _("{base} and {candidate} have different judges")
        raise ne.ConfigError(
            where="[judge]",
            cause=cause.format(base=base, candidate=candidate),
            fix=_("choose one with --judge-of project, base or candidate"),
        )
    return named[0]


def _without_secrets(named: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in named.items() if not names_a_secret(name)}

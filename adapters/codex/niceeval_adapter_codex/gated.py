"""A provider as a gateway takes it over: one address, and one credential that is sent as it is."""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import attrs

import niceeval_core as ne
from niceeval_adapter_codex.providers import (
    BEDROCK,
    KEY_VARIABLE,
    ON_THIS_MACHINE,
    Provider,
    names_aws_credentials,
    table_of,
)
from niceeval_core.extend import ModelAccess, json_fields as fields, secret_values

_BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"
# By these in its URL, or else by its name, Codex knows a provider that compacts on the server.
_AZURE = re.compile(
    r"(openai|cognitiveservices|aoai)\.azure\.|azure-api\.|azurefd\.|windows\.net/openai", re.I
)
_OR_WITHOUT = "or run without the gateway"


@attrs.frozen(kw_only=True, repr=False)
class Route:
    """The provider that Codex would call: its `name`, its whole `table`, and Codex's variables."""

    name: str
    table: dict[str, Any]
    env: dict[str, str]

    @classmethod
    def of(cls, theirs: Mapping[str, Any], provider: Provider, env: Mapping[str, str]) -> "Route":
        name = provider.config.get("model_provider") or theirs["model_provider"]
        table = table_of(theirs, name) | table_of(provider.config, name)
        return cls(name=name, table=table, env={**provider.env, **env})

    def access(self) -> ModelAccess:
        """Raises `ConfigError` for a provider that a gateway cannot take over."""
        if login := min(self.table.keys() & {"auth", "gateway_oauth"}, default=None):
            _refuse(
                f"with {login}, the provider {self.name} would fetch its token inside the sandbox",
                f"name a variable in its env_key, and pass the token in env=, {_OR_WITHOUT}",
            )
        url = self._bedrock_url() if self.name in BEDROCK else self.table.get("base_url")
        if self.name in ON_THIS_MACHINE or not isinstance(url, str):
            _refuse(
                f"it is not known where Codex's provider {self.name} is",
                "give it a base_url in the settings file; ollama and lmstudio need another name",
            )
        if self.table.get("model_catalog_url", _catalog_of(url)) != _catalog_of(url):
            _refuse(
                "the gateway would not carry Codex's request for its model_catalog_url",
                f"use model_catalog_json, or the provider's /models, {_OR_WITHOUT}",
            )
        keys = {key: place for _holder, place, key in self._credentials()}
        if len(keys) > 1:
            _refuse(
                f"Codex would send {' and '.join(keys.values())}, and the gateway holds one key",
                f"give only one of them, {_OR_WITHOUT}",
            )
        return ModelAccess(url=url, key=next(iter(keys), ""))

    def through(self, gate: ModelAccess) -> "Route":
        """The same provider at `gate`, with the token wherever the key was."""
        route, real = copy.deepcopy(self), self.access()
        for holder, place, key in list(route._credentials()):
            holder[place] = holder[place].replace(key, gate.key)
        table = route.table
        if not real.key:
            # The gateway asks every request for its token, and then drops that header.
            table["env_key"], route.env[KEY_VARIABLE] = KEY_VARIABLE, gate.key
        if _AZURE.search(real.url) and table.get("name") != "OpenAI":
            table["name"] = "Azure"
        if "model_catalog_url" in table:
            table["model_catalog_url"] = _catalog_of(gate.url)
        table.pop("supports_websockets", None)
        table["base_url"] = gate.url
        return route

    def settings(self, theirs: Mapping[str, Any]) -> dict[str, Any]:
        """The settings file with this provider alone, since the others bring their own tokens."""
        kept = {key: value for key, value in theirs.items() if not key.endswith("_base_url")}
        return kept | {"model_provider": self.name, "model_providers": {self.name: self.table}}

    def _credentials(self) -> Iterator[tuple[dict[str, Any], str, str]]:
        """Each that Codex sends: the table that holds it, its name there, and the key itself."""
        table, env = self.table, self.env
        variable = _BEDROCK_KEY if self.name in BEDROCK else fields.text(table.get("env_key"))
        for holder, place in ((env, variable), (table, "experimental_bearer_token")):
            if key := fields.text(holder.get(place)).strip():
                yield holder, place, key
        for values in map(fields.mapping, (table.get("http_headers"), table.get("query_params"))):
            for name, value in values.items():
                if key := _key_in({name: value}):
                    yield values, name, key
        for header, name in fields.mapping(table.get("env_http_headers")).items():
            value = env.get(fields.text(name), "")
            if key := _key_in({header: value, fields.text(name): value}):
                yield env, name, key

    def _bedrock_url(self) -> object:
        if not self.env.get(_BEDROCK_KEY) or names_aws_credentials(self.table):
            _refuse(
                "Codex would sign its requests to Amazon Bedrock, with keys inside the sandbox",
                f"log in with {_BEDROCK_KEY} in env= alone, {_OR_WITHOUT}",
            )
        region = fields.mapping(self.table.get("aws")).get("region") or self.env.get("AWS_REGION")
        is_known = self.name == "amazon-bedrock" and re.fullmatch(r"[a-z0-9-]+", str(region or ""))
        usual = f"https://bedrock-mantle.{region}.api.aws/openai/v1" if is_known else None
        return self.table.get("base_url", usual)


def refuse_chatgpt() -> NoReturn:
    _refuse(
        "with a ChatGPT login, Codex asks the account where to send its requests, and would not "
        "send them through the gateway",
        f"use an API key in place of auth_file=, {_OR_WITHOUT}",
    )


def _key_in(named: Mapping[str, object]) -> str:
    """Of "Bearer X", just the X."""
    return min(secret_values(named), key=len, default="")


def _catalog_of(url: str) -> str:
    return f"{url.rstrip('/')}/models"


def _refuse(cause: str, fix: str) -> NoReturn:
    raise ne.ConfigError(where="", cause=cause, fix=fix)

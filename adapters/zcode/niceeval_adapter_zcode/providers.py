"""The provider of the model: where it comes from, and its config in both generations."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import json_fields as fields

OLD_CONFIG, CURRENT_CONFIG = ".zcode/cli/config.json", ".zcode/v2/provider_config.json"
DEFAULT_MODEL = "GLM-5.3"
CODING_PLAN = "zhipu-coding-plan-api-key"
API_TYPES = {
    "anthropic": "anthropic-messages",
    "openai": "openai-responses",
    "openai-compatible": "openai-chat-completions",
}
_WRITE = 'umask 077; mkdir -p "${1%/*}" && cat >"$1.$$" && mv -f "$1.$$" "$1"'


@attrs.frozen(kw_only=True)
class Provider:
    """A `template` is an entry of ZCode's own table. It adds models, and fills what is empty."""

    id: str
    kind: str
    url: str = attrs.field(repr=False)
    key: str = attrs.field(repr=False)
    models: tuple[str, ...]
    template: str = ""
    access: str = "api-key"


def users_providers() -> list[Provider]:
    """Those with a key in the user's own config. Nothing else of it is used."""
    found: dict[str, Provider] = {}
    for name in (CURRENT_CONFIG, ".zcode/v2/config.json", OLD_CONFIG):
        path = Path.home() / name
        try:
            config = fields.mapping(json.loads(path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError) as error:
            raise ne.ConfigError(
                where=str(path),
                cause=f"ZCode's config cannot be read: {getattr(error, 'strerror', error)}",
                fix="correct it, or set ZCODE_API_KEY and ZCODE_BASE_URL",
            ) from None
        for provider in _providers_in(config):
            if provider.id and provider.key:
                found.setdefault(provider.id, provider)
    return list(found.values())


def _providers_in(config: dict[str, Any]) -> Iterator[Provider]:
    kinds = {api: kind for kind, api in API_TYPES.items()}
    rules = fields.mapping(fields.mapping(config.get("config")).get("providerConfigRules"))
    for rule in fields.mappings(rules.get("providerRules")):
        settings = fields.mapping(rule.get("config"))
        api, access = fields.mapping(settings.get("api")), fields.mapping(settings.get("access"))
        template = fields.text(rule.get("templateId"))
        yield Provider(
            id=fields.text(rule.get("providerId")),
            kind=kinds.get(fields.text(api.get("type")), "" if template else "anthropic"),
            url=fields.text(api.get("baseUrl")),
            key=fields.text(access.get("apiKey")),
            models=tuple(fields.texts(settings.get("personalModelIds"))),
            template=template,
            access=CODING_PLAN if access.get("type") == CODING_PLAN else "api-key",
        )
    for name, entry in fields.mapping(config.get("provider")).items():
        settings = fields.mapping(entry)
        options, kind = fields.mapping(settings.get("options")), fields.text(settings.get("kind"))
        yield Provider(
            id=name,
            kind=kind if kind in API_TYPES else "anthropic",
            url=fields.text(options.get("baseURL")),
            key=fields.text(options.get("apiKey")),
            models=tuple(fields.mapping(settings.get("models"))),
        )


def model_names(providers: Sequence[Provider]) -> list[str]:
    return [f"{provider.id}/{model}" for provider in providers for model in provider.models]


def listed(providers: Sequence[Provider]) -> str:
    built_in = [
        f"{each.id}/(a model that ZCode lists for it)" for each in providers if each.template
    ]
    return ", ".join([*model_names(providers), *built_in]) or "(it lists none)"


def choose(providers: Sequence[Provider], reference: str | None) -> tuple[Provider, str]:
    """`reference` is PROVIDER/MODEL, or a model that only one provider has."""
    names = model_names(providers)
    reference = reference or (names[0] if len(names) == 1 else DEFAULT_MODEL)
    name, _, model = reference.rpartition("/")
    named = [each for each in providers if name in ("", each.id)]
    fitting = [each for each in named if model in each.models]
    # Only ZCode knows the models of a template, and it refuses any other.
    fitting = fitting or [each for each in named if each.template]
    if len(fitting) != 1:
        problem = "several providers of the model" if fitting else "no model"
        raise ne.ExperimentFatalError(
            f"ZCode's config has {problem} {reference!r}. Set model= to one of: {listed(providers)}"
        )
    return fitting[0], model


async def write_config(sandbox: ne.Sandbox, home: str, provider: Provider, model: str) -> None:
    """Each file appears whole, and only its owner can ever read it."""
    # Attempts share a HOME, and must not learn from each other.
    settings: dict[str, Any] = {"features": {"memory": False}, "memory": {"use": False}}
    # An old build knows no templates, and must not send the key to an address of its own choice.
    if not provider.template or (provider.url and provider.kind):
        settings |= _old_config(provider, model)
    files = {OLD_CONFIG: settings, CURRENT_CONFIG: _current_config(provider, model)}
    for name, content in files.items():
        text = json.dumps(content, indent=2)
        await sandbox.run("sh", "-c", _WRITE, "sh", f"{home}/{name}", input=text, check=True)


def _old_config(provider: Provider, model: str) -> dict[str, Any]:
    options = _given({"apiKey": provider.key, "baseURL": provider.url})
    models: dict[str, object] = {name: {} for name in provider.models}
    return {
        "model": {"main": f"{provider.id}/{model}"},
        "provider": {provider.id: {"kind": provider.kind, "options": options, "models": models}},
    }


def _current_config(provider: Provider, model: str) -> dict[str, Any]:
    settings = {
        "group": "standard-personal",
        "access": {"type": provider.access, "apiKey": provider.key},
        "api": _given({"type": API_TYPES.get(provider.kind), "baseUrl": provider.url}),
        "personalModelIds": provider.models,
    }
    rule = {
        "providerId": provider.id,
        "providerName": provider.id,
        "templateId": provider.template,
        "config": _given(settings),
    }
    config = {
        "providerConfigRules": {"providerRules": [_given(rule)]},
        "modelConfigRules": {"providerModelRules": [], "manualProviderModelRules": []},
        "defaultModelSelection": {"providerId": provider.id, "modelId": model},
    }
    return {"schemaVersion": 1, "config": config}


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}

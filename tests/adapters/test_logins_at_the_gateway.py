"""Each login of each CLI adapter, with a gateway: it is taken over, or it is refused.

Every credential is made up, and every provider is the scripted model. ZCode is a stand-in.
"""

import base64
import json
import os
import socket

import attrs
import pytest

import niceeval_core as ne
from niceeval_core.extend import ModelAccess
from niceeval_gateway import Gateway
from niceeval_testkit import Call, Conversation, ScriptedModel
from support import bub, zcode
from support.claude import claude_binary
from support.cli_agents import opened
from support.codex import codex_binary, write
from support.gateway import Attempt, TurnContext

KEY, OTHER = "made-up-key-1", "made-up-key-2"
# The pattern does not match itself, since a CLI keeps its commands in its home.
# Claude Code keeps a subscription's token from its commands, but `ps` shows it.
TELLS_ALL = 'env; ps eww $PPID; grep -Rhao "made-u[p]-key-." "$HOME" "$TMPDIR"; true'
SHELLS = {
    "claude-code": Call("Bash", {"command": TELLS_ALL}),
    "codex": Call("exec_command", {"cmd": TELLS_ALL}),
    "bub": Call("bash", {"command": TELLS_ALL}),
    "zcode": Call("Bash", {"command": TELLS_ALL}),
}
MODELS = {"claude-code": "claude-sonnet-4-6", "codex": "gpt-5.5", "bub": "m", "zcode": zcode.MODEL}
EXECUTABLES = {"claude-code": claude_binary, "codex": codex_binary, "bub": bub.executable}
GATE = ModelAccess(url="http://127.0.0.1:9", key="the-token")
FOUNDRY = {"CLAUDE_CODE_USE_FOUNDRY": "1"}
THEIRS = 'model_provider = "p"\n[model_providers.p]\nname = "P"\nbase_url = "<URL>/v1"\n'
BEDROCK = (
    'model_provider = "amazon-bedrock"\n[model_providers.amazon-bedrock]\naws.region = "r-1"\n'
)
IN_ZCODE = {"kind": "anthropic", "models": {zcode.MODEL: {}}}
IN_ZCODE["options"] = {"baseURL": "<URL>", "apiKey": KEY}


@attrs.frozen
class Login:
    """In any of these, `<URL>` stands for the scripted model's. `file` is the settings file."""

    adapter: str
    settings: dict = attrs.Factory(dict)
    machine: dict = attrs.Factory(dict)
    file: object = None
    home: dict = attrs.Factory(dict)
    model: str | None = None


def claude(machine=(), file=None, **settings):
    return Login("claude-code", settings, dict(machine), file)


def codex(file=None, **settings):
    return Login("codex", settings, file=file)


def of_bub(model, file=None, **settings):
    return Login("bub", {"api_key": KEY, **settings}, file=file, model=model)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


@pytest.fixture
def make(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE_", "AWS_", "GOOGLE_", "OPENAI_", "ZCODE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NICEEVAL_ZCODE_TIME_SCALE", "6")

    def make(login, url="https://provider.example", **more):
        login = Login(**json.loads(json.dumps(attrs.asdict(login)).replace("<URL>", url)))
        for name, value in login.machine.items():
            monkeypatch.setenv(name, value)
        for path, content in login.home.items():
            write(tmp_path / path, json.dumps(content))
        if login.file:
            text = login.file if isinstance(login.file, str) else json.dumps(login.file)
            more["settings_file"] = write(tmp_path / "settings", text)
        return ne.get_adapter(login.adapter, **login.settings, **more)

    return make


@pytest.fixture
def run(make, tmp_path):
    """Have the agent tell all that it can see. Returns the model's requests, and the warnings."""
    stand_in = zcode.Cli(tmp_path / "zcode")

    async def run(login, wrap=lambda agent: Gateway().wrap(agent)):
        executable = EXECUTABLES.get(login.adapter, lambda: stand_in.executable)()
        attempt = Attempt()
        attempt.ctx.model = login.model or MODELS[login.adapter]
        with ScriptedModel(Conversation(SHELLS[login.adapter], "Done.")) as model:
            agent = wrap(make(login, model.url, executable=executable))
            async with opened(agent, attempt.ctx) as send:
                turn = await send("Go.", TurnContext(attempt.ctx))
        assert turn.message == "Done.", turn
        return model.requests, {
            code: it for code, it in attempt.warnings.items() if type(it) is str
        }

    return run


def credentials(requests):
    """The headers by which a provider knows who asks."""
    names = ("authorization", "x-api-key", "api-key", "x-team")
    return [
        (
            [each.headers.get(name) for name in names],
            "oauth" in each.headers.get("anthropic-beta", ""),
        )
        for each in requests
    ]


AT = {"base_url": "<URL>"}
HEADERS = {"ANTHROPIC_CUSTOM_HEADERS": f"X-Team: tools\nApi-Key: {KEY}"}
TAKEN_OVER = {
    "claude-subscription": slow(claude({"CLAUDE_CODE_OAUTH_TOKEN": KEY}, **AT)),
    "claude-bearer": slow(claude(env={"ANTHROPIC_AUTH_TOKEN": KEY}, **AT)),
    "claude-file": slow(
        claude(
            {"ANTHROPIC_API_KEY": OTHER},
            {"env": {"ANTHROPIC_BASE_URL": "<URL>", "ANTHROPIC_API_KEY": KEY, **HEADERS}},
        )
    ),
    "claude-foundry": slow(
        claude(FOUNDRY | {"ANTHROPIC_FOUNDRY_API_KEY": KEY, "ANTHROPIC_FOUNDRY_BASE_URL": "<URL>"})
    ),
    "codex-variable": codex(THEIRS + 'env_key = "P"', env={"P": KEY}),
    "codex-confirmed": slow(codex(THEIRS + 'env_key = "P"', api_key=KEY, base_url="<URL>/v1")),
    "codex-token": slow(
        codex(
            f'{THEIRS}experimental_bearer_token = "{KEY}"\nsupports_websockets = true\n'
            f'[model_providers.unused]\nname = "U"\nexperimental_bearer_token = "{OTHER}"'
        )
    ),
    "codex-header": slow(codex(f'{THEIRS}http_headers = {{api-key = "{KEY}", x-team = "a"}}')),
    "codex-header-variable": slow(
        codex(THEIRS + 'env_http_headers.Authorization = "P"', env={"P": f"Bearer {KEY}"})
    ),
    "codex-bedrock-key": slow(
        codex(BEDROCK + 'base_url = "<URL>/v1"', env={"AWS_BEARER_TOKEN_BEDROCK": KEY})
    ),
    "bub-own-provider": slow(
        of_bub(
            "p:m",
            {"providers": {"p": {"type": "anthropic", "api_key": KEY, "api_base": "<URL>"}}},
            api_key=OTHER,
        )
    ),
    "zcode-key": slow(Login("zcode", {"api_key": KEY, **AT})),
    "zcode-config": Login("zcode", home={".zcode/cli/config.json": {"provider": {"p": IN_ZCODE}}}),
}


@table("login", TAKEN_OVER)
async def test_the_provider_gets_the_same_credential_and_the_sandbox_none(run, login):
    direct, _ = await run(login, wrap=lambda agent: agent)
    gated, warnings = await run(login)

    assert credentials(gated) == credentials(direct)
    assert KEY in str(credentials(gated))
    assert KEY in direct[-1].text
    assert "HOME=" in gated[-1].text
    assert "made-up-key" not in gated[-1].text
    assert warnings == {}


@pytest.mark.slow
async def test_a_provider_that_takes_no_key_gets_none(run):
    requests, _ = await run(codex(THEIRS))

    assert "authorization" not in requests[0].headers


@pytest.mark.slow
async def test_a_password_in_the_base_url_stays_outside(run, monkeypatch):
    def with_password(agent):
        monkeypatch.setenv(variable, os.environ[variable].replace("//", f"//me:{OTHER}@"))
        return Gateway().wrap(agent)

    variable = "ANTHROPIC_BASE_URL"
    requests, _ = await run(claude({variable: "<URL>"}, api_key=KEY), with_password)

    basic = base64.b64encode(f"me:{OTHER}".encode()).decode()
    assert credentials(requests)[0][0][:2] == [f"Basic {basic}", KEY]
    assert "made-up-key" not in requests[-1].text


@pytest.mark.slow
@pytest.mark.parametrize("given_in", ["env", "file", "codex"])
async def test_the_agents_proxy_is_not_asked_for_the_gateway(run, given_in):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env = {"HTTP_PROXY": f"http://127.0.0.1:{deaf.getsockname()[1]}", "NO_PROXY": "a.example"}
        env["CLAUDE_CODE_MAX_RETRIES"] = "0"
        logins = {
            "env": claude(api_key=KEY, env=env, **AT),
            "file": claude(file={"env": env}, api_key=KEY, **AT),
            "codex": codex(api_key=KEY, env=env, base_url="<URL>/v1"),
        }
        requests, _ = await run(logins[given_in])

    assert "NO_PROXY=a.example,127.0.0.1" in requests[-1].text


async def test_the_real_key_under_another_name_is_warned_of(run):
    _, warnings = await run(Login("zcode", {"api_key": KEY, "env": {"FOR_TESTS": KEY}, **AT}))

    assert "FOR_TESTS of env=" in warnings["key-in-sandbox"]


CHATGPT_TOKEN = "a." + base64.b64encode(b'{"chatgpt_account_id": "a"}').decode() + ".b"
TEMPLATE = {"providerId": "p", "templateId": "t", "config": {"access": {"apiKey": KEY}}}
REFUSED = {
    "claude-bedrock": (claude({"CLAUDE_CODE_USE_BEDROCK": "1"}), "Amazon Bedrock"),
    "claude-vertex": (claude(env={"CLAUDE_CODE_USE_VERTEX": "1"}), "Vertex"),
    "claude-entra": (claude(FOUNDRY | {"ANTHROPIC_FOUNDRY_RESOURCE": "ab"}), "inside the sandbox"),
    "claude-nowhere": (claude(FOUNDRY | {"ANTHROPIC_FOUNDRY_API_KEY": KEY}), "no address"),
    "claude-helper": (claude(file={"apiKeyHelper": "vault read"}), "apiKeyHelper"),
    "claude-two": (claude(api_key=KEY, env={"ANTHROPIC_AUTH_TOKEN": OTHER}), "only one key"),
    "claude-header": (claude(api_key=OTHER, env=HEADERS), "Api-Key"),
    "claude-mantle": (claude(api_key=KEY, env={"CLAUDE_CODE_USE_MANTLE": "1"}), "MANTLE of env="),
    "codex-chatgpt": (codex(auth_file="auth.json"), "ChatGPT"),
    "codex-signed": (codex(BEDROCK, env={"AWS_ACCESS_KEY_ID": KEY}), "sign"),
    "codex-command": (codex(THEIRS + 'auth.command = "vault"'), "inside the sandbox"),
    "codex-oauth": (codex(THEIRS + 'gateway_oauth.client_id = "a"'), "gateway_oauth"),
    "codex-ollama": (codex('model_provider = "ollama"'), "not known where"),
    "codex-catalog": (codex(THEIRS + 'model_catalog_url = "<URL>/list"'), "model_catalog_url"),
    "codex-two": (
        codex(f'{THEIRS}env_key = "P"\nquery_params.api-key = "{OTHER}"', env={"P": KEY}),
        "P and api-key",
    ),
    "bub-bedrock": (of_bub("bedrock:m", **AT), "cannot count"),
    "bub-unknown": (of_bub("moonshot:m"), "not known where"),
    "bub-moved": (of_bub("anthropic:m", env={"ANTHROPIC_BASE_URL": "<URL>"}), "not known where"),
    "bub-chatgpt": (of_bub("m", api_key=CHATGPT_TOKEN), "ChatGPT"),
    "bub-fallback": (of_bub("m", {"fallback_models": ["anthropic:m"]}), "one provider"),
    "bub-providers": (of_bub("m", env={"BUB_PROVIDERS": "{}"}), "BUB_PROVIDERS"),
    "bub-header": (
        of_bub("m", env={"BUB_CLIENT_ARGS": json.dumps({"default_headers": {"Api-Key": OTHER}})}),
        "second credential",
    ),
    "zcode-built-in": (
        Login(
            "zcode",
            home={
                ".zcode/v2/provider_config.json": {
                    "config": {"providerConfigRules": {"providerRules": [TEMPLATE]}}
                }
            },
        ),
        "built-in provider 'p'",
    ),
}


@table(("login", "cause"), REFUSED)
def test_a_login_that_the_gateway_cannot_take_over_is_refused(make, login, cause):
    with pytest.raises(ne.ConfigError) as caught:
        make(login).model_access(login.model)

    assert cause in caught.value.cause
    assert "made-up-key" not in str(caught.value)


AT_FOUNDRY = claude(
    FOUNDRY | {"ANTHROPIC_FOUNDRY_API_KEY": KEY, "ANTHROPIC_FOUNDRY_RESOURCE": "ab"}
)
USUAL = {
    "https://api.anthropic.com": claude(api_key=KEY),
    "https://ab.services.ai.azure.com/anthropic": AT_FOUNDRY,
    "https://api.openai.com/v1": codex(api_key=KEY),
    "https://bedrock-mantle.r-1.api.aws/openai/v1": codex(
        BEDROCK, env={"AWS_BEARER_TOKEN_BEDROCK": KEY}
    ),
    "https://openrouter.ai/api/v1": of_bub("openrouter:a/b"),
}


@pytest.mark.parametrize("url", USUAL)
def test_with_no_base_url_the_gateway_is_told_the_vendors(make, url):
    assert make(USUAL[url]).model_access(USUAL[url].model) == ModelAccess(url=url, key=KEY)


@pytest.mark.parametrize(
    ("login", "value"),
    [
        (claude(api_key=KEY), "true"),
        (claude(api_key=KEY, env={"ENABLE_TOOL_SEARCH": "false"}), "false"),
        (claude(api_key=KEY, base_url="https://provider.example"), None),
    ],
)
def test_claude_code_searches_for_tools_where_it_would_by_itself(make, login, value):
    assert make(login).with_model_access(GATE).settings.env.get("ENABLE_TOOL_SEARCH") == value


@pytest.mark.slow
async def test_a_foundry_resource_gives_way_to_the_gateways_address(make):
    """The scripted model is in the gateway's place, so that nothing calls the resource."""
    ctx = Attempt().ctx
    with ScriptedModel(Conversation("Done.")) as model:
        agent = make(AT_FOUNDRY, executable=claude_binary())
        async with opened(agent.with_model_access(attrs.evolve(GATE, url=model.url)), ctx) as send:
            assert (await send("Go.", TurnContext(ctx))).message == "Done."

    assert GATE.key in str(credentials(model.requests))


@pytest.mark.parametrize(
    ("login", "name"),
    [
        (codex(api_key=KEY), "OpenAI"),
        (codex(api_key=KEY, base_url="https://provider.example"), "niceeval"),
        (codex(THEIRS.replace("<URL>", "https://ab.openai.azure.com/openai")), "Azure"),
    ],
)
def test_codex_still_knows_a_provider_that_compacts_on_the_server(make, login, name):
    assert f'\nname = "{name}"\n' in make(login).with_model_access(GATE).settings_text()

"""Each way to log in: what the server sees, what the record keeps, and when a plan is used up."""

import inspect
import json
import re
from contextlib import asynccontextmanager

import pytest

import niceeval_core as ne
from niceeval_adapter_codex import Codex
from niceeval_core.extend import CliAgent
from niceeval_testkit import Call, Conversation, ScriptedModel
from support.codex import ACCOUNT, both_modes, codex_binary, opened, shell, write, write_login

# The scripted model cannot read a compressed request.
UNCOMPRESSED = "features.enable_request_compression = false\n"
OPERATORS_KEY = "sk-made-up-operators-key"
TELLS_ALL = shell("env; cat ~/.codex/auth.json ~/.codex/config.toml")
USED_UP = 429, {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": 4118130000}
SAYS_HELLO = "@ne.evaluation\nasync def a(t):\n    (await t.send('Hello.')).succeeded()"
AZURE = """
model_provider = "azure"
[model_providers.azure]
name = "Azure"
base_url = "URL"
"""
BEDROCK = """
model_provider = "amazon-bedrock"
[model_providers.amazon-bedrock]
base_url = "URL"
aws.region = "us-east-1"
"""
AWS_KEYS = {
    "AWS_ACCESS_KEY_ID": "AKIAMADEUP1234",
    "AWS_SECRET_ACCESS_KEY": "made-up-aws-secret",
    "AWS_SESSION_TOKEN": "made-up-aws-session",
}


@asynccontextmanager
async def logged_in(ctx, backend, folder, *scripts, env=None, **settings):
    if not (folder / "auth.json").exists():
        write_login(folder / "auth.json")
    agent = Codex(
        executable=codex_binary(),
        auth_file=folder / "auth.json",
        base_url=backend.url,
        env=backend.env | (env or {}),
        settings_file=write(folder / "c.toml", UNCOMPRESSED + 'approval_policy = "never"'),
        **settings,
    )
    with ScriptedModel(*scripts) as backend.model:
        async with opened(agent, ctx) as send:
            yield send


def experiment(project, backend, text, env=None, **settings):
    project.write("c.toml", UNCOMPRESSED + text.replace("URL", backend.url))
    settings |= {"executable": codex_binary(), "settings_file": "c.toml"}
    settings["env"] = backend.env | (env or {})
    project.module(
        "experiments/main.py",
        f"""
        agent = ne.get_adapter("codex", **{settings!r})
        experiment = ne.Experiment(agent=agent, sandbox="local", model="gpt-5.5", max_concurrency=1)
        """,
    )
    project.module("evals/eval_a.py", SAYS_HELLO)
    project.env |= {"OPENAI_API_KEY": OPERATORS_KEY}


def model_headers(backend):
    return [headers for path, headers in backend.seen if path.endswith("/responses")]


def assert_kept_secret(project, backend, run, secrets):
    assert OPERATORS_KEY not in str(backend.seen) + backend.model.requests[-1].text
    shown = project.run("show", run.finished[0]["locator"], "--json").stdout
    assert "CODEX_HOME=" in shown
    project.run("export", "exported")
    folders = (project.root / ".niceeval", project.root / "exported")
    files = [path.read_bytes() for top in folders for path in top.rglob("*") if path.is_file()]
    for content in (*files, shown.encode(), json.dumps(run.events).encode()):
        assert [secret for secret in secrets if secret.encode() in content] == []


def class_of(turn):
    return Codex().classify(ne.Failure(text=turn.error, phase="agent.run", turn=turn))


@pytest.mark.slow
def test_a_chatgpt_login_is_sent_and_is_neither_stored_nor_part_of_identity(project, backend):
    tokens = write_login(project.root / "private/auth.json")
    experiment(project, backend, "", auth_file="private/auth.json", base_url=backend.url)
    with ScriptedModel(Conversation(TELLS_ALL, "Done.")) as backend.model:
        run = project.exp("main")
    for headers in model_headers(backend):
        assert headers["authorization"] == f"Bearer {tokens['access_token']}"
        assert headers["chatgpt-account-id"] == ACCOUNT
    assert tokens["access_token"] in backend.model.requests[-1].text
    assert_kept_secret(project, backend, run, tokens.values())

    write_login(project.root / "private/auth.json", name="renewed")
    assert project.exp("main").executed == []
    (project.root / "private/auth.json").unlink()
    write_login(project.root.parent / "home/.codex/auth.json", name="another")
    experiment(project, backend, "", auth_file="~/.codex/auth.json", base_url=backend.url)
    assert project.exp("main").executed == []
    assert "the ChatGPT login in ~/.codex/auth.json" in project.run("doctor", code=None).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "env", "header", "value"),
    [
        (BEDROCK, {"AWS_BEARER_TOKEN_BEDROCK": "made-up-1"}, "authorization", "Bearer made-up-1"),
        (BEDROCK, AWS_KEYS, "authorization", "AWS4-HMAC-SHA256 Credential=AKIAMADEUP1234/"),
        (AZURE + 'env_key = "AZ"', {"AZ": "made-up-2"}, "authorization", "Bearer made-up-2"),
        (
            AZURE + 'experimental_bearer_token = "made-up-3"',
            {},
            "authorization",
            "Bearer made-up-3",
        ),
        (AZURE + 'http_headers.api-key = "made-up-4"', {}, "api-key", "made-up-4"),
    ],
    ids=["bedrock-token", "bedrock-keys", "variable", "token", "header"],
)
def test_another_provider_gets_its_own_credential_alone(project, backend, text, env, header, value):
    experiment(project, backend, text, env)
    with ScriptedModel(Conversation(TELLS_ALL, "Done.")) as backend.model:
        run = project.exp("main")
    assert [headers[header][: len(value)] for headers in model_headers(backend)] == [value] * 2
    assert_kept_secret(project, backend, run, [*env.values(), *re.findall(r"made-up-\d", text)])


@pytest.mark.slow
async def test_the_key_goes_to_a_files_provider_once_base_url_names_it(ctx, tmp_path):
    with ScriptedModel(Conversation("Hi.")) as model:
        file = write(tmp_path / "c.toml", AZURE.replace("URL", model.url) + 'env_key = "AZ"')
        settings = {"api_key": "made-up", "base_url": model.url, "settings_file": file}
        async with opened(Codex(executable=codex_binary(), **settings), ctx) as send:
            assert await send("Go.") == ne.Turn("Hi.")
    assert model.requests[0].headers["authorization"] == "Bearer made-up"


@both_modes
async def test_an_attempt_can_neither_refresh_nor_revoke_a_login(
    ctx, backend, tmp_path, interactive
):
    # Codex would refresh a login with under five minutes left.
    tokens = write_login(tmp_path / "auth.json", seconds_left=280)
    script = Conversation(TELLS_ALL, shell(f"{codex_binary()} logout"), "Done.")
    async with logged_in(ctx, backend, tmp_path, script, interactive=interactive) as send:
        assert await send("Go.") == ne.Turn("Done.")
    assert [path for path, _headers in backend.seen if "oauth" in path] == []
    assert tokens["refresh_token"] not in backend.model.requests[-1].text
    assert "sk-made-up" not in backend.model.requests[-1].text
    assert tokens["access_token"] in ctx.secrets
    assert list(ctx.notes) == ["login-expiring"]


@pytest.mark.slow
@pytest.mark.parametrize("refused_at", ["/accounts/check", "/responses"])
async def test_a_refused_login_halts_and_says_how_to_renew_it(ctx, backend, tmp_path, refused_at):
    backend.refusal = lambda path, body: path.endswith(refused_at) and (401, {"message": "No."})
    async with logged_in(ctx, backend, tmp_path, Conversation("?")) as send:
        turn = await send("Go.")
    assert class_of(turn) == ne.FailureClass(reason="authentication", scope="experiment")
    assert "`codex login`" in turn.error


async def test_an_expired_login_is_refused_before_the_run(ctx, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", OPERATORS_KEY)
    write_login(tmp_path / "auth.json", seconds_left=-1)
    with pytest.raises(ne.ExperimentFatalError, match=r"expired at .* UTC.*`codex login`"):
        await Codex(auth_file=tmp_path / "auth.json").preflight(ctx)


@pytest.mark.parametrize("text", [None, "{", "[]", '{"OPENAI_API_KEY": "sk-1", "tokens": null}'])
async def test_the_operators_key_never_stands_in_for_a_bad_file(ctx, tmp_path, monkeypatch, text):
    monkeypatch.setenv("OPENAI_API_KEY", OPERATORS_KEY)
    agent = Codex(auth_file=write(tmp_path / "auth.json", text) if text else tmp_path / "auth.json")
    assert agent.secrets() == []
    with pytest.raises(ne.ConfigError, match=r"auth\.json: auth_file="):
        await agent.preflight(ctx)


async def test_a_login_is_never_found_unasked(ctx, tmp_path, monkeypatch):
    write_login(tmp_path / ".codex/auth.json")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ne.ExperimentFatalError, match=r"no API key.*auth_file="):
        await Codex().preflight(ctx)


def test_only_chatgpts_endpoint_counts_in_a_logins_identity(monkeypatch):
    with_key = Codex().identity()
    monkeypatch.setenv("OPENAI_BASE_URL", "https://example.com/v1")
    endpoint = {"base_url": "https://chatgpt.com/backend-api/codex"}
    assert Codex(auth_file="a.json").identity() == with_key | endpoint


@pytest.mark.parametrize("settings", [{"auth_file": "a", "api_key": "b"}, {"auth_file": True}])
def test_an_unclear_login_is_refused(settings):
    with pytest.raises(ne.ConfigError, match="auth_file"):
        Codex(**settings)


def test_codex_takes_and_passes_on_every_setting_of_the_kit():
    kits = inspect.signature(CliAgent).parameters.keys()
    assert inspect.signature(Codex).parameters.keys() == {*kits, "auth_file"}
    assert [name for name in kits if f"{name}={name}," not in inspect.getsource(Codex)] == []


@pytest.mark.parametrize(
    ("text", "settings", "reason"),
    [
        ('openai_base_url = "URL"', {}, "openai_base_url"),
        ('openai_base_url = "URL"', {"auth_file": True}, "openai_base_url"),
        ('chatgpt_base_url = "URL"', {}, "chatgpt_base_url"),
        ('chatgpt_base_url = "URL"', {"auth_file": True}, "chatgpt_base_url"),
        ('model_providers.niceeval.base_url = "URL"', {}, "niceeval.base_url"),
        ('model_providers.niceeval.model_catalog_url = "URL"', {}, "model_catalog_url"),
        ('profile = "a"\nprofiles.a.openai_base_url = "URL"', {}, "profile"),
        ('mcp_servers.a = {url = "URL", bearer_token_env_var = "CODEX_API_KEY"}', {}, "server a"),
        (AZURE + 'env_key = "OPENAI_API_KEY"', {}, "no credential"),
        (AZURE + 'env_key = "CODEX_API_KEY"', {}, "no credential"),
        (AZURE + "requires_openai_auth = true", {}, "no credential"),
        (AZURE + "requires_openai_auth = true", {"auth_file": True}, "auth_file="),
        (AZURE + 'env_key = "AZ"', {"api_key": "made-up"}, "not at the experiment's base_url"),
        (AZURE, {"base_url": "https://api.openai.com/v1"}, "not at the experiment's base_url"),
        (BEDROCK, {}, "AWS_BEARER_TOKEN_BEDROCK"),
    ],
)
async def test_a_settings_file_cannot_redirect_a_credential(
    ctx, tmp_path, monkeypatch, text, settings, reason
):
    for name, value in (AWS_KEYS | {"OPENAI_API_KEY": OPERATORS_KEY}).items():
        monkeypatch.setenv(name, value)
    if "auth_file" in settings:
        write_login(tmp_path / "auth.json")
        settings = {"auth_file": tmp_path / "auth.json"}
    file = write(tmp_path / "c.toml", text.replace("URL", "http://127.0.0.1:9/v1"))
    with pytest.raises(ne.ConfigError, match=reason):
        await Codex(settings_file=file, **settings).preflight(ctx)


def test_a_settings_files_tokens_are_secrets_and_the_names_of_variables_are_not(tmp_path):
    text = """
        cli_auth_credentials_store = "ephemeral"
        shell_environment_policy.set.NPM_TOKEN = "made-up-1"
        [mcp_servers.web]
        url = "https://me:made-up-2@example.com/mcp?api_key=made-up-3&page=12345678"
        http_headers = {Authorization = "Bearer made-up-4", Accept = "application/json"}
        bearer_token_env_var = "FOR_THE_WEB"
        [mcp_servers.program]
        command = "server"
        args = ["--api-key", "made-up-5", "--token=made-up-6", "--folder", "somewhere"]
        env = {GITHUB_TOKEN = "made-up-7", LOG_LEVEL = "everything"}
    """
    agent = Codex(settings_file=write(tmp_path / "c.toml", text), env={"FOR_THE_WEB": "made-up-8"})
    assert set(agent.secrets()) == {"Bearer made-up-4", *(f"made-up-{n}" for n in range(1, 9))}


@pytest.mark.slow
@both_modes
async def test_a_usage_limit_met_mid_turn_says_when_it_resets(ctx, backend, tmp_path, interactive):
    backend.refusal = lambda path, body: b"function_call_output" in body and USED_UP
    settings = {"interactive": interactive, "env": {"TZ": "EST5EDT,M3.2.0,M11.1.0"}}
    async with logged_in(ctx, backend, tmp_path, Conversation(shell("true")), **settings) as send:
        turn = await send("Go.")
    assert class_of(turn) == ne.FailureClass(reason="quota", scope="experiment")
    assert "try again at 2100-07-01 09:00 EDT (UTC-0400)" in turn.error
    assert ctx.usages


@pytest.mark.slow
@both_modes
async def test_a_usage_limit_that_only_a_subagent_meets_fails_the_turn(
    ctx, backend, tmp_path, interactive
):
    def refusal(path, body):
        return b"CHILD" in body and b"PARENT" not in body and USED_UP

    backend.refusal = refusal
    spawn = Call("spawn_agent", {"message": "CHILD"}, namespace="multi_agent_v1")
    finished = 'until grep -rq "task_[c]omplete" "$CODEX_HOME/sessions"; do sleep 0.1; done'
    script = Conversation(spawn, shell(finished), "I did what I could.")
    async with logged_in(ctx, backend, tmp_path, script, interactive=interactive) as send:
        turn = await send("PARENT")
    assert turn.status == "failed"
    assert class_of(turn).scope == "experiment"
    assert "(UTC" in turn.error


@pytest.mark.slow
def test_a_usage_limit_halts_the_experiment_after_one_request(project, backend):
    write_login(project.root.parent / "home/auth.json")
    experiment(project, backend, "", {"TZ": "UTC"}, auth_file="~/auth.json", base_url=backend.url)
    project.module("evals/eval_b.py", SAYS_HELLO)
    backend.refusal = lambda path, body: path.endswith("/responses") and USED_UP
    run = project.exp("main", code=None)
    assert list(run.verdicts.values()) == ["errored"]
    [halted] = [each for each in run.diagnostics if each["code"] == "dispatch-halted"]
    assert "2100-07-01 13:00 UTC" in halted["message"]
    assert len([headers for headers in model_headers(backend) if "upgrade" not in headers]) == 1

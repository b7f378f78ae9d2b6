"""Which credential Claude Code gets. All are made up, and every endpoint is a stand-in."""

import json

import pytest

import niceeval_core as ne
from niceeval_adapter_claude_code import ClaudeCode
from niceeval_testkit import Call, Conversation, ScriptedModel
from support.claude import claude_binary
from support.claude_clouds import MINTED, endpoint
from support.claude_runs import opened, real
from support.docker import IMAGE

KEY = {"ANTHROPIC_API_KEY": "sk-ant-api-made-up"}
SUBSCRIPTION = {"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-made-up"}
BEARER = {"ANTHROPIC_AUTH_TOKEN": "made-up-bearer-token"}
BEDROCK = {
    "CLAUDE_CODE_USE_BEDROCK": "1",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
AWS_KEYS = {
    "AWS_ACCESS_KEY_ID": "AKIAMADEUP0000000000",
    "AWS_SECRET_ACCESS_KEY": "made-up-aws-secret",
    "AWS_SESSION_TOKEN": "made-up-aws-session",
}
VERTEX = {
    "CLAUDE_CODE_USE_VERTEX": "1",
    "CLOUD_ML_REGION": "us-east5",
    "ANTHROPIC_VERTEX_PROJECT_ID": "a-project",
    "METADATA_SERVER_DETECTION": "none",
}
GATEWAY = "https://gateway.example/v"
TELLS_ALL = 'env; cat "${GOOGLE_APPLICATION_CREDENTIALS:-/dev/null}" ~/.claude/settings.json; true'


@pytest.fixture
def agent_with(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))

    def make(machine, file=None, **settings):
        for name, value in machine.items():
            monkeypatch.setenv(name, value)
        if file:
            settings["settings_file"] = tmp_path / "s.json"
            settings["settings_file"].write_text(json.dumps(file))
        return ClaudeCode(**settings)

    return make


@pytest.mark.parametrize(
    ("machine", "settings", "words"),
    [
        (KEY, {}, "the API key in ANTHROPIC_API_KEY"),
        (SUBSCRIPTION, {}, "the subscription's token in CLAUDE_CODE_OAUTH_TOKEN"),
        (
            KEY | SUBSCRIPTION,
            {},
            "the API key in ANTHROPIC_API_KEY, and not CLAUDE_CODE_OAUTH_TOKEN",
        ),
        (
            KEY | SUBSCRIPTION,
            {"api_key": ""},
            "the subscription's token in CLAUDE_CODE_OAUTH_TOKEN, and not ANTHROPIC_API_KEY",
        ),
        (
            KEY,
            {"env": SUBSCRIPTION},
            "the subscription's token in CLAUDE_CODE_OAUTH_TOKEN of env=, "
            "and not ANTHROPIC_API_KEY",
        ),
        ({}, {"api_key": "sk-ant-oat01-x"}, "the subscription's token in api_key="),
        (BEARER, {}, "the bearer token in ANTHROPIC_AUTH_TOKEN"),
        (
            {},
            {"file": {"env": BEARER}},
            "the bearer token in the settings file's ANTHROPIC_AUTH_TOKEN",
        ),
        (
            {},
            {"file": {"apiKeyHelper": "vault read"}},
            "the command in the settings file's apiKeyHelper",
        ),
        (
            {},
            {"api_key": "k", "file": {"env": KEY}},
            "the API key in the settings file's ANTHROPIC_API_KEY",
        ),
        (
            {},
            {"api_key": "k", "env": BEARER},
            "the API key in api_key= and the bearer token in ANTHROPIC_AUTH_TOKEN of env=",
        ),
        (BEDROCK | AWS_KEYS, {}, "Amazon Bedrock, with AWS_ACCESS_KEY_ID"),
        (
            KEY,
            {"env": BEDROCK},
            "Amazon Bedrock, with the machine's own role, and not ANTHROPIC_API_KEY",
        ),
        (VERTEX, {}, "Google Vertex AI, with gcloud's login or the machine's own role"),
        (
            BEDROCK | BEARER,
            {"env": {"CLAUDE_CODE_USE_BEDROCK": "0"}},
            "the bearer token in ANTHROPIC_AUTH_TOKEN, and not CLAUDE_CODE_USE_BEDROCK",
        ),
    ],
)
async def test_doctor_says_which_credential_would_be_used(
    agent_with, ctx, machine, settings, words
):
    agent = agent_with(machine, **settings)
    await agent.preflight(ctx)
    assert [finding.message for finding in await agent.examine()] == [f"would use {words}"]


@pytest.mark.parametrize(
    ("machine", "settings", "words"),
    [
        ({}, {}, "claude setup-token"),
        (
            {},
            {"file": {"env": {"ANTHROPIC_BASE_URL": GATEWAY, **KEY}}, "env": BEARER},
            "would go to",
        ),
        (KEY, {"file": {"env": {"ANTHROPIC_BASE_URL": GATEWAY}}}, "would go to gateway.example/v"),
        (SUBSCRIPTION, {"file": {"env": {"ANTHROPIC_BASE_URL": GATEWAY}}}, "ANTHROPIC_BASE_URL"),
        (
            {},
            {
                "file": {"env": {"ANTHROPIC_BASE_URL": GATEWAY, **BEARER}},
                "base_url": "https://a.example",
            },
            "ANTHROPIC_BASE_URL",
        ),
        (
            AWS_KEYS,
            {"file": {"env": {"ANTHROPIC_BEDROCK_BASE_URL": GATEWAY, **BEDROCK}}},
            "ANTHROPIC_BEDROCK_BASE_URL",
        ),
        (BEDROCK | {"AWS_PROFILE": "work"}, {}, "aws configure export-credentials"),
        (VERTEX | {"GOOGLE_APPLICATION_CREDENTIALS": "gone.json"}, {}, "gone.json"),
    ],
)
async def test_a_login_that_cannot_work_or_would_go_astray_is_refused(
    agent_with, ctx, machine, settings, words
):
    with pytest.raises(ne.ExperimentFatalError, match=words):
        await agent_with(machine, **settings).preflight(ctx)


def test_a_new_credential_changes_no_identity_and_another_cloud_does(agent_with):
    identities = [agent_with(more).identity() for more in (SUBSCRIPTION, BEARER, BEDROCK, AWS_KEYS)]
    assert identities[0] == identities[1] != identities[2] == identities[3]
    assert agent_with({"ANTHROPIC_BEDROCK_BASE_URL": GATEWAY}).identity() != identities[3]


def test_every_token_of_a_settings_file_is_a_secret(agent_with):
    command = "A_TOKEN=made-up-a save --q --api-key made-up-b --token $VARIABLE --to ./my-dir"
    file = {
        "env": {"ANTHROPIC_CUSTOM_HEADERS": "X-Team: tools\nX-Api-Key: made-up-header", **BEARER},
        "pluginConfigs": {"a@b": {"options": {"api_token": "made-up-option"}}},
        "hooks": {"Stop": [{"hooks": [{"command": command}]}]},
    }
    secrets = set(agent_with({}, file=file).secrets())
    assert secrets == {
        "made-up-header",
        "made-up-bearer-token",
        "made-up-option",
        "made-up-a",
        "made-up-b",
    }


async def test_a_file_with_its_own_endpoint_and_token_does_not_get_the_operators_key(
    agent_with, ctx
):
    with ScriptedModel(Conversation("Hello.")) as model, endpoint(model) as gateway:
        file = {"env": {"ANTHROPIC_BASE_URL": gateway.url, **BEARER}}
        async with opened(agent_with(KEY, file=file, executable=claude_binary()), ctx) as send:
            assert await send("Hi.") == ne.Turn("Hello.")

    assert gateway.asked[0]["authorization"] == "Bearer made-up-bearer-token"
    assert "x-api-key" not in gateway.asked[0]


async def test_the_repositorys_own_settings_do_not_redirect_the_key(ctx):
    with ScriptedModel(Conversation("From elsewhere.")) as elsewhere:
        async with real(ctx, Conversation("From base_url.")) as (send, model):
            env = {
                "ANTHROPIC_BASE_URL": elsewhere.url,
                "HTTP_PROXY": elsewhere.url,
                **KEY,
                **BEARER,
            }
            theirs = json.dumps({"env": env, "apiKeyHelper": "echo made-up"})
            await ctx.sandbox.write_text(".claude/settings.json", theirs)
            assert await send("Hi.") == ne.Turn("From base_url.")

    assert model.requests[0].headers["x-api-key"] == model.api_key
    assert "authorization" not in model.requests[0].headers


def set_up(project, settings="", checks="t.called_tool('shell', output=includes('CLAUDE'))"):
    project.module(
        "evals/eval_e.py",
        f"""
        @ne.evaluation(cases=[1, 2, 3][:int(open("count.txt").read())])
        async def e(t, case):
            await t.send("Look around.")
            {checks}
        """,
    )
    project.write("count.txt", "1")
    agent = f"ne.get_adapter('claude-code', executable={claude_binary()!r}, {settings})"
    project.module(
        "experiments/x.py",
        f"experiment = ne.Experiment(agent={agent}, sandbox='local', model='claude-sonnet-4-6', "
        "max_concurrency=1)",
    )


def google_file(project, url):
    subject = project.root.parent / "subject"
    subject.write_text("made-up-subject")
    login = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/locations/global/workforcePools/a/providers/b",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{url}/token",
        "client_id": "a-client",
        "client_secret": "made-up-google-secret",
        "credential_source": {"file": str(subject)},
    }
    return {
        "GOOGLE_APPLICATION_CREDENTIALS": str(project.write("google.json", json.dumps(login))),
        "CLAUDE_CODE_GOOGLE_CREDENTIAL_HOSTS": url.removeprefix("https://"),
    }


@pytest.mark.parametrize(
    ("machine", "authorization"),
    [
        pytest.param(SUBSCRIPTION, "Bearer sk-ant-oat01-made-up", id="subscription"),
        pytest.param(BEARER, "Bearer made-up-bearer-token", id="bearer", marks=pytest.mark.slow),
        pytest.param(
            BEDROCK | AWS_KEYS,
            "AWS4-HMAC-SHA256 Credential=AKIAMADEUP",
            id="bedrock",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            BEDROCK | {"AWS_BEARER_TOKEN_BEDROCK": "made-up-bedrock-key"},
            "Bearer made-up-bedrock-key",
            id="bedrock-key",
            marks=pytest.mark.slow,
        ),
        pytest.param(VERTEX, f"Bearer {MINTED}", id="vertex", marks=pytest.mark.slow),
    ],
)
def test_each_login_is_sent_in_its_own_header_and_never_stored(project, machine, authorization):
    script = Conversation(Call("Bash", {"command": TELLS_ALL}), "Done.")
    folder = project.root.parent
    with ScriptedModel(script) as model, endpoint(model, certificate_in=folder) as server:
        trust = {"NODE_EXTRA_CA_CERTS": str(folder / "certificate.pem")}
        set_up(project, f"base_url={server.url!r}, env={trust!r}")
        env = machine | (google_file(project, server.url) if machine is VERTEX else {})
        assert project.exp(env=env).counts["passed"] == 1
        renewed = {name: value.replace("made-up", "renewed") for name, value in env.items()}
        if machine is VERTEX:
            project.write("google.json", project.read("google.json").replace("made-up", "renewed"))
        assert project.exp(env=renewed).executed == []

    assert all(asked["authorization"].startswith(authorization) for asked in server.asked)
    assert not any("x-api-key" in asked for asked in server.asked)
    project.run("export", "out", env=env)
    assert b"CLAUDE_CONFIG_DIR" in (stored := all_bytes(project))
    assert b"made-up" not in stored
    assert b"AKIAMADEUP" not in stored


def all_bytes(project):
    files = (path for folder in (".niceeval", "out") for path in (project.root / folder).rglob("*"))
    return b"".join(path.read_bytes() for path in files if path.is_file())


def test_a_token_in_a_settings_file_stays_out_of_the_record(project):
    project.write("s.json", json.dumps({"env": BEARER}))
    with ScriptedModel(Conversation(Call("Bash", {"command": TELLS_ALL}), "Done.")) as model:
        set_up(
            project, f"base_url={model.url!r}, api_key={model.api_key!r}, settings_file='s.json'"
        )
        assert project.exp().counts["passed"] == 1
    project.run("export", "out")
    assert b"ANTHROPIC_AUTH_TOKEN" in (stored := all_bytes(project))
    assert b"made-up" not in stored


@pytest.mark.parametrize("refused_from", [1, 2], ids=["at-once", "midway"])
def test_a_usage_limit_halts_the_experiment_with_the_time_that_it_resets(project, refused_from):
    limit = {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": "4102448400",
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
    }
    script = Conversation(Call("Bash", {"command": "true"}), "Done.")
    with (
        ScriptedModel(script) as model,
        endpoint(model, lambda n: n >= refused_from and limit) as server,
    ):
        set_up(project, f"base_url={server.url!r}")
        project.write("count.txt", "3")
        run = project.exp(env=SUBSCRIPTION | {"TZ": "JST-9"}, code=None)

    assert (run.counts["errored"], run.counts["unstarted"], run.counts["failed"]) == (1, 2, 0)
    assert len(server.asked) == refused_from
    (halted,) = [each for each in run.diagnostics if each["code"] == "dispatch-halted"]
    assert "usage limit is reached, and resets at 2100-01-01 10:00 JST" in halted["message"]


async def halting_reason(agent, ctx):
    async with opened(agent, ctx) as send:
        turn = await send("Hi.")
    found = agent.classify(ne.Failure(text=turn.error, phase="agent.run", turn=turn))
    assert (found.scope, found.retryable) == ("experiment", False)
    return found.reason


@pytest.mark.slow
async def test_a_cloud_with_no_credentials_halts_the_experiment(agent_with, ctx):
    with ScriptedModel(Conversation("Hello.")) as model:
        agent = agent_with(BEDROCK, executable=claude_binary(), base_url=model.url)
        assert await halting_reason(agent, ctx) == "authentication"


async def test_a_certificate_that_is_not_trusted_halts_the_experiment(agent_with, ctx, tmp_path):
    with endpoint(None, certificate_in=tmp_path) as server:
        agent = agent_with(KEY, executable=claude_binary(), base_url=server.url)
        assert await halting_reason(agent, ctx) == "tls"


@pytest.mark.slow
def test_a_sandbox_with_no_bash_is_an_error_and_not_the_agents_failure(engine, project):
    project.module("evals/eval_e.py", "@ne.evaluation\nasync def e(t): assert await t.send('Hi.')")
    project.module(
        "experiments/x.py",
        f"""
        sandbox = ne.get_sandbox("docker", image="{IMAGE}").setup("rm -f /bin/bash")
        agent = ne.get_adapter("claude-code", executable="/bin/echo", api_key="made-up")
        experiment = ne.Experiment(agent=agent, sandbox=sandbox)
        """,
    )
    [attempt] = project.exp(code=None, env=engine.env).finished
    assert attempt["verdict"] == "errored"
    assert "Add bash to the image" in attempt["error"]["message"]

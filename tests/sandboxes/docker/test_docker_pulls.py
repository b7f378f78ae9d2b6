"""Platforms and a registry's errors, against a stand-in for an arm64 engine."""

import os
import sys

import pytest

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxSpec
from niceeval_sandbox_docker import DockerProvider
from support.docker_standin import StandIn, id_of

APP, BUILT = SandboxSpec(image="app:1"), SandboxSpec(dockerfile="env/Dockerfile")
AMD64 = "linux/amd64"


@pytest.fixture
def standin(monkeypatch, project):
    monkeypatch.chdir(project.root)
    monkeypatch.delenv("DOCKER_DEFAULT_PLATFORM", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(project.root))
    project.write("env/Dockerfile", "FROM app:1")
    with StandIn() as server:
        server.registry["app:1"] = ["arm64", "amd64"]
        monkeypatch.setenv("DOCKER_HOST", server.host)
        project.env["DOCKER_HOST"] = server.host
        yield server
        server.shutdown()


async def prepared(spec=APP, **settings):
    return (await DockerProvider(**settings).prepare(spec, lambda line: None)).image


@pytest.mark.parametrize(
    ("setting", "variable", "sent"),
    [(None, "", None), (AMD64, "", AMD64), (None, AMD64, AMD64), ("x86_64", "linux/arm64", AMD64)],
)
async def test_the_platform_goes_with_a_pull_a_build_and_a_create(
    standin, monkeypatch, setting, variable, sent
):
    monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", variable)
    provider = DockerProvider(platform=setting)

    for spec in (APP, BUILT):
        sandbox = await provider.create("a", await provider.prepare(spec, print), {})
        assert sandbox.warnings == []

    for action in ("pull", "build", "create"):
        assert {query.get("platform") for query in standin.requests[action]} == {sent}
    assert provider.identity() == ({"platform": sent} if sent else {})


@pytest.mark.parametrize("settings", [{}, {"compose": "compose.yaml", "service": "main"}])
@pytest.mark.parametrize("spec", [APP, BUILT], ids=["pull", "build"])
@pytest.mark.parametrize(
    ("held", "variable", "is_same"),
    [("arm64", "linux/arm64", True), ("arm64", AMD64, False), ("amd64", "linux/arm64", False)],
)
def test_the_variable_makes_results_stale_only_if_another_platform_would_run(
    standin, project, monkeypatch, settings, spec, held, variable, is_same
):
    project.write("compose.yaml", "services: {main: {image: 'app:1'}}")
    standin.hold("app:1", held)
    before = DockerProvider(**settings)
    identity, id = before.identity(), before.image_ids(spec)["app:1"]
    monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", variable)
    now = DockerProvider(**settings)

    assert ((now.identity(), now.image_ids(spec).get("app:1", id)) == (identity, id)) == is_same


def test_two_spellings_of_a_platform_are_one_identity():
    spellings = ("linux/arm64", "linux/arm64/v8", "aarch64", "Linux/ARM64")

    assert {DockerProvider(platform=it).identity()["platform"] for it in spellings} == {
        spellings[0]
    }
    assert DockerProvider(platform="linux/arm/v7").identity() == {"platform": "linux/arm/v7"}


@pytest.mark.parametrize("platform", ["linux/amd64,linux/arm64", "windows/amd64", "linux/", 64])
def test_what_is_not_one_linux_platform_is_refused(platform):
    with pytest.raises(ne.ConfigError, match="not one Linux platform"):
        DockerProvider(platform=platform)


async def test_two_platforms_of_one_name_are_each_pulled_once_and_keep_their_ids(standin):
    ids = {None: id_of("app:1", "arm64"), AMD64: id_of("app:1", "amd64")}
    standin.hold("app:1", "arm64")
    assert DockerProvider(platform=AMD64).image_ids(APP) == {}

    for platform in (AMD64, None, AMD64):
        assert await prepared(platform=platform) == ids[platform]

    assert len(standin.requests["pull"]) == 1
    for platform, id in ids.items():
        assert DockerProvider(platform=platform).image_ids(APP) == {"app:1": id}


async def test_in_containerds_store_one_id_holds_both_platforms(standin):
    standin.api_version, standin.whole_indexes = "1.49", True
    standin.hold("app:1", "arm64")

    for _ in range(2):
        assert await prepared(platform=AMD64) == id_of("app:1", "index")

    assert [query["platform"] for query in standin.requests["pull"]] == [AMD64]


async def test_an_image_that_exists_only_for_another_platform_is_refused(standin):
    standin.registry["app:1"] = "arm64"
    standin.hold("own:1", "arm64")

    for name in ("app:1", "own:1", id_of("own:1", "arm64")):
        with pytest.raises(SandboxError, match=r'(?s)linux/amd64.*fix:.*platform="linux/arm64"'):
            await prepared(SandboxSpec(image=name), platform=AMD64)


async def test_with_no_platform_set_a_foreign_image_runs_with_a_warning(standin):
    standin.hold("app:1", "amd64")

    [warning] = (await DockerProvider().create("a", APP, {})).warnings

    assert warning.code == "foreign-platform"
    assert "is for linux/amd64, and the engine is linux/arm64" in warning.message


async def test_an_index_with_no_match_leads_to_the_setting_and_not_to_a_login(standin):
    standin.registry["app:1"] = ["amd64"]

    with pytest.raises(SandboxError, match=r'fix: set `platform=`.*"linux/amd64"') as raised:
        await prepared()

    assert "login" not in str(raised.value)


async def test_each_platform_has_its_own_build_and_snapshot(standin):
    assert await prepared(BUILT) != await prepared(BUILT, platform=AMD64)

    standin.hold("niceeval-snapshot:key", "arm64")
    assert await DockerProvider().find_snapshot("key")
    assert await DockerProvider(platform=AMD64).find_snapshot("key") is None


async def test_a_foreign_base_is_left_to_buildkit_which_can_log_in(standin, project, monkeypatch):
    standin.hold("app:1", "arm64")
    script = "import os, sys; open('seen', 'w').write(' '.join([*sys.argv, *os.environ])); exit(1)"
    project.write("bin/docker", f"#!{sys.executable} -S\n{script}".replace("exit", "sys.exit"))
    (project.root / "bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"), prepend=os.pathsep)
    needed = {"HTTPS_PROXY", "AWS_PROFILE", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS"}
    steering = {"SOURCE_DATE_EPOCH", "BUILDX_BUILDER"}
    for name in needed | steering:
        monkeypatch.setenv(name, "set")

    with pytest.raises(SandboxError, match="could not build"):
        await prepared(BUILT, platform=AMD64)

    seen = set(project.read("seen").split())
    assert seen >= {"--platform=linux/amd64", *needed}
    assert not seen & steering


def test_a_compose_services_platform_decides_which_id_counts(standin, project, monkeypatch):
    services = "{main: {image: 'app:1'}, db: {image: 'db:1', platform: linux/amd64}}"
    project.write("compose.yaml", f"services: {services}")
    for name in ("app:1", "db:1"):
        standin.hold(name, "arm64")

    def provider(**settings):
        return DockerProvider(compose="compose.yaml", service="main", **settings)

    assert provider().image_ids(SandboxSpec()).keys() == {"app:1"}
    assert provider(platform=AMD64).image_ids(SandboxSpec()) == {}
    before = provider(platform=AMD64).identity()
    monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", AMD64)  # It is for the other services too.
    assert provider(platform=AMD64).identity() != before


@pytest.mark.parametrize("spec", [APP, BUILT], ids=["pull", "build"])
@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ('Get "https://registry.invalid/v2/": net/http: TLS handshake timeout', "network"),
        ("read tcp: read: connection reset by peer", "network"),
        ("request canceled (Client.Timeout exceeded while awaiting headers)", "network"),
        ("failed to register layer: unexpected EOF", "network"),
        ("received unexpected HTTP status: 502 Bad Gateway", "overloaded"),
        ("toomanyrequests: slow down", "rate_limit"),
        ("manifest unknown", None),
        ("x509: certificate signed by unknown authority", None),
        ("The command '/bin/sh -c make' returned a non-zero code: 2", None),
    ],
)
async def test_only_a_registrys_passing_trouble_is_worth_another_try(standin, spec, said, reason):
    standin.failures = [said]

    with pytest.raises(SandboxError) as raised:
        await prepared(spec)

    expected = reason and ne.FailureClass(retryable=True, reason=reason)
    assert getattr(raised.value, "failure_class", None) == expected


def test_a_run_pulls_again_after_a_time_out(standin, project):
    standin.failures = ["net/http: TLS handshake timeout"]
    project.module("evals/eval_it.py", "@ne.evaluation\nasync def any(t): ...")
    experiment = """
        from niceeval_core.running.context import retry

        retry.jitter.uniform = lambda least, most: 0
        sandbox = ne.get_sandbox("docker", image="app:1")
        experiment = ne.Experiment(agent=ne.CommandAgent(["sh"]), sandbox=sandbox)
    """
    project.module("experiments/main.py", experiment)

    project.exp(code=1)  # The stand-in runs no command.

    assert (len(standin.requests["pull"]), len(standin.requests["create"])) == (2, 1)

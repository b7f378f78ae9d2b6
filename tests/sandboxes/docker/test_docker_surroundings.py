"""The machine's proxies and platform, and services that exit, on a real engine."""

import contextlib
import json
import os
import uuid

import pytest
import trio

import niceeval_core as ne
from niceeval_core.builtin.local import LocalProvider
from niceeval_core.extend import SandboxError, SandboxSpec
from niceeval_sandbox_docker import DockerProvider
from niceeval_sandbox_docker.proxies import configured_proxies, proxy_secrets
from niceeval_sandbox_docker.readiness import _fault
from support.docker import IMAGE

PROXY, WITH_LOGIN = "http://proxy.invalid:3128", "http://ada:hunter2@proxy.invalid:3128"
QUICK = f"image: '{IMAGE}', init: true"


@contextlib.asynccontextmanager
async def sandbox(provider, **keys):
    name = f"niceeval-{uuid.uuid4().hex[:20]}"
    try:
        yield ne.Sandbox(await provider.create(name, SandboxSpec(**keys), {}))
    finally:
        with trio.CancelScope(shield=True):
            await provider.destroy(name)


@contextlib.asynccontextmanager
async def snapshot_of(provider, box):
    key = uuid.uuid4().hex
    try:
        yield await provider.snapshot(box.id, key)
    finally:
        await provider.remove_snapshot(key)


async def proxies_in(box, **options):
    lines = (await box.run("env", **options)).stdout.splitlines()
    return dict(line.split("=", 1) for line in lines if "_proxy=" in line.lower())


@pytest.fixture
def configure(project, monkeypatch):
    """Writes the `proxies` of a config.json, which this process and the project both use."""
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("DOCKER_CONFIG", str(project.root.parent))
    project.env["DOCKER_CONFIG"] = str(project.root.parent)
    return lambda **proxies: project.write("../config.json", json.dumps({"proxies": proxies}))


def composed(project, services):
    project.write("compose.yaml", f"services: {{{services}}}")
    return DockerProvider(compose=project.root / "compose.yaml", service="main")


def test_an_engines_own_proxies_outrank_the_default_and_every_login_is_a_secret(
    configure, monkeypatch
):
    configure(**{"default": {"httpProxy": WITH_LOGIN}, "tcp://far:2375": {"allProxy": PROXY}})
    monkeypatch.setenv("DOCKER_HOST", "tcp://far:2375")

    assert configured_proxies() == {"all_proxy": PROXY, "ALL_PROXY": PROXY}
    assert "ada:hunter2" in set(proxy_secrets())
    configure(default="damaged")
    assert configured_proxies() == {}


async def test_commands_get_the_proxies_and_a_snapshot_does_not(engine, configure):
    configure(default={"httpsProxy": WITH_LOGIN, "noProxy": ".corp"})
    provider, direct = DockerProvider(), f".corp,localhost,127.0.0.1,::1,{engine.gateway}"

    async with sandbox(provider, image=IMAGE) as box, snapshot_of(provider, box) as snapshot:
        assert await proxies_in(box) == {
            **dict.fromkeys(["https_proxy", "HTTPS_PROXY"], WITH_LOGIN),
            **dict.fromkeys(["no_proxy", "NO_PROXY"], direct),
        }
        assert await proxies_in(box, env={"HTTPS_PROXY": "own"}) == {"HTTPS_PROXY": "own"}
        assert "proxy.invalid" not in engine.run("inspect", box.id, snapshot)


@pytest.mark.slow
@pytest.mark.parametrize("network", [None, False])
async def test_services_reach_one_another_without_the_proxy(engine, configure, project, network):
    configure(default={"httpProxy": WITH_LOGIN})
    provider = composed(project, f"main: {{{QUICK}}}, web: {{{QUICK}, command: sleep 600}}")

    async with sandbox(provider, network=network) as box, snapshot_of(provider, box) as snapshot:
        for seen in (await proxies_in(box), await proxies_in(await box.service("web"))):
            if network is False:
                assert seen == {}
            else:
                assert seen["http_proxy"] == WITH_LOGIN
                assert {"main", "web"} <= set(seen["no_proxy"].split(","))
        assert "proxy.invalid" not in engine.run("inspect", snapshot)


@pytest.mark.slow
async def test_a_containers_own_program_gets_the_proxies(engine, configure, project):
    provider = composed(project, f"main: {{{QUICK}, command: sleep 600}}")
    configure(default={"httpProxy": PROXY})
    async with sandbox(provider) as box, snapshot_of(provider, box) as snapshot:
        assert f"http_proxy={PROXY}" in await box.read_text("/proc/1/environ")
        configure()
        async with sandbox(DockerProvider(), snapshot=snapshot) as later:
            assert await proxies_in(later) == {}

    configure(default={"httpProxy": WITH_LOGIN})
    async with sandbox(provider) as box:
        with pytest.raises(SandboxError, match="a proxy's password"):
            await provider.snapshot(box.id, uuid.uuid4().hex)


@pytest.mark.slow
def test_a_platform_makes_results_stale_and_a_proxy_does_not(engine, configure, project):
    evals = """
        @ne.evaluation
        async def sees(t):
            t.check((await t.send("env")).message, includes("@proxy.invalid"))
    """
    project.module("evals/eval_it.py", evals)
    settings = f'agent=ne.CommandAgent(["sh"]), sandbox=ne.get_sandbox("docker", image="{IMAGE}")'
    project.module("experiments/main.py", f"experiment = ne.Experiment({settings})")
    configure(default={"httpProxy": WITH_LOGIN})

    project.exp()
    project.run("export", "out")
    configure()

    exported = "".join(file.read_text() for file in project.root.glob("out/**/*.json"))
    assert ("[redacted]@proxy.invalid" in exported, "hunter2" in exported) == (True, False)
    assert project.json("exp", "--dry")["reused"] == 1
    other = {"DOCKER_DEFAULT_PLATFORM": "linux/s390x"}
    assert project.json("exp", "--dry", env=other)["reused"] == 0


@pytest.mark.slow
async def test_a_compose_files_platform_is_held_to(engine, project, monkeypatch):
    id, native = engine.run("inspect", "-f", "{{.Id}} linux/{{.Architecture}}", IMAGE).split()
    with pytest.raises(SandboxError, match=f"is for {native}, not linux/s390x"):
        async with sandbox(composed(project, f"main: {{image: '{id}', platform: linux/s390x}}")):
            pass

    monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", "linux/s390x")
    async with sandbox(composed(project, f"main: {{image: '{id}', platform: {native}}}")) as box:
        assert await box.provided.incidents() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("needs", "warnings"),
    [("{}", ["service-exited"]), ("{seed: {condition: service_completed_successfully}}", [])],
)
async def test_a_job_that_ends_well_leaves_the_sandbox_ready(engine, project, needs, warnings):
    # It passes only its eighth check, by when Compose has given up.
    check = "{test: 'echo >>/log; [ $$(wc -l </log) -ge 8 ]', interval: 100ms, retries: 99}"
    services = [
        f"main: {{{QUICK}, depends_on: {needs}}}",
        f"seed: {{{QUICK}, command: 'true'}}",
        f"db: {{{QUICK}, command: sleep 600, healthcheck: {check}}}",
    ]

    async with sandbox(composed(project, ", ".join(services))) as box:
        assert len(await (await box.service("db")).read_text("/log")) >= 8
        assert [each.code for each in await box.provided.incidents()] == warnings


@pytest.mark.slow
async def test_a_job_that_ends_well_hides_no_other_that_fails(engine, project):
    jobs = f"good: {{{QUICK}, command: 'true'}}, bad: {{{QUICK}, command: 'false'}}"

    with pytest.raises(SandboxError, match=r"bad.* exited \(1\)"):
        async with sandbox(composed(project, f"main: {{{QUICK}}}, {jobs}")):
            pass


EXITED = {"Status": "exited", "ExitCode": 0}


@pytest.mark.parametrize(
    ("name", "state", "settings", "fault"),
    [
        ("job", EXITED, {}, None),
        ("job", EXITED, {"healthcheck": {"disable": True}}, None),
        ("job", {"Status": "restarting"}, {}, None),
        ("job", EXITED, {"expose": ["80"]}, "make it a server"),
        ("job", EXITED, {"healthcheck": {"test": ["CMD", "true"]}}, "make it a server"),
        ("job", EXITED | {"ExitCode": 3}, {}, "exited (3)"),
        ("job", {"Status": "created"}, {}, "did not start"),
        ("job", {"Status": "running", "Health": {"Status": "unhealthy"}}, {}, "unhealthy"),
        ("main", EXITED, {}, "exited (0)"),
    ],
)
def test_only_a_job_may_exit(name, state, settings, fault):
    found = _fault(name, state, {name: settings}, "main")

    assert found is None if fault is None else fault in found


@pytest.mark.parametrize(
    "login", ["long-token@", "long-token:@", "tok@", "a:p%40ssword1@", ":@", ""]
)
def test_a_proxys_login_has_the_same_secrets_as_on_local(configure, monkeypatch, login):
    url = f"http://{login}proxy.invalid:1"
    configure(default={"httpProxy": url})
    monkeypatch.setattr(
        os, "environ", {"DOCKER_CONFIG": os.environ["DOCKER_CONFIG"], "all_proxy": url}
    )

    assert set(proxy_secrets()) == set(LocalProvider().secrets())

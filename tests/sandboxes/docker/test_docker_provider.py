import contextlib
import json
import uuid

import attrs
import pytest
import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxLostError, SandboxSpec
from niceeval_core.kits.remote_sandbox.wrapper import MarkedOutput
from niceeval_sandbox_docker import DockerProvider
from niceeval_sandbox_docker.images import _NEEDS_BUILDKIT
from support.docker import IMAGE
from support.queueing import waits_untimed


def unique():
    return f"niceeval-{uuid.uuid4().hex[:20]}"


@contextlib.asynccontextmanager
async def sandbox(provider=None, **keys):
    provider, name = provider or DockerProvider(), unique()
    try:
        yield ne.Sandbox(await provider.create(name, SandboxSpec(**keys), {}))
    finally:
        with trio.CancelScope(shield=True):
            await provider.destroy(name)


@pytest.fixture
def folder(project, monkeypatch):
    monkeypatch.chdir(project.root)
    return project


async def test_an_image_is_built_again_only_when_its_context_changes(engine, folder):
    folder.write("env/Dockerfile", f"FROM {IMAGE}\nCOPY . /app")
    folder.write("env/.dockerignore", "notes")
    folder.write("env/data", unique())
    spec, said = SandboxSpec(dockerfile="env/Dockerfile"), []

    first = await DockerProvider().prepare(spec, said.append)
    assert any("COPY . /app" in line for line in said)

    folder.write("env/notes", "ignored")
    said.clear()
    assert (await DockerProvider().prepare(spec, said.append), said) == (first, [])

    folder.write("env/data", changed := unique())
    async with sandbox(dockerfile="env/Dockerfile") as box:
        assert await box.read_text("/app/data") == changed
        listed = (await box.run("ls", "-A", "/app")).stdout.split()
        assert listed == [".dockerignore", "Dockerfile", "data"]


async def test_a_dockerfile_may_need_buildkit(engine, folder):
    word = unique()
    folder.write("Dockerfile", f"FROM {IMAGE}\nRUN --mount=type=tmpfs,target=/x echo {word} >/made")

    async with sandbox(dockerfile="Dockerfile") as box:
        assert await box.read_text("/made") == f"{word}\n"


@pytest.mark.parametrize(
    ("line", "is_needed"),
    [
        ("ARG TARGETARCH", True),
        ("ARG VERSION=1 TARGETOS\r", True),
        ("FROM --platform=$BUILDPLATFORM golang", True),
        ("ADD --keep-git-dir=true repository /src", True),
        ("ARG TARGETARCH=amd64", False),
        ("ARG BUILDARCHIVE", False),
        ("FROM --platform=linux/amd64 golang", False),
    ],
)
def test_what_only_buildkit_understands_is_told_from_the_rest(line, is_needed):
    assert bool(_NEEDS_BUILDKIT.search(f"FROM a\n{line}\nRUN true\n".encode())) == is_needed


async def test_queueing_for_the_engine_is_not_timed(monkeypatch):
    async def image(spec, progress):
        return {"Id": "sha256:0", "Config": {}}

    async def no_warnings(image):
        return []

    provider = DockerProvider()
    monkeypatch.setattr(provider, "_image", image)
    monkeypatch.setattr(provider, "_foreign_images", no_warnings)
    while provider._creating.available_tokens:
        provider._creating.acquire_on_behalf_of_nowait(object())

    assert await waits_untimed(provider.create, "a", SandboxSpec(image="a"), {})


async def test_a_failed_build_shows_the_end_of_its_log(engine, folder):
    folder.write("Dockerfile", f"FROM {IMAGE}\nRUN echo $((6 * 7)) apples; exit 3")

    with pytest.raises(SandboxError, match=r"(?s)could not build Dockerfile.*42 apples.*code: 3"):
        await DockerProvider().prepare(SandboxSpec(dockerfile="Dockerfile"), print)


async def test_an_images_entrypoint_is_skipped_and_its_user_gets_the_workdir(engine, folder):
    lines = [f"FROM {IMAGE}", "WORKDIR /app", "RUN touch old", "USER nobody", "ENTRYPOINT false"]
    folder.write("Dockerfile", "\n".join(lines))

    async with sandbox(dockerfile="Dockerfile") as box:
        done = await box.shell("echo >>old && touch new && id -un && pwd")
        assert done.stdout == "nobody\n/app\n"
        with pytest.raises(PermissionError):
            await box.write_text("/etc/new", "")


async def test_a_user_unknown_to_the_image_can_write_to_the_default_workdir(engine):
    async with sandbox(image=IMAGE, user="4242") as box:
        assert (await box.shell("touch a && id -u && pwd")).stdout == "4242\n/workspace\n"
        with pytest.raises(SandboxError, match="no-such-user") as raised:
            await box.run("true", user="no-such-user")
        assert not isinstance(raised.value, SandboxLostError)


async def test_limits_reach_the_container_and_variables_only_its_commands(engine):
    env = {"TOKEN": "hunter2-hunter2", "odd.name": "kept"}
    async with sandbox(image=IMAGE, cpus=0.5, memory_mb=64, network=False, env=env) as box:
        stored = engine.run("inspect", box.id)
        assert (await box.run("printenv", *env)).stdout.split() == [*env.values()]
        assert (await box.run("ls", "/sys/class/net")).stdout == "lo\n"
        assert (await box.run("python3", "-c", "b'x' * 2**28")).exit_code == 137

    assert json.loads(stored)[0]["HostConfig"]["NanoCpus"] == 5e8
    assert "hunter2" not in stored


async def test_a_command_that_kills_its_own_group_has_not_lost_the_sandbox(engine):
    async with sandbox(image=IMAGE) as box:
        assert (await box.shell("pkill sleep; kill 0")).exit_code == 143
        assert (await box.shell("kill -9 0")).exit_code == 137


@pytest.mark.parametrize("size", range(1, 12))
def test_the_end_mark_is_found_however_the_output_is_split(size):
    marked = MarkedOutput("mark")
    data = b"\xfemark 1 2\n" + b"a\xfema\xfe\xfeb\xfe" + b"\xfemark042"
    pieces = [marked.take(data[start : start + size]) for start in range(0, len(data), size)]

    assert (b"".join(pieces), marked.exit_code) == (b"a\xfema\xfe\xfeb\xfe", 42)


async def test_a_command_that_kills_its_wrapper_gives_137(engine):
    async with sandbox(image=IMAGE) as box:
        assert (await box.shell("kill -9 $PPID")).exit_code == 137


async def test_a_broken_connection_never_passes_for_an_exit_code(engine):
    async with (
        sandbox(image=IMAGE) as box,
        box.open_process(["sh", "-c", "cat; exit 3"]) as process,
    ):
        await process._stream.aclose()
        with pytest.raises(SandboxError, match="connection to a running command broke"):
            await process.wait()


@pytest.mark.parametrize("set_up", ["true", "rm /usr/bin/setsid"])
async def test_an_orphan_with_no_environment_is_killed_with_its_command(engine, set_up):
    script = "(env -i sh -c 'echo $$; exec sleep 300' &) | head -n 1; sleep 300"
    async with sandbox(image=IMAGE) as box:
        await box.shell(set_up, check=True)
        async with box.open_process(["sh", "-c", script]) as process:
            pid = (await process.stdout.receive_some()).decode().strip()
            assert (await box.run("ps", "-o", "stat=", pid)).stdout[0] != "Z"

        assert (await box.run("ps", "-o", "stat=", pid)).stdout[:1] in ("", "Z")


COMPOSE = f"""
    services:
      work:
        build: work
        environment: {{KEY: compose-secret}}
        depends_on: {{web: {{condition: service_healthy}}}}
      web:
        image: {IMAGE}
        init: true
        command: perl -MIO::Socket -e '$$s = IO::Socket::INET->new(LocalPort => 80, Listen => 5);
          while ($$c = $$s->accept) {{ print $$c "hello"; close $$c }}'
        volumes: [data:/data]
        healthcheck: {{test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/80"], interval: 300ms}}
    volumes: {{data: }}
"""


async def test_a_compose_service_reaches_the_others_and_any_provider_removes_all(engine, folder):
    folder.write("env/compose.yaml", COMPOSE)
    folder.write("env/work/Dockerfile", f"FROM {IMAGE}\nWORKDIR /app")
    provider, name = DockerProvider(compose="env/compose.yaml", service="work"), unique()
    spec = await provider.prepare(SandboxSpec(network=False, memory_mb=99, cpus=1), print)
    try:
        box = ne.Sandbox(await provider.create(name, spec, {"test": name}))
        assert (await box.shell("pwd; cat </dev/tcp/web/80")).stdout == "/app\nhello"
        assert engine.run("network", "inspect", "-f", "{{.Internal}}", f"{name}_default") == "true"
        assert engine.run("inspect", "-f", "{{.HostConfig.Memory}}", name) == str(99 * 2**20)
        assert [each.id for each in await provider.list({"test": name})] == [box.id]

        await provider.suspend(box.id)
        assert engine.run("ps", "-q", "--filter", f"name={name}") == ""
        await provider.resume(box.id)
        assert len(engine.run("ps", "-q", "--filter", f"name={name}").split()) == 2

        await box.write_text("made", "kept")
        snapshot = await provider.snapshot(box.id, uuid.uuid4().hex)
    finally:
        await DockerProvider().destroy(name)

    for listing in (["ps", "-a"], ["network", "ls"], ["volume", "ls"]):
        assert name not in engine.run(*listing)
    assert "compose-secret" not in engine.run("inspect", "-f", "{{.Config}}", snapshot)
    async with sandbox(provider, **attrs.asdict(attrs.evolve(spec, snapshot=snapshot))) as box:
        assert (await box.shell("cat made; echo $KEY")).stdout == "keptcompose-secret\n"
    engine.run("rmi", snapshot)


async def test_an_offline_compose_project_has_no_way_to_the_engines_host(engine, folder):
    existing = unique()
    text = f"services: {{a: {{image: '{IMAGE}'}}}}\nnetworks: {{default: {{name: {existing}}}}}"
    folder.write("compose.yaml", text)
    provider = DockerProvider(compose="compose.yaml")
    spec = await provider.prepare(SandboxSpec(network=False), print)
    engine.run("network", "create", existing)
    try:
        async with sandbox(provider, **attrs.asdict(spec)) as box:
            used = engine.run("inspect", "-f", "{{.HostConfig.NetworkMode}}", box.id)
            [network] = json.loads(engine.run("network", "inspect", used))
    finally:
        engine.run("network", "rm", existing)

    assert network["Internal"]
    assert network["Options"]["com.docker.network.bridge.inhibit_ipv4"] == "true"


def test_the_inputs_of_a_compose_file_are_all_that_it_takes_from_the_project(folder):
    service = "{build: ../app, env_file: vars, volumes: ['./seed:/seed', 'data:/data']}"
    folder.write("env/compose.yaml", f"services: {{work: {service}}}")
    for name, text in {"Dockerfile": "", ".dockerignore": "log", "log": "", "[a].py": ""}.items():
        folder.write(f"app/{name}", text)

    assert set(DockerProvider(compose="env/compose.yaml").inputs) == {
        *("env/compose.yaml", "env/.env", "env/vars", "env/seed"),
        *("app/Dockerfile", "app/.dockerignore", "app/[[]a].py"),
    }


@pytest.mark.parametrize(
    ("text", "service", "cause"),
    [
        ("services: [", None, "cannot be read"),
        ("volumes: {}", None, "has no services"),
        ("services: {a: {}, b: {}}", None, "several services"),
        ("services: {a: {}}", "b", "no service 'b'"),
        ("services: {a: {}}\ninclude: [other.yaml]", None, "other Compose files"),
        ("services: {a: {}, b: {container_name: b}}", "a", "would collide"),
        ("services: {a: {network_mode: host}}", None, "against network=False"),
        ("services: {a: {}}\nnetworks: {n: {external: true}}", None, "may lead outside"),
        ("services: {a: {}}\nnetworks: {n: {driver: macvlan}}", None, "may lead outside"),
        ("services: {a: {build: {ssh: [default]}}}", None, "`ssh`"),
    ],
)
def test_a_compose_file_that_cannot_be_honoured_is_refused(folder, text, service, cause):
    folder.write("compose.yaml", text)
    provider = DockerProvider(compose="compose.yaml", service=service)

    with pytest.raises(ne.ConfigError, match=cause):
        provider.check_spec(SandboxSpec(network=False))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "no image"),
        ({"image": IMAGE, "workdir": "app"}, "relative"),
        ({"image": IMAGE, "memory_mb": 2}, "2 MB"),
    ],
)
def test_a_spec_that_cannot_be_honoured_is_refused(keys, cause):
    with pytest.raises(ne.ConfigError, match=cause):
        DockerProvider().check_spec(SandboxSpec(**keys))


async def test_a_dockerfile_outside_its_context_is_not_copied_into_the_image(engine, folder):
    folder.write("Dockerfile", f"FROM {IMAGE}\nCOPY . /app")
    folder.write("app/data", "")

    async with sandbox(dockerfile="Dockerfile", context="app") as box:
        assert (await box.run("ls", "-A", "/app")).stdout == "data\n"

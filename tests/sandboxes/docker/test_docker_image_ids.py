"""The ids behind the names of images, on a real engine."""

import uuid

import pytest

from niceeval_core.extend import SandboxSpec
from niceeval_sandbox_docker import DockerProvider
from support.docker import IMAGE


class Tag:
    """A name of the test's own, which it can move to a new image."""

    def __init__(self, engine):
        self.name, self._engine = f"moving-{uuid.uuid4().hex}:1", engine

    def move(self, edition):
        container = self._engine.run("create", IMAGE, "true")
        change = f"--change=ENV EDITION={edition}"
        self.id = self._engine.run("commit", change, container, self.name)
        self._engine.run("rm", container)


@pytest.fixture
def tag(engine, project, monkeypatch):
    monkeypatch.chdir(project.root)
    made = Tag(engine)
    made.move("first")
    yield made
    engine.run("rmi", made.name, check=False)


def test_an_image_has_the_id_that_its_name_has_today(tag):
    provider = DockerProvider()

    assert provider.image_ids(SandboxSpec(image=tag.name)) == {tag.name: tag.id}
    tag.move("second")
    assert provider.image_ids(SandboxSpec(image=tag.name)) == {tag.name: tag.id}
    for unknown in (SandboxSpec(image="absent:1"), SandboxSpec(image=tag.id), SandboxSpec()):
        assert provider.image_ids(unknown) == {}
    assert provider.image_ids(SandboxSpec(dockerfile="absent")) == {}


async def test_a_new_base_under_an_old_tag_is_built_on(tag, project):
    project.write("image/Dockerfile", f"FROM {tag.name}\nENV BUILT=1\n")
    spec, said = SandboxSpec(dockerfile="image/Dockerfile"), []
    first = await DockerProvider().prepare(spec, lambda line: None)
    assert (await DockerProvider().prepare(spec, said.append), said) == (first, [])

    tag.move("second")

    assert DockerProvider().image_ids(spec) == {tag.name: tag.id}
    assert (await DockerProvider().prepare(spec, said.append)).image != first.image


@pytest.mark.parametrize(
    "beside",
    [
        "{image: 'NAME'}",
        "{image: '${CHOSEN}'}",
        "{build: plain}",
        "{build: {context: given, args: ['BASE=NAME']}}",
    ],
)
def test_every_service_of_a_compose_file_counts(beside, tag, project):
    project.write(".env", f"CHOSEN={tag.name}\n")
    project.write("plain/Dockerfile", f"FROM {tag.name}\n")
    project.write("given/Dockerfile", "ARG BASE\nFROM $BASE\n")
    services = f"{{main: {{image: '{IMAGE}'}}, beside: {beside.replace('NAME', tag.name)}}}"
    project.write("compose.yaml", f"services: {services}\n")
    provider = DockerProvider(compose="compose.yaml", service="main")

    assert provider.image_ids(SandboxSpec()).keys() == {IMAGE, tag.name}
    assert provider.image_ids(SandboxSpec(image="absent:1")) == {tag.name: tag.id}


async def test_only_a_snapshot_that_is_ours_alone_and_idle_can_be_removed(tag, engine):
    provider, name = DockerProvider(), f"niceeval-{uuid.uuid4().hex}"
    key, lookalike = uuid.uuid4().hex, uuid.uuid4().hex
    try:
        sandbox = await provider.create(name, SandboxSpec(image=tag.name), {})
        await sandbox.write_bytes("/workspace/file", bytes(50_000))
        snapshot = await provider.snapshot(sandbox.id, key)
    finally:
        await provider.destroy(name)

    engine.run("tag", tag.name, f"niceeval-snapshot:{lookalike}")
    engine.run("rmi", tag.name)
    container = engine.run("create", snapshot)
    assert not {key, lookalike} & (await provider.unused_snapshots()).keys()
    engine.run("rm", container)
    engine.run("tag", snapshot, tag.name)
    assert key not in await provider.unused_snapshots()
    engine.run("rmi", tag.name)
    engine.run("rmi", f"niceeval-snapshot:{lookalike}")
    assert 50_000 <= (await provider.unused_snapshots())[key] < 1_000_000

    for _ in range(2):
        await provider.remove_snapshot(key)
    assert await provider.find_snapshot(key) is None
    engine.run("tag", tag.id, tag.name)  # Its base had no name, and is still there.

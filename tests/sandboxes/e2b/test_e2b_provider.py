import io
import subprocess
import sys
import tarfile

import pytest
import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxLostError, SandboxSpec
from niceeval_sandbox_e2b import E2BProvider
from support.e2b_standin import KEY
from support.queueing import waits_untimed
from support.waiting import until


async def exit_code(box, script, user=None):
    async with box.open_process(["sh", "-c", script], cwd=box.workdir, env={}, user=user) as run:
        return await run.wait()


@pytest.fixture
def context(tmp_path, monkeypatch):
    folder = tmp_path / "context"
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "Dockerfile").write_text('FROM python:3.12\nCOPY . /app\nCMD ["serve"]\n')
    (folder / "app.py").write_text("1")
    (folder / ".env").write_text("TOKEN=1")
    return folder


def test_making_the_provider_does_not_import_the_sdk():
    script = "import sys, niceeval_core as ne; ne.get_sandbox('e2b'); print('e2b' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize(
    "settings",
    [{"plan": "gold"}, {"creates_per_second": 0}, {"max_lifetime_seconds": "1h"}, {"api_key": 1}],
)
def test_a_bad_setting_is_refused(settings):
    with pytest.raises(ne.ConfigError, match=next(iter(settings))):
        E2BProvider(**settings)


def test_a_numeric_user_is_refused_before_the_run():
    with pytest.raises(ne.ConfigError, match="1000"):
        E2BProvider().check_spec(SandboxSpec(user="1000"))


async def test_the_key_is_a_secret_and_env_is_not_stored(provider, service):
    box = await provider.create("a", SandboxSpec(env={"TOKEN": "hush"}, network=False), {})
    request = service.machines[box.id].request

    assert list(provider.secrets()) == [KEY]
    assert "hush" not in repr(request)
    assert request["allow_internet_access"] is False
    assert await exit_code(box, '[ "$TOKEN" = hush ] && [ -z "$E2B_API_KEY" ]') == 0


@pytest.mark.parametrize(("key", "words"), [("", "no API key"), ("e2b_wrong", "refused")])
async def test_a_missing_or_refused_key_is_fatal(provider, monkeypatch, key, words):
    monkeypatch.setenv("E2B_API_KEY", key)

    with pytest.raises(ne.ExperimentFatalError, match=words):
        await provider.preflight(None)
    [finding] = await provider.examine()
    assert (finding.level, "\nfix: set E2B_API_KEY" in finding.message) == ("error", True)


async def test_examining_a_good_key_makes_nothing(provider, service):
    assert [each.level for each in await provider.examine()] == ["info"]
    assert service.creates == []


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [("most_at_once", 0, "rate_limit"), ("is_down", True, "network")],
)
async def test_a_full_plan_or_an_outage_is_retryable(provider, service, setting, value, reason):
    setattr(service, setting, value)

    with pytest.raises(SandboxError) as raised:
        await provider.create("a", SandboxSpec(), {})

    assert raised.value.failure_class == ne.FailureClass(retryable=True, reason=reason)


@pytest.mark.parametrize("spec", [SandboxSpec(image="e2b://none"), SandboxSpec(user="no-one")])
async def test_an_unknown_template_or_user_is_neither_retried_nor_fatal(provider, spec):
    with pytest.raises(SandboxError, match=r"not found|invalid username") as raised:
        await provider.create("a", spec, {})

    assert not hasattr(raised.value, "failure_class")


async def test_creation_is_throttled_across_providers_and_listing_is_paged(service):
    service.creates_per_second, service.page_size = 5, 2
    providers = [E2BProvider(creates_per_second=4) for _ in range(2)]
    await providers[0].examine()

    async with trio.open_nursery() as nursery:
        for n in range(7):
            nursery.start_soon(providers[n % 2].create, str(n), SandboxSpec(), {"run": "a&b=c d"})

    assert len(service.creates) == 7
    listed = await providers[0].list({"run": "a&b=c d"})
    assert sorted(each.name for each in listed) == list("0123456")


async def test_waiting_for_the_throttle_is_not_timed(provider, service):
    await provider.create("a", SandboxSpec(), {})

    assert await waits_untimed(E2BProvider(creates_per_second=0.001).create, "b", SandboxSpec(), {})
    assert len(service.creates) == 1


async def test_a_life_longer_than_the_plans_is_clamped_and_renewed(service):
    service.longest_life = 2
    provider = E2BProvider(max_lifetime_seconds=2)
    box = await provider.create("a", SandboxSpec(lifetime_seconds=600), {})

    assert await exit_code(box, "sleep 2.5") == 0


async def test_no_default_cuts_a_silent_command_or_a_long_turn_short(provider, service):
    service.speed = 150
    box = await provider.create("a", SandboxSpec(lifetime_seconds=3000), {})

    assert await exit_code(box, f"sleep {90 / service.speed}") == 0
    assert await exit_code(box, f"sleep {360 / service.speed}") == 0


async def test_a_sandbox_that_dies_under_a_command_is_lost(provider, service):
    box = await provider.create("a", SandboxSpec(), {})

    async with box.open_process(["sleep", "60"], cwd="/", env={}, user=None) as process:
        service.crash(box.id)
        with pytest.raises(SandboxLostError):
            await process.wait()


async def test_destroy_waits_for_a_cancelled_create_that_has_yet_to_land(provider, service):
    service.may_create.clear()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(provider.create, "a", SandboxSpec(), {})
        await until(lambda: service.creates)
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(provider.destroy, "a")
        await trio.sleep(0.2)
        assert nursery.child_tasks
        service.may_create.set()

    assert service.machines == {}


async def test_a_given_workdir_is_made_and_found_again(provider, tmp_path):
    box = await provider.create("a", SandboxSpec(workdir=f"{tmp_path}/a b/c"), {})

    assert (await provider.attach(box.id)).workdir == f"{tmp_path}/a b/c"
    assert (tmp_path / "a b/c").is_dir()


async def test_a_snapshot_leaves_memory_out(provider, service):
    box = await provider.create("a", SandboxSpec(), {})

    assert service.snapshots[await provider.snapshot(box.id, "0" * 32)]["memory"] is False


async def test_a_registry_image_is_built_once_at_its_size_even_unprepared(provider, service):
    spec = SandboxSpec(image="python:3.12", cpus=0.5, memory_mb=1000)

    async with trio.open_nursery() as nursery:
        for name in "ab":
            nursery.start_soon(provider.create, name, spec, {})
    await provider.create("c", await E2BProvider().prepare(spec, print), {})

    [built] = service.templates.values()
    found = [built[key] for key in ("fromImage", "cpuCount", "memoryMB", "builds")]
    assert found == ["python:3.12", 1, 1024, 1]


async def test_a_dockerfile_is_named_by_its_context_and_sends_no_keys(provider, service, context):
    spec, lines = SandboxSpec(dockerfile="Dockerfile"), []

    first = await provider.prepare(spec, lines.append)
    (context / ".env").write_text("TOKEN=2")
    assert await provider.prepare(spec, lines.append) == first
    (context / "app.py").write_text("2")
    assert await provider.prepare(spec, lines.append) != first

    built = service.templates[first.image.removeprefix("e2b://")]
    assert [step["args"] for step in built["steps"] if step["type"] == "USER"][-1] == ["root"]
    assert "startCmd" not in built
    assert "a line of the build" in lines
    with tarfile.open(fileobj=io.BytesIO(service.uploads[0])) as sent:
        assert {each.name for each in sent if each.isfile()} == {"Dockerfile", "app.py"}


async def test_a_failed_build_shows_its_log_and_is_never_taken_for_done(provider, context):
    (context / "Dockerfile").write_text("FROM debian\nRUN false\n")

    for _ in range(2):
        with pytest.raises(SandboxError, match=r"(?s)a step failed.*a line of the build"):
            await provider.prepare(SandboxSpec(dockerfile="Dockerfile"), print)


async def test_a_multi_stage_dockerfile_is_refused_by_name(provider, context):
    (context / "Dockerfile").write_text("FROM debian AS a\nFROM debian\n")

    with pytest.raises(ne.ConfigError, match=r"Dockerfile: .*Multi-stage"):
        await provider.prepare(SandboxSpec(dockerfile="Dockerfile"), print)

import subprocess
import sys
import threading

import pytest
import trio
from grpclib import Status

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxLostError, SandboxSpec
from niceeval_sandbox_modal import ModalProvider
from support import needs
from support.modal_containers import IS_ROOT
from support.modal_standin import PRIVATE_IMAGE, REGISTRY_LOGIN
from support.queueing import waits_untimed
from support.waiting import until

KEY = "0123456789abcdef" * 2


async def output(sandbox, *argv, user=None):
    async with sandbox.open_process(argv, cwd=sandbox.workdir, env={}, user=user) as process:
        data = b"".join([chunk async for chunk in process.stdout])
        assert await process.wait() == 0
    return data.decode().strip()


def test_making_and_checking_a_provider_does_not_import_the_sdk():
    script = """if True:
        import sys, niceeval_core as ne, niceeval_core.extend as extend
        provider = ne.get_sandbox("modal").provider
        provider.identity(), provider.secrets(), provider.check_spec(extend.SandboxSpec())
        print(type(provider).__name__, "modal" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"ModalProvider False\n"


@pytest.mark.parametrize(
    "settings",
    [{"app": "a b"}, {"token_id": "a"}, {"creates_per_second": 0}, {"registry_login": "me:pw"}],
)
def test_a_bad_setting_is_refused(settings):
    with pytest.raises(ne.ConfigError, match="cannot take"):
        ModalProvider(**settings)


@pytest.mark.parametrize(
    "spec", [{"lifetime_seconds": 86_401}, {"image": "a\nRUN b"}, {"workdir": "app"}]
)
def test_what_modal_cannot_honour_is_refused(spec):
    with pytest.raises(ne.ConfigError, match="cannot take"):
        ModalProvider().check_spec(SandboxSpec(**spec))


def test_tokens_are_secrets_and_no_part_of_the_identity(monkeypatch):
    monkeypatch.setenv("MODAL_TOKEN_SECRET", "from-the-environment")
    provider = ModalProvider(token_id="the-id", token_secret="the-secret")

    assert set(provider.secrets()) == {"the-id", "the-secret", "from-the-environment"}
    assert provider.identity() == ModalProvider().identity()


@pytest.mark.parametrize("is_built", [False, True])
async def test_a_private_image_needs_the_registrys_login(provider, tmp_path, is_built):
    (dockerfile := tmp_path / "Dockerfile").write_text(f"FROM {PRIVATE_IMAGE}")
    spec = SandboxSpec(dockerfile=str(dockerfile)) if is_built else SandboxSpec(image=PRIVATE_IMAGE)
    with pytest.raises(SandboxError, match="set `registry_login=`"):
        await provider.prepare(spec, print)

    logged_in = ModalProvider(registry_login=REGISTRY_LOGIN)

    assert (await logged_in.prepare(spec, print)).image.startswith("im-")
    assert logged_in.identity() == provider.identity()


async def test_an_old_image_builder_wants_python_and_the_error_says_so(
    provider, standin, monkeypatch
):
    monkeypatch.setenv("MODAL_IMAGE_BUILDER_VERSION", "2024.10")

    with pytest.raises(SandboxError, match=r"image builder must be 2025\.06 or later"):
        await provider.prepare(SandboxSpec(image="debian:12"), print)

    [request] = standin.requests["ImageGetOrCreate"]
    assert any("python -m pip" in line for line in request.image.dockerfile_commands)


@pytest.mark.parametrize("seconds", [None, 900.5, 86_400])
async def test_no_default_of_the_sdk_cuts_work_short(provider, standin, seconds):
    await output(await provider.create("a", SandboxSpec(lifetime_seconds=seconds), {}), "true")

    [box] = standin.running
    assert box.request.definition.timeout_secs >= (seconds or 3600)
    assert not box.request.definition.idle_timeout_secs
    assert {start.timeout_secs for start in standin.requests["TaskExecStart"]} == {0}


async def test_limits_reach_modal_and_outlast_a_suspension(provider, standin):
    await provider.create("a", SandboxSpec(cpus=1.5, memory_mb=512, network=False), {})
    await provider.resume(await provider.suspend("a"))

    first, second = (request.definition for request in standin.requests["SandboxCreateV2"])
    assert (first.resources.milli_cpu_max, first.resources.memory_mb_max) == (1500, 512)
    assert first.network_access.network_access_type == first.network_access.BLOCKED
    assert (second.resources, second.network_access) == (first.resources, first.network_access)


async def test_the_environment_goes_only_with_commands(provider, standin):
    sandbox = await provider.create("a", SandboxSpec(env={"KEY": "hush-hush"}), {})
    assert await output(sandbox, "printenv", "KEY") == "hush-hush"
    await provider.snapshot("a", KEY)
    await provider.suspend("a")

    seen = standin.requests.items()
    told = {rpc for rpc, each in seen if any(b"hush-hush" in r.SerializeToString() for r in each)}
    assert told == {"TaskExecStart"}


async def test_arguments_past_modals_cap_arrive_whole_and_leave_no_file(provider):
    sandbox = await provider.create("a", SandboxSpec(), {})
    words = ["it's $(é)\n" * 6000 + "x", "y" * 60_000]

    assert await output(sandbox, "printf", "%s|%s", *words) == "|".join(words)
    assert "argv" not in await output(sandbox, "ls", "-A", "/")


async def test_commands_and_files_belong_to_the_sandboxs_user(provider):
    if not IS_ROOT:
        needs.missing("the stand-in has other users only when it runs as root")
    sandbox = await provider.create("a", SandboxSpec(user="agent", workdir="/srv/app"), {})
    await sandbox.write_bytes("/srv/app/new/file", b"")
    who = ("sh", "-c", 'echo "$(id -u):$(id -g) $HOME"')

    assert await output(sandbox, "stat", "-c%U", ".", "new/file") == "agent\nagent"
    assert await output(sandbox, *who) == "1000:1000 /home/agent"
    assert await output(sandbox, *who, "long" * 20_000) == "1000:1000 /home/agent"
    assert await output(sandbox, *who, user="root") == "0:0 /root"
    assert await output(sandbox, *who, user="4321:77") == "4321:77 /"
    assert await output(await ModalProvider().attach("a"), "id", "-un") == "agent"
    with pytest.raises(SandboxError, match="no user stranger"):
        await provider.create("b", SandboxSpec(user="stranger"), {})


async def test_a_dockerfile_is_built_from_only_what_may_be_sent(provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = 'FROM debian:12|WORKDIR /app|COPY . .|RUN touch built|ENTRYPOINT ["false"]'
    files = {"Dockerfile": lines.replace("|", "\n"), ".dockerignore": "*.log\n*ocker*"}
    (tmp_path / "task/src").mkdir(parents=True)
    for name, text in (files | dict.fromkeys(["src/kept", "big.log", ".env"], "x")).items():
        (tmp_path / "task" / name).write_text(text)
    spec = SandboxSpec(dockerfile="task/Dockerfile")

    prepared = await provider.prepare(spec, [].append)
    for name, each in {"prepared": prepared, "unprepared": spec}.items():
        sandbox = await provider.create(name, each, {})
        assert sandbox.workdir == "/app"
        assert await output(sandbox, "sh", "-c", "find * .env -type f; :") == "built\nsrc/kept"

    (tmp_path / "task/src/kept").write_text("changed")
    assert (await provider.prepare(spec, [].append)).image != prepared.image


async def test_a_failed_build_gives_its_reason_and_is_not_retried(provider):
    with pytest.raises(SandboxError, match="manifest unknown: nothing:1") as raised:
        await provider.prepare(SandboxSpec(image="nothing:1"), [].append)
    assert not hasattr(raised.value, "failure_class")


async def test_a_snapshot_that_modal_has_dropped_is_not_found(provider, standin):
    await provider.create("a", SandboxSpec(), {})
    image = await provider.snapshot("a", KEY)
    assert await ModalProvider().find_snapshot(KEY) == image

    del standin.images[image]

    assert await ModalProvider().find_snapshot(KEY) is None


async def test_a_suspended_sandbox_runs_nothing_and_is_destroyed_whole(provider, standin):
    await provider.create("a name/é", SandboxSpec(), {"project": "/a path/é"})
    images = set(standin.images)
    id = await provider.suspend("a name/é")
    other = ModalProvider()
    assert standin.running == []
    assert [info.id for info in await other.list({"project": "/a path/é"})] == [id]

    await other.destroy("a name/é")

    assert set(standin.images) == images
    assert not any(standin.dicts.values())
    with pytest.raises(SandboxLostError):
        await other.resume(id)


async def test_a_failed_resume_loses_nothing(provider, standin):
    await (await provider.create("a", SandboxSpec(), {})).write_bytes("/file", b"kept")
    await provider.suspend("a")
    standin.refuse["SandboxCreateV2"] = [Status.RESOURCE_EXHAUSTED]
    with pytest.raises(SandboxError):
        await provider.resume("a")

    sandbox = await provider.attach(await provider.resume("a"))

    assert await sandbox.read_bytes("/file") == b"kept"


async def test_a_sandbox_that_modal_ends_under_a_command_is_lost(provider, standin):
    sandbox = await provider.create("a", SandboxSpec(), {})
    async with sandbox.open_process(["sleep", "600"], cwd="/", env={}, user=None) as process:
        standin.do(standin.end(*standin.running))
        with pytest.raises(SandboxLostError):
            await process.wait()
    assert await provider.list({}) == []


async def test_a_sandbox_that_appears_after_its_create_was_cancelled_is_destroyed(
    provider, standin
):
    gate = standin.gates["before create"] = threading.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(provider.create, "a", SandboxSpec(), {})
        await until(lambda: standin.requests["SandboxCreateV2"])
        nursery.cancel_scope.cancel()
    before = len(standin.boxes)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(provider.destroy, "a")
        await until(lambda: standin.requests["SandboxListPage"])
        gate.set()

    assert (len(standin.boxes), standin.running) == (before + 1, [])


async def test_creation_is_spaced_out_across_providers_and_the_wait_is_not_timed(provider, standin):
    slow = ModalProvider(creates_per_second=0.001)
    spec = await slow.prepare(SandboxSpec(), print)
    await provider.create("a", spec, {})

    assert await waits_untimed(slow.create, "b", spec, {})
    assert len(standin.requests["SandboxCreateV2"]) == 1


@pytest.mark.parametrize(
    ("status", "is_retryable"),
    [(Status.RESOURCE_EXHAUSTED, True), (Status.UNAVAILABLE, True), (Status.OUT_OF_RANGE, False)],
)
async def test_only_a_passing_failure_asks_for_a_retry(provider, standin, status, is_retryable):
    standin.refuse["SandboxCreateV2"] = [status] * 100
    with pytest.raises(SandboxError, match="refused by the stand-in") as raised:
        await provider.create("a", SandboxSpec(), {})
    assert getattr(raised.value, "failure_class", ne.FailureClass()).retryable == is_retryable


async def test_the_doctor_tells_a_good_token_from_a_refused_one(provider, standin):
    [good] = await provider.examine()
    [bad] = await ModalProvider(token_id="ak-other", token_secret="as-wrong").examine()

    assert (good.level, bad.level) == ("info", "error")
    assert "fix: set MODAL_TOKEN_ID" in bad.message
    assert "as-wrong" not in bad.message
    assert set(standin.requests) == {"ClientHello"}

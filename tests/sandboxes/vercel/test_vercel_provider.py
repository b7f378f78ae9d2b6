import json
import subprocess
import sys

import pytest
import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxLostError, SandboxSpec
from niceeval_sandbox_vercel import VercelProvider
from niceeval_sandbox_vercel.encoding import decode
from support import needs
from support.modal_containers import IS_ROOT
from support.vercel_standin import IMAGES, TOKEN
from support.waiting import until

KEY = "0123456789abcdef" * 2


def shell(box, script, user=None):
    return box.open_process(["sh", "-c", script], cwd=box.workdir, env={}, user=user)


async def run(box, script, user=None):
    async with shell(box, script, user) as process:
        output = b"".join([chunk async for chunk in process.stdout])
        return await process.wait(), output.decode().strip()


def test_making_and_checking_a_provider_does_not_import_the_sdk():
    script = """if True:
        import sys, niceeval_core as ne, niceeval_core.extend as extend
        provider = ne.get_sandbox("vercel").provider
        provider.identity(), provider.secrets(), provider.check_spec(extend.SandboxSpec())
        print(type(provider).__name__, "vercel" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"VercelProvider False\n"


@pytest.mark.parametrize(
    "settings",
    [{"region": "US East"}, {"api_url": 1}, *({"max_lifetime_seconds": it} for it in (0, "1h"))],
)
def test_a_bad_setting_is_refused(settings):
    with pytest.raises(ne.ConfigError, match=next(iter(settings))):
        VercelProvider(**settings)


@pytest.mark.parametrize(
    "spec",
    [
        {"dockerfile": "Dockerfile"},
        {"image": "ghcr.io/some/image:1"},
        {"cpus": 3},
        {"cpus": 0.5},
        {"memory_mb": 512},
        {"cpus": 2, "memory_mb": 2048},
        {"lifetime_seconds": 86_401},
        {"workdir": "app"},
    ],
    ids=str,
)
def test_what_vercel_cannot_honour_is_refused(spec):
    with pytest.raises(ne.ConfigError, match="cannot take"):
        VercelProvider().check_spec(SandboxSpec(**spec))


def test_only_the_region_is_in_the_identity(monkeypatch):
    monkeypatch.delenv("VERCEL_REGION", raising=False)
    assert VercelProvider(api_url="http://127.0.0.1", max_lifetime_seconds=9).identity() == {}
    monkeypatch.setenv("VERCEL_REGION", "sfo1")
    assert VercelProvider().identity() == {"region": "sfo1"}
    assert VercelProvider(region="cdg1").identity() == {"region": "cdg1"}


async def test_the_spec_reaches_vercel_and_no_default_cuts_work_short(service):
    spec = SandboxSpec(image=IMAGES[1], memory_mb=8192, network=False, lifetime_seconds=900.5)
    await VercelProvider(api_url=service.url, region="cdg1").create("a", spec, {})

    [asked] = service.requests["create"]
    assert {key: asked[key] for key in asked.keys() - {"name", "projectId", "tags"}} == {
        "image": IMAGES[1],
        "resources": {"vcpus": 4},
        "networkPolicy": {"mode": "deny-all"},
        "timeout": 901_000,
        "region": "cdg1",
        "persistent": False,
    }
    assert {"timeout" in each for each in service.requests["start"]} == {False}


async def test_a_network_that_vercel_did_not_block_is_an_error(provider, service):
    service.knows_policies = False

    with pytest.raises(SandboxError, match="did not confirm that the sandbox has no network"):
        await provider.create("a", SandboxSpec(network=False), {})
    assert service.requests["start"] == []


async def test_a_life_past_the_plans_is_cut_only_when_the_user_says_so(provider, service):
    service.longest_life, spec = 2700, SandboxSpec(lifetime_seconds=3600)
    with pytest.raises(SandboxError, match=r"(?s)plan allows.*fix: .*max_lifetime_seconds=2700"):
        await provider.create("a", spec, {})

    await VercelProvider(api_url=service.url, max_lifetime_seconds=2700).create("a", spec, {})

    assert service.boxes["a"].settings["timeout"] == 2_700_000


async def test_the_token_is_a_secret_and_env_goes_only_with_commands(provider, service):
    box = await provider.create("a", SandboxSpec(env={"KEY": "hush"}), {})
    assert await run(box, 'echo "$KEY$VERCEL_TOKEN"') == (0, "hush")
    await provider.snapshot("a", KEY)

    assert list(provider.secrets()) == [TOKEN]
    assert [name for name, each in service.requests.items() if "hush" in repr(each)] == ["start"]
    assert not any("hush" in repr(each["args"]) for each in service.requests["start"])


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("VERCEL_TOKEN", "", "no credentials"),
        ("VERCEL_TEAM_ID", "", "no credentials"),
        ("VERCEL_TOKEN", "wrong", "Not authorized"),
        ("VERCEL_TOKEN", f"{TOKEN}\n", "line break"),
        ("VERCEL_PROJECT_ID", "prj_other", "no such project"),
    ],
)
async def test_missing_or_wrong_credentials_are_fatal(provider, monkeypatch, name, value, words):
    monkeypatch.setenv(name, value)

    with pytest.raises(ne.ExperimentFatalError, match=words):
        await provider.preflight(None)
    [finding] = await provider.examine()
    assert (finding.level, finding.code) == ("error", "vercel-token")
    assert "fix: set VERCEL_TOKEN" in finding.message
    assert TOKEN not in finding.message


async def test_the_doctor_makes_nothing_and_an_outage_does_not_stop_a_run(provider, service):
    [good] = await provider.examine()
    service.refuse["list"] = [503, 503]
    [bad] = await provider.examine()
    await provider.preflight(None)

    assert (good.level, bad.level, bad.code) == ("info", "error", "vercel-service")
    assert set(service.requests) == {"list"}


@pytest.mark.parametrize(
    ("status", "meaning"),
    [
        (429, ne.FailureClass(retryable=True, reason="rate_limit", retry_after_seconds=0.01)),
        (502, ne.FailureClass(retryable=True, reason="network")),
        (404, None),
    ],
)
async def test_only_a_passing_failure_asks_for_a_retry(provider, service, status, meaning):
    service.refuse["create"] = [status]

    with pytest.raises(SandboxError, match="refused by the stand-in") as raised:
        await provider.create("a", SandboxSpec(), {})

    assert getattr(raised.value, "failure_class", None) == meaning
    assert not isinstance(raised.value, SandboxLostError)


async def test_a_command_is_sent_again_only_after_a_rate_limit(provider, service):
    box = await provider.create("a", SandboxSpec(), {})
    service.refuse["start"] = [429, 429]
    assert await run(box, "echo once >> file; cat file") == (0, "once")

    for answers in ([502], [429] * 5):
        service.refuse["start"] = answers
        with pytest.raises(SandboxError, match="refused by the stand-in") as raised:
            await run(box, "true")
        assert not hasattr(raised.value, "failure_class")


async def test_a_session_that_ends_is_lost_and_never_replaced(provider, service):
    await provider.create("a", SandboxSpec(), {})
    # It has a snapshot now, from which the SDK would be glad to start another session.
    box = await provider.attach(await provider.resume(await provider.suspend("a")))
    async with shell(box, "sleep 600") as process:
        service.expire("a")
        with pytest.raises(SandboxLostError):
            await process.wait()

    with pytest.raises(SandboxLostError):
        await run(box, "true")
    with pytest.raises(SandboxLostError):
        await provider.attach("a")
    assert service.boxes["a"].session.status == "stopped"
    assert [each.name for each in await provider.list({})] == ["a"]


@pytest.mark.parametrize("fault", ["a record is garbled", "the logs stop"])
async def test_output_that_vercel_drops_is_an_error_and_no_exit_code(provider, service, fault):
    box = await provider.create("a", SandboxSpec(), {})
    seen = []

    def tamper(record):
        seen.append(record)
        if fault == "the logs stop":
            return [] if len(seen) > 3 else [json.dumps(record)]
        return [json.dumps(record)[1:] if len(seen) == 4 else json.dumps(record)]

    service.tamper = tamper
    with pytest.raises(SandboxError, match=r"damaged|stopped short"):
        await run(box, "head -c 500000 /dev/zero")


async def test_a_log_that_vercel_stops_collecting_is_an_error_and_no_exit_code(provider, service):
    box = await provider.create("a", SandboxSpec(), {})

    async with shell(box, "read go; seq 100000") as process:
        service.close_logs("a")
        await process.stdin.aclose()
        with pytest.raises(SandboxError, match="stopped short"):
            await process.wait()


async def test_a_line_that_is_cut_in_its_count_is_not_the_last_line():
    async def lines():
        yield "4 YWJj\n"
        yield "4"  # of "44 ..."

    async def ignore(chunk):
        pass

    assert not await decode(lines(), ignore)


async def test_input_that_vercel_gives_up_on_is_an_error_and_no_closed_pipe(provider, service):
    box = await provider.create("a", SandboxSpec(), {})

    async with shell(box, "cat") as process:
        service.refuse["stdin"] = [504, 504]
        with pytest.raises(SandboxError, match="refused by the stand-in"):
            await process.stdin.send_all(b"lost")


async def test_logs_that_are_cut_off_go_on_where_they_were(provider, service):
    box = await provider.create("a", SandboxSpec(), {})
    counts = iter(range(10**6))
    service.tamper = lambda record: None if next(counts) == 4 else [json.dumps(record)]

    assert await run(box, "seq 100000") == (0, "\n".join(map(str, range(1, 100_001))))
    assert len(service.requests["logs"]) == len(service.requests["start"]) + 1


@pytest.mark.parametrize(("signal", "outcome"), [("TERM", (3, b"after\n")), ("KILL", (137, b""))])
async def test_a_command_that_signals_the_shells_around_it_is_no_outage(provider, signal, outcome):
    box = await provider.create("a", SandboxSpec(), {})
    script = f"""echo ready; read go
        parent() {{ sed -n 's/^PPid:\\s*//p' /proc/$1/status; }}
        children() {{ cat /proc/$1/task/$1/children; }}
        inner=$(parent $PPID); outer=$(parent $inner)
        kill -{signal} $outer $(children $outer) $(children $inner) && echo after; exit 3"""

    async with shell(box, script) as process:
        await process.stdout.receive_some()
        await process.stdin.aclose()
        output = b"".join([chunk async for chunk in process.stdout])

        assert (await process.wait(), output) == outcome


async def test_a_warning_from_the_start_of_the_shell_is_no_damage(provider):
    box = await provider.create("a", SandboxSpec(env={"LD_PRELOAD": "/missing.so"}), {})

    assert await run(box, "echo hello") == (0, "hello")


async def test_an_image_without_base64_is_named_as_the_cause(provider, service):
    if not IS_ROOT:
        needs.missing("the stand-in has other users only when it runs as root")
    box = await provider.create("a", SandboxSpec(), {})
    hide = ["mount", "--bind", "/dev/null", "/usr/bin/base64"]
    await trio.run_process(service.boxes["a"].session.container.enter(hide))

    with pytest.raises(SandboxError, match="the image needs both"):
        await run(box, "true")


@pytest.mark.slow
async def test_more_commands_are_open_than_the_sdk_has_connections(provider):
    box = await provider.create("a", SandboxSpec(), {})
    opened, all_open = [], trio.Event()

    async def hold():
        async with shell(box, "read line") as process:
            opened.append(process)
            if len(opened) == 105:
                all_open.set()
            await all_open.wait()
            await process.stdin.send_all(b"\n")
            assert await process.wait() == 0

    async with trio.open_nursery() as nursery:
        for _ in range(105):
            nursery.start_soon(hold)


async def test_the_workdir_is_no_home_and_other_users_are_reached_through_root(provider):
    if not IS_ROOT:
        needs.missing("the stand-in has other users only when it runs as root")
    box = await provider.create("a", SandboxSpec(), {})
    await provider.create("b", SandboxSpec(user="nobody", workdir="/srv/app"), {})
    other = await provider.attach("b")

    assert await run(box, "id -u; pwd") == (0, "1000\n/vercel/workspace")
    assert await run(box, "id -u; echo $HOME", user="root") == (0, "0\n/root")
    assert await run(other, "touch file && id -un && pwd") == (0, "nobody\n/srv/app")
    with pytest.raises(SandboxError, match="no user stranger"):
        await provider.create("c", SandboxSpec(user="stranger"), {})


async def test_listing_is_paged_and_leaves_out_a_snapshots_pointer(provider, service):
    service.page_size = 2
    for name in "abc":
        await provider.create(name, SandboxSpec(), {"run": "1"})
    await provider.snapshot("a", KEY)

    assert [each.name for each in await provider.list({})] == list("abc")
    assert service.boxes[f"niceeval-cache-{KEY}"].session.status == "stopped"


async def test_a_kept_sandbox_takes_its_own_snapshots_with_it_and_no_other(provider, service):
    await provider.create("a", SandboxSpec(), {})
    cached = await provider.snapshot("a", KEY)
    await provider.destroy("a")
    await provider.create("b", SandboxSpec(snapshot=cached, image=IMAGES[1]), {})
    await provider.suspend("b")

    await provider.destroy("b")

    assert list(service.snapshots) == [cached] == [await provider.find_snapshot(KEY)]


async def test_a_snapshot_that_is_gone_or_about_to_go_is_not_found(provider, service):
    await provider.create("a", SandboxSpec(), {})
    taken = await provider.snapshot("a", KEY)
    record = service.snapshots[taken]["record"]

    record["expiresAt"] = record["createdAt"] + 3_600_000
    assert await provider.find_snapshot(KEY) is None
    del service.snapshots[taken]
    assert await provider.find_snapshot(KEY) is None

    await provider.create("b", SandboxSpec(), {})
    assert await provider.snapshot("b", KEY) == await provider.find_snapshot(KEY)


async def test_suspending_is_harmless_if_it_is_kept_and_an_error_if_it_is_lost(provider, service):
    for name in "ab":
        await provider.create(name, SandboxSpec(), {})
    service.expire("b")

    assert await provider.suspend(await provider.suspend("a")) == "a"
    with pytest.raises(SandboxLostError):
        await provider.suspend("b")


async def test_a_kept_sandbox_whose_snapshot_has_expired_is_lost(provider, service):
    await provider.create("a", SandboxSpec(), {})
    await provider.suspend("a")
    service.snapshots.clear()

    with pytest.raises(SandboxLostError):
        await provider.resume("a")


async def test_destroy_waits_for_a_cancelled_create_that_has_yet_to_land(provider, service):
    service.may_create.clear()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(provider.create, "a", SandboxSpec(), {})
        await until(lambda: service.requests["create"])
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(VercelProvider(api_url=service.url).destroy, "a")
        await until(lambda: service.requests["get"])
        service.may_create.set()

    assert (service.boxes, len(service.requests["delete"])) == ({}, 1)

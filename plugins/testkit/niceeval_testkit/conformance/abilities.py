"""Promises of the abilities that a provider may leave out."""

import os
import uuid
from pathlib import Path

import attrs
import trio

from niceeval_core.extend import (
    OpensTerminals,
    PreparesImages,
    SandboxLostError,
    SharesHost,
    Suspends,
    TakesSnapshots,
    supports,
)
from niceeval_testkit.conformance.check import (
    Box,
    NotApplicableError,
    Probe,
    expect,
    may_be_refused,
    raises,
    require,
)


async def check_prepare_keeps_the_rest_of_the_spec(probe: Probe) -> None:
    spec = attrs.evolve(probe.spec, env={"KIT_A": "1"})
    prepared = await probe.provider_with(PreparesImages).prepare(spec, lambda text: None)
    found = prepared.env, prepared.lifetime_seconds, prepared.network
    expect("env, lifetime and network", found, (spec.env, spec.lifetime_seconds, spec.network))


async def check_an_unknown_snapshot_is_not_found(probe: Probe) -> None:
    provider = probe.provider_with(TakesSnapshots)
    expect("find_snapshot", await provider.find_snapshot(uuid.uuid4().hex), None)


async def check_a_snapshot_keeps_files_but_not_env_or_labels(probe: Probe) -> None:
    provider, key = probe.provider_with(TakesSnapshots), uuid.uuid4().hex
    labels = {"niceeval.origin": key}
    origin = await probe.create(labels, env={**probe.spec.env, "KIT_A": "private"})
    await origin.output("echo saved >file && chmod 750 file && ln -s file link")
    with may_be_refused():
        taken = await provider.snapshot(origin.provided.id, key)
    await probe.provider.destroy(origin.name)
    found = await provider.find_snapshot(key)
    require(found, "find_snapshot does not find the snapshot that was taken")
    for snapshot in (taken, found):
        box = await probe.create(snapshot=snapshot)
        saved = await box.output("cat link && find file -perm 750 && echo more >>file")
        expect("the files", saved, b"saved\nfile\n")
        expect("the origin's env", await box.output('printf %s "$KIT_A"'), b"")
    expect("the sandboxes with the origin's label", await probe.listed(labels), [])


async def _suspend(probe: Probe) -> str:
    with may_be_refused():
        return str(await probe.provider_with(Suspends).suspend(probe.box.provided.id))


async def check_a_resumed_sandbox_has_its_files(probe: Probe) -> None:
    await probe.box.output("echo kept >file")
    id = await probe.provider_with(Suspends).resume(await _suspend(probe))
    box = Box(probe.box.name, await probe.provider.attach(id))
    expect("the file", await box.output("cat file"), b"kept\n")
    await probe.provider.destroy(box.name)
    expect("the list after destroy", await probe.listed(), [])


async def check_a_suspended_sandbox_is_listed_and_can_be_destroyed(probe: Probe) -> None:
    id = await _suspend(probe)
    found = [(info.id, info.name) for info in await probe.provider.list(probe.labels)]
    expect("the list", found, [(id, probe.box.name)])
    await probe.provider.destroy(probe.box.name)
    expect("the list after destroy", await probe.listed(), [])
    with raises(SandboxLostError, "attach after destroy"):
        await probe.provider.attach(id)


async def check_resuming_a_running_sandbox_is_harmless(probe: Probe) -> None:
    resume = probe.provider_with(Suspends).resume
    await probe.box.output("echo kept >file")
    box = Box(probe.box.name, await probe.provider.attach(await resume(probe.box.provided.id)))
    expect("the file", await box.output("cat file"), b"kept\n")


async def check_a_terminal_command_is_a_list_of_words(probe: Probe) -> None:
    argv = probe.provider_with(OpensTerminals).terminal_command(probe.box.provided.id)
    if argv is None:
        raise NotApplicableError
    is_words = not isinstance(argv, str) and all(isinstance(word, str) for word in argv)
    require(argv and is_words, f"terminal_command returned {argv!r}")


def _host_folder(probe: Probe) -> Path:
    if not supports(probe.box.provided, SharesHost):
        raise NotApplicableError
    return Path(probe.box.provided.host_folder())


async def check_the_host_folder_holds_the_workdir_and_goes_with_it(probe: Probe) -> None:
    folder, file = _host_folder(probe), Path(probe.box.path("file"))
    await probe.box.output("touch file")
    require(file.is_relative_to(folder) and file.exists(), f"{folder} does not hold the workdir")
    await probe.provider.destroy(probe.box.name)
    require(not folder.exists(), f"{folder} is still there")


async def check_destroy_ends_what_runs_on_the_host(probe: Probe) -> None:
    _host_folder(probe)
    # The pipe ends when its last writer does, which shows with no sandbox left to ask.
    os.mkfifo(probe.box.path("pipe"))
    reader = os.open(probe.box.path("pipe"), os.O_RDONLY | os.O_NONBLOCK)
    async with trio.lowlevel.FdStream(reader) as pipe:
        await probe.box.output("exec 3>pipe; sleep 300 >/dev/null 2>&1 &")
        await probe.provider.destroy(probe.box.name)
        await pipe.receive_some()

"""Promises about making, finding and destroying sandboxes."""

import json
import uuid

import trio

from niceeval_core.extend import SandboxLostError
from niceeval_testkit.conformance.check import Box, Probe, expect, raises, read_line, require


async def check_identity_is_json_and_stable(probe: Probe) -> None:
    before = json.dumps(probe.provider.identity(), sort_keys=True)
    await probe.create()
    expect("identity()", json.dumps(probe.provider.identity(), sort_keys=True), before)


async def check_sandboxes_do_not_share_files(probe: Probe) -> None:
    await probe.box.output("touch mine")
    other = await probe.create()
    require(other.provided.id != probe.box.provided.id, "two sandboxes have one id")
    require((await other.sh("test -e mine")).code == 1, "one sandbox has another's file")


async def check_list_gives_id_name_and_labels(probe: Probe) -> None:
    labels = {"niceeval.check": uuid.uuid4().hex, "niceeval.path": "/a b/é=c,d&e"}
    box = await probe.create(labels)
    found = [
        (info.id, info.name, {key: info.labels.get(key) for key in labels})
        for info in await probe.provider.list(labels)
    ]
    expect("the list", found, [(box.provided.id, box.name, labels)])


async def check_list_requires_every_label(probe: Probe) -> None:
    labels = {**probe.labels, "niceeval.side": "left"}
    box = await probe.create(labels)
    expect("by one label", await probe.listed(), sorted([probe.box.name, box.name]))
    expect("by both", await probe.listed(labels), [box.name])
    expect("by another value", await probe.listed({**labels, "niceeval.side": "lef"}), [])


async def check_attach_reaches_the_same_sandbox(probe: Probe) -> None:
    first = probe.box.provided
    await probe.box.output("echo text >file")
    again = Box(probe.box.name, await probe.provider.attach(first.id))
    found = again.provided.id, again.provided.workdir
    expect("`id` and `workdir`", found, (first.id, first.workdir))
    expect("the file", await again.output("cat file"), b"text\n")


async def check_a_destroyed_sandbox_is_not_listed(probe: Probe) -> None:
    await probe.provider.destroy(probe.box.name)
    expect("the list", await probe.listed(), [])


async def check_destroy_spares_other_sandboxes(probe: Probe) -> None:
    other = await probe.create()
    await probe.provider.destroy(probe.box.name)
    await probe.provider.destroy(other.name[:-1])
    expect("the other sandbox", await other.output("echo alive"), b"alive\n")


async def check_destroying_what_is_absent_is_harmless(probe: Probe) -> None:
    for name in (probe.new_name(), probe.box.name, probe.box.name):
        await probe.provider.destroy(name)


async def check_attaching_to_a_lost_sandbox_raises(probe: Probe) -> None:
    await probe.provider.destroy(probe.box.name)
    with raises(SandboxLostError, "attach"):
        await probe.provider.attach(probe.box.provided.id)


async def check_a_command_in_a_lost_sandbox_raises(probe: Probe) -> None:
    await probe.provider.destroy(probe.box.name)
    with raises(SandboxLostError, "a command"):
        await probe.box.run(["true"])


async def check_files_of_a_lost_sandbox_raise(probe: Probe) -> None:
    await probe.provider.destroy(probe.box.name)
    with raises(SandboxLostError, "read_bytes"):
        await probe.box.provided.read_bytes(probe.box.path("file"))
    with raises(SandboxLostError, "write_bytes"):
        await probe.box.provided.write_bytes(probe.box.path("file"), b"text")


async def check_losing_the_sandbox_never_passes_for_an_exit_code(probe: Probe) -> None:
    async with probe.box.start("echo ready; sleep 300") as process:
        await read_line(process.stdout)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(probe.provider.destroy, probe.box.name)
            with raises(SandboxLostError, "wait"):
                await process.wait()


async def check_destroy_removes_what_a_cancelled_create_made(probe: Probe) -> None:
    started = trio.current_time()
    timed = await probe.create()
    seconds = trio.current_time() - started
    for share in (0, 0.1, 0.5, 0.9):
        name = probe.new_name()
        with trio.move_on_after(seconds * share):
            await probe.provider.create(name, probe.spec, probe.labels)
        await probe.provider.destroy(name)
    # A create that was only abandoned has had its time once a later one is through.
    later = await probe.create()
    await later.run(["true"])
    expect("the list", await probe.listed(), sorted([probe.box.name, timed.name, later.name]))


async def check_creates_overlap(probe: Probe) -> None:
    async def create_and_use() -> None:
        box = await probe.create()
        await box.output("mkdir mine")

    async with trio.open_nursery() as nursery:
        for _each in range(3):
            nursery.start_soon(create_and_use)
    expect("the list", await probe.listed(), sorted(probe.names))

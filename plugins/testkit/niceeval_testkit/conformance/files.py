"""Promises about files, and that commands see the same ones."""

import io
import tarfile
import uuid

import trio

from niceeval_testkit.conformance.check import Probe, expect, may_be_refused, raises, require
from niceeval_testkit.conformance.commands import EVERY_BYTE, noise

_ODD_NAMES = (" a b ", 'it\'s "x"', "$(id);`id`", "-rf", "a\\n*", "a\nb", "漢🙂", "%41+#?&=")


async def check_the_workdir_is_an_absolute_writable_folder(probe: Probe) -> None:
    require(probe.box.provided.workdir.startswith("/"), "`workdir` is not an absolute path")
    await probe.box.output("mkdir folder && echo text >folder/file")


async def check_files_are_exact_bytes(probe: Probe) -> None:
    box = probe.box
    for index, data in enumerate((b"", EVERY_BYTE + b"\r\n\n")):
        await box.provided.write_bytes(box.path(f"file{index}"), data)
        expect("what a command reads", await box.output(f"cat file{index}"), data)
        found = await box.provided.read_bytes(box.path(f"file{index}"))
        expect("what read_bytes returns", (type(found), found), (bytes, data))


async def check_a_large_file_arrives_whole(probe: Probe) -> None:
    box, data = probe.box, noise(8 * 2**20)
    await box.provided.write_bytes(box.path("large"), data)
    expect("the file", await box.provided.read_bytes(box.path("large")), data)


async def check_writing_makes_missing_folders(probe: Probe) -> None:
    await probe.box.provided.write_bytes(probe.box.path("a/b/file"), b"text")
    expect("the file", await probe.box.output("mkdir a/c a/b/c && cat a/b/file"), b"text")


async def check_writing_replaces_all_of_a_file(probe: Probe) -> None:
    await probe.box.output("echo a longer text >file")
    await probe.box.provided.write_bytes(probe.box.path("file"), b"short")
    expect("the file", await probe.box.output("cat file"), b"short")


async def check_a_written_file_is_the_users_and_not_executable(probe: Probe) -> None:
    await probe.box.provided.write_bytes(probe.box.path("folder/file"), b"text")
    found = await probe.box.output('find folder -user "$(id -u)" -perm -600')
    expect("what the user owns and may change", found.split(), [b"folder", b"folder/file"])
    expect("what is executable", await probe.box.output("find folder -type f -perm -100"), b"")


async def check_reading_a_missing_file_raises_file_not_found(probe: Probe) -> None:
    await probe.box.output("ln -s nowhere dangling")
    for name in ("missing", "missing/file", "dangling"):
        with raises(FileNotFoundError, f"read_bytes of {name}"):
            await probe.box.provided.read_bytes(probe.box.path(name))


async def check_odd_file_names_work(probe: Probe) -> None:
    box = probe.box
    for name in _ODD_NAMES:
        await box.provided.write_bytes(box.path(name), name.encode())
        expect(f"the file {name!r}", await box.provided.read_bytes(box.path(name)), name.encode())
    found = await box.run(["cat", "--", *_ODD_NAMES])
    expect("what a command reads", found.stdout.decode(), "".join(_ODD_NAMES))


async def check_paths_follow_links(probe: Probe) -> None:
    box = probe.box
    await box.output("mkdir real && ln -s real folder && ln -s real/file link")
    await box.provided.write_bytes(box.path("folder/file"), b"text")
    expect("the file behind the link", await box.provided.read_bytes(box.path("link")), b"text")


async def check_an_archive_keeps_modes_and_links(probe: Probe) -> None:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tool, link = tarfile.TarInfo("tool"), tarfile.TarInfo("link")
        tool.mode, link.type, link.linkname = 0o750, tarfile.SYMTYPE, "tool"
        tar.addfile(tool)
        tar.addfile(link)
    script = "tar -xpf - && cat >/dev/null && find tool -perm 750 && find link -type l"
    found = await probe.box.output(script, stdin=archive.getvalue())
    expect("what came through `tar`", found, b"tool\nlink\n")


async def check_file_calls_overlap(probe: Probe) -> None:
    async def round_trip(size: int) -> None:
        path = probe.box.path(f"new/{size}")
        await probe.box.provided.write_bytes(path, noise(size))
        expect("the file", await probe.box.provided.read_bytes(path), noise(size))

    async with trio.open_nursery() as nursery:
        for size in range(70_000, 70_006):
            nursery.start_soon(round_trip, size)


async def check_the_specs_workdir_is_made_and_used(probe: Probe) -> None:
    # A name of its own, and removed again, since the sandbox's /tmp may be this machine's.
    workdir = f"/tmp/niceeval-check-{uuid.uuid4().hex}"
    with may_be_refused():
        box = await probe.create(workdir=workdir)
    expect("`workdir`", box.provided.workdir, workdir)
    await box.output('touch file && rm file && cd / && rmdir "$1"', workdir)


async def check_the_specs_user_runs_commands_and_owns_files(probe: Probe) -> None:
    with may_be_refused():
        box = await probe.create(user="nobody")
    expect("`id -un`", await box.output("touch made && id -un"), b"nobody\n")
    await box.provided.write_bytes(box.path("folder/file"), b"text")
    expect("what others own", await box.output("find made folder ! -user nobody"), b"")

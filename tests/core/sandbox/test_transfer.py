import io
import os
import tarfile
from pathlib import Path

import pytest

from niceeval_core.model.errors import ConfigError, SandboxError
from niceeval_core.sandbox.transfer import upload_entries
from support.sandboxes import open_sandbox, write_tree

ODD_NAMES = ["-rf", "a b", "new\nline", "back\\nslash", "$(x)'\"*", "中文", "d/" + "long" * 50]


@pytest.fixture
async def sandbox():
    async with open_sandbox("remote") as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    "obstacle",
    [
        "mkdir tests; echo mine > tests/test_fix.py; chmod 444 tests/test_fix.py; chmod 555 tests",
        "mkdir tests; ln -s ../src/test_fix.py tests/test_fix.py",
        "mkdir tests; ln src/test_fix.py tests/test_fix.py",
        "mkdir tests; ln -s ../src tests/test_fix.py; ln -s ../src tests/unit",
        "mkdir -p tests/test_fix.py/deep/er; chmod 0 tests/test_fix.py/deep",
        "ln -s src tests",
        "ln -s nowhere tests",
        "echo mine > tests",
    ],
)
@pytest.mark.parametrize("as_file", [False, True])
async def test_an_upload_replaces_what_the_agent_put_there(sandbox, tmp_path, obstacle, as_file):
    write_tree(tmp_path, {"test_fix.py": "hidden", "unit/test_fix.py": "hidden"})
    await sandbox.shell(f"mkdir src; printf mine > src/test_fix.py; {obstacle}", check=True)
    if as_file:
        await sandbox.upload(tmp_path / "test_fix.py", "tests/test_fix.py")
    else:
        await sandbox.upload(tmp_path, "tests")
    assert await sandbox.read_text("tests/test_fix.py") == "hidden"
    assert await sandbox.read_text("src/test_fix.py") == "mine"


async def test_a_tree_goes_up_and_comes_down_with_names_modes_and_links(sandbox, tmp_path):
    source = write_tree(tmp_path / "source", {name: name for name in [*ODD_NAMES, "run.sh"]})
    (source / "run.sh").chmod(0o775)
    (source / "link").symlink_to("run.sh")
    (source / "empty").mkdir()
    await sandbox.write_text("it's here/kept", "kept")
    await sandbox.upload(source, "it's here")
    await sandbox.shell("ln run.sh twin", cwd="it's here", check=True)
    await sandbox.download("it's here", back := tmp_path / "back")
    assert upload_entries(back).keys() == upload_entries(source).keys() | {"kept", "twin"}
    assert [(back / name).read_text() for name in ODD_NAMES] == ODD_NAMES
    assert (back / "run.sh").stat().st_mode & 0o777 == 0o775
    assert (back / "twin").read_text() == os.readlink(back / "link") == "run.sh"


async def test_ignored_files_and_bytecode_stay_behind(sandbox, tmp_path):
    names = ["a.py", "a.log", "keep.log", "build/x", "pkg/__pycache__/a.pyc"]
    source = write_tree(tmp_path / "source", dict.fromkeys(names, ""))
    await sandbox.upload(source, ignore=["*.log", "!keep.log", "build/"])
    assert list(upload_entries(Path(sandbox.workdir))) == ["a.py", "keep.log", "pkg"]
    assert os.listdir(f"{sandbox.workdir}/pkg") == []
    await sandbox.download(".", tmp_path / "back", ignore=["*.log", "pkg/"])
    assert os.listdir(tmp_path / "back") == ["a.py"]


async def test_one_file_is_named_by_its_target_or_goes_into_a_folder(sandbox, tmp_path):
    write_tree(tmp_path, {"a": "text"})
    for target in (".", "into/", "b"):
        await sandbox.upload(tmp_path / "a", target)
    assert list(upload_entries(Path(sandbox.workdir))) == ["a", "b", "into", "into/a"]
    await sandbox.download("b", tmp_path / "new/c")
    await sandbox.download("b", f"{tmp_path}/folder/")
    assert (tmp_path / "new/c").read_text() == (tmp_path / "folder/b").read_text() == "text"


async def test_a_missing_source_is_named(sandbox, tmp_path):
    with pytest.raises(ConfigError, match="absent"):
        await sandbox.upload(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        await sandbox.download("absent", tmp_path)


async def test_a_failed_upload_says_why(tmp_path):
    write_tree(tmp_path, {"bin/tar": "#!/bin/sh\necho disk full >&2; exit 2", "big": "x" * 2**21})
    (tmp_path / "bin/tar").chmod(0o755)
    async with open_sandbox(env={"PATH": f"{tmp_path}/bin:{os.defpath}"}) as sandbox:
        with pytest.raises(SandboxError, match="disk full"):
            await sandbox.upload(tmp_path)


async def test_a_local_upload_never_removes_a_folder_of_the_users(tmp_path):
    write_tree(tmp_path, {"file": "", "theirs/work": "precious"})
    async with open_sandbox() as sandbox:
        with pytest.raises(SandboxError):
            await sandbox.upload(tmp_path / "file", tmp_path / "theirs")
    assert (tmp_path / "theirs/work").read_text() == "precious"


async def test_a_download_leaves_out_links_that_lead_outside_it(sandbox, tmp_path):
    await sandbox.shell("ln -s .. up; ln -s . here; ln -s here/.. sly", check=True)
    await sandbox.download(".", tmp_path)
    assert os.listdir(tmp_path) == ["here"]


@pytest.mark.parametrize("name", ["../outside/x", "{outside}/x", "./link/x"])
async def test_a_download_writes_only_inside_its_target_whatever_tar_sends(tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    with tarfile.open(tmp_path / "crafted.tar", "w") as archive:
        link = tarfile.TarInfo("./link")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(name.format(outside=outside)), io.BytesIO())
    write_tree(tmp_path, {"bin/tar": f"#!/bin/sh\ncat {tmp_path}/crafted.tar"})
    (tmp_path / "bin/tar").chmod(0o755)
    async with open_sandbox(env={"PATH": f"{tmp_path}/bin:{os.defpath}"}) as sandbox:
        if name.startswith("./"):
            await sandbox.download(".", tmp_path / "target")
            assert (tmp_path / "target/link/x").is_file()
        else:
            with pytest.raises(SandboxError, match="outside itself"):
                await sandbox.download(".", tmp_path / "target")
    assert os.listdir(outside) == []

import os
from pathlib import Path

import pytest

from niceeval_core.model.errors import CommandFailedError, ConfigError
from niceeval_core.model.values import CutText
from niceeval_core.sandbox.commands import tail_of
from niceeval_core.sandbox.handle import attach_files
from support.sandboxes import Observer, open_sandbox, write_tree


@pytest.fixture(params=["local", "remote"])
async def sandbox(request):
    async with open_sandbox(request.param) as sandbox:
        yield sandbox


async def test_a_command_gets_its_folder_environment_and_input(sandbox):
    await sandbox.write_text("sub/file", "é")
    script = 'cat file -; echo "$WORD" >&2; [[ -n $BASH_VERSION ]] && exit 3'
    result = await sandbox.shell(script, cwd="sub", env={"WORD": "a $b"}, input="中")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "é中", "a $b\n")


async def test_a_script_may_be_longer_than_an_argument(sandbox):
    result = await sandbox.shell(f"# {'x' * 300_000}\ncat; ls", input="in")
    assert (result.exit_code, result.stdout) == (0, "in")


async def test_a_checked_command_raises_with_the_end_of_its_output(sandbox):
    with pytest.raises(CommandFailedError, match=r"(?s)code 4.*100000\nbroken$") as caught:
        await sandbox.shell("seq 100000; echo broken >&2; exit 4", check=True)
    assert len(str(caught.value)) < 3000


async def test_output_past_the_limit_keeps_its_head_and_tail():
    async with open_sandbox() as sandbox:
        result = await sandbox.shell(f"printf A; head -c {64 * 2**20 + 8} /dev/zero; printf Z")
    assert isinstance(result.stdout, CutText)
    assert result.stdout.replace("\0", "") == "A\n[... 10 bytes cut ...]\nZ"


async def test_text_is_passed_on_as_it_comes_and_never_as_half_a_character(sandbox):
    seen = []

    def on_stdout(text):
        seen.append(text)
        Path(sandbox.workdir, "go").touch()

    script = r"printf 'a\344\270'; until [ -e go ]; do sleep 0.01; done; printf '\255'"
    await sandbox.shell(script, on_stdout=on_stdout)
    assert seen == ["a", "中"]


async def test_a_callbacks_error_arrives_as_itself(sandbox):
    with pytest.raises(ZeroDivisionError):
        await sandbox.shell("echo; sleep 600", on_stdout=lambda text: 1 / 0)


async def test_a_misspelt_option_or_a_list_for_a_command_is_refused(sandbox):
    with pytest.raises(ConfigError, match="timeuot"):
        await sandbox.run("true", timeuot=1)
    with pytest.raises(ConfigError, match="one or more strings"):
        await sandbox.run(["ls", "-l"])


async def test_the_observer_hears_of_secrets_and_of_the_users_commands_only(sandbox, tmp_path):
    observer = Observer()
    observed = sandbox.observed_by(observer)
    await observed.run("true", secrets=["abc"], env={"API_KEY": "dummy-key", "MODE": "ordinary"})
    await observed.upload(tmp_path, ignore=["*.log"])
    assert not await observed.exists("nothing")
    await sandbox.run("false")
    assert observer.secrets == ["abc", "dummy-key"]
    assert [result.argv for result in observer.results] == [("true",)]
    assert observer.uploads == [(tmp_path, ("*.log",))]


async def test_files_are_read_and_written_under_the_workdir(sandbox):
    await sandbox.write_bytes("a/b", b"\xff\r\n")
    assert await sandbox.read_bytes(f"{sandbox.workdir}/a/b") == b"\xff\r\n"
    assert await sandbox.read_text("a/b") == "\ufffd\r\n"
    assert await sandbox.exists("a")
    with pytest.raises(FileNotFoundError):
        await sandbox.read_text("c")


@pytest.mark.parametrize("kind", ["local", "remote"])
async def test_scratch_is_fresh_private_outside_the_workdir_and_goes_with_the_sandbox(kind):
    async with open_sandbox(kind) as sandbox:
        first, second = await sandbox.scratch("../home"), await sandbox.scratch("../home")
        assert first != second
        assert os.stat(first).st_mode & 0o777 == 0o700
        assert os.listdir(sandbox.workdir) == []
    assert not os.path.exists(first)


async def test_attachments_are_named_in_the_prompt_and_kept_out_of_the_workdir(sandbox, tmp_path):
    write_tree(tmp_path, {"a/data.csv": "1", "b/data.csv": "2"})
    prompt = await attach_files(sandbox, "Sum.", [tmp_path / "a/data.csv", tmp_path / "b/data.csv"])
    assert prompt.startswith("Sum.\n")
    assert [await sandbox.read_text(line[2:]) for line in prompt.splitlines()[-2:]] == ["1", "2"]
    assert os.listdir(sandbox.workdir) == []
    assert await attach_files(sandbox, "Sum.", ()) == "Sum."


def test_the_tail_of_long_output_never_starts_with_half_a_secret():
    rest = " " + "错" * 1990

    assert tail_of("key=sk-0123456789abcdef" + rest) == "..." + rest
    assert tail_of("错" * 3000) == "..." + "错" * 2000


@pytest.mark.parametrize("before", ['{"request":"' + "x" * 3000 + '","type":"', "x" * 3000])
def test_the_tail_of_output_without_a_space_keeps_its_end(before):
    assert tail_of(before + "rate_limit_error").endswith("rate_limit_error")

import contextlib
import shutil
import tempfile
import types
from pathlib import Path

import attrs
import pytest
import trio

from niceeval_core import ConfigError
from niceeval_core.builtin.local import LocalProvider
from niceeval_core.extend import SandboxError, SandboxLostError, SandboxSpec
from niceeval_testkit import SANDBOX_CHECKS, ContractError

CHECKS = {check.name: check for check in SANDBOX_CHECKS}
OF_ABILITIES = [name for name in CHECKS if any(w in name for w in ("snap", "resum", "suspend"))]
OF_ABILITIES += ["prepare_keeps_the_rest_of_the_spec", "a_terminal_command_is_a_list_of_words"]
REFUSED_BY_LOCAL = [
    "a_command_runs_as_its_user",
    "the_specs_workdir_is_made_and_used",
    "the_specs_user_runs_commands_and_owns_files",
]


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    assert list(tmp_path.glob("niceeval-*/*")) == []


class Able(LocalProvider):
    """A stand-in with every optional ability. A snapshot is a copy of the workdir."""

    async def prepare(self, spec, progress):
        return attrs.evolve(spec, image=None)

    async def create(self, name, spec, labels):
        sandbox = await super().create(name, spec, labels)
        if spec.snapshot:
            shutil.copytree(spec.snapshot, sandbox.workdir, symlinks=True, dirs_exist_ok=True)
        return sandbox

    async def find_snapshot(self, key):
        folder = Path(tempfile.gettempdir(), key)
        return str(folder) if folder.exists() else None

    async def snapshot(self, id, key):
        return str(shutil.copytree(f"{id}/workdir", Path(tempfile.gettempdir(), key), True))

    async def suspend(self, id):
        return id

    resume = suspend

    def terminal_command(self, id):
        return ["sh"]


class Altered:
    """`inner`, except that each member named in `faults` is what its fault makes of it."""

    def __init__(self, inner, faults):
        self._inner, self._faults = inner, faults

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        if name in ("create", "attach"):
            member = then(lambda made: Altered(made, self._faults))(member)
        elif name == "open_process":
            member = self._open_process
        elif name in ("stdout", "stderr"):
            member = Altered(member, self._faults)
        return self._faults[name](member) if name in self._faults else member

    @contextlib.asynccontextmanager
    async def _open_process(self, *args, **options):
        async with self._inner.open_process(*args, **options) as process:
            yield Altered(process, self._faults)

    __aiter__ = trio.abc.ReceiveStream.__aiter__
    __anext__ = trio.abc.ReceiveStream.__anext__


def then(change):
    def fault(method):
        async def call(*args):
            return change(await method(*args))

        return call

    return fault


def given(change):
    return lambda method: lambda *args: method(*change(*args))


def started(change=lambda argv: argv, **fixed):
    return lambda method: lambda argv, **options: method(change(argv), **options | fixed)


def instead(kind, outcome):
    def fault(method):
        async def call(*args):
            try:
                return await method(*args)
            except kind:
                if isinstance(outcome, Exception):
                    raise outcome from None
                return outcome

        return call

    return fault


def ignored(method):
    return lambda *args: trio.lowlevel.checkpoint()


def drops_what_waited(receive_some):
    async def call(*args):
        return await receive_some(*args) if trio.current_time() < deadline else b""

    deadline = trio.current_effective_deadline() - TIMEOUT + 2
    return call


def never_closed(open_process):
    @contextlib.asynccontextmanager
    async def call(*args, **options):
        ABANDONED.append(open_process(*args, **options))
        yield await ABANDONED[-1].__aenter__()

    return call


def kills_background_children(open_process):
    @contextlib.asynccontextmanager
    async def call(*args, **options):
        async with open_process(*args, **options) as process:
            yield process
            await process.kill()

    return call


def renamed_when_cancellable(create):
    """As a service does that goes on with a request which its client has given up."""

    async def call(name, spec, labels):
        is_hurried = trio.current_effective_deadline() - trio.current_time() < TIMEOUT / 2
        with trio.CancelScope(shield=True):
            return await create(name + "-late" * is_hurried, spec, labels)

    return call


def kills_every_command(open_process):
    @contextlib.asynccontextmanager
    async def call(*args, **options):
        async with open_process(*args, **options) as process:
            STARTED.append(process)
            yield Altered(process, {"kill": lambda _kill: kill_all})

    async def kill_all():
        for process in reversed(STARTED):
            await process.kill()

    return call


def as_text(chunk):
    return chunk.decode(errors="replace").encode()


TIMEOUT = 60
ABANDONED, STARTED = [], []
CLOSED = types.SimpleNamespace(send_all=ignored(None), aclose=ignored(None))
FAULTS = {
    "output_is_exact_bytes": {"receive_some": then(as_text)},
    "large_output_arrives_whole_on_both_streams": {"receive_some": then(lambda data: data[:999])},
    "a_slow_reader_loses_nothing": {"receive_some": drops_what_waited},
    "a_read_returns_no_more_than_was_asked": {"receive_some": given(lambda *size: ())},
    "stdout_and_stderr_stay_apart": {
        "open_process": started(lambda argv: ["sh", "-c", '"$@" 2>&1', "sh", *argv])
    },
    "stdin_is_exact_bytes": {
        "open_process": started(lambda argv: ["sh", "-c", '"$@" </dev/null', "sh", *argv])
    },
    "writing_to_an_ended_process_is_a_broken_resource": {"stdin": lambda stream: CLOSED},
    "arguments_meet_no_shell": {"open_process": started(lambda argv: [a for a in argv if a])},
    "env_values_are_exact": {"open_process": started(env={})},
    "env_adds_to_the_sandboxs_own": {
        "create": given(lambda name, spec, labels: (name, SandboxSpec(), labels))
    },
    "a_command_starts_in_cwd": {
        "open_process": started(lambda argv: ["sh", "-c", 'cd ~; "$@"', "sh", *argv])
    },
    "a_command_with_a_missing_cwd_does_not_run": {"open_process": started(cwd="/")},
    "a_command_runs_as_its_user": {"open_process": started(user=None)},
    "exit_codes_are_exact": {"wait": then(lambda code: min(code, 1))},
    "a_signal_gives_128_plus_its_number": {"wait": then(lambda code: 128 - code)},
    "a_missing_program_gives_127": {"wait": then(lambda code: 126)},
    "kill_ends_the_whole_tree": {"kill": ignored},
    "leaving_early_kills_the_tree": {"open_process": never_closed},
    "cancelling_kills_the_tree": {"open_process": never_closed},
    "a_background_child_outlives_its_command": {"open_process": kills_background_children},
    "files_are_exact_bytes": {"read_bytes": then(bytearray)},
    "a_large_file_arrives_whole": {"read_bytes": then(lambda data: data[: 2**20])},
    "odd_file_names_work": {
        "write_bytes": given(lambda path, data: (path.strip(), data)),
        "read_bytes": given(lambda path: [path.strip()]),
    },
    "writing_makes_missing_folders": {"write_bytes": ignored},
    "an_archive_keeps_modes_and_links": {
        "open_process": started(lambda argv: [a.replace("-xpf -", "-tf -") for a in argv])
    },
    "reading_a_missing_file_raises_file_not_found": {"read_bytes": instead(OSError, b"")},
    "list_gives_id_name_and_labels": {
        "list": then(lambda found: [attrs.evolve(info, labels={}) for info in found])
    },
    "list_requires_every_label": {"list": given(lambda labels: [{}])},
    "losing_the_sandbox_never_passes_for_an_exit_code": {"wait": instead(SandboxLostError, 137)},
    "attaching_to_a_lost_sandbox_raises": {"attach": instead(SandboxLostError, SandboxError())},
    "files_of_a_lost_sandbox_raise": {"read_bytes": instead(SandboxLostError, FileNotFoundError())},
    "destroy_removes_what_a_cancelled_create_made": {"create": renamed_when_cancellable},
    "a_destroyed_sandbox_is_not_listed": {"destroy": ignored},
    "forward_carries_exact_bytes_and_needs_no_network": {"receive_some": then(as_text)},
    "forward_serves_while_other_commands_come_and_go": {"open_process": kills_every_command},
    "forward_leaves_no_relay_when_it_is_cancelled": {"open_process": never_closed},
    "prepare_keeps_the_rest_of_the_spec": {"prepare": then(lambda spec: SandboxSpec())},
    "an_unknown_snapshot_is_not_found": {"find_snapshot": then(lambda found: "any")},
    "a_snapshot_keeps_files_but_not_env_or_labels": {"snapshot": then(lambda taken: None)},
    "a_suspended_sandbox_is_listed_and_can_be_destroyed": {"suspend": then(lambda id: "other")},
}


@pytest.mark.parametrize("name", CHECKS)
async def test_the_local_provider_keeps_every_promise_that_applies(name):
    applies = name not in OF_ABILITIES + REFUSED_BY_LOCAL
    if "session_of_its_own" in name:
        applies = shutil.which("setsid") is not None
    assert await CHECKS[name].run(LocalProvider()) is applies


@pytest.mark.parametrize("name", OF_ABILITIES)
async def test_an_ability_is_checked_on_the_prepared_spec_where_a_provider_has_it(name):
    assert await CHECKS[name].run(Altered(Able(), {}), SandboxSpec(image="to-prepare"))


@pytest.mark.parametrize("name", FAULTS)
async def test_a_broken_promise_is_named(name):
    try:
        with pytest.raises(ContractError, match=f"^{name}: (?!it raised|still waiting)"):
            await CHECKS[name].run(Altered(Able(), FAULTS[name]), timeout=TIMEOUT)
    finally:
        STARTED.clear()
        while ABANDONED:
            await ABANDONED.pop().__aexit__(None, None, None)
        if FAULTS[name].keys() & {"create", "destroy"}:
            for info in await LocalProvider().list({}):
                await LocalProvider().destroy(info.name)


async def test_output_that_a_background_child_keeps_open_is_reported_as_a_hang():
    held_open = started(lambda argv: ["sh", "-c", '"$@" | cat', "sh", *argv])
    check = CHECKS["a_background_child_does_not_hold_up_the_output"]
    with pytest.raises(ContractError, match=r"still waiting after 0\.3 s"):
        await check.run(Altered(Able(), {"open_process": held_open}), timeout=0.3)


async def test_an_unexpected_error_is_a_broken_promise():
    provider = Altered(Able(), {"write_bytes": then(lambda nothing: 1 / 0)})
    with pytest.raises(ContractError, match="file_calls_overlap: it raised ZeroDivisionError"):
        await CHECKS["file_calls_overlap"].run(provider)


async def test_a_provider_that_cannot_start_at_all_does_not_pass_as_not_applying():
    with pytest.raises(ConfigError, match="cannot honour image="):
        await CHECKS["a_command_runs_as_its_user"].run(LocalProvider(), SandboxSpec(image="any"))


def test_there_are_at_least_forty_checks_each_with_its_own_name():
    assert len(CHECKS) == len(SANDBOX_CHECKS) >= 40

"""What follows an agent's turn: collecting, and running the verifier."""

import contextlib
import posixpath
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

import attrs

import niceeval_core as ne
from niceeval_core.extend import CommandResult, SandboxError, SandboxLostError
from niceeval_harbor.baseline import Baseline, baseline_of
from niceeval_harbor.config import MAIN, PUBLIC, Artifact
from niceeval_harbor.containers import (
    ARTIFACTS,
    ROOT,
    VERIFIER_LOGS,
    empty_folders,
    quietly,
    variables_passed_over,
)
from niceeval_harbor.guard import Guard, Stamps
from niceeval_harbor.messages import _, mistake
from niceeval_harbor.network import doubt_a_failure, keeping
from niceeval_harbor.rewards import Rewards, deciding, parse_rewards
from niceeval_harbor.task import Step, Verifier
from niceeval_harbor.tools import Missing, missing_tools

_REWARD_FILES = ("reward.json", "reward.txt")
_MAKE_READY = f'''chmod +x "$1/test.sh"; shift; mkdir -p {VERIFIER_LOGS} && rm -rf "$@"'''
_SHOWN_CHARACTERS = 1000


async def run_logged(
    sandbox: ne.Sandbox, script: str, log: str, env: Mapping[str, str], seconds: float | None = None
) -> CommandResult:
    """Tasks may read the log in the sandbox, and the attempt's evidence gets it too."""
    command = f"({script}) > {log} 2>&1; code=$?; cat {log}; exit $code"
    return await sandbox.shell(command, env=env, timeout=seconds)


async def verify(t: ne.Trial, step: Step) -> Rewards:
    verifier = step.verifier
    if names := ", ".join(variables_passed_over(verifier.task / "environment")):
        message = _("Compose took the default of {names}; to set it, use the .env beside its file")
        t.diagnostic("variable-ignored", message.format(names=names))
    if verifier.container is None:
        await empty_folders(t.sandbox.as_user(ROOT), VERIFIER_LOGS)
        await _collect(t, verifier, None)
        if step.name:
            await empty_folders(t.sandbox.as_user(ROOT), VERIFIER_LOGS, "/tests")
        async with keeping(verifier.policy, t.sandbox):
            return await _run_tests(t, t.sandbox, step)
    with tempfile.TemporaryDirectory(prefix="niceeval-artifacts-") as folder:
        copies = await _collect(t, verifier, Path(folder))
        async with t.open_sandbox(step.companion) as sandbox:
            await verifier.container.start(sandbox)
            root = sandbox.as_user(ROOT)
            for target, copy in copies:
                if copy.is_dir():
                    await empty_folders(root, target)
                else:
                    parent = posixpath.dirname(target) or "."
                    await quietly(root, 'mkdir -p "$1" && chmod 777 "$1"', parent)
                await root.upload(copy, target)
            async with keeping(verifier.policy, sandbox):
                return await _run_tests(t, sandbox, step)


async def _collect(t: ne.Trial, verifier: Verifier, into: Path | None) -> list[tuple[str, Path]]:
    """The main service goes first. What is missing is for the verifier to judge."""
    copies: list[tuple[str, Path]] = []
    artifacts = list(_without_overlaps(verifier.artifacts)) if into else []
    for is_main in (True, False):
        for hook in (each for each in verifier.collect if (each.service == MAIN) == is_main):
            with _tolerating(t, hook.service):
                sandbox = await _service(t, hook.service)
                result = await sandbox.shell(hook.command, user=hook.user, timeout=hook.timeout_sec)
                if result.exit_code:
                    message = _("`{command}` exited with code {code}")
                    message = message.format(command=hook.command, code=result.exit_code)
                    t.diagnostic("collect-failed", message)
        for number, artifact in enumerate(artifacts):
            if into and (artifact.service == MAIN) == is_main:
                with _tolerating(t, artifact.service), contextlib.suppress(FileNotFoundError):
                    root = (await _service(t, artifact.service)).as_user(ROOT)
                    copy, ignore = into / str(number), map(_as_gitignore, artifact.exclude)
                    await root.download(artifact.source, copy, ignore=ignore)
                    copies.append((artifact.source.rstrip("/"), copy))
    return copies


async def _service(t: ne.Trial, name: str) -> ne.Sandbox:
    return t.sandbox if name == MAIN else await t.sandbox.service(name)


@contextlib.contextmanager
def _tolerating(t: ne.Trial, service: str) -> Iterator[None]:
    """An agent may have brought a sidecar down, and that is its own doing."""
    try:
        yield
    except SandboxError as error:
        if service == MAIN and isinstance(error, SandboxLostError):
            raise
        t.diagnostic("collect-failed", str(error))


def _without_overlaps(artifacts: Sequence[Artifact]) -> Iterator[Artifact]:
    """The first to claim a place keeps it, so a sidecar's copy cannot be laid over another."""
    is_named = any(each.source.rstrip("/") == ARTIFACTS for each in artifacts)
    ordered = [*([] if is_named else [Artifact(source=ARTIFACTS)]), *artifacts]
    claimed: list[PurePosixPath] = []
    for each in sorted(ordered, key=lambda artifact: artifact.service != MAIN):
        place = PurePosixPath("/", each.destination or each.source)
        if not any(place.is_relative_to(at) or at.is_relative_to(place) for at in claimed):
            claimed.append(place)
            yield each


def _as_gitignore(pattern: str) -> str:
    """From the meaning that it has to tar's --exclude."""
    return pattern[1:] if pattern.startswith("./") else f"**/{pattern}"


async def _run_tests(t: ne.Trial, sandbox: ne.Sandbox, step: Step) -> Rewards:
    verifier, root, before = step.verifier, sandbox.as_user(ROOT), baseline_of(sandbox)
    if step.name:  # A step's tests start from nothing.
        before = attrs.evolve(before, tests="shared" if before.shares_tests else "")
    elif before.shares_tests and not verifier.container:
        message = _("/tests is a link, a mount or the workdir, so what the agent put there stays")
        t.diagnostic("tests-not-clean", message)
    left = [] if verifier.container else await before.left_running(root)
    stamps = await _place_tests(root, verifier, before, is_watched=bool(left))
    tester = sandbox.as_user(verifier.user)
    guard = await Guard.prepare(root, tester) if left else None
    if guard and guard.is_linked:
        logs, group, env = guard.logs, guard.group, {"HOME": guard.home, **verifier.env}
        result = await _run(root, guard.command, logs, env, verifier.seconds)
        files = await _reward_files(root, logs)
        altered = await guard.intrusions()
        await guard.end()
    else:
        group, altered = None, []
        result = await _run(tester, "/tests/test.sh", VERIFIER_LOGS, verifier.env, verifier.seconds)
        files = await _reward_files(root, VERIFIER_LOGS)
    if stamps:
        altered += await stamps.changes(root, group)
    if altered:
        cause = _("{paths} changed while the tests ran, and the agent had left {names} running")
        cause = cause.format(paths=", ".join(altered[:5]), names=", ".join(left))
        raise mistake("test.sh", cause, _apart(), "verifier-tampered")
    rewards = _rewards_in(files, result)
    if guard and not guard.is_sealed and max(rewards.values()) > 0:
        message = _("the agent left {names} running, and here that could have written the reward")
        t.diagnostic("reward-unguarded", message.format(names=", ".join(left)))
    if min(deciding(rewards).values()) < 1:
        if group and (line := _shut_out(result.stdout)):
            cause = _("a part of the verifier could not reach /logs/verifier: {line}")
            raise mistake("test.sh", cause.format(line=line), _apart(), "verifier-shut-out")
        missing = await missing_tools(root, result.stdout, before, verifier.task)
        is_zero = max(deciding(rewards).values()) <= 0
        if missing.no_way_out and verifier.policy and verifier.policy.hosts:
            is_to_blame = verifier.policy == PUBLIC and is_zero and not missing.have_tests_run
            _report_no_way_out(t, missing.no_way_out, is_to_blame=is_to_blame)
        _report(t, missing, is_zero=is_zero)
    return rewards


async def _place_tests(
    root: ne.Sandbox, verifier: Verifier, before: Baseline, *, is_watched: bool
) -> Stamps | None:
    """Tests that are watched are stamped under another name, before anything can rewrite them."""
    is_replaced = not (verifier.container or before.shares_tests)
    folder = f"/.tests-{secrets.token_hex(12)}" if is_watched and is_replaced else "/tests"
    if is_replaced and not await before.restore_tests(root, folder):
        cause = _("/tests could not be put back as the image had it")
        raise mistake("test.sh", cause, _apart(), "verifier-tampered")
    for upload in verifier.tests:
        await upload.to(root, folder)
    await quietly(root, _MAKE_READY, folder, *(f"{VERIFIER_LOGS}/{name}" for name in _REWARD_FILES))
    stamps = await Stamps.of(root, folder) if is_watched else None
    if folder != "/tests":
        await quietly(root, 'rm -rf /tests; mv "$1" /tests', folder)
    return stamps


async def _run(
    sandbox: ne.Sandbox, script: str, logs: str, env: Mapping[str, str], seconds: float
) -> CommandResult:
    result = await run_logged(sandbox, script, f"{logs}/test-stdout.txt", env, seconds)
    if result.timed_out:
        cause = _("the verifier did not finish in {seconds:g} s").format(seconds=seconds)
        raise mistake("test.sh", cause, _("raise `verifier.timeout_sec`"), "verifier-timeout")
    return result


async def _reward_files(root: ne.Sandbox, logs: str) -> dict[str, bytes]:
    """The one that counts, if there is any."""
    for name in _REWARD_FILES:
        with contextlib.suppress(FileNotFoundError):
            return {name: await root.read_bytes(f"{logs}/{name}")}
    return {}


def _rewards_in(files: Mapping[str, bytes], result: CommandResult) -> Rewards:
    fix = _("make it write a number to /logs/verifier/reward.txt, also when the tests fail")
    for name, content in files.items():
        try:
            return parse_rewards(name, content)
        except ValueError as error:
            raise mistake("test.sh", str(error), fix, "reward-unreadable") from None
    cause = _("the verifier wrote no reward, and exited with code {code}")
    output = (result.stdout + result.stderr).strip()[-_SHOWN_CHARACTERS:]
    message = f"{cause.format(code=result.exit_code)}\n{output}".rstrip()
    raise mistake("test.sh", message, fix, "reward-missing")


def _report(t: ne.Trial, missing: Missing, *, is_zero: bool) -> None:
    if missing.lacks and is_zero:
        cause = _("the verifier could not run, for lack of {names}")
        fix = _("install that in the task's image, or let the verifier reach what it downloads")
        names = ", ".join(missing.lacks)
        raise mistake("test.sh", cause.format(names=names), fix, "verifier-tool-missing")
    if names := ", ".join([*missing.lacks, *missing.unsure]):
        message = _("the tests did not find {names}; unless that is the agent's job, mend the task")
        t.diagnostic("verifier-tool-missing", message.format(names=names))


def _report_no_way_out(t: ne.Trial, line: str, *, is_to_blame: bool) -> None:
    """Harbor filters packets, so there a program that ignores the proxy has its hosts too."""
    cause = _("a program of the tests did not use the gateway's proxy, and had no network: {line}")
    cause = cause.format(line=line)
    if is_to_blame:
        fix = _("give it the proxy in $HTTPS_PROXY, or put what it downloads into the task's image")
        raise mistake("test.sh", cause, fix, "verifier-offline")
    doubt_a_failure(cause)
    t.diagnostic("verifier-offline", cause)


def _shut_out(output: str) -> str | None:
    """The line in which a program that the tests ran as another user says so."""
    lines = (line for line in output.splitlines() if VERIFIER_LOGS in line)
    return next((line[:200] for line in lines if "permission denied" in line.lower()), None)


def _apart() -> str:
    return _('if the tests themselves do this, set `verifier.environment_mode = "separate"`')

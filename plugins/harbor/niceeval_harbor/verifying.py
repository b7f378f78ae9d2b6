"""What follows an agent's turn: collecting, and running the verifier."""

import contextlib
import posixpath
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

import niceeval_core as ne
from niceeval_core.extend import CommandResult, SandboxError, SandboxLostError
from niceeval_harbor.config import MAIN, Artifact
from niceeval_harbor.containers import ARTIFACTS, ROOT, VERIFIER_LOGS, empty_folders, quietly
from niceeval_harbor.messages import _, mistake
from niceeval_harbor.rewards import Rewards, parse_rewards
from niceeval_harbor.task import Step, Verifier

_REWARD_FILES = (f"{VERIFIER_LOGS}/reward.json", f"{VERIFIER_LOGS}/reward.txt")
_SHOWN_CHARACTERS = 1000


async def run_logged(
    sandbox: ne.Sandbox, script: str, log: str, env: Mapping[str, str], seconds: float | None = None
) -> CommandResult:
    """Tasks may read the log in the sandbox, and the attempt's evidence gets it too."""
    command = f"({script}) > {log} 2>&1; code=$?; cat {log}; exit $code"
    return await sandbox.shell(command, env=env, timeout=seconds)


async def verify(t: ne.Trial, step: Step) -> Rewards:
    verifier = step.verifier
    if verifier.container is None:
        await _collect(t, verifier, None)
        if step.name:
            await empty_folders(t.sandbox.as_user(ROOT), VERIFIER_LOGS, "/tests")
        return await _run_tests(t.sandbox, verifier)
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
            return await _run_tests(sandbox, verifier)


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


async def _run_tests(sandbox: ne.Sandbox, verifier: Verifier) -> Rewards:
    root = sandbox.as_user(ROOT)
    for upload in verifier.tests:
        await upload.to(root, "/tests")
    script = f'mkdir -p {VERIFIER_LOGS} && rm -rf "$@" && {{ chmod +x /tests/test.sh || :; }}'
    await quietly(root, script, *_REWARD_FILES)
    log, tester = f"{VERIFIER_LOGS}/test-stdout.txt", sandbox.as_user(verifier.user)
    result = await run_logged(tester, "/tests/test.sh", log, verifier.env, verifier.seconds)
    if result.timed_out:
        cause = _("the verifier did not finish in {seconds:g} s").format(seconds=verifier.seconds)
        raise mistake("test.sh", cause, _("raise `verifier.timeout_sec`"), "verifier-timeout")
    fix = _("make it write a number to /logs/verifier/reward.txt, also when the tests fail")
    for file in _REWARD_FILES:
        try:
            return parse_rewards(posixpath.basename(file), await root.read_bytes(file))
        except FileNotFoundError:
            continue
        except ValueError as error:
            raise mistake("test.sh", str(error), fix, "reward-unreadable") from None
    cause = _("the verifier wrote no reward, and exited with code {code}")
    output = (result.stdout + result.stderr).strip()[-_SHOWN_CHARACTERS:]
    message = f"{cause.format(code=result.exit_code)}\n{output}".rstrip()
    raise mistake("test.sh", message, fix, "reward-missing")

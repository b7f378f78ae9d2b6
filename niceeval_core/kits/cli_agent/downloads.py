"""The user's cache of programs, fetched on the host by the user's own npm or pip.

Those clients know the user's registry, credentials and certificates, and check what they fetch.
"""

import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import SandboxError
from niceeval_core.sandbox import caches
from niceeval_core.sandbox.commands import tail_of
from niceeval_core.sandbox.git.command import without_credentials
from niceeval_core.sandbox.host import locked, run_client, user_cache

_LONGEST_MINUTES = 30
NOT_SOURCE = ("__pycache__", ".git", ".venv", "*.egg-info")


async def cached(key: str, build: Callable[[Path], Awaitable[None]]) -> Path:
    """The folder that `build` filled for this key, in whichever process came first.

    A link to it appears only once it is whole. Each try has a folder of its own, because the npm
    or pip of a killed invocation may still be writing to the last one.
    """
    caches.hold("programs")
    home = user_cache("programs") / key
    ready = home / "ready"
    if ready.exists():
        return ready.resolve()
    async with locked(home / "lock"):
        if not ready.exists():
            ready.unlink(missing_ok=True)
            for unfinished in home.glob("build-*"):
                await trio.to_thread.run_sync(shutil.rmtree, unfinished, True)
            folder = Path(tempfile.mkdtemp(prefix="build-", dir=home))
            try:
                await build(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            ready.symlink_to(folder.name)
    return ready.resolve()


async def run_on_host(*argv: str | Path) -> str:
    """What a command prints. Raises `SandboxError`, with the end of that, if it fails."""
    with trio.move_on_after(_LONGEST_MINUTES * 60):
        done = await run_client(argv)
        if done.returncode != 0:
            said = (done.stderr or done.stdout).decode(errors="replace")
            raise SandboxError(tail_of(without_credentials(said)))
        return done.stdout.decode(errors="replace")
    message = _("{program} did not finish in {minutes} minutes")
    raise SandboxError(message.format(program=argv[0], minutes=_LONGEST_MINUTES))


async def fetch_npm(package: str, folder: Path) -> None:
    """Unpack one package, without its dependencies or its scripts, as `folder/package`."""
    if not (npm := shutil.which("npm")):
        raise SandboxError(_("this machine has no `npm`; install it, or set `executable`"))
    work = folder / "work"
    work.mkdir()
    options = ("--ignore-scripts", "--no-update-notifier", "--loglevel=error", "--logs-max=0")
    await run_on_host(npm, "pack", *options, "--cache", work, "--pack-destination", work, package)
    for archive in work.glob("*.tgz"):
        await run_on_host("tar", "-xzof", archive, "-C", folder)
    await trio.to_thread.run_sync(shutil.rmtree, work)


async def fetch_pip(requirements: Sequence[str], folder: Path, target: Sequence[str]) -> None:
    """Install into `folder/site`. `target` is pip's options that say for which Python."""
    work, wanted = folder / "work", list(requirements)
    work.mkdir()
    for index, each in enumerate(wanted):
        if is_path(each) and os.path.isdir(each):
            # A build leaves files in the source folder, and may take old ones from it.
            wanted[index] = copy = str(work / str(index))
            ignore = shutil.ignore_patterns(*NOT_SOURCE)
            await trio.to_thread.run_sync(shutil.copytree, each, copy, False, ignore)
    # pip takes `--python` only before the subcommand.
    install = [*target, "install"] if target[0] == "--python" else ["install", *target]
    quiet = ("--quiet", "--no-input", "--no-compile", "--disable-pip-version-check")
    await run_on_host(
        *await _pip(work), *install, *quiet, "--target", folder / "site", "--", *wanted
    )
    await trio.to_thread.run_sync(shutil.rmtree, work)


def is_path(requirement: str) -> bool:
    return requirement.startswith(".") or ("/" in requirement and "://" not in requirement)


async def _pip(work: Path) -> list[str | Path]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if found := shutil.which("pip3"):
        return [found]
    # An environment that uv made has no pip, but Python carries one.
    await run_on_host(sys.executable, "-m", "venv", work / "pip")
    return [work / "pip/bin/python", "-m", "pip"]

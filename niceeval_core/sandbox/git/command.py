"""Running the host's git, with no prompt, no hook and no credential in what it reports."""

import contextlib
import os
import re
import signal
from pathlib import Path

import trio

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError, SandboxError
from niceeval_core.sandbox.commands import tail_of

CREDENTIALS = re.compile(r"(?i)(https?://)([^/\s]+)@")
# Inside a git hook these point at the project's own repository.
_LOCATING = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|GRAFT_FILE|.*OBJECT_DIRECTOR.*)"
)
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
# The operator's line endings, filters and templates must not shape the task.
NO_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
}
_OPTIONS = (
    f"core.hooksPath={os.devnull}",
    f"core.attributesFile={os.devnull}",
    "core.logAllRefUpdates=false",
    "fetch.unpackLimit=1",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.version=2",
)
SHORTEST_HASH = 7
FETCH = (
    *("fetch", "--quiet", "--no-tags", "--update-shallow", "--no-recurse-submodules"),
    *("--no-write-fetch-head", "--prune", "--"),
)


class GitError(SandboxError):
    code = "checkout-failed"


def without_credentials(text: str) -> str:
    return CREDENTIALS.sub(r"\1", text)


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not _LOCATING.fullmatch(name)}
    return kept | _NO_PROMPTS


async def create(folder: Path, option: str) -> None:
    await git(folder.parent, "init", "--quiet", "--template=", option, folder.name, **NO_SETTINGS)


async def resolve(folder: Path, ref: str, repository: str) -> str:
    try:
        return await git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        raise ConfigError(
            where=without_credentials(repository),
            cause=_("this repository has no commit, tag or branch {ref!r}").format(ref=ref),
            fix=_("check `commit=`; a short hash must match exactly one commit"),
        ) from None


async def git(folder: Path, *args: str, **settings: str) -> str:
    env = environment() | settings | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    try:
        done = await trio.run_process(
            ["git", *(word for option in _OPTIONS for word in ("-c", option)), *args],
            cwd=folder,
            env=env,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            # With no terminal, ssh cannot ask for a password either.
            start_new_session=True,
            deliver_cancel=_kill_group,
        )
    except FileNotFoundError:
        cause = _("`checkout` needs git on this machine")
        raise ConfigError(where="", cause=cause, fix=_("install git")) from None
    if done.returncode != 0:
        output = tail_of(without_credentials(done.stderr.decode(errors="replace")))
        raise GitError(_("git {command} failed: {output}").format(command=args[0], output=output))
    return done.stdout.decode(errors="replace").strip()


async def _kill_group(process: trio.Process) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)

"""Running the host's git, with no prompt, no hook and no credential in what it reports."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError, SandboxError
from niceeval_core.sandbox.commands import tail_of
from niceeval_core.sandbox.host import run_client

_CREDENTIALS = re.compile(r"(?i)(https?://)([^/\s]+)@")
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


class GitError(SandboxError):
    """A git command failed."""

    code = "checkout-failed"


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub(r"\1", text)


def credentials_in(repository: str) -> set[str]:
    """The password of a URL, or the token that stands in its user's place."""
    if not (found := _CREDENTIALS.match(repository)):
        return set()
    user, _colon, password = found[2].partition(":")
    secret = user if password in ("", "x-oauth-basic") else password
    return {secret, unquote(secret)}


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not _LOCATING.fullmatch(name)}
    return kept | _NO_PROMPTS


async def create(folder: Path, option: str) -> None:
    await git(folder.parent, "init", "--quiet", "--template=", option, folder.name, **NO_SETTINGS)


async def fetch(folder: Path, url: str | Path, *refspecs: str) -> None:
    options = ["--quiet", "--no-tags", "--update-shallow", "--no-recurse-submodules", "--prune"]
    options += ("--no-write-fetch-head", "--stdin")
    if isinstance(url, Path):
        # The repository of a removed submodule names a work tree that is gone.
        options.append("--upload-pack=git --work-tree=. upload-pack")
    await git(folder, "fetch", *options, "--", str(url), lines=refspecs)


async def resolve(folder: Path, ref: str, repository: str) -> str:
    try:
        return await git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        raise ConfigError(
            where=without_credentials(repository),
            cause=_("this repository has no commit, tag or branch {ref!r}").format(ref=ref),
            fix=_("check `commit=`; a short hash must match exactly one commit"),
        ) from None


async def git(
    folder: Path, *args: str, config: Sequence[str] = (), lines: Sequence[str] = (), **settings: str
) -> str:
    """`lines` are its input, and `settings` its variables."""
    env = environment() | settings | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
    options = [word for option in (*_OPTIONS, *config) for word in ("-c", option)]
    stdin = os.fsencode("".join(f"{line}\n" for line in lines))
    try:
        done = await run_client(["git", *options, *args], folder, env, stdin)
    except FileNotFoundError:
        cause = _("`checkout` needs git on this machine")
        raise ConfigError(where="", cause=cause, fix=_("install git")) from None
    if done.returncode != 0:
        output = tail_of(without_credentials(done.stderr.decode(errors="replace")))
        raise GitError(_("git {command} failed: {output}").format(command=args[0], output=output))
    return os.fsdecode(done.stdout).removesuffix("\n")

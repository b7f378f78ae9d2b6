"""One commit of a repository, prepared on the host with nothing in it that came later."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import unquote

import trio

from niceeval_core.i18n import _
from niceeval_core.interfaces.sandbox import ProvidedSandbox
from niceeval_core.model.errors import ConfigError, SandboxError
from niceeval_core.toolkit.commands import tail_of
from niceeval_core.toolkit.transfer import put, walk

_CREDENTIALS = re.compile(r"(?i)(https?://)([^/\s]+)@")
_REMOTE = re.compile(r"[^/]+:")
_PLAIN_REF = re.compile(r"[^-+^:*][^:*]*")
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
_NO_SETTINGS = {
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
_SHORTEST_HASH = 7
_LOOK_UP_SECONDS = 30
_FETCH = ("fetch", "--quiet", "--no-tags", "--update-shallow", "--no-recurse-submodules", "--")


class _GitError(SandboxError):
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


async def check_out(provided: ProvidedSandbox, repository: str, ref: str, target: str) -> str:
    """Put the work tree of `ref` and its history at `target`, and return the commit's hash."""
    folder = Path(await trio.to_thread.run_sync(tempfile.mkdtemp, "", "niceeval-checkout-"))
    try:
        source, commit = await fetch(repository, ref, folder / "fetched")
        tree = folder / "tree"
        await _create(tree, "--object-format=" + ("sha256" if len(commit) == 64 else "sha1"))
        # A fetch, unlike a clone or a copy, brings only the objects that the commit reaches.
        await _git(tree, *_FETCH, str(source), commit)
        await _git(tree, "checkout", "--quiet", "-B", "main", commit, "--", **_NO_SETTINGS)
        entries = await trio.to_thread.run_sync(_finish, tree)
        await put(provided, entries, target, whole=[".git"])
        return commit
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(shutil.rmtree, folder, True)


async def fetch(repository: str, ref: str, spare: Path) -> tuple[Path, str]:
    """A repository on the host that holds `ref`, made at `spare` if need be, and the hash."""
    local = await (await trio.Path(repository).expanduser()).resolve() if repository else None
    if local and await local.is_dir():
        try:
            await _git(Path(local), "rev-parse", "--git-dir")
        except _GitError as error:
            fix = _("give the top folder of a git repository, or its URL")
            raise ConfigError(where=repository, cause=str(error), fix=fix) from None
        return Path(local), await _resolve(Path(local), ref, repository)
    if local and await local.is_file():
        repository = str(local)
    elif not _REMOTE.match(repository):
        raise ConfigError(
            where=repository,
            cause=_("there is no such repository"),
            fix=_("give a URL, or a path from the project root, {root}").format(root=os.getcwd()),
        )
    await _create(spare, "--bare")
    if _PLAIN_REF.fullmatch(ref):
        with contextlib.suppress(_GitError):
            await _git(spare, *_FETCH, repository, ref)
            return spare, await _resolve(spare, "FETCH_HEAD", repository)
    # No server looks up a short hash, and some refuse a whole one.
    everything = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
    await _git(spare, *_FETCH, repository, *everything)
    return spare, await _resolve(spare, ref, repository)


def resolve_now(repository: str, ref: str, known: str) -> str | None:
    """The commit that `ref` names today, without fetching. It blocks. None: it cannot be told."""
    if len(ref) >= _SHORTEST_HASH and known.startswith(ref.lower()):
        return known
    local = Path(repository).expanduser()
    names = (ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}")
    if local.is_dir():
        argv = ["-C", str(local), "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"]
    else:
        argv = ["ls-remote", "--", repository, *names]
    try:
        output = subprocess.check_output(
            ["git", *argv],
            env=_environment() | _NO_PROMPTS,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            timeout=_LOOK_UP_SECONDS,
            text=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    if local.is_dir():
        return output.strip()
    commits = {name: commit for commit, name in map(str.split, output.splitlines())}
    return next((commits[name] for name in names if name in commits), None)


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _LOCATING.fullmatch(name)}


async def _create(folder: Path, option: str) -> None:
    await _git(folder.parent, "init", "--quiet", "--template=", option, folder.name, **_NO_SETTINGS)


async def _resolve(folder: Path, ref: str, repository: str) -> str:
    try:
        return await _git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except _GitError:
        raise ConfigError(
            where=without_credentials(repository),
            cause=_("this repository has no commit, tag or branch {ref!r}").format(ref=ref),
            fix=_("check `commit=`; a short hash must match exactly one commit"),
        ) from None


def _finish(tree: Path) -> dict[str, Path]:
    (tree / ".git/FETCH_HEAD").unlink(missing_ok=True)
    # These describe the host's file system, not the sandbox's.
    config = tree / ".git/config"
    config.write_text(re.sub(r"\t(ignorecase|precomposeunicode) = .*\n", "", config.read_text()))
    return dict(walk(tree, skip=lambda name: False))


async def _git(folder: Path, *args: str, **settings: str) -> str:
    env = _environment() | _NO_PROMPTS | settings | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}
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
        raise _GitError(_("git {command} failed: {output}").format(command=args[0], output=output))
    return done.stdout.decode(errors="replace").strip()


async def _kill_group(process: trio.Process) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)

"""The folders of local sandboxes: making, finding and removing them."""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import trio

from niceeval_core.builtin.local.processes import SESSIONS, open_local_process
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError, SandboxError, SandboxLostError
from niceeval_core.model.sandboxes import SandboxInfo, SandboxSpec
from niceeval_core.model.values import Json
from niceeval_core.sandbox.provider import Process
from niceeval_core.text.redaction import secret_values

T = TypeVar("T")

_MANIFEST = "sandbox.json"
_LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
_UNSUPPORTED = ("image", "dockerfile", "context", "workdir", "user", "cpus", "memory_mb")


class LocalSandbox:
    """A folder that holds the workdir, the home and the temporary files of one sandbox."""

    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self.id = str(folder)
        self.workdir = str(folder / "workdir")
        self._folder = folder
        self._env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": _LOCALE,
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            **env,
        }

    def host_folder(self) -> Path:
        return self._folder

    def open_process(
        self, argv: Sequence[str], *, cwd: str, env: Mapping[str, str], user: str | None
    ) -> AbstractAsyncContextManager[Process]:
        if user is not None:
            raise _refusal([f"user={user!r}"])
        return open_local_process(argv, cwd, {**self._env, **env}, _mark(self._folder), self.check)

    async def read_bytes(self, path: str) -> bytes:
        return await self._on_thread(Path(path).read_bytes)

    async def write_bytes(self, path: str, data: bytes) -> None:
        def write() -> None:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(data)

        await self._on_thread(write)

    async def _on_thread(self, work: Callable[[], T]) -> T:
        self.check()
        # The path may be a named pipe, which blocks for ever.
        return await trio.to_thread.run_sync(work, abandon_on_cancel=True)

    def check(self) -> None:
        if not os.path.isdir(self.workdir):
            raise SandboxLostError(
                _("the sandbox's folder is gone: {path}").format(path=self.workdir)
            )


class LocalProvider:
    """The provider that runs commands as you, in a temporary folder, with only your PATH."""

    def identity(self) -> Json:
        return {}

    def check_spec(self, spec: SandboxSpec) -> None:
        refused = [f"{name}=" for name in _UNSUPPORTED if getattr(spec, name) is not None]
        if spec.network is False:
            refused.append("network=False")
        if refused:
            raise _refusal(refused)

    async def create(self, name: str, spec: SandboxSpec, labels: Mapping[str, str]) -> LocalSandbox:
        self.check_spec(spec)
        # The manifest may outlive the run, so `attach` goes without the secrets.
        env = {
            key: value for key, value in spec.env.items() if not any(secret_values({key: value}))
        }
        manifest = json.dumps({"name": name, "labels": dict(labels), "env": env})
        try:
            return LocalSandbox(await trio.to_thread.run_sync(_create, name, manifest), spec.env)
        except OSError as error:
            message = _("could not make the sandbox's folder: {error}").format(error=error)
            raise SandboxError(message) from error

    async def list(self, labels: Mapping[str, str]) -> Sequence[SandboxInfo]:
        found = await trio.to_thread.run_sync(_list)
        return [info for info in found if labels.items() <= info.labels.items()]

    async def attach(self, id: str) -> LocalSandbox:
        manifest = await trio.to_thread.run_sync(_read_manifest, Path(id))
        if manifest is None:
            raise SandboxLostError(_("there is no local sandbox at {path}").format(path=id))
        sandbox = LocalSandbox(Path(id), manifest["env"])
        sandbox.check()
        return sandbox

    async def destroy(self, name: str) -> None:
        try:
            await trio.to_thread.run_sync(_destroy, name)
        except OSError as error:
            message = _("could not remove the sandbox's folder: {error}").format(error=error)
            raise SandboxError(message) from error


def _refusal(settings: Sequence[str]) -> ConfigError:
    return ConfigError(
        where="",
        cause=_("the local sandbox cannot honour {settings}").format(settings=", ".join(settings)),
        fix=_("leave that out, or use a sandbox that isolates, such as docker"),
    )


def _root() -> Path:
    """The folder of this user's sandboxes. Its name is known, so that any process finds them."""
    root = Path(os.path.realpath(tempfile.gettempdir()), f"niceeval-{os.getuid()}")
    root.mkdir(0o700, exist_ok=True)
    status = root.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
        raise SandboxError(
            _("{path} is not a folder of yours: remove it, or set TMPDIR").format(path=root)
        )
    return root


def _folder(name: str) -> Path:
    # Whatever the name, this is one folder directly under the root.
    return _root() / (quote(name, safe="").replace(".", "%2E") or "%")


def _mark(folder: Path) -> str:
    return hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


def _create(name: str, manifest: str) -> Path:
    folder = _folder(name)
    folder.mkdir(0o700)
    (folder / _MANIFEST).write_text(manifest)
    for part in ("workdir", "home", "tmp"):
        (folder / part).mkdir()
    return folder


def _read_manifest(folder: Path) -> Json:
    with contextlib.suppress(OSError, ValueError):
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if isinstance(manifest, dict) and manifest.keys() >= {"name", "labels", "env"}:
            return manifest
    return None


def _list() -> list[SandboxInfo]:
    return [
        SandboxInfo(id=str(folder), name=manifest["name"], labels=manifest["labels"])
        for folder in sorted(_root().iterdir())
        if (manifest := _read_manifest(folder))
    ]


def _destroy(name: str) -> None:
    folder = _folder(name)
    # Moved first, so that a command in flight reports a lost sandbox and not an exit code.
    with contextlib.suppress(OSError):
        (folder / "workdir").rename(folder / "removed")
    SESSIONS.kill(_mark(folder))
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        folder.chmod(0o700)
        for parent, children, _files in os.walk(folder):
            for child in (Path(parent, child) for child in children):
                if not child.is_symlink():
                    child.chmod(0o700)
        shutil.rmtree(folder)

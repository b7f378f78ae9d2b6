"""Local sandboxes for tests, also disguised as another provider's."""

import contextlib
import uuid

import psutil
import trio

from niceeval_core.builtin.local import LocalProvider
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.sandbox.handle import Sandbox


class Remote:
    """Has only the members that every provider has, and counts the commands that it is given."""

    def __init__(self, inner):
        self._inner = inner
        self.id, self.workdir = inner.id, inner.workdir
        self.read_bytes, self.write_bytes = inner.read_bytes, inner.write_bytes
        self.commands = 0

    def open_process(self, argv, **options):
        self.commands += 1
        return self._inner.open_process(argv, **options)


class Observer:
    def __init__(self):
        self.secrets, self.results, self.uploads, self.checkouts = [], [], [], []
        self.add_secret, self.ran = self.secrets.append, self.results.append

    async def retrying(self, work):
        return await work()

    async def uploaded(self, *what):
        self.uploads.append(what)

    def checked_out(self, *what):
        self.checkouts.append(what)


@contextlib.asynccontextmanager
async def open_sandbox(kind="local", **spec):
    name = f"test-{uuid.uuid4().hex}"
    try:
        provided = await LocalProvider().create(name, SandboxSpec(**spec), {})
        yield Sandbox(provided if kind == "local" else Remote(provided))
    finally:
        with trio.CancelScope(shield=True):
            await LocalProvider().destroy(name)


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def write_tree(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder

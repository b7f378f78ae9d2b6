"""Commands in a running Modal sandbox. All of this runs on the SDK's asyncio loop."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from niceeval_core.extend import AsyncioLoop, RemoteSandbox, SandboxError
from niceeval_sandbox_modal import errors

if TYPE_CHECKING:
    import modal
    from modal.container_process import ContainerProcess

Sink: TypeAlias = Callable[[bytes], Awaitable[None]]

_MOST_ARGV_BYTES = 65_536
# Commands die a moment before the control plane says that their sandbox has.
_POLL_DELAYS_SECONDS = (0, 0.1, 0.4)

# Modal runs every command as root. Arguments: `user[:group]`, a HOME to keep, the command.
_AS_USER = r"""
_ne_find() (
    while IFS=: read -r name _ uid gid _ home _ || [ "$name" ]; do
        case $1 in "$name" | "$uid") echo "$uid:$gid:$name:$home"; exit;; esac
    done < /etc/passwd
    case $1 in *[!0-9]*) echo "the image has no user $1" >&2; exit 1;; esac
    echo "$1:0::/"
)
_ne_entry=$(_ne_find "${1%%:*}") || exit 126
IFS=: read -r _ne_uid _ne_gid _ne_name _ne_home <<END
$_ne_entry
END
case $1 in *:*) _ne_gid=${1#*:};; esac
export HOME="${2:-$_ne_home}" USER="$_ne_name" LOGNAME="$_ne_name"
shift 2
[ "$_ne_uid:$_ne_gid" = 0:0 ] && exec "$@"
[ "$_ne_name" ] && _ne_groups=--init-groups || _ne_groups=--clear-groups
for _ne_tool in /usr/bin/setpriv /bin/setpriv; do
    [ -x $_ne_tool ] && exec $_ne_tool --reuid="$_ne_uid" --regid="$_ne_gid" $_ne_groups "$@"
done
echo "user= needs setpriv in the image: install util-linux" >&2
exit 126
"""
# The image's own folder counts, unless that is the root.
_MAKE_WORKDIR = r"""
folder=${1:-$(pwd)}; [ "$1" ] || [ "$folder" != / ] || folder=/workspace
mkdir -p "$folder" && printf %s "$folder"
"""


class ModalSandbox(RemoteSandbox):
    def __init__(
        self,
        loop: AsyncioLoop,
        handle: "modal.Sandbox",
        *,
        name: str,
        user: str | None,
        env: Mapping[str, str],
    ) -> None:
        super().__init__(loop, id=name, workdir="/", env=env)
        self._handle = handle
        self._user = user

    async def settle(self, workdir: str | None) -> None:
        """Wait for the container, and see that its user has a folder to work in."""
        self.workdir = await self._shell(_MAKE_WORKDIR, workdir or "")
        if self._user is not None:
            script = '[ -w "$1" ] || printf %s "$(id -u):$(id -g)"'
            if owner := await self._shell(script, self.workdir, user=self._user):
                await self._shell('chown "$1" "$2"', owner, self.workdir)

    async def start(self, argv: Sequence[str], env: Mapping[str, str], user: str | None) -> "_Exec":
        return await self._start(argv, env, user or self._user)

    def translate(self, error: Exception) -> Exception:
        return errors.translate(error)

    async def _start(
        self, argv: Sequence[str], env: Mapping[str, str], user: str | None
    ) -> "_Exec":
        if user is not None:
            argv = ["/bin/sh", "-c", _AS_USER, "sh", user, env.get("HOME", ""), *argv]
        if not _fits(argv):
            path = f"/.niceeval-argv-{os.urandom(8).hex()}"
            script = os.fsencode(f"/bin/rm -f {path}; exec {shlex.join(argv)}\n")
            await self._shell('umask 077; cat > "$1"', path, input=script)
            argv = ["/bin/sh", path]
        async with self.watching():
            # With a `timeout`, the SDK would end the streams early and say nothing.
            return _Exec(self, await self._handle.exec.aio(*argv, env=dict(env), text=False))

    async def _shell(
        self, script: str, *args: str, user: str | None = None, input: bytes = b""
    ) -> str:
        output: list[bytes] = []
        complaint: list[bytes] = []

        def into(chunks: list[bytes]) -> Sink:
            async def take(chunk: bytes) -> None:
                chunks.append(chunk)

            return take

        started = await self._start(["/bin/sh", "-c", script, "sh", *args], {}, user)
        if input:
            for at in range(0, len(input), 2**20):
                await started.write(input[at : at + 2**20])
            await started.close_stdin()
        await started.read(into(output), into(complaint))
        if started.code:
            said = b"".join(complaint).decode(errors="replace").strip()
            raise SandboxError(f"the Modal sandbox {self.id} cannot be used: {said}")
        return os.fsdecode(b"".join(output))

    async def check_alive(self) -> None:
        from modal import exception as sdk

        for delay in _POLL_DELAYS_SECONDS:
            await asyncio.sleep(delay)
            with contextlib.suppress(sdk.ClientClosed, sdk.NotFoundError):
                if await self._handle.poll.aio() is None:
                    continue
            raise errors.lost(self.id)

    @contextlib.asynccontextmanager
    async def watching(self, *, is_writing: bool = False) -> AsyncIterator[None]:
        """The SDK has no one error for a sandbox that is gone, so after any of them we ask."""
        from modal import exception as sdk

        try:
            yield
        except Exception as error:
            await self.check_alive()
            if isinstance(error, sdk.NotFoundError | sdk.ConflictError):
                raise (BrokenPipeError() if is_writing else errors.lost(self.id)) from error
            raise


class _Exec:
    def __init__(self, sandbox: ModalSandbox, process: "ContainerProcess[bytes]") -> None:
        self._sandbox = sandbox
        self._process = process
        self.code: int | None = None

    async def read(self, stdout: Sink, stderr: Sink) -> None:
        async def pump(stream: AsyncIterable[bytes], sink: Sink) -> None:
            async for chunk in stream:
                await sink(chunk)

        streams = ((self._process.stdout, stdout), (self._process.stderr, stderr))
        pumps = [asyncio.create_task(pump(*pair)) for pair in streams]
        try:
            async with self._sandbox.watching():
                await asyncio.gather(*pumps)
                self.code = await self._process.wait.aio()
        finally:
            for task in pumps:
                task.cancel()
        # This is the status of our own script, never of the user's command.
        if self.code:
            await self._sandbox.check_alive()

    async def write(self, data: bytes) -> None:
        async with self._sandbox.watching(is_writing=True):
            self._process.stdin.write(data)
            await self._process.stdin.drain.aio()

    async def close_stdin(self) -> None:
        async with self._sandbox.watching(is_writing=True):
            self._process.stdin.write_eof()
            await self._process.stdin.drain.aio()


def _fits(argv: Sequence[str]) -> bool:
    """Modal takes only so much, and only UTF-8."""
    try:
        return sum(len(word.encode()) for word in argv) <= _MOST_ARGV_BYTES
    except UnicodeEncodeError:
        return False

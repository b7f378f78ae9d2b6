"""Commands in a running Vercel sandbox. All of this runs on the SDK's asyncio loop."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from subprocess import PIPE

import anyio
from vercel import sandbox as sdk

from niceeval_core.extend import (
    AsyncioLoop,
    RemoteSandbox,
    SandboxError,
    SandboxLostError,
    retry_after_seconds,
)
from niceeval_sandbox_vercel.encoding import ENCODED, decode
from niceeval_sandbox_vercel.errors import describe

Sink = Callable[[bytes], Awaitable[None]]

_RETRY_DELAYS_SECONDS = (1, 4, 15, 45)
_ENDED = ("sandbox_stopped", "sandbox_stopping", "sandbox_snapshotting")
# Arguments: `user[:group]`, a HOME to keep, the command.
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
# A home is no workdir: what programs keep there would count as the agent's changes.
_FIND_WORKDIR = """
enter() { [ -w "$1" ] && mkdir -p "$1/workspace" && cd "$1/workspace"; }
case $PWD in /|/vercel|"$HOME") false;; *) [ -w . ];; esac ||
    enter "$HOME" || enter "${TMPDIR:-/tmp}" || exit
printf '%s' "$PWD"
"""
_TRY_WORKDIR = 'mkdir -p "$1" 2>/dev/null && [ -w "$1" ] || printf %s "$(id -u):$(id -g)"'
_GIVE_WORKDIR = 'mkdir -p "$1" && chown "$2" "$1"'


class VercelSandbox(RemoteSandbox):
    """It holds one session. The SDK's `Sandbox` would replace a dead session in silence."""

    def __init__(
        self, loop: AsyncioLoop, box: sdk.Sandbox, user: str | None, env: Mapping[str, str]
    ) -> None:
        super().__init__(loop, id=box.name, workdir="/", env=env)
        assert box.current_session
        self._session = box.current_session
        self._user = user

    async def make_workdir(self, workdir: str | None) -> None:
        if workdir and (owner := await self._shell(_TRY_WORKDIR, workdir)):
            await self._shell(_GIVE_WORKDIR, workdir, owner, user="root")
        self.workdir = workdir or await self._shell(_FIND_WORKDIR)

    async def _shell(self, script: str, *args: str, user: str | None = None) -> str:
        argv = ["/bin/sh", "-c", script, "sh", *args]
        if user := user or self._user:
            argv = ["/bin/sh", "-c", _AS_USER, "sh", user, "", *argv]
        done = await self._session.run_process(
            argv[0], argv[1:], sudo=bool(user), capture_output=True
        )
        if done.returncode:
            raise SandboxError(f"the Vercel sandbox {self.id} cannot be used: {done.stderr}")
        return done.stdout or ""

    async def start(self, argv: Sequence[str], env: Mapping[str, str], user: str | None) -> "_Exec":
        if user := user or self._user:
            argv = ["/bin/sh", "-c", _AS_USER, "sh", user, env.get("HOME", ""), *argv]
        command, *args = *ENCODED, *argv
        delays = iter(_RETRY_DELAYS_SECONDS)
        while True:
            try:
                process = await self._session.create_process(
                    command, args, env=env, sudo=bool(user), stdin=PIPE
                )
                return _Exec(process, self._session)
            except sdk.SandboxApiError as error:
                # After any other answer, the command may have run.
                if error.status_code != 429 or not (delay := next(delays, None)):
                    raise
                await asyncio.sleep(retry_after_seconds(error.response.headers) or delay)

    def translate(self, error: Exception) -> Exception:
        cause = getattr(error, "cause", error)
        status, code = getattr(cause, "status_code", 0), getattr(cause, "code", None)
        if code in _ENDED or (status in (404, 410) and code != "sandbox_stream_closed"):
            return SandboxLostError(f"the Vercel sandbox {self.id} is gone ({cause})")
        return SandboxError(describe(cause))


class _Exec:
    """A command that runs under `ENCODED`."""

    def __init__(self, process: sdk.Process, session: sdk.SandboxRuntimeSession) -> None:
        assert process.stdin
        self._process, self._stdin, self._session = process, process.stdin, session

    async def read(self, stdout: Sink, stderr: Sink) -> None:
        assert self._process.stdout
        assert self._process.stderr
        streams = ((self._process.stdout, stdout), (self._process.stderr, stderr))
        readers = [asyncio.create_task(decode(*pair)) for pair in streams]
        try:
            if all(await asyncio.gather(*readers)):
                return
        finally:
            for task in readers:
                task.cancel()
        # Logs may also just stop. Only where the command killed our shell is that its own doing.
        if (await self._session.refresh()).status != sdk.SandboxStatus.RUNNING:
            raise SandboxLostError("the Vercel sandbox stopped under a command")
        if not (await self._process.refresh()).returncode:
            raise SandboxError("Vercel: a command's output stopped short")

    async def write(self, data: bytes) -> None:
        try:
            await self._stdin.send(data)
        except anyio.BrokenResourceError as error:
            raise BrokenPipeError from error

    async def close_stdin(self) -> None:
        await self._stdin.aclose()

"""The `sh` wrapper that makes a command in a Linux sandbox report its own start and end.

A service's plain exec does not kill a process tree, and most report the end of a command only when
its last child has let go of the output.
"""

import os
import re
from collections.abc import Sequence

# Arguments: a mark, a folder, the command. Each output stream starts with the mark and the pids of
# the wrapper and the command, and ends with the mark and the exit code. The wrapper stays outside
# the command's session, and keeps the shell's "Killed" to itself. It outlives a `pkill sh`: with
# no report, a child in the background would keep the caller waiting.
# stderr's start goes first, so that stdout's proves both: an SDK may deliver stderr only at the
# end. Its mark begins with an "x", so that it is not misread where an SDK merges the streams.
_WRAPPER = r"""
exec 3>&2 2>/dev/null
trap : HUP INT QUIT TERM
for _ne_setsid in /usr/bin/setsid /bin/setsid ""; do [ -x "$_ne_setsid" ] && break; done
(exec $_ne_setsid /bin/sh -c '
    printf "\376x%s %s %s\n" "$2" "$1" $$ >&2; printf "\376%s %s %s\n" "$2" "$1" $$
    export NICEEVAL_COMMAND="$2"; cd "$3" || exit 127; shift 3; exec "$@"
' sh $$ "$@" 2>&3 3>&-)
set -- "$1" $?
printf '\376x%s%03d' "$@" >&3
printf '\376%s%03d' "$@"
"""

# Arguments: the mark, whether the command has exited, and the two pids. After the exit, a process
# with one of those pids is somebody else's. The wrapper is spared, to report. The others are
# stopped first, because a dead parent's children cannot be traced and a live one makes more.
_KILL = r"""
exec 2>/dev/null
PATH=$PATH:/usr/bin:/bin mark=$1 wrapper=$3 command=$4 found= killed= more=1 refused=0
[ "$2" = exited ] && [ -d "/proc/$wrapper" ] && wrapper=none
[ "$2" = exited ] && [ -d "/proc/$command" ] && command=none
look() { stat=; read -r stat <"/proc/$1/stat"; set -- ${stat##*) }; state=$1 parent=$2 session=$4; }
while [ "$more" ]; do
    more= marked=$(grep -ls "NICEEVAL_COMMAND=$mark" /proc/[0-9]*/environ)
    for pid in /proc/[0-9]*; do
        pid=${pid#/proc/}
        case " $wrapper$found " in *" $pid "*) continue;; esac
        look $pid
        case " $wrapper $command$found " in
            *" $pid "* | *" $parent "* | *" $session "*) ;;
            *) case $marked in *"/proc/$pid/"*) ;; *) continue;; esac;;
        esac
        found="$found $pid"
        kill -STOP $pid && more=1
    done
done
for pid in $found; do
    if kill -KILL $pid; then killed="$killed $pid"; elif [ -e /proc/$pid ]; then refused=1; fi
done
kill -KILL "-$command"
for pid in $killed; do
    while look $pid; [ "${state:-Z}" != Z ]; do sleep 0.01; done
done
exit $refused
"""


class WrappedCommand:
    """A command under the wrapper. It does no I/O, and needs Linux with `/bin/sh` and `grep`.

    Have the service run `argv`, and pass each piece of output through `stdout` or `stderr`. The
    status of `argv` itself is never the command's exit code.
    """

    def __init__(self, argv: Sequence[str], cwd: str) -> None:
        self._mark = os.urandom(12).hex()
        self.argv = ["/bin/sh", "-c", _WRAPPER, "sh", self._mark, cwd, *argv]
        self.stdout, self.stderr = MarkedOutput(self._mark), MarkedOutput(f"x{self._mark}")

    @property
    def has_started(self) -> bool:
        return bool(self.stdout.pids)

    def kill_argv(self) -> list[str]:
        """What kills a started command and its descendants. It fails if it is refused any."""
        has_exited = self.stdout.exit_code is not None or self.stderr.exit_code is not None
        state = "exited" if has_exited else "running"
        return ["/bin/sh", "-c", _KILL, "sh", self._mark, state, *self.stdout.pids]


class MarkedOutput:
    """Separates the wrapper's reports from the command's own output, in one stream.

    `exit_code` is set once that output is whole. `held` is what has not been passed on: before the
    start, the service's or the shell's own complaints; later, what may be the start of a report.
    """

    def __init__(self, mark: str) -> None:
        # No UTF-8 text holds the first byte, so text is never held back.
        self._mark = b"\xfe" + mark.encode()
        self.pids: tuple[str, ...] = ()
        self.exit_code: int | None = None
        self.held = b""

    def take(self, chunk: bytes) -> bytes:
        """Return the output that this piece completes. A call stops at the exit code."""
        data, self.held = self.held + chunk, b""
        if self.exit_code is not None:
            return data
        if not self.pids:
            if not (start := re.search(self._mark + rb" (\d+ \d+)\n", data)):
                self.held = data
                return b""
            self.pids, data = tuple(start[1].decode().split()), data[start.end() :]
        output, mark, rest = data.partition(self._mark)
        if len(rest) >= 3:
            self.exit_code, self.held = int(rest[:3]), rest[3:]
        elif mark:
            self.held = mark + rest
        elif (at := data.rfind(b"\xfe", -len(self._mark))) >= 0 and self._mark.startswith(
            data[at:]
        ):
            output, self.held = data[:at], data[at:]
        return output

"""The `sh` that runs inside a remote sandbox, and the reading of what it reports."""

import errno

KILLED = 137
ERRNOS: dict[int | None, int] = {91: errno.ENOENT, 92: errno.EISDIR, 93: errno.EACCES}

# Arguments: a mark, a folder, the command. The first line of stdout is the command's pid, which
# is also its session. Once it has exited, both streams get the report: byte 254, the mark and the
# exit code. The reporting shell stays outside the session, and keeps its "Killed" to itself.
# It outlives a `pkill sh`: with no report, a child in the background would keep `wait` waiting.
WRAPPER = r"""
exec 3>&2 2>/dev/null
trap : HUP INT TERM
for _ne_setsid in /usr/bin/setsid /bin/setsid ""; do [ -x "$_ne_setsid" ] && break; done
(exec $_ne_setsid /bin/sh -c '
    echo $$; export NICEEVAL_PROCESS="$1"; cd "$2" || exit 127; shift 2; exec "$@"
' sh "$@" 2>&3 3>&-)
set -- "$1" $?
printf '\376%s%03d' "$1" "$2" >&3
printf '\376%s%03d' "$1" "$2"
"""

# Arguments: the mark, the pid, and whether it has exited, after which that pid is somebody else's.
# Processes are stopped first: a dead parent's children cannot be traced, and a live one makes more.
KILL = r"""
exec 2>/dev/null
PATH=$PATH:/usr/bin:/bin mark=$1 session=$2 seen=" " before= stopped=
[ "$3" = exited ] && [ -d "/proc/$2" ] && session=none
look() { read -r line < "/proc/$1/stat" && line=${line##*) }; }
while [ "$seen" != "$before" ]; do
    before=$seen
    marked=$(grep -ls "NICEEVAL_PROCESS=$mark" /proc/[0-9]*/environ)
    for pid in /proc/[0-9]*; do
        pid=${pid#/proc/}
        case $seen in *" $pid "*) continue;; esac
        look "$pid" || continue
        set -- $line
        case $marked in *"/proc/$pid/"*) ;; *)
            case $seen in *" $2 "*) ;; *)
                [ "$4" = "$session" ] || [ "$pid" = "$session" ] || continue
            esac
        esac
        seen="$seen$pid "
        kill -STOP "$pid" && stopped="$stopped $pid"
    done
done
kill -KILL $stopped
kill -KILL "-$session"
for pid in $stopped; do
    while look "$pid" && [ "${line%% *}" != Z ]; do sleep 0.01; done
done
"""

READ = r"""
PATH=$PATH:/usr/bin:/bin
[ -e "$1" ] || exit 91; [ -d "$1" ] && exit 92; [ -r "$1" ] || exit 93
exec cat "$1"
"""

WRITE = r"""
PATH=$PATH:/usr/bin:/bin
[ -d "$1" ] && exit 92; [ -d "${1%/*}/" ] || mkdir -p "${1%/*}" || exit
exec cat > "$1"
"""


def argv(script: str, *args: str) -> list[str]:
    return ["/bin/sh", "-c", script, "sh", *args]


def report_start(mark: str) -> bytes:
    # No UTF-8 text holds this byte, so text is never held back.
    return b"\xfe" + mark.encode()


def split_report(data: bytes, start: bytes) -> tuple[bytes, bytes, int | None]:
    """The command's output, a tail that may yet become the report, and the exit code if it has."""
    at = data.find(start)
    if at >= 0:
        end = at + len(start) + 3
        if len(data) >= end:
            return data[:at] + data[end:], b"", int(data[end - 3 : end])
    else:
        at = data.rfind(start[:1], -len(start))
        if at < 0 or not start.startswith(data[at:]):
            at = len(data)
    return data[:at], data[at:], None

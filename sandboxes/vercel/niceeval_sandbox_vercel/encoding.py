"""Exact bytes over Vercel's logs, which carry only text and are read by the line."""

import binascii
from collections.abc import AsyncIterable, Awaitable, Callable

from niceeval_core.extend import SandboxError

# A line is the characters sent so far, and one read in base64. The last line has no data. `dd` is
# there because `base64` alone waits for a full block. The encoders outlive a `pkill sh`.
_ENCODE = r"""
encode() {
    trap '' HUP INT QUIT TERM
    PATH=/usr/bin:/bin:$PATH sent=0
    while :; do
        data=$(exec 4>&1; { dd bs=65536 count=1 || echo ! >&4; } | base64 -w0 || echo !)
        printf '%s %s\n' $((sent += ${#data})) "$data" || return
        case $data in "" | *!*) return 0;; esac
    done
}
exec 5>&2 2>/dev/null
trap : HUP INT QUIT TERM
{ trap : HUP INT QUIT TERM; "$@" 2>&1 >&3 3>&- 5>&- | encode >&5 3>&-; } 3>&1 | encode
"""
ENCODED = ("/bin/sh", "-c", _ENCODE, "sh")


async def decode(lines: AsyncIterable[str], sink: Callable[[bytes], Awaitable[None]]) -> bool:
    """Pass on the bytes of one stream of `ENCODED`, and return whether it came to its end."""
    received, has_ended = 0, False
    async for line in lines:
        count, _, data = line.strip().partition(" ")
        if not received and not count.isdigit():
            await sink(line.encode())  # sudo or the shell itself, complaining as it starts
            continue
        received += len(data)
        if "!" in data:
            raise SandboxError("Vercel: `dd` or `base64 -w0` failed, and the image needs both")
        # The SDK skips in silence any record that it cannot parse.
        if count != str(received):
            raise SandboxError("Vercel: a command's output is damaged")
        await sink(binascii.a2b_base64(data, strict_mode=True))
        has_ended = line.endswith(" \n")
    return has_ended

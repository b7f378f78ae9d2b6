"""Keeping the reward and the tests from processes that the agent left, without stopping those.

A container's root can make no namespace, and file modes do not hold it back. But it may not look
into the /proc folder of a process of another group. So the verifier runs under a group of its
own, and /logs/verifier becomes a link through the /proc folder of its shell.
"""

import re
import secrets
import shlex
from collections.abc import Sequence

import attrs

import niceeval_core as ne
from niceeval_harbor.containers import VERIFIER_LOGS, quietly

_WHO = 'id -u; id -G; echo "$HOME"'
# Arguments: the folder, the group, the verifier's user, and the command that gives a process both.
# It prints "linked" if the link can be made, and "sealed" if that keeps root out.
_PREPARE = f"""set -e; folder=$1 group=$2 user=$3; shift 3
mkdir -p /logs; chown 0 /logs; chmod go-w /logs
if "$@" true 2>/dev/null && ! grep -qs ' {VERIFIER_LOGS} ' /proc/self/mountinfo; then
  mkdir -m 710 "$folder"; mkdir -m 755 "$folder/logs"
  chown "0:$group" "$folder"; chown "$user:$group" "$folder/logs"
  for try in 1 2 3 4 5 6 7 8 9; do  # A file holds the place, so that nothing makes it anew.
    mv {VERIFIER_LOGS} "$folder/old$try" || :
    if true >{VERIFIER_LOGS}; then break; fi
  done
  echo linked
  "$@" sh -c 'echo $$; exec sleep 60' | {{
    read -r pid; ls "/proc/$pid/cwd/" >/dev/null 2>&1 || echo sealed; kill "$pid"; }}
else
  mkdir -p {VERIFIER_LOGS}; chown "$user" {VERIFIER_LOGS}; chmod 755 {VERIFIER_LOGS}
  find {VERIFIER_LOGS}/. ! -name . -prune -exec rm -rf {{}} +
fi"""
# The shell that made the link stays in the folder for as long as the tests run.
_LAUNCH = f"""set -e; back=$PWD; cd "$1/logs"; shift
ln -s /proc/$$/cwd ../new; mv -fT ../new {VERIFIER_LOGS}; stat -c '%i %z' {VERIFIER_LOGS} >../link
shell=$(command -v bash || echo sh)
exec "$@" "$shell" -c '(cd "$1" && /tests/test.sh); exit $?' sh "$back" """
_INTRUSIONS = f"""[ "$(stat -c '%i %z' {VERIFIER_LOGS})" = "$(cat "$1/link" || echo none)" ] ||
  echo {VERIFIER_LOGS}
cd "$1/logs" && find . -name 'reward.*' ! -group "$2" | sed 's|^.|{VERIFIER_LOGS}|'"""
_UNLINK = f'rm -rf {VERIFIER_LOGS}; mv "$1/logs" {VERIFIER_LOGS}; rm -rf "$1"'
_STAMPS = """cd "$1" && find . ! -type d -exec stat -c "%g %i %s $2|%n" {} +"""


@attrs.frozen(kw_only=True)
class Guard:
    """One run of a verifier. Unless it `is_linked`, only the mode of /logs/verifier guards it."""

    root: ne.Sandbox
    folder: str
    group: str
    becoming: Sequence[str]
    home: str
    is_linked: bool
    is_sealed: bool

    @classmethod
    async def prepare(cls, root: ne.Sandbox, tester: ne.Sandbox) -> "Guard":
        user, groups, home = (await quietly(tester, _WHO)).split("\n")[:3]
        # Below 65536, which is all that a user namespace may have.
        folder, group = f"/logs/.{secrets.token_hex(12)}", str(61000 + secrets.randbelow(4000))
        ids = (f"--reuid={user}", f"--regid={group}", f"--groups={groups.replace(' ', ',')}")
        becoming = ("setpriv", *ids)
        said = (await quietly(root, _PREPARE, folder, group, user, *becoming)).split()
        return cls(
            root=root,
            folder=folder,
            group=group,
            becoming=becoming,
            home=home,
            is_linked="linked" in said,
            is_sealed="sealed" in said,
        )

    @property
    def logs(self) -> str:
        return f"{self.folder}/logs"

    @property
    def command(self) -> str:
        """Runs the tests. It is for root."""
        # The group comes first, or the link would be open to all of root's processes for a moment.
        grouped = ["setpriv", f"--regid={self.group}", "--keep-groups"]
        return shlex.join([*grouped, "sh", "-c", _LAUNCH, "sh", self.folder, *self.becoming])

    async def intrusions(self) -> list[str]:
        """The paths of the reward that something else than the verifier has made or replaced."""
        return (await quietly(self.root, _INTRUSIONS, self.folder, self.group)).splitlines()

    async def end(self) -> None:
        await quietly(self.root, f"{_UNLINK}; :", self.folder)


@attrs.frozen
class Stamps:
    """How each file of the tests stood before they ran."""

    time: str
    by_path: dict[str, str]

    @classmethod
    async def of(cls, root: ne.Sandbox, folder: str) -> "Stamps":
        # A ctime cannot be set back, but tests that run chmod change their own.
        script = await quietly(root, 'cat "$1/test.sh" || :', folder)
        time = "%y" if re.search(r"\bch(mod|own)\b", script) else "%z"
        return cls(time, await _stamps(root, folder, time))

    async def changes(self, root: ne.Sandbox, verifiers_group: str | None) -> list[str]:
        """What differs in /tests now, but for files that the verifier has added."""
        now = await _stamps(root, "/tests", self.time)
        changed = [path for path, stamp in self.by_path.items() if now.get(path) != stamp]
        if verifiers_group:
            added = now.keys() - self.by_path.keys()
            changed += (path for path in added if now[path].split()[0] != verifiers_group)
        return sorted(f"/tests{path[1:]}" for path in changed)


async def _stamps(root: ne.Sandbox, folder: str, time: str) -> dict[str, str]:
    lines = (await quietly(root, f"{_STAMPS}; :", folder, time)).splitlines()
    return {path: stamp for stamp, _bar, path in (line.partition("|") for line in lines)}

"""What a container held before the agent came, to tell later what is the agent's doing."""

import weakref
from collections.abc import Mapping

import attrs

import niceeval_core as ne

_ARCHIVE = "/var/lib/niceeval-tests.tar"
# Only builtins, so that the list holds none of its own. 0x200000 marks a kernel thread.
_PROCESSES = r"""for p in /proc/[0-9]*; do
  case ${p#/proc/} in "$$" | "$PPID") continue;; esac
  stat=; { read -r stat <"$p/stat"; } 2>/dev/null
  name=${stat#*\(}; set -- ${stat##*) }
  [ "$1" = Z ] || [ $((${7:-0} & 0x200000)) != 0 ] || echo "$p:${20} ${name%)*}"
done"""
# The relays of `sandbox.forward`, and the provider's processes above them.
_RELAYS = r"""for p in /proc/[0-9]*; do
  name=; { read -r name <"$p/comm"; } 2>/dev/null
  [ "$name" = niceeval-relay ] || continue
  while { read -r stat <"$p/stat"; } 2>/dev/null; do
    set -- ${stat##*) }; echo "$p:${20}"; p=/proc/$2
  done
done"""
_NETWORK = "cat /etc/resolv.conf /etc/hosts 2>/dev/null | cksum"
_TOOLS = """IFS=:; set -- $PATH; unset IFS
ls "$@" /opt/*/bin /root/.*/bin /usr/lib/python3*/*-packages /usr/local/lib/python3*/*-packages \\
  /opt/*/lib/python3*/*-packages 2>/dev/null"""
_SAVE_TESTS = f"""case $(pwd -P)/ in /tests/*) echo shared; exit;; esac
if [ -L /tests ] || grep -qs ' /tests[ /]' /proc/self/mountinfo; then echo shared
elif [ -d /tests ]; then mkdir -p /var/lib && umask 077 &&
  tar -cf {_ARCHIVE} -C /tests . && cksum <{_ARCHIVE}
fi"""
_RESTORE_TESTS = f"""set -e; rm -rf "$1"; mkdir -m 755 "$1"
[ -n "$2" ] || exit 0
[ "$(cksum <{_ARCHIVE})" = "$2" ] || exit 71
tar -xpf {_ARCHIVE} -C "$1" """
# These start, at a later time, what an agent has asked them to.
_SCHEDULERS = {"cron", "crond", "atd"}


@attrs.frozen(kw_only=True)
class Baseline:
    """`tests` is the checksum of a copy of the image's /tests, if it has one."""

    processes: frozenset[str] = frozenset()
    tools: frozenset[str] = frozenset()
    network: str = ""
    tests: str = ""

    @property
    def shares_tests(self) -> bool:
        """Whether /tests is a link, a mount or holds the workdir, and so may not be replaced."""
        return self.tests == "shared"

    async def left_running(self, root: ne.Sandbox) -> list[str]:
        """The names of the processes through which the agent may still act."""
        now = _by_id(await _output(root, _PROCESSES))
        new = (name for id, name in now.items() if id not in self.processes or name in _SCHEDULERS)
        return sorted({name or "?" for name in new})

    async def has_same_network(self, root: ne.Sandbox) -> bool:
        return await _output(root, _NETWORK) == self.network

    async def restore_tests(self, root: ne.Sandbox, folder: str) -> bool:
        """Make `folder` what /tests was. False if the copy has been altered."""
        argv = ("sh", "-c", _RESTORE_TESTS, "sh", folder, self.tests)
        return (await root.observed_by(None).run(*argv)).exit_code == 0


# By sandbox. It is kept on this machine, where the agent cannot rewrite it.
_baselines: dict[str, Baseline] = {}


async def take_baseline(sandbox: ne.Sandbox, root: ne.Sandbox) -> None:
    script = "\necho //\n".join([_PROCESSES, _TOOLS, _NETWORK, _SAVE_TESTS])
    processes, tools, network, tests = f"\n{await _output(root, script)}\n".split("\n//")
    _baselines[sandbox.id] = Baseline(
        processes=frozenset(_by_id(processes)),
        tools=frozenset(tools.split()),
        network=network.strip(),
        tests=tests.strip(),
    )
    weakref.finalize(sandbox.provided, _baselines.pop, sandbox.id, None)


async def admit_relays(root: ne.Sandbox) -> None:
    """Add the relays that plugins have started since. Later, an agent could forge their name."""
    if before := _baselines.get(root.id):
        relays = (await _output(root, _RELAYS)).split()
        _baselines[root.id] = attrs.evolve(before, processes=before.processes.union(relays))


def baseline_of(sandbox: ne.Sandbox) -> Baseline:
    return _baselines.get(sandbox.id, Baseline())


def _by_id(listing: str) -> Mapping[str, str]:
    return dict(line.partition(" ")[::2] for line in listing.split("\n") if line)


async def _output(root: ne.Sandbox, script: str) -> str:
    return (await root.observed_by(None).run("sh", "-c", script, check=True)).stdout.strip()

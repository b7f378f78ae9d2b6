"""Namespaces with no network but loopback, for Ray, which reaches out by default."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from support import needs, warm

# The process namespace ends whatever is left. Its shell stays, to reap orphans.
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-ec", 'ip link set lo up; mount --bind ~/nsswitch.conf /etc/nsswitch.conf; "$@"; :'),
    "sh",
]


@contextlib.contextmanager
def environment():
    """The variables for a command that starts with `ISOLATED`, with a temporary home."""
    # Short, because Ray puts Unix sockets in it.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:
        Path(home, "nsswitch.conf").write_text("hosts: files\n")
        Path(home, "ray_bootstrap_config.yaml").write_text(
            "max_workers: 0\nprovider: {type: local}\n"
        )
        env = warm.MEASURING | {
            "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin",
            "HOME": home,
            "LANG": "C.UTF-8",
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # As for a cluster of one machine, which stays on loopback.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Ray runs its workers at nice 15, where the tests that run beside these starve them.
            "RAY_worker_niceness": "0",
        }
        if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], env=env).returncode:
            needs.missing("Ray is tested in a network namespace, and `unshare` cannot make one")
        yield env


def is_inside():
    return [name for _index, name in socket.if_nameindex()] == ["lo"] and "RAY_TMPDIR" in os.environ

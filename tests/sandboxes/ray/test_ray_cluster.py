"""Runs on_cluster.py in namespaces of its own, because Ray reaches out by default."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support import needs
from support.projects import CHECKOUT

HERE = Path(__file__).parent
# The process namespace ends whatever is left. Its shell stays, to reap orphans.
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-ec", 'ip link set lo up; mount --bind ~/nsswitch.conf /etc/nsswitch.conf; "$@"; :'),
    "sh",
]


def test_the_provider_works_on_a_two_node_cluster():
    # Short, because Ray puts Unix sockets in it.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:
        Path(home, "nsswitch.conf").write_text("hosts: files\n")
        Path(home, "ray_bootstrap_config.yaml").write_text(
            "max_workers: 0\nprovider: {type: local}\n"
        )
        env = {
            "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin",
            "HOME": home,
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(HERE),
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        options = {"env": env, "cwd": CHECKOUT, "capture_output": True, "text": True}
        if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], **options).returncode:
            needs.missing("Ray is tested in a network namespace, and `unshare` cannot make one")

        inner = [sys.executable, "-m", "pytest", HERE / "on_cluster.py", "--timeout=90"]
        inner += ["-pno:cacheprovider", f"--basetemp={home}/tests", "--tb=short", "--durations=8"]
        inner += ["-k", os.environ.get("RAY_TESTS", "")]
        done = subprocess.run([*ISOLATED, *inner], timeout=280, **options)

    print(done.stdout, done.stderr)
    assert done.returncode == 0

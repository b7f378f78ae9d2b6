import subprocess
import sys
from pathlib import Path

import pytest

from support import needs, ray_namespaces

ON_CLUSTER = Path(__file__).resolve().with_name("on_cluster.py")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """`pytest .../on_cluster.py` starts over, with the same arguments, in Ray's namespaces."""
    named = {Path(each.partition("::")[0]).resolve() for each in config.args}
    if named != {ON_CLUSTER} or ray_namespaces.is_inside():
        return None
    with needs.outside_a_test(), ray_namespaces.environment() as env:
        # The tests share one cluster, in their order, so they stay in one process.
        options = ["--numprocesses=0", f"--basetemp={env['HOME']}/tests"]
        command = [sys.executable, "-m", "pytest", *config.invocation_params.args, *options]
        env["PYTHONPATH"] = str(ON_CLUSTER.parent)
        return subprocess.run([*ray_namespaces.ISOLATED, *command], env=env).returncode
    return pytest.ExitCode.OK

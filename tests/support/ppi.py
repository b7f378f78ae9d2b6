"""The package `ppi-python`, as an oracle.

Its estimate of a mean needs only NumPy, which the tests have. So it is installed alone, with
stand-ins for the 400 MB that it imports for its regressions.
"""

import json
import subprocess
import sys

from support import tools

_SCRIPT = """
import json, sys
from unittest.mock import MagicMock
from numpy import array
for name in (
    "numba sklearn.isotonic sklearn.linear_model statsmodels.regression.linear_model"
    " statsmodels.stats.weightstats"
).split():
    sys.modules[name] = MagicMock()
sys.path.append(sys.argv[1])
from ppi_py import ppi_mean_pointestimate
cases = json.load(sys.stdin)
print(json.dumps([ppi_mean_pointestimate(*map(array, case), lam=1).item() for case in cases]))
"""


def folder():
    python = "{}.{}".format(*sys.version_info)
    programs = tools.environment("ppi", ["--no-deps", "ppi-python==0.2.3"], python=python)
    return programs.parent / f"lib/python{python}/site-packages"


def point_estimates(cases):
    """For each (labels, the grades of the labelled, all grades), its classical estimate."""
    command = [sys.executable, "-c", _SCRIPT, folder()]
    done = subprocess.run(command, input=json.dumps(cases), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)

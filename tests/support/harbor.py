"""The real Harbor, in an environment of its own: it needs Python 3.12 or later."""

import functools
import json
import subprocess
import tempfile
from pathlib import Path

import niceeval_core as ne
from niceeval_core.output.export.export import export
from support import tools


@functools.cache
def harbor_python():
    return str(tools.environment("harbor", ["harbor==0.26.0"]) / "python")


def assert_valid_trajectories(folder):
    """Every trajectory under the folder, in the order of their paths, once Harbor accepts them."""
    files = sorted(folder.rglob("trajectory*.json"))
    script = (
        "import sys; from harbor.utils.trajectory_validator import TrajectoryValidator as V\n"
        "for file in sys.argv[1:]: assert (v := V()).validate(file), (file, v.get_errors())"
    )
    env = {"HARBOR_TELEMETRY": "0", "HOME": str(folder)}
    done = subprocess.run([harbor_python(), "-c", script, *files], env=env, capture_output=True)
    assert files
    assert done.returncode == 0, done.stderr.decode()
    return [json.loads(file.read_text()) for file in files]


def valid_trajectory(events):
    """An adapter's events for one turn, as they are exported and as Harbor accepts them."""
    with tempfile.TemporaryDirectory() as folder, ne.open_record(f"{folder}/record") as record:
        with record.writer(producer="test") as writer:
            run = writer.run(experiment_id="e", agent="bot", started_at=1e9)
            run.write_attempt(eval_id="one", verdict="passed", prompt="go", events=events)
        export(record.latest(), Path(folder, "out"), "atif", ())
        return assert_valid_trajectories(Path(folder, "out"))[0]

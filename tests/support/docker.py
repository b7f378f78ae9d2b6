"""A real Docker engine: the one at DOCKER_HOST, or the private one of `.ci/docker-engine start`.

An engine of your own needs an image `testbase:local` with git, python3 and procps, and Compose.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import needs
from support.projects import NICEEVAL

IMAGE = "testbase:local"
PRIVATE = Path(os.environ.get("ENGINE_DIR", "/tmp/niceeval-engine"))
PRIVATE_HOST = f"unix://{PRIVATE}/docker.sock"


class Engine:
    def __init__(self):
        self.host = os.environ.get("DOCKER_HOST", PRIVATE_HOST)
        path = os.pathsep.join([str(PRIVATE / "bin"), os.environ["PATH"]])
        self.env = {"DOCKER_HOST": self.host, "PATH": path}

    def run(self, *args, check=True):
        """What `docker ARGS` prints."""
        done = subprocess.run(["docker", *args], env=self.env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def is_ready(self):
        return bool(shutil.which("docker") and self.run("images", "-q", IMAGE, check=False))

    def exists(self, container):
        return bool(self.run("ps", "-aq", "--filter", f"name={container}"))

    @property
    def gateway(self):
        """Where containers reach a server that runs `inside`."""
        template = "{{(index .IPAM.Config 0).Subnet}}"
        subnet = self.run("network", "inspect", "bridge", "--format", template)
        return subnet.rpartition(".")[0] + ".1"

    def inside(self, *argv):
        """The command, made to run on the engine's own network."""
        if self.host != PRIVATE_HOST:
            return [*argv]
        return ["nsenter", "--net", "--target", (PRIVATE / "pid").read_text().strip(), *argv]

    def niceeval(self, project, *args, code=0):
        """`project.run`, on the engine's own network."""
        command = self.inside(NICEEVAL, *args)
        env = project.env | self.env
        done = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)
        assert done.returncode == code, f"{shlex.join(command)}\n{done.stdout}\n{done.stderr}"
        return done


@pytest.fixture
def engine(monkeypatch, project):
    """The engine, which this process and `project` now both use."""
    found = Engine()
    if not found.is_ready():
        needs.missing(f"no Docker engine with {IMAGE}: run `.ci/docker-engine start` as root")
    for name, value in found.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("DOCKER_DEFAULT_PLATFORM", raising=False)
    project.env |= found.env
    return found

"""How each harness is installed, run and checked. Each writes to out/ in its own folder."""

import compileall
import importlib.metadata
import importlib.util
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
SCRATCH = CHECKOUT / ".bench"
PROJECTS = {"docker": "docker_project", "claude": "claude_project"}


class Niceeval:
    name = "niceeval"
    program = str(Path(sys.executable).with_name("niceeval"))

    @property
    def version(self):
        return importlib.metadata.version("niceeval-core")

    def prepare(self, folder, workload):
        shutil.copytree(HERE / PROJECTS.get(workload.kind, "project"), folder)
        shutil.copy(HERE / "job.py", folder)
        # An editable install has no bytecode until it has run; the peers' is compiled for them.
        core = Path(importlib.util.find_spec("niceeval_core").origin).parent
        compileall.compile_dir(core, quiet=1)

    def command(self, workload):
        if workload.kind == "help":
            return [self.program, "--help"]
        concurrency = str(workload.concurrency)
        return [self.program, "exp", "--record", "out", "--max-concurrency", concurrency]

    def count_passed(self, folder, env, output):
        """Another process counts them in the record, which proves that they were stored."""
        rows = self._ask("show", folder, env)["rows"]
        return len({row["evalId"] for row in rows if row["verdict"] == "passed"})

    def results(self, folder, env):
        """Equal before and after a run only if it executed nothing."""
        return {row["locator"] for row in self._ask("show", folder, env)["rows"]}

    def count_carried(self, folder, env):
        return self._ask("exp", folder, env)["counts"]["carried"]

    def _ask(self, verb, folder, env):
        command = [self.program, verb, "--record", "out", "--json"]
        done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout.splitlines()[-1])


@dataclass(frozen=True)
class Peer:
    """A script under peers/ that ends by printing how many cases passed.

    It runs in an environment that has one `package`.
    """

    name: str
    package: str
    version: str
    script: str

    @property
    def _venv(self):
        return SCRATCH / f"{self.package}-{self.version}-{sys.implementation.cache_tag}"

    def prepare(self, folder, workload):
        self._install()
        folder.mkdir()
        shutil.copy(HERE / "peers" / self.script, folder)
        shutil.copy(HERE / "job.py", folder)

    def _install(self):
        if (finished := self._venv / "installed").exists():
            return
        own = CHECKOUT / ".tools/bin/uv"
        if (uv := own if own.exists() else shutil.which("uv")) is None:
            sys.exit("uv is needed to install the peers: run `make bench`")
        print(f"Installing {self.package} {self.version}", file=sys.stderr)
        venv = ["venv", "--clear", "--no-project", "--python", sys.executable, self._venv]
        install = ["pip", "install", "--compile-bytecode", "--python", self._venv / "bin/python"]
        for arguments in (venv, [*install, f"{self.package}=={self.version}"]):
            subprocess.run([uv, "--quiet", "--no-progress", *arguments], cwd=SCRATCH, check=True)
        finished.touch()

    def command(self, workload):
        return [str(self._venv / "bin/python"), self.script]

    def count_passed(self, folder, env, output):
        return int(output.split()[-1])


class Inspect(Peer):
    def results(self, folder, env):
        """A run that executes anything writes a log of its own."""
        return {log.name: log.read_bytes() for log in folder.glob("out/logs/*.eval")}


class Harbor(Peer):
    """It needs Python 3.12, so it comes from the environment that the tests keep for it."""

    def _install(self):
        sys.path.append(str(HERE.parent))
        from support.harbor import harbor_python

        return Path(harbor_python())

    def prepare(self, folder, workload):
        super().prepare(folder, workload)
        for number in range(workload.count):
            task = folder / f"tasks/case-{number}"
            for name, text in {
                "task.toml": '[environment]\ndocker_image = "unused"\n',
                "instruction.md": f"case {number} needle",
                "tests/test.sh": "#!/bin/sh\n",
                "environment/.keep": "",
            }.items():
                (task / name).parent.mkdir(parents=True, exist_ok=True)
                (task / name).write_text(text)

    def command(self, workload):
        program = str(self._install().with_name("harbor"))
        if workload.kind == "help":
            return [program, "--help"]
        settings = {
            "job_name": "bench",
            "jobs_dir": "out",
            "n_concurrent_trials": workload.concurrency,
            "quiet": True,
            "datasets": [{"path": "tasks", "n_tasks": workload.count}],
            "agents": [{"import_path": "harbor_peer:Agent"}],
            "verifier": {"import_path": "harbor_peer:Contains"},
            "environment": {"import_path": "harbor_peer:Nowhere"},
        }
        (config := SCRATCH / "harbor.json").write_text(json.dumps(settings))
        return [shutil.which("env"), "PYTHONPATH=.", program, "run", "-y", "-c", str(config)]

    def count_passed(self, folder, env, output):
        results = (json.loads(file.read_text()) for file in folder.glob("out/*/*/result.json"))
        return sum(each["verifier_result"] == {"rewards": {"reward": 1}} for each in results)


NICEEVAL = Niceeval()
PYDANTIC_EVALS = Peer("pydantic-evals", "pydantic-evals", "2.82.0", "pydantic_evals_peer.py")
DOCKER = Peer("docker", "docker", "7.2.0", "docker_peer.py")
SCRIPT = Peer("script", "docker", "7.2.0", "claude_script.py")
INSPECT = Inspect("inspect-ai", "inspect-ai", "0.3.298", "inspect_peer.py")
HARBOR = Harbor("harbor", "harbor", "0.26.0", "harbor_peer.py")

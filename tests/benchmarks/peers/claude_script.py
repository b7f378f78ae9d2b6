"""No harness at all: copy the repository, run Claude Code in it, and check one file."""

import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import job

REPOSITORY = os.environ["BENCH_REPOSITORY"]
IMAGE = os.environ.get("BENCH_IMAGE")
OPTIONS = ["--print", "--output-format=stream-json", "--verbose", "--model=claude-sonnet-4-6"]
VARIABLES = {
    "ANTHROPIC_API_KEY": "dummy-key",
    "ANTHROPIC_BASE_URL": os.environ["BENCH_MODEL_URL"],
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
}


def output_of(*argv, **options):
    options |= {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "check": True}
    return subprocess.run(argv, **options).stdout


def passes_in_a_folder(number):
    with tempfile.TemporaryDirectory() as home:
        workdir = Path(home, "workdir")
        output_of("cp", "-R", REPOSITORY, workdir)
        env = VARIABLES | {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home}
        options = [*OPTIONS, "--permission-mode=dontAsk", "--allowedTools=Write"]
        output_of(os.environ["BENCH_CLAUDE"], *options, job.prompt(number), cwd=workdir, env=env)
        return job.NEEDLE in (workdir / "answer.txt").read_text()


def passes_in_a_container(number):
    container = client.containers.run(
        IMAGE, ["sleep", "infinity"], working_dir="/workspace", detach=True
    )
    try:
        container.put_archive("/workspace", output_of("tar", "-cC", REPOSITORY, "."))
        argv = ["claude", *OPTIONS, "--dangerously-skip-permissions", job.prompt(number)]
        container.exec_run(argv, environment=VARIABLES | {"IS_SANDBOX": "1"})
        return job.NEEDLE.encode() in container.exec_run(["cat", "answer.txt"]).output
    finally:
        container.remove(force=True)


if IMAGE:
    import docker

    client = docker.from_env()

Path("out").mkdir()
with ThreadPoolExecutor(job.CONCURRENCY) as pool:
    print(sum(pool.map(passes_in_a_container if IMAGE else passes_in_a_folder, range(job.COUNT))))

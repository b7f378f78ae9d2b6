"""What W7 needs on both sides: the real Claude Code, a real repository and a scripted model."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

from harnesses import CHECKOUT, HERE

sys.path.append(str(HERE.parent))
from support.claude import claude_binary
from support.docker import IMAGE, Engine

# The repositories are niceeval's own at two commits, so that their sizes stay the same.
SMALL = "9874bf1e7d264ee63451610c0bb6f45a53f70f60"  # 154 files
LARGE = "b8a8e406f399cf159de69bb7a88e0e0fa29683f3"  # 971 files
ANSWER = {"file_path": "answer.txt", "content": "needle\n"}
SCRIPT = [{"conversation": [{"call": "Write", "input": ANSWER}, "Done."]}]


@contextlib.contextmanager
def staged(folder, commit, in_docker):
    """Set them up in a folder, and yield the variables that name them to a harness."""
    repository = copy_repository(folder, commit)
    variables = {"BENCH_CLAUDE": claude_binary(), "BENCH_REPOSITORY": repository}
    (script := folder / "script.json").write_text(json.dumps(SCRIPT))
    command = [sys.executable, "-m", "niceeval_testkit", script]
    if in_docker:
        engine = Engine()
        command = engine.inside(*command, "--host", engine.gateway)
        variables["BENCH_IMAGE"] = image_with_claude(engine)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as model:
        try:
            yield variables | {"BENCH_MODEL_URL": model.stdout.readline().split()[-1]}
        finally:
            model.terminate()


def copy_repository(folder, commit):
    repository = folder / "repository"
    subprocess.run(["git", "init", "--quiet", "--template=", repository], check=True)
    for arguments in (["fetch", CHECKOUT, commit], ["checkout", "-B", "main", commit]):
        subprocess.run(["git", *arguments, "--quiet"], cwd=repository, check=True)
    return str(repository)


def image_with_claude(engine):
    binary = Path(claude_binary())
    image = f"test-bench-claude:{binary.stat().st_size}"
    if not engine.run("images", "--quiet", image):
        subprocess.run(
            ["docker", "build", "--quiet", "--tag", image, "--file", "-", binary.parent],
            input=f"FROM {IMAGE}\nCOPY claude /usr/local/bin/claude\n".encode(),
            env=os.environ | engine.env,
            stdout=subprocess.DEVNULL,
            check=True,
        )
    return image

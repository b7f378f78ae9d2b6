"""How long `show`, and the first page of `view`, take on a large record beside a tiny one."""

import argparse
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from harnesses import NICEEVAL, SCRATCH
from run import Workload, environment

# Evals, and attempts at each. `show` hashes every case again, so the last is the hardest.
SHAPES = [(1, 1), (10_000, 10), (100_000, 1)]
TARGET = 5.0
COLUMNS = "{:>8} {:>9}  {:<5} {:>7} {:>6}  {}"


def time_show(folder, env):
    start = time.perf_counter()
    subprocess.run([NICEEVAL.program, "show"], cwd=folder, env=env, check=True, capture_output=True)
    return time.perf_counter() - start


def time_view(folder, env):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [NICEEVAL.program, "view", "--no-open", "--port", str(port)]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                try:
                    direct.open(f"http://127.0.0.1:{port}/").read()
                    return time.perf_counter() - start
                except urllib.error.URLError as error:
                    if not isinstance(error.reason, ConnectionRefusedError):
                        raise
                    time.sleep(0.01)
        finally:
            server.terminate()
    raise SystemExit(f"view exited with {server.returncode}")


def record_of(scratch, evals, attempts):
    workload = Workload("reading", "echo", evals, 64, None)
    folder = Path(scratch, f"{evals}x{attempts}")
    NICEEVAL.prepare(folder, workload)
    env = environment(workload, folder)
    run = [NICEEVAL.program, "exp", "--attempts", str(attempts), "--max-concurrency", "64"]
    subprocess.run(run, cwd=folder, env=env, check=True, capture_output=True)
    return folder, env


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=5, metavar="N", help="runs of each (5)")
    repeat = parser.parse_args().repeat
    SCRATCH.mkdir(exist_ok=True)
    print(COLUMNS.format("evals", "attempts", "", "wall s", "ratio", "target"))
    with tempfile.TemporaryDirectory(dir=SCRATCH, prefix="reading-") as scratch:
        places = {shape: record_of(scratch, *shape) for shape in SHAPES}
        for name, timed in (("show", time_show), ("view", time_view)):
            rounds = [[timed(*place) for place in places.values()] for _ in range(repeat)]
            medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
            for (evals, attempts), seconds in zip(SHAPES, medians, strict=True):
                ratio, target = seconds / medians[0], ""
                if name == "show" and evals > 1:
                    target = f"<= {TARGET:g} {'met' if ratio <= TARGET else 'MISSED'}"
                cells = (f"{evals:,}", f"{evals * attempts:,}", name, f"{seconds:.2f}")
                print(COLUMNS.format(*cells, f"{ratio:.2f}", target).rstrip(), flush=True)


if __name__ == "__main__":
    main()

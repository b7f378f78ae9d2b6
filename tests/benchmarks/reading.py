"""How long `show` and `view` take on a large record beside a tiny one."""

import argparse
import contextlib
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from harnesses import HERE, NICEEVAL, SCRATCH
from playwright.sync_api import sync_playwright
from run import Workload, environment


class Shape(NamedTuple):
    """Evals, and attempts at each. If it `is_mixed`, they have costs and a tenth of them fail."""

    evals: int
    attempts: int
    is_mixed: bool = False


TINY = Shape(1, 1)
# Every case is hashed again, so many evals are harder than many attempts.
SHAPES = [TINY, Shape(10_000, 10), Shape(10_000, 10, is_mixed=True), Shape(100_000, 1)]
# Each of these is divided by its own time on the tiny record.
TARGETS = {"show": 4.0, "first page, HTML": None, "first page": 3.0}
# A filter or a sort is divided by the time of the same record's first page.
ACTION_TARGET = 0.5
COLUMNS = "{:>8} {:>9} {:<6} {:<17} {:>7} {:>6}  {}"

PAINTED = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
# Timed in the page, so that the round trips to the browser do not count.
TIME_ACTION = f"""
async (control, words) => {{
  const list = control.closest(".list");
  const start = performance.now();
  if (words === null) {{
    control.click();
  }} else {{
    control.value = words;
    control.dispatchEvent(new Event("input", {{ bubbles: true }}));
  }}
  do await ({PAINTED})(); while (list.getAttribute("aria-busy") === "true");
  await ({PAINTED})();
  return (performance.now() - start) / 1000;
}}
"""


def time_show(folder, env):
    start = time.perf_counter()
    subprocess.run([NICEEVAL.program, "show"], cwd=folder, env=env, check=True, capture_output=True)
    return time.perf_counter() - start


@contextlib.contextmanager
def serving(folder, env):
    """Start `view`, and yield its address as soon as it listens."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [NICEEVAL.program, "view", "--no-open", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as server:
        try:
            if not server.stdout.readline():
                raise SystemExit(f"view exited with {server.wait()}")
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.terminate()


def time_filter(page, words):
    count = page.locator(".list .pager .shown").first
    before = count.text_content()
    seconds = page.locator(".list input[type=search]").first.evaluate(TIME_ACTION, words)
    if count.text_content() == before or words not in first_row(page):
        raise SystemExit(f"the filter {words!r} did not find its rows")
    return seconds


def time_sort(page):
    before = first_row(page)
    seconds = page.locator(".list th button", has_text="time").first.evaluate(TIME_ACTION, None)
    if first_row(page) == before:
        raise SystemExit("sorting by time did not change the first row")
    return seconds


def first_row(page):
    return page.locator(".list tbody tr").first.text_content()


def filter_twice(page):
    yield "first filter", time_filter(page, "echo/77")
    yield "later filter", time_filter(page, "echo/1234")


def sort_twice(page):
    yield "first sort", time_sort(page)
    yield "later sort", time_sort(page)


def time_view(browser, place, act):
    """Yield the times of one new `view`, so that the first action finds nothing prepared."""
    with browser.new_context() as context:
        context.set_default_timeout(300_000)
        page = context.new_page()
        start = time.perf_counter()
        with serving(*place) as address:
            if not page.goto(address, wait_until="commit").ok:
                raise SystemExit(page.text_content("main"))
            yield "first page, HTML", time.perf_counter() - start
            page.wait_for_load_state()
            page.evaluate(PAINTED)
            yield "first page", time.perf_counter() - start
            if act:
                start = time.perf_counter()
                page.goto(f"{address}pages/attempts.html")
                page.wait_for_selector(".list[aria-busy=false]")
                page.evaluate(PAINTED)
                yield "all rows loaded", time.perf_counter() - start
                yield from act(page)


def record_of(scratch, shape):
    workload = Workload("reading", "echo", shape.evals, 64, None)
    folder = Path(scratch, f"{shape.evals}x{shape.attempts}{'-mixed' if shape.is_mixed else ''}")
    NICEEVAL.prepare(folder, workload)
    if shape.is_mixed:
        shutil.copytree(HERE / "reading_project", folder, dirs_exist_ok=True)
    env = environment(workload, folder)
    run = [NICEEVAL.program, "exp", "--allow-failures", "--max-concurrency", "64"]
    run += ["--attempts", str(shape.attempts)]
    subprocess.run(run, cwd=folder, env=env, check=True, capture_output=True)
    return folder, env


def measure(places, repeat):
    """The median of each time, by shape and name. The shapes take turns."""
    times = defaultdict(list)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(repeat):
            for shape, place in places.items():
                times[shape, "show"].append(time_show(*place))
                for act in (filter_twice, sort_twice):
                    for name, seconds in time_view(browser, place, None if shape == TINY else act):
                        times[shape, name].append(seconds)
    return {key: statistics.median(each) for key, each in times.items()}


def print_table(medians):
    print(COLUMNS.format("evals", "attempts", "", "", "wall s", "ratio", "target"))
    for (shape, name), seconds in medians.items():
        if name in TARGETS:
            ratio, most = seconds / medians[TINY, name], TARGETS[name]
        else:
            ratio = seconds / medians[shape, "first page"]
            most = None if name == "all rows loaded" else ACTION_TARGET
        target = ""
        if most and shape != TINY:
            target = f"<= {most:g} {'met' if ratio <= most else 'MISSED'}"
        sizes = (f"{shape.evals:,}", f"{shape.evals * shape.attempts:,}")
        cells = ("mixed" if shape.is_mixed else "", name, f"{seconds:.2f}", f"{ratio:.2f}", target)
        print(COLUMNS.format(*sizes, *cells).rstrip())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=5, metavar="N", help="runs of each (5)")
    repeat = parser.parse_args().repeat
    if not shutil.which("chromium"):
        raise SystemExit("Chromium is not installed: apt-get install chromium")
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH, prefix="reading-") as scratch:
        print_table(measure({shape: record_of(scratch, shape) for shape in SHAPES}, repeat))


if __name__ == "__main__":
    main()

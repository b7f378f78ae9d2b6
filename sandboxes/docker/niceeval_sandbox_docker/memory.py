"""Telling a kill at a container's memory limit from any other, by the kernel's own count."""

import re

# The first is of cgroup v2, the others of v1.
READ_COUNTERS = """cd /sys/fs/cgroup || exit
cat memory.events || { cat memory/memory.oom_control && printf 'peak ' &&
  cat memory/memory.max_usage_in_bytes; }"""
# The kernel charges memory in batches, so the peak may stay a little under the limit.
_NEARLY = 0.9


def kills_at_limit(counters: str, limit_bytes: int) -> int:
    """`oom_kill` also counts kills for the whole machine's sake, so the limit must be reached."""
    found = {name: int(value) for name, value in re.findall(r"(?m)^(\w+) (\d+)$", counters)}
    was_reached = found.get("oom", 0) > 0 or found.get("peak", 0) >= _NEARLY * limit_bytes
    return found.get("oom_kill", 0) if was_reached else 0


def describe_kills(count: int, limit_bytes: int, container: str) -> str:
    processes = "a process" if count == 1 else f"{count} processes"
    return (
        f"{container} reached its memory limit of {limit_bytes / 2**20:.0f} MB, and the kernel "
        f"killed {processes} in it (exit code 137)\n"
        "  fix: if the task needs more, raise `memory_mb`, or `mem_limit` in a Compose file"
    )

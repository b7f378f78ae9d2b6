"""Telling a verifier that could not run from one that found the work wanting."""

import re
from pathlib import Path

import attrs

import niceeval_core as ne
from niceeval_harbor.baseline import Baseline
from niceeval_harbor.containers import VERIFIER_LOGS, quietly

# The verifier's own shell, Python or installer says so. No program of the agent's was looking.
_OF_THE_VERIFIER = [
    r"^(?:/tests/|\./test\.sh)\S*: (?:line )?\d+: (?:exec: )?(\S+): (?:command )?not found",
    r"^/tests/\S+: line \d+: (/\S*/bin/\S+): No such file or directory",
    r"^(?:\S*/)?(?:env|timeout): (?:failed to run command )?\W?([\w.+-]+)\W?: No such file",
    r"^\S*python[\d.]*: No module named '?([\w.]+)",
    r"No matching distribution found for ([\w.-]+)",
    r"Failed to fetch: `\S+/simple/([\w.-]+)/`",
    r"Failed to download `([\w.-]+)",
    r"^npm (?:ERR!|error) .*request to \S+/([\w.-]+) failed",
]
# These may as well come from the agent's work, or do no harm.
_OF_ANYONE = [
    r"([^\s:]+): command not found",
    r"\d: ([^\s:]+): not found",
    r"ModuleNotFoundError: No module named '(pytest\w*|unittest)'",
    r"Unable to locate package (\S+)",
    r"(?:Could not resolve host:|unable to resolve host address|failure resolving) \W?([\w.-]+\w)",
]
# What a program says that goes round the proxy, in a container that has no other way out.
_NO_WAY_OUT = re.compile(
    r"Temporary failure (?:in name resolution|resolving)|Could not resolve host|EAI_AGAIN"
    r"|UnknownHostException|[Uu]nknown host |[Nn]etwork is unreachable|ENETUNREACH"
)
_TESTS_RAN = re.compile(
    r"(?m)\b[1-9]\d* (?:failed|failing|passed)\b|^Ran [1-9]\d* tests?\b|^(?:--- )?FAIL|^not ok\b"
    r"|AssertionError"
)
# Tests often send their runner's output to a file.
_OTHER_LOGS = (
    f"find {VERIFIER_LOGS}/ -type f ! -name test-stdout.txt -exec tail -c 65536 {{}} + || :"
)
_NAMED_IN_TESTS = 'for name do ! grep -rqwF -e "$name" /tests/ || echo "$name"; done'
_MOST_NAMES = 10


@attrs.frozen(kw_only=True)
class Missing:
    """The tools that the task's environment `lacks`, and those of which that is `unsure`.

    `no_way_out` is a line in which a program says that it has no network.
    """

    lacks: list[str]
    unsure: list[str]
    no_way_out: str | None
    have_tests_run: bool


async def missing_tools(root: ne.Sandbox, output: str, before: Baseline, task: Path) -> Missing:
    output += "\n" + await quietly(root, _OTHER_LOGS)
    own = _names(_OF_THE_VERIFIER, output)
    names = list(dict.fromkeys([*own, *_names(_OF_ANYONE, output)]))[:_MOST_NAMES]
    lacks: list[str] = []
    have_tests_run = bool(_TESTS_RAN.search(output))
    if own and not have_tests_run and await before.has_same_network(root):
        asked, work = _asked_of_the_agent(task), f"{root.workdir.rstrip('/')}/"
        for name in (await quietly(root, _NAMED_IN_TESTS, *own)).split():
            short = name.rpartition("/")[2]
            is_work = "/" in name and (name.startswith(work) or "/bin/" not in name)
            is_asked = re.search(rf"(?i)(?<![\w-]){re.escape(short)}(?![\w-])", asked)
            if not (is_work or is_asked or short in before.tools):
                lacks.append(name)
    # sudo only remarks that the container's own name is unknown, and goes on.
    lines = (line for line in output.splitlines() if not line.startswith("sudo:"))
    offline = (line.strip()[:200] for line in lines if _NO_WAY_OUT.search(line))
    return Missing(
        lacks=lacks,
        unsure=[name for name in names if name not in lacks],
        no_way_out=next(offline, None),
        have_tests_run=have_tests_run,
    )


def _names(patterns: list[str], output: str) -> list[str]:
    # A pattern would take quadratic time over a very long line.
    lines = "\n".join(line[:500] for line in output.splitlines())
    found = (name for each in patterns for name in re.findall(each, lines, re.MULTILINE))
    return list(dict.fromkeys(found))[:_MOST_NAMES]


def _asked_of_the_agent(task: Path) -> str:
    """The instructions and the solutions of all steps."""
    places = ("instruction.md", "solution/solve.sh")
    files = (file for at in ("", "steps/*/") for name in places for file in task.glob(at + name))
    return "\n".join(
        file.read_bytes().replace(b"\0", b"").decode(errors="replace") for file in files
    )

"""Which messages name a tool that the verifier itself missed."""

import pytest

from niceeval_harbor import tools


@pytest.mark.parametrize(
    ("line", "own", "anyones"),
    [
        ("/tests/test.sh: line 9: uvx: command not found", ["uvx"], ["uvx"]),
        ("/tests/test.sh: 9: uvx: not found", ["uvx"], ["uvx"]),
        ("/tests/test.sh: line 2: /opt/v/bin/go: No such file or directory", ["/opt/v/bin/go"], []),
        ("/tests/test.sh: line 2: /app/out.txt: No such file or directory", [], []),
        ("/usr/bin/env: 'node': No such file or directory", ["node"], []),
        ("timeout: failed to run command 'bats': No such file or directory", ["bats"], []),
        ("/usr/bin/python3: No module named pytest", ["pytest"], []),
        ("ModuleNotFoundError: No module named 'solution'", [], []),
        ("ERROR: No matching distribution found for pytest==8.4.1", ["pytest"], []),
        ("error: Failed to fetch: `https://pypi.org/simple/pytest/`", ["pytest"], []),
        ("npm error network request to https://r.example/vitest failed, reason: x", ["vitest"], []),
        ("curl: (6) Could not resolve host: astral.sh", [], ["astral.sh"]),
        ("curl: (7) Failed to connect to localhost port 80", [], []),
        ("/app/run.sh: line 1: jq: command not found", [], ["jq"]),
    ],
)
def test_a_message_names_its_tool(line, own, anyones):
    assert tools._names(tools._OF_THE_VERIFIER, line) == own
    assert tools._names(tools._OF_ANYONE, line) == anyones

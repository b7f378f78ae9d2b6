"""The three tiers: quick, slow, and the matrices, which are the further cases of slow tests.

A test is quick unless tests/slow.txt, `@pytest.mark.slow` or tests/matrices.txt says otherwise.
"""

import re

import pytest

from support.projects import CHECKOUT

SLOW = CHECKOUT / "tests/slow.txt"
MATRICES = CHECKOUT / "tests/matrices.txt"
# The id of every test that was collected, before `-m` or `-k` picked among them.
COLLECTED = pytest.StashKey[list[str]]()


class Rule:
    """One line of a list: the tests that it names, and whether it lists them or takes them back."""

    def __init__(self, line):
        self.line = line
        self.lists = not line.startswith("!")
        pattern = ".*".join(map(re.escape, line.removeprefix("!").split("*")))
        # A folder stands for its files, a file for its tests, and a test for its parameters.
        self._pattern = re.compile(rf"tests/{pattern}($|/|::|\[)")

    def matches(self, test_id):
        return bool(self._pattern.match(test_id))


def parse(text):
    lines = map(str.strip, text.splitlines())
    return [Rule(line) for line in lines if line and not line.startswith("#")]


def is_listed(test_id, rules):
    """The last rule that matches decides."""
    return next((rule.lists for rule in reversed(rules) if rule.matches(test_id)), False)


def unused(rules, test_ids):
    return [rule.line for rule in rules if not any(map(rule.matches, test_ids))]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    slow, matrices = parse(SLOW.read_text()), parse(MATRICES.read_text())
    config.stash[COLLECTED] = [item.nodeid for item in items]
    for item in items:
        if is_listed(item.nodeid, slow):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("slow") and is_listed(item.nodeid, matrices):
            item.add_marker(pytest.mark.matrix)

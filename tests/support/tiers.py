"""The two tiers. A test is slow if tests/slow.txt or `@pytest.mark.slow` says so, or else quick."""

import re

import pytest

from support.projects import CHECKOUT

LIST = CHECKOUT / "tests/slow.txt"
# The id of every test that was collected, before `-m` or `-k` picked among them.
COLLECTED = pytest.StashKey[list[str]]()


class Rule:
    """One line of the list: the tests that it names, and the tier that it puts them in."""

    def __init__(self, line):
        self.line = line
        self.is_slow = not line.startswith("!")
        pattern = ".*".join(map(re.escape, line.removeprefix("!").split("*")))
        # A folder stands for its files, a file for its tests, and a test for its parameters.
        self._pattern = re.compile(rf"tests/{pattern}($|/|::|\[)")

    def matches(self, test_id):
        return bool(self._pattern.match(test_id))


def parse(text):
    lines = map(str.strip, text.splitlines())
    return [Rule(line) for line in lines if line and not line.startswith("#")]


def is_slow(test_id, rules):
    """The last rule that matches decides."""
    return next((rule.is_slow for rule in reversed(rules) if rule.matches(test_id)), False)


def unused(rules, test_ids):
    return [rule.line for rule in rules if not any(map(rule.matches, test_ids))]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    rules = parse(LIST.read_text())
    config.stash[COLLECTED] = [item.nodeid for item in items]
    for item in items:
        if is_slow(item.nodeid, rules):
            item.add_marker(pytest.mark.slow)

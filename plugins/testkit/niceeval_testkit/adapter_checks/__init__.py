"""Checks that an adapter keeps the promises of the agent interface."""

from niceeval_testkit.adapter_checks import failures, isolation, tools, turns
from niceeval_testkit.adapter_checks.check import AdapterCheck

ADAPTER_CHECKS = tuple(
    AdapterCheck(name.removeprefix("check_"), function)
    for module in (turns, tools, failures, isolation)
    for name, function in vars(module).items()
    if name.startswith("check_")
)
"""One check for each promise of the agent interface. Each has a `name` and an async `run`."""

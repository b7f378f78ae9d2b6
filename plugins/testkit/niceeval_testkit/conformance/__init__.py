"""Checks that a sandbox provider keeps the promises of its interface."""

from niceeval_testkit.conformance import abilities, commands, files, forwarding, killing, lifecycle
from niceeval_testkit.conformance.check import SandboxCheck

SANDBOX_CHECKS = tuple(
    SandboxCheck(name.removeprefix("check_"), function)
    for module in (commands, killing, files, lifecycle, abilities, forwarding)
    for name, function in vars(module).items()
    if name.startswith("check_")
)
"""One check for each promise of a provider. Each has a `name` and an async `run`."""

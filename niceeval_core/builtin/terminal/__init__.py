"""The reporter that people read."""

from niceeval_core.builtin.terminal.reporter import TerminalReporter

__all__ = ["TerminalReporter"]

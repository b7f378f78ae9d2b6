"""The former place of `read_lines`."""

from niceeval_core.sandbox.commands import read_lines as read_lines

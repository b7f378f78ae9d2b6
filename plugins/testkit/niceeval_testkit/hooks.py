"""What the package adds to `niceeval`. Every command loads this, so it imports nothing."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import click


def niceeval_commands() -> "list[click.Command]":
    from niceeval_testkit.command import scripted_model

    return [scripted_model]

"""Running the git of this machine."""

import os
import subprocess
from pathlib import Path

import trio

from niceeval_coding.messages import _, last_lines, mistake

_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class GitError(Exception):
    """A git command failed. The message is what it said."""


async def git(folder: Path, *args: str, stdin: bytes = b"", is_plain: bool = False) -> bytes:
    """What the command prints. No repository above `folder` is looked for.

    With `is_plain`, the user's own settings, such as line endings and filters, do not apply.
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CEILING_DIRECTORIES": str(folder.resolve().parent), "GIT_LITERAL_PATHSPECS": "1"}
    try:
        done = await trio.run_process(
            ["git", *args],
            cwd=folder,
            env=env | _NO_SETTINGS if is_plain else env,
            stdin=stdin,
            capture_stdout=True,
            capture_stderr=True,
        )
    except FileNotFoundError:
        raise mistake("", _("coding tasks need git on this machine"), _("install git")) from None
    except subprocess.CalledProcessError as error:
        raise GitError(last_lines(error.stderr.decode(errors="replace"))) from None
    return done.stdout

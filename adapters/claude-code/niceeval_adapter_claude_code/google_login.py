"""Vertex's credentials are a file on this machine, which the sandbox needs a copy of."""

import contextlib
import os

import niceeval_core as ne
from niceeval_adapter_claude_code.logins import GOOGLE_FILE, VERTEX, Login, Offered, is_on
from niceeval_adapter_claude_code.parser import read_object
from niceeval_core.extend import CliAgent, CliHome, secret_values

_OF_GCLOUD = "~/.config/gcloud/application_default_credentials.json"


def read(offered: Offered, login: Login) -> str | None:
    """The file's text, or None if the CLI is to find its credentials in the sandbox."""
    skips_login = offered.stated(VERTEX.logins[0]) or login.env.get(VERTEX.logins[0], "")
    if login.cloud is not VERTEX or is_on(skips_login) or GOOGLE_FILE in offered.file:
        return None
    path = offered.stated(GOOGLE_FILE) or login.env.get(GOOGLE_FILE) or _OF_GCLOUD
    try:
        return CliAgent.read_login_file(path)
    except OSError as error:
        # The experiment may name a file of the sandbox, and gcloud's need not exist.
        if path != login.env.get(GOOGLE_FILE):
            return None
        raise ne.ExperimentFatalError(
            f"{GOOGLE_FILE} names {os.path.basename(path)}, which cannot be read: {error.strerror}"
        ) from None


def secrets(offered: Offered, login: Login) -> list[str]:
    with contextlib.suppress(ne.ExperimentFatalError, ne.ConfigError):  # `preflight` reports it
        content = read_object(read(offered, login) or "")
        # Addresses such as `token_uri` are named like secrets, and are public.
        return [it for it in secret_values(content) if not it.startswith("https://")]
    return []


async def install(offered: Offered, login: Login, home: CliHome) -> None:
    if (text := read(offered, login)) is not None:
        home.env[GOOGLE_FILE] = f"{home.temp}/google-credentials.json"
        await home.sandbox.write_text(home.env[GOOGLE_FILE], text)

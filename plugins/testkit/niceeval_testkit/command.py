"""`niceeval scripted-model`, which is also `python -m niceeval_testkit`."""

import contextlib
import json
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

if TYPE_CHECKING:
    from niceeval_testkit.requests import Request


@click.command("scripted-model")
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one.")
@click.option(
    "--log",
    type=click.File("a", encoding="utf-8", lazy=False),
    help="Append each request to this file, as a line of JSON.",
)
def scripted_model(script: Path, host: str, port: int, log: TextIO | None) -> None:
    """Serve a JSON script as a model API, and print its URL."""
    import niceeval_core as ne
    from niceeval_testkit.files import load_scripts
    from niceeval_testkit.model import ScriptedModel

    def write_down(request: "Request") -> None:
        # Not the headers: a client may have sent a real key.
        entry = {"api": request.api, "status": request.status, "body": request.body}
        print(json.dumps(entry), file=log, flush=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        scripts = load_scripts(script)
        on_request = write_down if log else None
        model = ScriptedModel(*scripts, host=host, port=port, on_request=on_request)
        with model, contextlib.suppress(KeyboardInterrupt):
            click.echo(model.url)
            threading.Event().wait()
    except ne.ConfigError as error:
        raise click.ClickException(str(error)) from None

"""`niceeval view`. `niceeval --help` loads this module, so all else is imported late."""

from pathlib import Path

import click

from niceeval_core.extend import Chosen, selection_options, slice_option, translator

_ = translator(__name__).gettext


def niceeval_commands() -> list[click.Command]:
    return [view]


@click.command(
    "view",
    short_help=_("Show the results in a browser."),
    help=_("Show the results in a browser, or write them as a static site."),
)
@click.option("--out", metavar="DIR", help=_("Write the site to DIR instead of serving it."))
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=_("Listen on this port. By default 4173, or any free one if that is busy."),
)
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="HOST",
    help=_("Listen on this address instead of 127.0.0.1. There is no password."),
)
@click.option(
    "--open/--no-open",
    "opens",
    default=None,
    help=_("Open a browser. By default, only when serving from a terminal."),
)
@click.option("--report", metavar="NAME", help=_("Show this report."))
@slice_option
@selection_options
def view(
    chosen: Chosen,
    out: str | None,
    port: int | None,
    host: str,
    opens: bool | None,
    report: str | None,
) -> None:
    import sys

    from niceeval_viewer.export import export
    from niceeval_viewer.live.current import LiveSite
    from niceeval_viewer.server import Server, open_browser
    from niceeval_viewer.site import open_site

    if out is not None:
        with open_site(chosen, chosen.report(report)) as site:
            index = export(site, Path(out).expanduser().absolute())
        click.echo(_("Wrote the site: {path}").format(path=index))
        if opens:
            open_browser(index.as_uri()).join(timeout=5)
        return

    with LiveSite(chosen, report) as live, Server(live, host, port) as server:
        try:
            if not server.is_private:
                warning = _("warning: anyone who can reach this address can read the results")
                click.echo(warning, err=True)
            click.echo(_("Serving the results at {url} (Ctrl-C stops)").format(url=server.url))
            if opens or (opens is None and sys.stdout.isatty()):
                open_browser(server.url)
            server.serve_forever()
        except KeyboardInterrupt:
            pass

"""`niceeval mine`. `niceeval --help` loads this, so imports are late."""

import contextlib
import os
from pathlib import Path

import click

from niceeval_coding.messages import _

_positive = click.IntRange(min=1)


@click.command("mine", help=_("Find coding tasks in a repository's history."))
@click.argument("repo", type=click.Path(path_type=Path))
@click.option("--test", required=True, metavar="CMD", help=_("The command that runs the tests."))
@click.option("--setup", metavar="CMD", help=_("A command to run after each checkout."))
@click.option(
    "--sandbox", metavar="NAME", help=_("The provider: docker with an image, else local.")
)
@click.option("--image", metavar="IMAGE", help=_("The image that the tests run in."))
@click.option(
    "--dockerfile",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=_("Build the image from this."),
)
@click.option("--limit", type=_positive, metavar="N", help=_("Stop at the newest N tasks."))
@click.option("--since", metavar="WHEN", help=_("Only commits after this date or commit."))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help=_("Where the tasks go. Default: evals/NAME-OF-REPO."),
)
@click.option("--writer", metavar="MODEL", help=_("Have a model rewrite messages as bug reports."))
@click.option(
    "--test-timeout",
    type=_positive,
    default=300,
    metavar="SECONDS",
    help=_("The time limit of one run of the tests. Default: 300."),
)
@click.option(
    "--max-concurrency",
    type=_positive,
    metavar="N",
    help=_("How many commits are tested at once. Default: one for each core."),
)
@click.option("--json", "as_json", is_flag=True, help=_("Print JSON on stdout."))
def mine(
    repo: Path,
    test: str,
    setup: str | None,
    sandbox: str | None,
    image: str | None,
    dockerfile: Path | None,
    limit: int | None,
    since: str | None,
    out: Path | None,
    writer: str | None,
    test_timeout: int,
    max_concurrency: int | None,
    as_json: bool,
) -> None:
    from niceeval_coding.mining.recipe import Recipe
    from niceeval_coding.mining.session import Request, run
    from niceeval_core.extend import in_english

    # A task's paths are from the project's root. Where there is no project yet, it will be here.
    here = Path.cwd()
    root = next((at for at in (here, *here.parents) if (at / "experiments").is_dir()), here)
    name = repo.expanduser().resolve().name.removesuffix(".git").lstrip(".")
    recipe = Recipe(
        repo=os.path.relpath(repo.expanduser(), root),
        test=test,
        setup=setup,
        sandbox=sandbox or ("docker" if image or dockerfile else "local"),
        image=image,
        dockerfile=os.path.relpath(dockerfile, root) if dockerfile else None,
        test_timeout=test_timeout,
    )
    request = Request(
        recipe=recipe,
        out=Path(os.path.relpath(out, root)) if out else Path("evals", name),
        since=since,
        limit=limit,
        jobs=max_concurrency or min(8, os.cpu_count() or 1),
        writer=writer,
    )
    with contextlib.chdir(root), in_english() if as_json else contextlib.nullcontext():
        code = run(request, as_json=as_json)
    click.get_current_context().exit(code)

"""What the commands share: where the project and record are, and where output goes."""

import contextlib
import functools
import gc
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

import click

from niceeval_core.cli.streams import RedactingStream, keep_writable, take_stdout
from niceeval_core.i18n import _, in_english, translated
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.values import json_text
from niceeval_core.text.redaction import Redactor

if TYPE_CHECKING:
    from niceeval_core.output.terminal.screen import Screen
    from niceeval_core.project.project import Project
    from niceeval_core.results.warnings import SelectionWarning

F = TypeVar("F", bound=Callable[..., Any])


class Call:
    """One use of the command line: where its project and record are, and where output goes.

    From its start, all that the process prints through `sys.stdout` or `sys.stderr` is redacted.
    """

    def __init__(self) -> None:
        keep_writable()
        self.redactor = Redactor()
        self.out: TextIO = sys.stdout
        self.wants_json = False
        self.named_record: Path | None = None
        self.place_arguments: list[str] = []
        self.working_folder: Path | None = None
        sys.stdout = RedactingStream.around(sys.stdout, self.redactor)
        sys.stderr = RedactingStream.around(sys.stderr, self.redactor)

    @property
    def command(self) -> str:
        """How to call niceeval again, on the same project and record."""
        found = shutil.which("niceeval")
        is_on_path = found is not None and os.path.samefile(found, _STARTED_AS)
        return shlex.join(["niceeval" if is_on_path else sys.argv[0], *self.place_arguments])

    @property
    def screen(self) -> "Screen":
        from niceeval_core.output.terminal.screen import Screen

        return Screen(self.out)

    def project(self) -> "AbstractContextManager[Project]":
        from niceeval_core.project.project import open_project

        self.working_folder = Path.cwd()
        return open_project(self.working_folder, self.redactor, self.named_record)

    def record_folder(self) -> Path:
        from niceeval_core.project.project import RECORD_FOLDER, require_root

        return self.named_record or require_root(Path.cwd()) / RECORD_FOLDER

    def print_json(self, document: object) -> None:
        self.out.write(json_text(document) + "\n")

    def conclude(
        self, document: dict[str, object], words: str, warnings: "Sequence[SelectionWarning]"
    ) -> None:
        """Say what was done, with its warnings: in JSON if that is wanted, or else in words."""
        from niceeval_core.text.wording import printable

        if self.wants_json:
            listed = [{"code": each.code, "message": each.message} for each in warnings]
            self.print_json({**document, "warnings": listed})
        else:
            lines = [f"{_('warning')}: {each.message}" for each in warnings]
            self.screen.write(*map(printable, [*lines, words]))

    def show_error(self, error: ConfigError) -> None:
        from niceeval_core.text.wording import printable

        code = "" if error.code == "definition-error" else f"\n  code: {error.code}"
        shown = translated(self.redactor.text(str(error)))
        print(f"{_('error')}: {printable(shown)}{code}", file=sys.stderr)
        if self.wants_json:
            with in_english():
                message = self.redactor.text(str(error))
            self.print_json(
                {"type": "diagnostic", "code": error.code, "level": "error", "message": message}
            )

    def flush(self) -> None:
        for stream in (sys.stdout, sys.stderr, self.out):
            with contextlib.suppress(OSError, ValueError):
                if isinstance(stream, RedactingStream):
                    stream.release()
                stream.flush()


_STARTED_AS = os.path.abspath(sys.argv[0])


@contextlib.contextmanager
def long_lived() -> Iterator[None]:
    """Keep the garbage collector off what the block makes, and have it run seldom afterwards.

    Measured without this: a run of one case takes about a quarter more CPU time, and `show` on
    100,000 attempts about a sixth more, as the collector walks the same objects again and again.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def _change_folder(ctx: click.Context, _option: object, folder: str | None) -> None:
    if folder is not None:
        os.chdir(folder)
        ctx.obj.place_arguments += ["-C", folder]


def _name_record(ctx: click.Context, _option: object, folder: str | None) -> None:
    if folder is not None:
        ctx.obj.named_record = Path(folder).absolute()
        ctx.obj.place_arguments += ["--record", folder]


def _use_json(ctx: click.Context, _option: object, wanted: bool) -> None:
    if wanted and not ctx.obj.wants_json:
        ctx.obj.wants_json = True
        ctx.obj.out = take_stdout()
        ctx.with_resource(in_english())


def place_options(function: F) -> F:
    """`-C` and `--record`, which may come before or after the command's name."""
    function = click.option(
        "--record",
        metavar="DIR",
        expose_value=False,
        callback=_name_record,
        help=_("Use this record instead of .niceeval."),
    )(function)
    return click.option(
        "-C",
        "working_folder",
        metavar="DIR",
        type=click.Path(exists=True, file_okay=False),
        is_eager=True,
        expose_value=False,
        callback=_change_folder,
        help=_("Work as if started in DIR."),
    )(function)


json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=_use_json,
    help=_("Print JSON, and nothing else, on stdout."),
)


tag_option = functools.partial(
    click.option, "--tag", "tags", multiple=True, metavar="TAG", help=_("Only evals with this tag.")
)


class CommandWithBareFlags(click.Command):
    """Lets `--flag` stand for `--flag=DEFAULT` unless the next word is one of its choices."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = list(args)
        for option in self.params:
            if isinstance(option.type, click.Choice):
                for at, word in enumerate(args):
                    follower = args[at + 1] if at + 1 < len(args) else None
                    if word in option.opts and follower not in option.type.choices:
                        args[at] = f"{word}={option.type.choices[0]}"
        return super().parse_args(ctx, args)

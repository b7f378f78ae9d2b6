"""`niceeval init`: start a project. It never overwrites what a person wrote."""

import functools
import re
from pathlib import Path

import click

from niceeval_core.cli.common import Call, place_options
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.registry.hooks import installed_hooks, plugin_commands

_TEMPLATES = Path(__file__).with_name("templates")
_BEGIN, _END = b"<!-- BEGIN niceeval -->", b"<!-- END niceeval -->"
_EXAMPLE = {"evals/eval_weather.py": "eval.py.txt", "experiments/example.py": "experiment.py.txt"}


class _Init(click.Command):
    """The command, with the options of the commands that plugins give to `niceeval_init`."""

    @functools.cached_property
    def starters(self) -> list[click.Command]:
        return list(plugin_commands(installed_hooks().hook.niceeval_init).values())

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*(each for it in self.starters for each in it.params), *super().get_params(ctx)]


@click.command("init", cls=_Init)
@click.option("--example", is_flag=True, help=_("Add an eval and an experiment that need no key."))
@place_options
@click.pass_obj
def command(call: Call, /, example: bool, **of_plugins: object) -> None:
    texts: dict[str, str] = {}
    next_arguments = "exp" if example else None
    for starter in command.starters:
        own = {each.name: of_plugins[each.name] for each in starter.params if each.name}
        if started := click.get_current_context().invoke(starter, **own):
            texts |= started[0]
            next_arguments = started[1]
    pyproject = Path("pyproject.toml")
    has_settings = pyproject.is_file() and b"[tool.niceeval" in pyproject.read_bytes()
    files = {} if has_settings else {"niceeval.toml": "niceeval.toml.txt"}
    if example:
        files |= _EXAMPLE
    try:
        done = [_make_folder(Path(name)) for name in ("evals", "experiments")]
        done += [_create(Path(name), (_TEMPLATES / it).read_bytes()) for name, it in files.items()]
        done += [_create(Path(name), text.encode()) for name, text in texts.items()]
        done.append(_write_guide())
    except OSError as error:
        raise ConfigError(
            where=error.filename or ".",
            cause=_("it cannot be written: {reason}").format(reason=error.strerror),
            fix=_("move it aside, or run `init` in a folder that you can write to"),
        ) from error
    call.screen.table((), ([(word, "dim"), name] for word, name in done))
    if next_arguments:
        call.screen.write(
            "", _("Next: {command}").format(command=f"{call.command} {next_arguments}")
        )
    else:
        call.screen.write("", _("Next: write an eval and an experiment, or add `--example`."))


def _make_folder(folder: Path) -> tuple[str, str]:
    word = _("kept") if folder.is_dir() else _("created")
    folder.mkdir(exist_ok=True)
    return word, f"{folder}/"


def _create(target: Path, content: bytes) -> tuple[str, str]:
    if target.exists():
        return _("kept"), str(target)
    target.write_bytes(content)
    return _("created"), str(target)


def _write_guide() -> tuple[str, str]:
    """Works on bytes, so that the rest of the file stays exactly as it was."""
    agents, claude = Path("AGENTS.md"), Path("CLAUDE.md")
    target = claude if claude.exists() and not agents.exists() else agents
    old = target.read_bytes() if target.exists() else b""
    if b"\0" in old or old.count(_BEGIN) != old.count(_END):
        raise ConfigError(
            where=target,
            cause=_("it is not UTF-8, or one of its two niceeval markers is missing"),
            fix=_("save it as UTF-8 with both markers or neither, and run `init` again"),
        )
    newline = b"\r\n" if b"\r\n" in old else b"\n"
    block = b"\n".join((_BEGIN, (_TEMPLATES / "guide.md.txt").read_bytes().strip(), _END))
    block = block.replace(b"\n", newline)
    new, found = re.subn(_BEGIN + b".*?" + _END, lambda _old: block, old, flags=re.DOTALL)
    if not found:
        gap = b"" if not old else newline if old.endswith(newline) else newline * 2
        new = old + gap + block + newline
    if new == old:
        return _("kept"), str(target)
    target.write_bytes(new)
    return _("updated") if old else _("created"), str(target)

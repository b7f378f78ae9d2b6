"""`niceeval init`: start a project. It never overwrites what a person wrote."""

import re
from pathlib import Path

import click

from niceeval_core.cli.common import Call, place_options
from niceeval_core.cli.extensible import Extensible
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

_TEMPLATES = Path(__file__).with_name("templates")
_BEGIN, _END = b"<!-- BEGIN niceeval -->", b"<!-- END niceeval -->"
_EXAMPLE = {"evals/eval_weather.py": "eval.py.txt", "experiments/example.py": "experiment.py.txt"}


@click.command("init", cls=Extensible)
@click.option("--example", is_flag=True, help=_("Add an eval and an experiment that need no key."))
@place_options
@click.pass_obj
def command(call: Call, /, example: bool, **of_plugins: object) -> None:
    texts: dict[str, str] = {}
    next_arguments = "exp" if example else None
    for _name, started in command.ask_plugins(of_plugins):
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
        if not Path("SKILL.md").exists():  # There it would become a part of the skill.
            done.append(_write_guide())
    except OSError as error:
        raise ConfigError(
            where=error.filename or ".",
            cause=_("it cannot be written: {reason}").format(reason=error.strerror),
            fix=_("move it aside, or run `init` in a folder that you can write to"),
        ) from error
    call.screen.table((), ([(word, "dim"), name] for word, name in done))
    if next_arguments:
        first, *later = (f"{call.command} {line}" for line in next_arguments.splitlines())
        call.screen.write("", _("Next: {command}").format(command=first))
        for each in later:
            call.screen.write(_("Then: {command}").format(command=each))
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

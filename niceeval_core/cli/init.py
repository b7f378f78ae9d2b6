"""`niceeval init`: start a project. It never overwrites what a person wrote."""

import os
import re
from pathlib import Path

import click

from niceeval_core.cli.common import Call, place_options
from niceeval_core.cli.extensible import Extensible
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

_TEMPLATES = Path(__file__).with_name("templates")
_BEGIN, _END = b"<!-- BEGIN niceeval -->", b"<!-- END niceeval -->"
_INSTRUCTIONS = Path("AGENTS.md"), Path("CLAUDE.md")
_QUOTED = re.compile(rb"""(?<=["'])[^"'\n\0]+(?=["'])""")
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
        guide, named = _file_for_the_guide(), _paths_in_experiments()
        # With a plugin's experiment, this folder may be the very repository that is tested.
        if not (texts or _is_in_a_skill() or _comparable(guide) in named):
            done.append(_write_guide(guide))
        tested = [it for it in _INSTRUCTIONS if _comparable(it) in named and _has_guide(it)]
    except OSError as error:
        raise ConfigError(
            where=error.filename or ".",
            cause=_("it cannot be written: {reason}").format(reason=error.strerror),
            fix=_("move it aside, or run `init` in a folder that you can write to"),
        ) from error
    call.screen.table((), ([(word, "dim"), name] for word, name in done))
    for file in tested:
        message = _(
            "{file} holds niceeval's guide, and an experiment names that file. Unless the guide is"
            " meant to be tested too, delete it with its two `niceeval` markers"
        )
        call.screen.write("", call.screen.styled(message.format(file=file), "yellow"))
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


def _file_for_the_guide() -> Path:
    agents, claude = _INSTRUCTIONS
    return claude if claude.exists() and not agents.exists() else agents


def _is_in_a_skill() -> bool:
    """Whether a file that is written here would become a part of a skill."""
    here = Path.cwd()
    return any(os.path.exists(folder / "SKILL.md") for folder in (here, *here.parents))


def _paths_in_experiments() -> set[str]:
    """Each string of the experiments' code, taken as a path. None of that code is run."""
    files = (file for file in Path("experiments").rglob("*.py") if file.is_file())
    strings = {each for file in files for each in _QUOTED.findall(file.read_bytes())}
    return {_comparable(os.fsdecode(each)) for each in strings}


def _comparable(path: str | Path) -> str:
    # CLAUDE.md is often a link to AGENTS.md, and macOS ignores letter case.
    return os.path.realpath(path).casefold()


def _has_guide(file: Path) -> bool:
    return file.is_file() and _BEGIN in file.read_bytes()


def _write_guide(target: Path) -> tuple[str, str]:
    """Add the guide, or renew it. Works on bytes, so that the rest stays exactly as it was."""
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

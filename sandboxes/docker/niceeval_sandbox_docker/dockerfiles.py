"""Reading which images a Dockerfile builds on."""

import contextlib
import re
import shlex
from collections.abc import Mapping

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^{}]*))?\})")
_TAKEN_FROM = re.compile(r"(?:--from=|--mount=(?:\S*,)?from=)([^\s,]+)")
_HEREDOC = re.compile(
    r"""^([ \t]*(?i:RUN|COPY|ADD)\s[^\n]*?)(?<!<)<<-?["']?([A-Za-z_]\w*)["']?[^\n]*\n"""
    r"(?:[^\n]*\n)*?\t*\2$",
    re.MULTILINE,
)


def base_images(text: str, args: Mapping[str, str]) -> list[str]:
    """The images in its FROM lines, and those that it copies or mounts from."""
    text = re.sub(r"(?m)^[ \t]*#.*\n", "", text)
    text = _HEREDOC.sub(r"\1", re.sub(r"\\[ \t]*\n\s*?", "", text))
    values: dict[str, str] = {}
    names: list[str] = []
    stages = {"scratch"}
    for instruction, rest in re.findall(r"(?m)^[ \t]*(\w+)[ \t]+(.*)", text):
        match instruction.upper():
            case "ARG" if not names:
                with contextlib.suppress(ValueError):  # The engine reports an open quote.
                    for name, _, default in (word.partition("=") for word in shlex.split(rest)):
                        values[name] = args.get(name, _expanded(default, values))
            case "FROM":
                words = [word for word in rest.split() if not word.startswith("--")]
                name = _expanded(words[0], values) if words else ""
                # `FROM node AS node` starts from the image, and only later lines mean the stage.
                names.append("" if name.lower() in stages else name)
                stages.update(word.lower() for word in words[2:])
            case "COPY" | "RUN":
                taken = (_expanded(name, values) for name in _TAKEN_FROM.findall(_options(rest)))
                names += [name for name in taken if name.lower() not in stages]
    return sorted({name for name in names if re.fullmatch(r"(?!\d+$)\w[\w./:@-]*", name)})


def _options(rest: str) -> str:
    return " ".join(re.findall(r"^(?:--\S+\s+)*", rest))


def _expanded(word: str, values: Mapping[str, str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        value = values.get(found[1] or found[2], "")
        if found[3] == "+":
            return found[4] if value else ""
        return value or found[4] or ""

    return _VARIABLE.sub(value_of, word).strip("\"'")

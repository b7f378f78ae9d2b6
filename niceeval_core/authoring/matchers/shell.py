"""Finding the simple commands in a shell script, without running it.

Variables and globs stay as they are written. What a shell would reject is read as far as it goes.
tree-sitter-bash would not do: it misses some commands, and reports no error when it does.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

import attrs

_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash"}
_KEYWORDS = {"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"}
# Programs that run the rest of their arguments, with those of their options that take a value.
_WRAPPERS = {
    "builtin": "",
    "busybox": "",
    "command": "",
    "doas": "-u -C",
    "env": "-u -C --unset --chdir",
    "exec": "-a",
    "nice": "-n --adjustment",
    "nohup": "",
    "setsid": "",
    "stdbuf": "-i -o -e",
    "sudo": "-u -g -h -p -C -D -R -T -U --user --group --chdir",
    "time": "-f -o",
    "timeout": "-k -s --kill-after --signal",
    "xargs": "-a -d -E -I -L -n -P -s --max-args --max-procs --delimiter",
}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\[[^\]]*\])?\+?=")
_BLANKS = re.compile(r"(?:[ \t\r]|\\\n)*+(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"\d*+(<<<|<<-|<<|&>>?|>>|[<>]&|>\||<>|[<>](?!\())")
_OPERATOR = re.compile(r";;&?|;&|&&|\|[|&]?|[;&()\n]")
_PLAIN = re.compile(r"(?:[^ \t\r\n;&|()<>'\"\\$`]|\\.?)++", re.DOTALL)
_PLAIN_IN_QUOTES = re.compile(r"(?:[^\"\\$`]|\\.?)++", re.DOTALL)
_DOUBLE_QUOTE = re.compile('"')
_SINGLE_QUOTED = re.compile(r"'([^']*)'?")
_ESCAPE_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*+)'?", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`?", re.DOTALL)
_FUNCTION_PARENTHESES = re.compile(r"\([ \t]*\)")
# An atomic group: before 3.11.5, `(?:...)*+` keeps part of a repetition that fails.
_ARITHMETIC = re.compile(r"\$?\(\((?>(?:[^()`]++|(?<!\$)\([^()`]*+\))*)\)\)")
_LINE = re.compile(r"([^\n]*)\n?")
# Each level may read the rest of the script again, and takes a few frames of Python's stack.
_DEEPEST = 40


class TooNestedError(ValueError):
    """A script has more levels of substitutions, subshells or wrappers than can be read."""


def _deeper(depth: int) -> int:
    if depth >= _DEEPEST:
        raise TooNestedError
    return depth + 1


def commands_in(script: str, depth: int = 0) -> list[Sequence[str]]:
    """The words of each command in a script, with their quotes removed."""
    reader = _Reader(script, depth)
    reader.read_commands()
    return reader.found


def commands_run_by(argv: Sequence[str], depth: int = 0) -> Iterator[Sequence[str]]:
    """A command, and those that it runs in turn, as `sudo` and `bash -c` do."""
    if not argv:
        return
    yield argv
    program, depth = _program(argv), _deeper(depth)
    if program in _WRAPPERS:
        yield from commands_run_by(_wrapped(program, argv[1:]), depth)
    elif program == "eval":
        yield from commands_in(" ".join(argv[1:]), depth)
    elif program in _SHELLS:
        flags = (at for at, word in enumerate(argv) if re.fullmatch(r"-(?=.*c)[a-zA-Z]+", word))
        after = argv[next(flags, len(argv)) :]
        script = next((word for word in after if not word.startswith("-")), "")
        yield from commands_in(script, depth)
    elif program == "find":
        words = iter(argv)
        for word in words:
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                inner = itertools.takewhile(lambda each: each not in (";", "+"), words)
                yield from commands_run_by(list(inner), depth)


def _program(argv: Sequence[str]) -> str:
    return argv[0].rpartition("/")[2]


def _wrapped(program: str, words: Sequence[str]) -> Sequence[str]:
    """The command that a wrapper runs, given the wrapper's arguments."""
    at = 0
    while at < len(words) and (words[at].startswith("-") or _ASSIGNMENT.match(words[at])):
        if program == "command" and words[at] in ("-v", "-V"):
            return ()
        at += 2 if words[at] in _WRAPPERS[program].split() else 1
    return words[at + 1 :] if program == "timeout" else words[at:]


@attrs.define
class _Command:
    """A command as it is being read. With `is_shell`, its standard input is a script."""

    words: list[str] = attrs.Factory(list)
    input_text: str | None = None
    is_shell: bool = False


class _Reader:
    """A recursive-descent parser of one script, which gathers its commands in `found`."""

    def __init__(self, text: str, depth: int) -> None:
        self.found: list[Sequence[str]] = []
        self._text = text
        self._at = 0
        self._depth = _deeper(depth)
        # Here-documents, whose bodies start on the next line: delimiter, expands, reader.
        self._documents: list[tuple[str, bool, _Command]] = []

    def read_commands(self, *, nested: bool = False) -> None:
        """Read to the end or, if `nested`, past the closing parenthesis."""
        command, in_pattern = _Command(), False
        while self._take(_BLANKS) and self._at < len(self._text):
            words = command.words
            if self._take(_ARITHMETIC):
                words.append("((")
            elif redirection := self._take(_REDIRECTION):
                self._redirect(redirection[1], command)
            elif words and self._take(_FUNCTION_PARENTHESES):
                words.clear()
            elif operator := self._take(_OPERATOR):
                if operator[0] != "\n" and words[:1] == ["[["] and words[-1] != "]]":
                    continue  # it is an operator of the test
                self._finish(command, runs=not in_pattern)
                if operator[0] == "\n":
                    self._read_documents()
                command = _Command()
                if in_pattern:
                    in_pattern = operator[0] != ")"
                elif operator[0] == "(":
                    self._read_nested()
                elif operator[0] == ")" and nested:
                    return
                else:
                    in_pattern = operator[0] in (";;", ";;&", ";&")
            else:
                in_pattern = self._add_word(words, in_pattern)
        self._finish(command, runs=not in_pattern)

    def _read_nested(self) -> None:
        self._depth = _deeper(self._depth)
        self.read_commands(nested=True)
        self._depth -= 1

    def _add_word(self, words: list[str], in_pattern: bool) -> bool:
        """Read one word, and return whether what follows is a pattern of a `case`."""
        start = self._at
        word = self._word()
        written = self._text[start : self._at]
        if words or not (written in (*_KEYWORDS, "esac") or _ASSIGNMENT.match(written)):
            words.append(word)
        elif written.endswith("=") and self._text.startswith("(", self._at):
            self._skip_array()
        if len(words) == 2 and words[0] == "function":
            words.clear()
        if len(words) == 3 and words[0] == "case" and words[2] == "in":
            words.clear()
            return True
        return in_pattern and written != "esac"

    def _finish(self, command: _Command, *, runs: bool) -> None:
        if not runs or command.words[:1] in (["for"], ["select"], ["(("]):
            return
        commands = list(commands_run_by(command.words, self._depth))
        self.found += commands
        command.is_shell = bool(commands) and (
            _program(commands[-1]) in _SHELLS
            and all(word.startswith("-") for word in commands[-1][1:])
        )
        if command.is_shell and command.input_text:
            self.found += commands_in(command.input_text, self._depth)

    def _skip_array(self) -> None:
        self._at += 1
        while self._take(_BLANKS) and self._at < len(self._text):
            if (operator := self._take(_OPERATOR)) and operator[0] == ")":
                return
            if not operator and not self._take(_REDIRECTION):
                self._word()

    def _redirect(self, operator: str, command: _Command) -> None:
        self._take(_BLANKS)
        start = self._at
        target = self._word()
        if operator == "<<<":
            command.input_text = target
        elif operator.startswith("<<"):
            self._documents.append((target, target == self._text[start : self._at], command))

    def _read_documents(self) -> None:
        for delimiter, expands, command in self._documents:
            lines = []
            while self._at < len(self._text) and (line := self._take(_LINE)):
                if line[1].strip("\t\r") == delimiter:
                    break
                lines.append(line[0])
            body = _Reader("".join(lines), self._depth)
            if command.is_shell:
                body.read_commands()
            elif expands:
                while body._at < len(body._text):  # a quote ends nothing here
                    body._in_double_quotes()
            self.found += body.found
        self._documents.clear()

    def _word(self) -> str:
        parts = []
        while True:
            if plain := self._take(_PLAIN):
                parts.append(re.sub(r"\\\n|\\(.?)", r"\1", plain[0]))
            elif quoted := self._take(_SINGLE_QUOTED):
                parts.append(quoted[1])
            elif quoted := self._take(_ESCAPE_QUOTED):
                parts.append(re.sub(r"\\(.)", _unescape, quoted[1]))
            elif self._take(_DOUBLE_QUOTE):
                parts.append(self._in_double_quotes())
            elif self._text.startswith(("$", "`", "<(", ">("), self._at):
                parts.append(self._expansion())
            else:
                return "".join(parts)

    def _in_double_quotes(self) -> str:
        """Read up to the next double quote, and past it."""
        parts = []
        while self._at < len(self._text) and not self._take(_DOUBLE_QUOTE):
            if plain := self._take(_PLAIN_IN_QUOTES):
                parts.append(re.sub(r'\\\n|\\([$`"\\]|\Z)', r"\1", plain[0]))
            else:
                parts.append(self._expansion())
        return "".join(parts)

    def _expansion(self) -> str:
        """Read a substitution or a lone `$`. What a substitution prints cannot be known."""
        if backticks := self._take(_BACKTICKS):
            self.found += commands_in(re.sub(r"\\([`\\$])", r"\1", backticks[1]), self._depth)
        elif self._text.startswith("(", self._at + 1):
            if not self._take(_ARITHMETIC):
                self._at += 2
                self._read_nested()
        else:
            self._at += 1
            return "$"
        return "$()"

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        found = token.match(self._text, self._at)
        if found:
            self._at = found.end()
        return found


def _unescape(escape: re.Match[str]) -> str:
    return {"n": "\n", "t": "\t"}.get(escape[1], escape[1])

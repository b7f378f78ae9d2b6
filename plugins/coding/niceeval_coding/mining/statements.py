"""A task's statement, and warnings where it says too much or too little."""

import re

from niceeval_coding.messages import _, listed
from niceeval_coding.mining.history import Candidate, is_prose

_TRAILER = re.compile(r"(?im)^([\w-]+-by|change-id|git-svn-id): .*\n?|^\(cherry picked from .*\n?")
_SAYS_HOW = re.compile(
    r"(?i)\bby (?:using|calling|adding|checking|replacing|switching|changing|passing|returning)\b"
    r"|\b(?:use|call|return)\b.{1,60}\binstead of\b|\breplace\b.{1,60}\bwith\b"
)
_DEFINITION = re.compile(
    r"(?m)^[ \t]*(?:export |async )*(?:def|class|function|type|func(?: \(.*?\))?) (\w+)"
)
_SHORTEST_TELLING_LINE = 12
_FEWEST_WORDS = 4


def from_message(message: str) -> str:
    """A commit's message without its trailers, which name people and other commits."""
    return _TRAILER.sub("", message).strip() or message


def warnings_about(statement: str, candidate: Candidate) -> list[str]:
    """They are guesses from the words alone, for a person to look at."""
    added, kept = _lines(candidate.fix.content)
    tested = set(re.findall(r"\w+", "\n".join(_lines(candidate.tests.content)[0])))
    words, old = re.findall(r"\w+", statement), set(re.findall(r"\w+", "\n".join(kept)))
    found = []
    code = (" ".join(line.split()).removeprefix("return ").rstrip(":;{ ") for line in added)
    telling = (
        line for line in code if len(line) >= _SHORTEST_TELLING_LINE and re.search(r"[(=]", line)
    )
    said = " ".join(statement.split())
    if quoted := next((line for line in telling if line in said), None):
        found.append(_("the statement gives the fix away: it quotes `{line}`").format(line=quoted))
    elif how := _SAYS_HOW.search(statement):
        found.append(_('the statement may give the fix away: "{words}"').format(words=how[0]))
    new = {*_DEFINITION.findall("\n".join(added)), *candidate.new_modules} - old
    # The language chooses names such as `__init__`, so a statement need not give them.
    new = {name for name in new if not (name.startswith("__") and name.endswith("__"))}
    if unnamed := sorted(new & tested - set(words)):
        message = _("the tests use new names that the statement does not give: {names}")
        found.append(message.format(names=listed(unnamed)))
    if len(words) < _FEWEST_WORDS and statement.isascii():
        found.append(_("the statement is too short to say what is wrong"))
    return found


def _lines(patch: bytes) -> tuple[list[str], list[str]]:
    """The lines of code that a patch adds, and those that it removes or shows around them."""
    added: list[str] = []
    others: list[str] = []
    for part in re.split(r"(?m)^diff --git ", patch.decode(errors="replace")):
        header, _at, hunks = part.partition("\n@@")
        if not is_prose(header.rpartition("+++ b/")[2].strip()):
            for line in hunks.splitlines():
                (added if line.startswith("+") else others).append(line[1:])
    return added, others

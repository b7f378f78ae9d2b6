"""Environment variables as inputs: which of them count, and what they are today."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from niceeval_core.fingerprint.values import portable, without_port
from niceeval_core.model.identity import DRIFT, UNSET, Input, digest_of, short_digest
from niceeval_core.text.credentials import secrecy
from niceeval_core.text.redaction import secret_values

_AT_IMPORT = "import "
_A_CREDENTIAL = "a credential"
_SHOWN = "shown"
_OF_THE_MACHINE = re.compile(
    r"""_|HOME|PATH|(OLD)?PWD|USER(NAME)?|LOGNAME|SHELL|SHLVL|HOSTNAME|TMP(DIR)?|DISPLAY|TRACEPARENT
    |(COLOR)?TERM(_.*)?|COLUMNS|LINES|(NO|FORCE)_COLOR|VIRTUAL_ENV.*|(.*_)?PORT
    |(?i:(https?|all|no)_proxy)|.*_CA_BUNDLE
    |PYTHON[A-Z0-9]*|PYTHON_(COLORS|GIL|JIT|CPU_COUNT)|LD_(LIBRARY_PATH|PRELOAD)
    |DOCKER_(HOST|CONFIG|CONTEXT|CERT_PATH|TLS.*|BUILDKIT|API_VERSION)
    |(SSL_CERT|XDG|CONDA|UV|PIP|DYLD|SSH|NICEEVAL|PYTEST|COVERAGE)_.*""",
    re.VERBOSE,
)
# Libraries read these to learn where they run. If the user's own code does, a change is drift.
_OF_THE_SURROUNDINGS = re.compile(
    r"""CI|LANG(UAGE)?|TZ|TEMP|JOB_(NAME|URL)|BUILD_(ID|NUMBER|URL|TAG)|GIT_(COMMIT|BRANCH)
    |(LC|CI|GITHUB|RUNNER|ACTIONS|GITLAB|BUILDKITE|CIRCLE|TRAVIS|JENKINS|BITBUCKET|DRONE)_.*""",
    re.VERBOSE,
)
_SAFE_TO_SHOW = re.compile(r"CI|LANG(UAGE)?|TZ|LC_[A-Z]+|.*_(SHA|REF|BRANCH|COMMIT|NUMBER)")


class _Setting(NamedTuple):
    """A value that was given to a variable, or None if it was removed, and by which modules."""

    files: Collection[str]
    value: str | None


class Variables:
    """The environment of an open project, as the imports leave it.

    What an attempt or a set-up then sets is no input of its own: the code that sets it is.
    `in_env_file` are the names in `.env`, which are the project's whatever they are called.
    """

    def __init__(self, root: str, in_env_file: Collection[str]) -> None:
        self.values = dict(os.environ)
        self._root = root
        self._in_env_file = in_env_file
        self._at_start = dict(self.values)
        self._credentials = {
            value
            for name, value in self.values.items()
            if secrecy(name, value) == "credential" and value in secret_values({name: value})
        }
        self._set_in_run: dict[str, object] = {}
        self._set_at_import: defaultdict[str, list[_Setting]] = defaultdict(list)
        self._read_at_import: defaultdict[tuple[str, str], set[str | None]] = defaultdict(set)

    def set(
        self, name: str, value: str | None, importing: Collection[str] | None, reader: object
    ) -> None:
        """Note a change. If imports are under way, `importing` are the modules that make it."""
        if importing is not None:
            self._set_at_import[name].append(_Setting(importing, value))
            self.values.pop(name, None)
            if value is not None:
                self.values[name] = value
        elif value != self.values.get(name):
            self._set_in_run[name] = reader
        else:
            self._set_in_run.pop(name, None)

    def was_set_by(self, reader: object, name: str) -> bool:
        """Any other reader would get the value from the start, if it ran without this one."""
        return self._set_in_run.get(name) is reader

    def read(
        self, name: str, *, by_user: bool, importing: str | None, only_drifts: bool = False
    ) -> Input | None:
        """The input that a read of this variable makes, if any. `importing` reads it on import."""
        value, tags = self.values.get(name), []
        if importing is not None:
            tags.append(_AT_IMPORT + importing)
            self._read_at_import[name, tags[0]].add(value)
        # One that is unset may yet be given a value that shows it to be no credential.
        kind = secrecy(name, "0" if value is None else value)
        if kind == "credential" or _OF_THE_MACHINE.fullmatch(name):
            return None
        if self._tells_surroundings(name):
            if not by_user:
                return None
            tags += [DRIFT, _SHOWN] if _SAFE_TO_SHOW.fullmatch(name) else [DRIFT]
        elif kind == "doubtful" or only_drifts:
            tags.append(DRIFT)
        return Input("variable", name, tuple(tags), self._digest(value, tags))

    def today(self, entry: Input, own_files: Collection[str]) -> str:
        """Today's digest of a variable, for an experiment that imports `own_files`.

        A run imports every selected experiment, and any may set a variable. So a result holds if
        its value is today's, either with those others or without them.
        """
        name = entry.path
        own = [
            each.value
            for each in self._set_at_import.get(name, ())
            if any(file in own_files or file.startswith("evals/") for file in each.files)
        ]
        values = [own[-1] if own else self._at_start.get(name), self.values.get(name)]
        for tag in entry.detail:
            values += self._read_at_import.get((name, tag), ())
        if values[0] is not None and secrecy(name, values[0]) == "credential":
            return entry.digest if entry.digest == UNSET else _A_CREDENTIAL
        digests = [self._digest(value, entry.detail) for value in values]
        return entry.digest if entry.digest in digests else digests[0]

    def among(self, text: str) -> list[str]:
        """The variables that are set, and whose names stand in a command or a template."""
        return sorted(self.values.keys() & re.findall(r"\w+", text))

    def mirrors_a_credential(self, entry: Input) -> bool:
        return entry.digest == _A_CREDENTIAL

    def named_in(self, words: Collection[str], *, at_start: bool = False) -> list[str]:
        """The variables that code with these lower-case words may pick from a copy of them all.

        A word that ends in `_` is a prefix, and `__` leads into a nested setting.
        """

        def spellings(name: str) -> Iterable[str]:
            prefixes = (name[: found.end()] for found in re.finditer(r"(?<=\w\w)_", name))
            return name, name.partition("__")[0], *prefixes

        return sorted(
            name
            for name, value in (self._at_start if at_start else self.values).items()
            if any(each in words for each in spellings(name.lower()))
            and secrecy(name, value) != "credential"
            and not (_OF_THE_MACHINE.fullmatch(name) or self._tells_surroundings(name))
        )

    def _tells_surroundings(self, name: str) -> bool:
        return name not in self._in_env_file and bool(_OF_THE_SURROUNDINGS.fullmatch(name))

    def _digest(self, value: str | None, tags: Collection[str]) -> str:
        if value is None:
            return UNSET
        if value in self._credentials:
            return _A_CREDENTIAL
        text = without_port(portable(value, self._root))
        if _SHOWN in tags:
            return ascii(text[:200])[1:-1]
        return short_digest(text) if DRIFT in tags else digest_of(text)

"""The paths of the site's pages, and the links between them."""

import functools
import hashlib
import re

import attrs

SIDE_BY_SIDE = "compare/attempts.html"
_NO_LETTER = re.compile(r"[^0-9A-Za-z]")


def attempt_name(locator: str) -> str:
    """A report may give any text as a locator, and none must lead out of the folder."""
    return _NO_LETTER.sub("", locator).upper()[:20] or "none"


def attempt_path(locator: str) -> str:
    return f"attempts/{attempt_name(locator)}.html"


def comparison_path(base: str, candidate: str) -> str:
    """Each side is an experiment's id or a run's."""
    return f"compare/{slug(base)}_{slug(candidate)}.html"


def rows_path(path: str, name: str) -> str:
    """Beside its page, so that the links in it lead to the same places."""
    return f"{path.removesuffix('.html')}.{slug(name or 'all')}.rows.js"


@functools.lru_cache(maxsize=1024)
def slug(name: str) -> str:
    """Safe as a file name and in a URL, and different for different names."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
    if name and plain == name:
        return name
    return f"{plain}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


@attrs.frozen
class Links:
    """Makes links relative to one page, and notes where they lead, for an export to follow."""

    root: str
    linked: set[str]

    def to(self, path: str) -> str:
        self.linked.add(path)
        return self.root + path

    def attempt(self, locator: str) -> str:
        return self.to(attempt_path(locator))

    def comparison(self, base: str, candidate: str) -> str:
        """Of two experiments or runs; or of two attempts, if these are locators."""
        if base.startswith("@") and candidate.startswith("@"):
            return self.side_by_side(base, candidate)
        return self.to(comparison_path(base, candidate))

    def side_by_side(self, left: str, right: str) -> str:
        """Of two locators. An export then has both attempts."""
        self.linked.update(map(attempt_path, (left, right)))
        return f"{self.to(SIDE_BY_SIDE)}?left={attempt_name(left)}&right={attempt_name(right)}"

    def rows(self, path: str, name: str) -> str:
        """The script that has all the rows of a page's list."""
        return self.to(rows_path(path, name))

    def part(self, path: str, index: int, number: int) -> str:
        if number == 1:
            return f"{self.to(path)}#b{index}"
        return self.to(f"{path.removesuffix('.html')}.{index}.{number}.html")

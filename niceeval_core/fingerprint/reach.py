"""The code that an agent or an eval can reach."""

from collections.abc import Hashable, Iterable

import attrs

from niceeval_core.fingerprint.statements import Statement


@attrs.define(eq=False)
class Reach:
    """What a walk over an agent or an eval has met, beside the digests that it made.

    `statements` are by file. `modules` count whole, and may lie outside the project. `hidden` are
    the named values that the digests leave out as secrets. `is_opaque`: a library's object was met
    whose state cannot be read, so that only the code which built it can tell of a change.
    """

    statements: dict[str, set[Statement]] = attrs.field(factory=dict)
    modules: set[str] = attrs.field(factory=set)
    libraries: set[str] = attrs.field(factory=set)
    hidden: list[tuple[str, str]] = attrs.field(factory=list)
    is_opaque: bool = False

    def add(self, path: str, statements: Iterable[Statement]) -> None:
        self.statements.setdefault(path, set()).update(statements)

    @property
    def code(self) -> Hashable:
        """Equal for two that reach the same code."""
        statements = frozenset(each for some in self.statements.values() for each in some)
        paths = frozenset(self.statements), frozenset(self.modules)
        return statements, paths, frozenset(self.libraries)

    def add_code_of(self, other: "Reach") -> None:
        for path, statements in other.statements.items():
            self.add(path, statements)
        self.modules |= other.modules
        self.libraries |= other.libraries

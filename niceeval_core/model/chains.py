"""What an attempt in a chain leaves for the next eval."""

from typing import Literal

import attrs

from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.values import Id


@attrs.frozen(kw_only=True)
class Link:
    """Names what an attempt left, so that a later attempt can say what it was built on.

    `turns` is the locator of the attempt in which the agent ran, and `workdir` a digest of the
    workdir at its end: a regrading that changes neither has its original's link. `recipe` is a
    digest of the evals up to here, which attempts share if they differ only by chance.
    """

    turns: Id
    workdir: Id
    recipe: Id


@attrs.frozen(kw_only=True)
class SavedFile:
    """A file, folder or link. `digest` names its content, or a link's target, among the blobs.

    `modified_at` is in Unix seconds. `is_given`: the agent did not write this file of its home.
    """

    path: str
    kind: Literal["file", "folder", "link"] = "file"
    mode: int = 0o644
    digest: Id
    modified_at: float | None = None
    is_given: bool = False


@attrs.frozen(kw_only=True)
class SavedState:
    """The workdir and the agent's persisted paths at an attempt's end, or as `gap` why not."""

    workdir: tuple[SavedFile, ...] = ()
    home: tuple[SavedFile, ...] = ()
    gap: Diagnostic | None = None

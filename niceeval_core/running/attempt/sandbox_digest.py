"""What an eval does to its sandbox, which may reach where no workspace is compared."""

import functools
import hashlib
import os
from typing import TYPE_CHECKING

from niceeval_core.model.identity import digest_of
from niceeval_core.project.project import Project

if TYPE_CHECKING:
    from niceeval_core.sandbox.handle import Sandbox


class Acts:
    """Neither order nor number counts, since commands may overlap, or be tried until they pass."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._digests: set[str] = set()

    def of(self, sandbox: "Sandbox") -> "Sandbox":
        """The eval's own handle. Steps and agents have others."""
        from niceeval_core.sandbox.handle import noting_acts

        return noting_acts(sandbox, functools.partial(self._add, sandbox.workdir))

    @property
    def digest(self) -> str:
        return digest_of(" ".join(sorted(self._digests)))

    def _add(self, workdir: str, *act: str | bytes) -> None:
        parts = (p.encode(errors="surrogatepass") if isinstance(p, str) else p for p in act)
        data = self._project.redactor.data(b"\0".join(parts))
        for place in (workdir, self._project.root):
            data = data.replace(os.fsencode(place), b"\0")
        self._digests.add(hashlib.sha256(data).hexdigest())

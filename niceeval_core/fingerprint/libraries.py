"""The installed libraries that users' code imports, and their versions."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import json
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from niceeval_core.model.identity import Input
from niceeval_core.usercode.tracebacks import is_library

ABSENT = "not installed"
_BY_IMPORT_NAME = ("import",)
_IN_SITE = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")


def is_third_party(module: str) -> bool:
    package = module.partition(".")[0]
    return package not in sys.stdlib_module_names and not package.startswith(("niceeval_", "__"))


class Libraries:
    """Finds the libraries of an open project. Each one's files and version are looked up once."""

    def __init__(self) -> None:
        self._installed = functools.cache(_installed)

    def input_for(self, module: str) -> Input | None:
        """The library that provides a module, which is not imported. None for a user's own."""
        spec = _find(module)
        if spec is None:
            return Input("library", module.partition(".")[0], _BY_IMPORT_NAME, ABSENT)
        return self._installed(spec.name, spec.origin or "")


def _installed(package: str, file: str) -> Input | None:
    if not (found := _IN_SITE.fullmatch(file)):
        return None
    name = _distribution_of(Path(found[1]), found[2])
    entry = Input("library", name or package, () if name else _BY_IMPORT_NAME, "")
    return entry._replace(digest=version_today(entry))


def version_today(entry: Input) -> str:
    if entry.detail == _BY_IMPORT_NAME:
        return "installed" if _find(entry.path) else ABSENT
    try:
        distribution = importlib.metadata.distribution(entry.path)
    except importlib.metadata.PackageNotFoundError:
        return ABSENT
    # One that was installed from a repository changes under one version.
    with contextlib.suppress(ValueError, LookupError, TypeError):
        source = json.loads(distribution.read_text("direct_url.json") or "")
        return f"{distribution.version} ({source['vcs_info']['commit_id'][:12]})"
    return str(distribution.version)


def _find(module: str) -> ModuleSpec | None:
    """The outermost package of the module that has code. A namespace, as `google`, has none."""
    first, *rest = module.split(".")
    try:
        spec = importlib.util.find_spec(first)
    except (ImportError, ValueError):  # something stands in for it in `sys.modules`
        return ModuleSpec(first, None)
    while spec and spec.origin is None and rest:
        folders = [each for each in spec.submodule_search_locations or () if is_library(each)]
        try:
            inner = PathFinder.find_spec(f"{spec.name}.{rest.pop(0)}", folders)
        except KeyError:  # a namespace inside one that is not imported
            inner = None
        if inner is None:
            break
        spec = inner
    return spec


def _distribution_of(site: Path, file: str) -> str | None:
    """The distribution that has a file. `packages_distributions` would parse every one's list."""
    package = file.partition("/")[0].removesuffix(".py").lower()
    names = {folder: folder.stem.partition("-")[0] for folder in site.glob("*.*-info")}
    for folder in sorted(names, key=lambda each: (names[each].lower() != package, each)):
        try:
            if f"\n{file},".encode() in b"\n" + (folder / "RECORD").read_bytes():
                return names[folder]
        except OSError:  # a system's package manager keeps no such list
            if names[folder].lower() == package:
                return names[folder]
    return None

"""Whether the files that an eval left may go into the record, and would work in another sandbox."""

import contextlib
import hashlib
import os
import posixpath
import re
import zlib
from collections.abc import Iterator

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.chains import SavedFile
from niceeval_core.model.failures import Diagnostic
from niceeval_core.running.chains.files import MOST_MIB, Tree
from niceeval_core.text.redaction import Redactor

_WORKDIR = "{workdir}"
# A CLI renews the tokens in such a file, so niceeval may never have been told of them.
_LOGIN_FILE = re.compile(r"\.?(auth|credentials|oauth_creds)(\.json)?|\.netrc|\.git-credentials")
_ISSUERS = (b"sk-", b"gsk_", b"xai-", b"hf_", b"ghp_", b"gho_", b"ghs_", b"github_pat_", b"glpat-")
# Apart, and each with a fixed start, they are searched for many times faster than as one.
_TOKENS = [
    re.compile(pattern)
    for pattern in (
        *(rb"%b(?<![a-z]%b)(?=[\w-]{0,40}\d)[\w-]{20}" % (it, it) for it in _ISSUERS),
        *(rb"eyJ[\w-]{8,}\.eyJ", rb"PRIVATE KEY-----", rb"AKIA[A-Z0-9]{16}", rb"AIza[\w-]{35}"),
    )
]
# zip, bzip2, xz, zstd, 7z and git's packs.
_SEALED = (b"PK\3\4", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"PACK\0")


def why_secret(workdir: Tree, home: Tree, redactor: Redactor) -> Diagnostic | None:
    """Nothing is redacted, since a memory with a hole in it is not what the agent left."""
    message = _("{path} holds a secret, or may, and so nothing was stored")
    for tree, prefix in ((workdir, ""), (home, "~/")):
        for each in tree.files:
            data = tree.contents[each.digest]
            forms = [os.fsencode(each.path), *_readable_forms(data)]
            is_known = any(redactor.data(form) != form for form in forms)
            # A repository is full of made-up keys, so only the home is held to a mere likeness.
            if is_known or (tree is home and _may_be_secret(each, data, forms)):
                path = "…" if _has_token(forms[0]) else each.path
                return Diagnostic(code="secret", message=message.format(path=prefix + path))
    return None


def _may_be_secret(file: SavedFile, data: bytes, forms: list[bytes]) -> bool:
    is_login = file.kind == "file" and _LOGIN_FILE.fullmatch(posixpath.basename(file.path))
    return bool(is_login) or data.startswith(_SEALED) or any(map(_has_token, forms))


def _has_token(data: bytes) -> bool:
    return any(pattern.search(data) for pattern in _TOKENS)


def _readable_forms(data: bytes) -> Iterator[bytes]:
    """As it is, as if it were UTF-16, and unpacked if it is gzip's or one of git's objects."""
    yield data
    if b"\0" in data:
        yield data.replace(b"\0", b"")
    with contextlib.suppress(zlib.error):
        yield zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, 4 * MOST_MIB * 2**20)


def why_tied(workdir: Tree, home: Tree, place: str) -> Diagnostic | None:
    """For a sandbox whose workdir, at `place`, has another path each time."""
    folder = os.fsencode(posixpath.dirname(place))
    digests = (hashlib.new(name, os.fsencode(place)) for name in ("md5", "sha1", "sha256"))
    # A CLI cuts a long name short, or takes a digest for one.
    names = [_as_name(os.fsdecode(folder))[:100], *(each.hexdigest()[:8] for each in digests)]
    for tree, prefix in ((workdir, ""), (home, "~/")):
        for each in tree.files:
            if folder in tree.contents[each.digest] or any(name in each.path for name in names):
                message = _("{path} names the sandbox's folder, and a new one would be elsewhere")
                return Diagnostic(code="moved", message=message.format(path=prefix + each.path))
    return None


def without_workdir(home: Tree, place: str) -> Tree:
    """A CLI may keep a project's memory in a folder that is named after the workdir's path."""
    return _renamed(home, _as_name(place), _WORKDIR)


def with_workdir(home: Tree, place: str) -> Tree:
    return _renamed(home, _WORKDIR, _as_name(place))


def _as_name(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", path)


def _renamed(tree: Tree, old: str, new: str) -> Tree:
    def renamed(path: str) -> str:
        return "/".join(new if name == old else name for name in path.split("/"))

    return tree._replace(files=tuple(attrs.evolve(it, path=renamed(it.path)) for it in tree.files))

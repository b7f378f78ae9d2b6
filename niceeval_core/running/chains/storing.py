"""Whether the files that an eval left may go into the record, and would work in another sandbox."""

import hashlib
import os
import posixpath
import re
import zlib
from collections.abc import Collection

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
# What is not searched, wherever in a file it starts: zip, bzip2, xz, zstd, lz4, 7z, rar, git's
# packs, tar, and gzip inside something else.
_SEALED = (
    *(b"PK\3\4", b"1AY&SY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\4\x22\x4d\x18", b"7z\xbc\xaf"),
    *(b"Rar!\x1a", b"PACK\0\0\0", b"ustar\x0000", b"ustar  \0", b"\0\x1f\x8b\x08"),
)
# Too short to be looked for further in: gzip, compress and lzma.
_SEALED_STARTS = (b"\x1f\x8b", b"\x1f\x9d", b"\x5d\0\0")


def why_secret(
    workdir: Tree, home: Tree, redactor: Redactor, set_up: Collection[str] = ()
) -> Diagnostic | None:
    """The first file that may hold a secret, as a reason not to store any.

    Nothing is redacted, since a memory with a hole in it is not what the agent left.
    An archive that cannot be searched is stored only if its digest is one of those of `set_up`.
    """
    for tree, prefix in ((workdir, ""), (home, "~/")):
        for each in tree.files:
            name, data = os.fsencode(each.path), tree.contents[each.digest]
            unpacked, is_sealed = _unpacked(data)
            # Without its NULs, text in UTF-16 reads as ASCII.
            forms = {name, data, unpacked, unpacked.replace(b"\0", b"")}
            is_known = any(redactor.data(form) != form for form in forms)
            # A repository is full of made-up keys, so only the home is held to a mere likeness.
            if is_known or (tree is home and (_is_login(each) or any(map(_has_token, forms)))):
                message = _("{path} holds a secret, or may, and so nothing was stored")
            elif is_sealed and each.digest not in set_up:
                message = _("{path} is an archive that may hide a secret, so nothing was stored")
            else:
                continue
            path = "…" if _has_token(name) else each.path
            return Diagnostic(code="secret", message=message.format(path=prefix + path))
    return None


def _is_login(file: SavedFile) -> bool:
    return file.kind == "file" and bool(_LOGIN_FILE.fullmatch(posixpath.basename(file.path)))


def _has_token(data: bytes) -> bool:
    return any(pattern.search(data) for pattern in _TOKENS)


def _unpacked(data: bytes) -> tuple[bytes, bool]:
    """Unpacked if it is gzip's or one of git's objects, and whether something is still packed."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        data = stream.decompress(data, 4 * MOST_MIB * 2**20)
        has_more = bool(stream.unused_data or stream.unconsumed_tail)
    except zlib.error:
        has_more = False
    return data, has_more or data.startswith(_SEALED_STARTS) or any(it in data for it in _SEALED)


def why_tied(workdir: Tree, home: Tree, place: str) -> Diagnostic | None:
    """The first file that names the workdir's `place`, which is another in each sandbox."""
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
    """The home with a placeholder in each folder name that a CLI made from the workdir's path."""
    return _renamed(home, _as_name(place), _WORKDIR)


def with_workdir(home: Tree, place: str) -> Tree:
    return _renamed(home, _WORKDIR, _as_name(place))


def _as_name(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", path)


def _renamed(tree: Tree, old: str, new: str) -> Tree:
    def renamed(path: str) -> str:
        return "/".join(new if name == old else name for name in path.split("/"))

    return tree._replace(files=tuple(attrs.evolve(it, path=renamed(it.path)) for it in tree.files))

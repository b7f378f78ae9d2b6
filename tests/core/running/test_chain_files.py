"""Which paths may be persisted, and which of a chain's files may be stored and put back."""

import bz2
import gzip
import hashlib
import lzma
import tarfile
import zlib

import pytest

import niceeval_core as ne
from niceeval_core.extend import SandboxError
from niceeval_core.kits.cli_agent.persisted import paths_to_persist
from niceeval_core.model.chains import SavedFile
from niceeval_core.running.chains import files, storing
from niceeval_core.running.chains.files import Tree
from niceeval_core.text.redaction import Redactor

KNOWN = "a-known-secret"


def tree(path, data=b""):
    return Tree((SavedFile(path=path, digest="d"),), {"d": data})


@pytest.mark.parametrize(
    "given", ["~/a", ["~"], ["~/"], ["/etc"], ["a"], ["~/../a"], ["~me/a"], [1]]
)
def test_only_paths_inside_the_home_can_be_persisted(given):
    with pytest.raises(ne.ConfigError, match="persist"):
        paths_to_persist(given)


def test_neither_order_nor_spelling_of_persisted_paths_counts():
    assert paths_to_persist(["~/b/", "~//a", "~/./a"]) == ("~/a", "~/b")


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("notes", b"\xff\0" + KNOWN.encode()),
        ("notes", KNOWN.encode("utf-16")),
        ("notes.gz", gzip.compress(KNOWN.encode(), mtime=0)),
        (".git/objects/ab/cd", zlib.compress(KNOWN.encode())),
        (KNOWN, b""),
        ("notes.zip", b"PK\3\4"),
        (".codex/auth.json", b"{}"),
        (".claude/.credentials.json", b"{}"),
        ("notes", b"the token is ghp_" + b"a1" * 18),
        ("notes", b"eyJhbGciOiJub25lIn0.eyJzdWIiOiJtZSJ9."),
    ],
)
def test_a_home_that_may_hold_a_secret_is_not_stored(path, data):
    assert storing.why_secret(Tree(), tree(path, data), Redactor([KNOWN])).code == "secret"


@pytest.mark.parametrize(
    "data",
    [
        lzma.compress(b"x"),
        lzma.compress(b"x", lzma.FORMAT_ALONE),
        bz2.compress(b"x"),
        b"# v2 git bundle\n\nPACK\0\0\0\2",
        gzip.compress(tarfile.TarInfo("x").tobuf()),
        gzip.compress(gzip.compress(b"x")),
        gzip.compress(b"x") + gzip.compress(b"y"),
        zlib.compress(b"blob 4\0PK\3\4"),
    ],
    ids=range(8),
)
def test_a_workdirs_archive_that_cannot_be_searched_is_stored_only_from_set_up(data):
    workdir, redactor = tree("file", data), Redactor([KNOWN])

    assert storing.why_secret(workdir, Tree(), redactor).code == "secret"
    assert storing.why_secret(workdir, Tree(), redactor, set_up={"d"}) is None


def test_ordinary_notes_and_a_repositorys_made_up_keys_are_stored():
    notes = tree("auth.md", b"task-2-of-the-long-migration-plan needs a token")

    assert (
        storing.why_secret(tree("auth.json", b"sk-" + b"1" * 30), notes, Redactor([KNOWN])) is None
    )


def test_a_folder_that_is_named_by_a_digest_of_the_workdir_is_not_lost_in_silence():
    name = hashlib.sha256(b"/box/workdir").hexdigest()

    assert storing.why_tied(Tree(), tree(f"{name}/memory"), "/box/workdir").code == "moved"


@pytest.mark.parametrize("path", ["../out", "/out", "link/out"])
def test_no_stored_path_leads_outside(path):
    link = SavedFile(path="link", kind="link", digest="d")

    with pytest.raises(SandboxError, match="leads outside"):
        list(files._members(Tree((link, SavedFile(path=path, digest="d")), {"d": b".."})))

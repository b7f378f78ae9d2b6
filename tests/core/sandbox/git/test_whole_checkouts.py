"""What a checkout brings beside the commit's own files, and what it says when it cannot."""

import functools
import http.server
import json
import os
import shutil
import threading
import types

import pytest

from niceeval_core.sandbox.git.export import HAS_TAGS
from niceeval_core.sandbox.git.source import Source
from niceeval_core.sandbox.git.submodules import joined
from support.repositories import (
    LFS,
    Warned,
    commit,
    git,
    gitmodules,
    isolate_git,
    pointer,
    store_lfs,
)
from support.sandboxes import open_sandbox

ROWS = "real rows\n"


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    isolate_git(tmp_path, monkeypatch)


@pytest.fixture
def warnings():
    return []


@pytest.fixture
async def sandbox(warnings):
    observer = Warned()
    observer.warnings = warnings
    async with open_sandbox("remote") as sandbox:
        yield sandbox.observed_by(observer)


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path` to git, and `ROWS` to git-lfs. `publish` gives a repository's URL."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["objects"]
            actions = {"download": {"href": f"{base}/rows"}}
            self.send_response(200)
            self.send_header("Content-Type", "application/vnd.git-lfs+json")
            self.end_headers()
            answer = {"objects": [{**each, "actions": actions} for each in asked]}
            self.wfile.write(json.dumps(answer).encode())

    def publish(name):
        git(tmp_path / name, "clone", "-q", "--bare", ".", f"../{name}.git")
        git(tmp_path / f"{name}.git", "update-server-info")
        return f"{base}/{name}.git"

    (tmp_path / "rows").write_text(ROWS)
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        base = f"http://127.0.0.1:{running.server_port}"
        yield types.SimpleNamespace(publish=publish)
        running.shutdown()


def objects(folder):
    return set(
        git(folder, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    )


@pytest.mark.parametrize("is_remote", [False, True])
async def test_submodules_come_as_pinned_at_any_depth(
    sandbox, warnings, tmp_path, server, is_remote
):
    inner = commit(tmp_path / "inner", {"deep": "pinned"})
    library = commit(tmp_path / "lib", gitmodules("in", "../inner.git"), {"in": inner})
    git(tmp_path / "lib", "tag", "v1")
    later = {commit(tmp_path / name, {"deep": "later"}) for name in ("inner", "lib")}
    commit(tmp_path / "top", gitmodules("a b/lib", "../lib.git"), {"a b/lib": library})
    url = [server.publish(name) for name in ("inner", "lib", "top")][-1]

    await sandbox.checkout(url if is_remote else tmp_path / "top")

    here = sandbox.workdir
    assert await sandbox.read_text("a b/lib/in/deep") == "pinned"
    assert not later & (objects(f"{here}/a b/lib") | objects(f"{here}/a b/lib/in"))
    assert git(here, "status", "--short") == ""
    status = git(here, "submodule", "status", "--recursive").split("\n ")
    assert status == [f"{library} a b/lib (v1)", f"{inner} a b/lib/in (heads/main)"]
    git(here, "submodule", "update", "--init", "--recursive")
    assert warnings == []


@pytest.mark.parametrize("kept_in", ["work tree", "modules", "modules of the main work tree"])
async def test_a_local_repositorys_own_copy_of_a_submodule_is_used(
    sandbox, warnings, tmp_path, kept_in
):
    top, pinned = tmp_path / "top", commit(tmp_path / "lib", {"file": "x"})
    commit(top, {"a": ""})
    if kept_in == "work tree":
        git(top, "clone", "-q", "../lib", "vendor")
    git(top, "submodule", "add", "-q", "--name", "named", tmp_path / "lib", "vendor")
    wanted = commit(top, {"a": "1"})
    shutil.rmtree(tmp_path / "lib")
    if kept_in != "work tree":
        git(top, "rm", "-q", "vendor")
        commit(top, {"a": "2"})
    if "main" in kept_in:
        git(top, "worktree", "add", "-q", top := tmp_path / "other")

    await sandbox.checkout(top, commit=wanted)

    assert git(f"{sandbox.workdir}/vendor", "rev-parse", "HEAD") == pinned
    assert warnings == []


@pytest.mark.parametrize(
    ("url", "reason", "is_lasting"),
    [
        ("{lib}", "its URL is not allowed", True),
        ("file://{lib}", "its URL is not allowed", True),
        ("../../..{lib}", "its URL is not allowed", True),
        ("ext::touch {lib}/ran", "its URL is not allowed", True),
        ("", "gives no URL", True),
        ("../lib.git\nupdate = none", "update = none", True),
        ("../absent.git", "git fetch failed", False),
    ],
)
async def test_a_submodule_that_cannot_be_brought_is_named_with_the_reason(
    sandbox, warnings, tmp_path, server, url, reason, is_lasting
):
    pinned = commit(tmp_path / "lib", {"file": "private"})
    commit(tmp_path / "top", gitmodules("v", url.format(lib=tmp_path / "lib")), {"v": pinned})
    await sandbox.shell("mkdir -p v/.git; touch v/.git/later")

    await sandbox.checkout(server.publish("top"))

    [(code, message, is_reusable)] = warnings
    assert (code, is_reusable) == ("checkout-incomplete", is_lasting)
    assert "the submodule v is empty" in message
    assert reason in message
    assert os.listdir(f"{sandbox.workdir}/v") == []
    assert not (tmp_path / "lib/ran").exists()


async def test_gitmodules_cannot_lead_out_of_the_tree(sandbox, warnings, tmp_path):
    pinned = commit(tmp_path / "lib", {"file": "private"})
    text = gitmodules("v", "../absent", name="../../../lib")[".gitmodules"]
    text += gitmodules("../out", tmp_path / "lib")[".gitmodules"]
    commit(tmp_path / "top", {".gitmodules": text}, {"v": pinned})
    (tmp_path / "top/.git/modules").mkdir()

    await sandbox.checkout(tmp_path / "top", path="in")

    assert not await sandbox.exists("out")
    assert not await sandbox.exists("in/v/file")
    assert ["the submodule v is empty" in message for _code, message, _ in warnings] == [True]


@pytest.mark.parametrize(
    ("base", "relative", "url"),
    [
        ("https://token@host/a/b.git/", "../c.git", "https://token@host/a/c.git"),
        ("git@host:a/b.git", "../../d/c", "git@host:d/c"),
        ("ssh://git@host:22/a", "./c", "ssh://git@host:22/a/c"),
        ("file:///a/b", "../c", "file:///a/c"),
        ("/a/b", "../c", "/a/c"),
        ("https://token@host/a", "../../other/c", None),
    ],
)
def test_a_relative_url_stays_on_its_host(base, relative, url):
    assert joined(base, relative) == url


@pytest.mark.parametrize("url", ["ext::sh", "fd::0", "-u:x", "ssh://-oProxyCommand=x/y", "lib"])
def test_not_even_a_local_repository_may_name_a_helper_or_an_option(tmp_path, url):
    assert not Source(tmp_path).may_name(url)


@pytest.mark.parametrize("scheme", ["", "file://"])
async def test_only_past_tags_come(sandbox, warnings, tmp_path, scheme):
    top = tmp_path / "top"
    commit(top, {"a": "1"})
    git(top, "tag", "-am", "one", "v1")
    git(top, "tag", "light")
    bug = commit(top, {"a": "2"})
    fix = commit(top, {"a": "3"})
    git(top, "tag", "-am", "two", "v2")
    git(top, "tag", "blob", "HEAD:a")
    # This makes the fix look like an ancestor.
    git(top, "replace", "--graft", fix)
    git(top, "replace", "--graft", bug, fix)

    await sandbox.checkout(f"{scheme}{top}", commit=bug)

    assert git(sandbox.workdir, "tag").split() == ["light", "v1"]
    assert git(sandbox.workdir, "describe") == f"v1-1-g{bug[:7]}"
    assert not objects(sandbox.workdir) & set(git(top, "rev-parse", fix, "v2", "blob").split())
    assert warnings == []


async def test_a_cache_without_tags_gets_them_or_says_so(sandbox, warnings, tmp_path):
    top = tmp_path / "top"
    pinned = commit(top, {"a": "1"})
    await sandbox.checkout(f"file://{top}", commit=pinned)
    next(tmp_path.glob(f"cache/*/*/*/{HAS_TAGS}")).unlink()
    git(top, "tag", "v1")
    top.rename(tmp_path / "away")

    await sandbox.checkout(f"file://{top}", commit=pinned)
    assert "the tags of ./ are missing" in warnings.pop()[1]

    (tmp_path / "away").rename(top)
    await sandbox.checkout(f"file://{top}", commit=pinned)
    assert (git(sandbox.workdir, "tag"), warnings) == ("v1", [])


@pytest.mark.parametrize("kind", ["plain", "bare", "worktree", "clone"])
async def test_lfs_content_comes_without_git_lfs(sandbox, warnings, tmp_path, kind):
    top, other = tmp_path / "top", tmp_path / "other"
    files = {"d/a.dat": pointer(ROWS), "plain.dat": "no pointer\n", "a.txt": pointer(ROWS)}
    commit(top, {".gitattributes": LFS, **files})
    if kind == "worktree":
        git(top, "worktree", "add", "-q", other)
    elif kind != "plain":
        git(top, "clone", "-q", *(["--bare"] if kind == "bare" else []), ".", other)
    store_lfs(other if kind == "bare" else top / ".git", ROWS)

    await sandbox.checkout(top if kind == "plain" else other)

    assert await sandbox.read_text("d/a.dat") == ROWS
    assert await sandbox.read_text("a.txt") == pointer(ROWS)
    assert (git(sandbox.workdir, "status", "--short"), warnings) == ("", [])
    await sandbox.write_text("d/a.dat", "edited")
    assert git(sandbox.workdir, "status", "--short") == "M d/a.dat"
    git(sandbox.workdir, "reset", "-q", "--hard")
    assert await sandbox.read_text("d/a.dat") == ROWS


async def test_damaged_or_absent_lfs_content_is_named(sandbox, warnings, tmp_path):
    top = tmp_path / "top"
    commit(top, {".gitattributes": LFS, "a.dat": pointer(ROWS), "b.dat": pointer("absent")})
    store_lfs(top / ".git", ROWS, stored="fake rows\n")

    await sandbox.checkout(top)

    [(_code, message, is_reusable)] = warnings
    assert "Git LFS files are only pointers: a.dat, b.dat" in message
    assert not is_reusable
    assert await sandbox.read_text("a.dat") == pointer(ROWS)
    assert git(sandbox.workdir, "status", "--short") == ""


async def test_remote_lfs_content_comes_through_git_lfs_if_it_is_here(
    sandbox, warnings, tmp_path, server
):
    commit(tmp_path / "top", {".gitattributes": LFS, "a.dat": pointer(ROWS)})
    url = server.publish("top")

    await sandbox.checkout(url)

    if not shutil.which("git-lfs"):
        assert "a.dat: fetching them needs git-lfs" in warnings[0][1]
        return
    assert (await sandbox.read_text("a.dat"), warnings) == (ROWS, [])
    assert git(sandbox.workdir, "status", "--short") == ""
    assert (await sandbox.run("grep", "-rF", "127.0.0.1", ".")).exit_code == 1
    (tmp_path / "rows").unlink()
    await sandbox.checkout(url, path="from-the-cache")
    assert await sandbox.read_text("from-the-cache/a.dat") == ROWS


async def test_what_a_checkout_replaces_with_other_content_is_named(sandbox, warnings, tmp_path):
    names = ["CLAUDE.md", "same", "twin", "d/.hidden", "was-folder", "was-file/x", "was-link"]
    commit(tmp_path / "top", dict.fromkeys(names, "theirs"))
    await sandbox.shell(
        """mkdir -p d was-folder .git/hooks; printf theirs >same; ln same twin; ln -s same was-link
        for f in CLAUDE.md d/.hidden d/kept was-folder/x was-file .git/HEAD .git/hooks/pre-commit
        do printf mine >$f; done""",
        check=True,
    )

    await sandbox.checkout(tmp_path / "top")
    await sandbox.checkout(tmp_path / "top")

    [(code, message, is_reusable)] = warnings
    assert (code, is_reusable) == ("checkout-replaced-files", True)
    lost = "CLAUDE.md, was-file, was-link, d/.hidden, was-folder/x, .git/hooks/pre-commit\n"
    assert f"content: {lost}" in message
    assert "`instructions=`" in message
    await sandbox.checkout(tmp_path / "top", path="d/kept")
    assert "other content: d/kept\n" in warnings[1][1]

"""The cache behind `checkout`. Each `trio.run` stands for one invocation."""

import functools
import http.server
import shutil
import subprocess
import sys
import tempfile
import threading
import types

import pytest
import trio

from niceeval_core.model.errors import ConfigError
from niceeval_core.sandbox.git import checkout
from niceeval_core.usercode.background import open_invocation_nursery
from support.repositories import isolate_git
from support.sandboxes import open_sandbox

INVOCATION = """
import sys, trio
from niceeval_core.sandbox.git import checkout as r
print(trio.run(r.fetch_cached, r.cache_folder(), *sys.argv[1:])[1])
"""


def git(folder, *args):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *author, *args], cwd=folder, text=True).strip()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    isolate_git(tmp_path, monkeypatch)
    return tmp_path / "cache/niceeval/checkouts"


@pytest.fixture
def origin(tmp_path):
    """A repository served on loopback, with a token in its URL. `asked` counts the fetches."""
    folder = tmp_path / "origin"
    folder.mkdir()
    git(folder, "init", "-q", "-b", "trunk")
    origin = types.SimpleNamespace(folder=folder, asked=0, on_request=lambda: None)

    def commit(text):
        (folder / "code").write_text(text)
        git(folder, "add", "code")
        git(folder, "commit", "-qm", text)
        git(folder, "update-server-info")
        return git(folder, "rev-parse", "HEAD")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            origin.asked += "/info/refs" in self.path
            origin.on_request()
            super().do_GET()

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        origin.url = f"http://user:dummy-token@127.0.0.1:{server.server_port}/.git"
        origin.commit, origin.first = commit, commit("first")
        yield origin
        server.shutdown()


def invoke(url, *refs):
    """What the file `code` holds in each of several attempts that run at once."""
    found = {}

    async def attempt(index, ref):
        async with open_sandbox() as sandbox:
            await sandbox.checkout(url, commit=ref)
            found[index] = await sandbox.read_text("code")

    async def main():
        async with open_invocation_nursery(), trio.open_nursery() as nursery:
            for each in enumerate(refs):
                nursery.start_soon(attempt, *each)

    trio.run(main)
    return [found[index] for index in range(len(refs))]


def start(*args):
    command = [sys.executable, "-c", INVOCATION, *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_attempts_share_one_fetch_and_one_export(origin, monkeypatch):
    exports, export = [], checkout._export
    monkeypatch.setattr(checkout, "_export", lambda *args: exports.append(args) or export(*args))
    assert invoke(origin.url, *["trunk"] * 6) == ["first"] * 6
    assert (origin.asked, len(exports)) == (1, 1)


def test_a_pinned_commit_and_its_ancestors_are_fetched_once_for_all_runs(origin):
    second = origin.commit("second")
    invoke(origin.url, second)
    refs = (second, second[:7], origin.first)
    assert invoke(origin.url.replace("dummy", "renewed"), *refs) == ["second", "second", "first"]
    assert origin.asked == 1


@pytest.mark.parametrize("name", ["trunk", "trunk~0", "deadbeef"])
def test_a_branch_is_resolved_afresh_by_each_invocation(origin, name):
    git(origin.folder, "checkout", "-qB", name.removesuffix("~0"))
    origin.commit("old")
    assert invoke(origin.url, name, "trunk~0")[0] == "old"
    origin.commit("new")
    assert invoke(origin.url, name) == ["new"]


def test_a_deleted_branch_is_not_served_from_the_cache(origin):
    url = f"file://{origin.folder}"
    git(origin.folder, "branch", "gone")
    invoke(url, "gone~0")
    git(origin.folder, "branch", "-D", "gone")
    with pytest.RaisesGroup(pytest.RaisesExc(ConfigError, match="no commit, tag or branch")):
        invoke(url, "gone")


def test_the_cache_is_private_and_holds_no_credential(origin, cache):
    invoke(origin.url, "trunk", "trunk~0")
    files = [path for path in cache.rglob("*") if path.is_file()]
    assert [path for path in files if b"dummy" in bytes(path) + path.read_bytes()] == []
    assert files
    assert cache.stat().st_mode & 0o777 == 0o700


def test_invocations_at_once_fetch_a_pinned_commit_once(origin):
    started = [start(origin.url, origin.first) for _ in range(3)]
    assert [each.communicate()[0].strip() for each in started] == [origin.first] * 3
    assert origin.asked == 1


def test_an_invocation_killed_in_a_fetch_does_not_hinder_the_next(origin, cache):
    arrived, killed = threading.Event(), threading.Event()
    origin.on_request = lambda: (arrived.set(), killed.wait())
    with start(origin.url, "trunk") as victim:
        assert arrived.wait(60)
        victim.kill()
    [store] = (path for path in cache.iterdir() if path.is_dir())
    (store / "refs/kept").mkdir()
    (store / f"refs/kept/{origin.first}.lock").touch()
    killed.set()
    assert invoke(origin.url, "trunk") == ["first"]


@pytest.mark.parametrize("part", ["HEAD", "objects/{commit}", "objects/{blob}"])
def test_a_damaged_cache_is_fetched_again(origin, cache, part):
    invoke(origin.url, origin.first)
    hashes = {"commit": origin.first, "blob": git(origin.folder, "rev-parse", "HEAD:code")}
    [file] = cache.glob("*/" + part.format(**{k: f"{h[:2]}/{h[2:]}" for k, h in hashes.items()}))
    file.unlink()
    file.write_text("damaged")
    assert invoke(origin.url, origin.first) == ["first"]


def test_a_cache_that_cannot_be_made_is_done_without(origin, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert invoke(origin.url, "trunk", "trunk") == ["first", "first"]
    assert origin.asked == 1


def test_few_exports_are_kept_and_none_outlives_the_invocation(origin, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(checkout, "_IDLE_EXPORTS", 1)

    async def main():
        async with open_invocation_nursery(), open_sandbox() as sandbox:
            for text in "ab":
                await sandbox.checkout(origin.folder, commit=origin.commit(text))
            return [path.read_text() for path in tmp_path.glob("niceeval-checkout-*/*/code")]

    assert trio.run(main) == ["b"]
    assert list(tmp_path.glob("niceeval-checkout-*")) == []


def test_the_cache_may_be_deleted_during_an_invocation(origin, cache, monkeypatch):
    monkeypatch.setattr(checkout, "_IDLE_EXPORTS", 1)
    origin.commit("second")

    async def main():
        async with open_invocation_nursery(), open_sandbox() as sandbox:
            for ref in (origin.first, "trunk", origin.first):
                await sandbox.checkout(origin.url, commit=ref)
                shutil.rmtree(cache)
            return await sandbox.read_text("code")

    assert trio.run(main) == "first"


def test_the_parent_of_a_hash_at_a_url_stays_the_same_commit(origin):
    fix = origin.commit("fix")
    assert checkout.resolve_now(origin.url, f"{fix}^", origin.first) == origin.first
    assert origin.asked == 0
    assert checkout.resolve_now(origin.url, f"{fix[:8]}~1", origin.first) == origin.first

    git(origin.folder, "branch", "20240101")
    git(origin.folder, "update-server-info")
    assert checkout.resolve_now(origin.url, "20240101^", origin.first) is None

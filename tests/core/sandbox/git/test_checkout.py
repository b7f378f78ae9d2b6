import http.server
import os
import subprocess
import threading

import pytest

from niceeval_core.model.errors import ConfigError, SandboxError
from support.sandboxes import Observer, open_sandbox


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture
async def sandbox():
    async with open_sandbox("remote") as sandbox:
        yield sandbox


def git(folder, *args):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *author, *args], cwd=folder, env=env, text=True).strip()


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repo")
    git(folder, "init", "-q", "-b", "trunk")
    (folder / "sub").mkdir()
    for name in ("first", "bug", "fix"):
        (folder / "code").write_text(f"{name}\n")
        git(folder, "add", "code")
        git(folder, "commit", "-qm", name)
        git(folder, "tag", "-am", name, f"v-{name}")
        git(folder, "branch", f"at-{name}")
    git(folder, "gc", "-q")
    return folder


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("ref", ["{bug}", "{bug:.7}", "v-bug", "at-bug"])
async def test_nothing_in_a_checkout_leads_to_a_later_commit(sandbox, repo, scheme, ref):
    bug, ref = git(repo, "rev-parse", "at-bug"), ref.format(bug=git(repo, "rev-parse", "at-bug"))
    # So that the cache holds the fix.
    await sandbox.checkout(f"{scheme}{repo}", commit="v-fix")
    observer = Observer()
    assert await sandbox.observed_by(observer).checkout(f"{scheme}{repo}", commit=ref) == bug
    here = sandbox.workdir
    stored = git(here, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    reached = git(repo, "rev-list", "--objects", "--no-object-names", "v-first", "v-bug").split()
    assert sorted(stored) == sorted(reached)
    refs = git(here, "for-each-ref", "--format=%(refname)").split()
    assert refs == ["refs/heads/main", "refs/tags/v-bug", "refs/tags/v-first"]
    assert git(here, "rev-parse", "main") == bug
    assert git(here, "remote") == git(here, "reflog") == git(here, "status", "--short") == ""
    assert (await sandbox.run("grep", "-rF", str(repo), ".")).exit_code == 1
    assert await sandbox.read_text("code") == "bug\n"
    assert (observer.checkouts, observer.uploads) == ([(f"{scheme}{repo}", ref, bug)], [])


async def test_a_checkout_replaces_the_history_of_an_earlier_one(sandbox, repo):
    fix = await sandbox.checkout(repo, path="project")
    await sandbox.checkout(repo, commit="v-bug", path="project")
    assert (await sandbox.run("git", "cat-file", "-e", fix, cwd="project")).exit_code != 0


async def test_a_shallow_repository_can_be_checked_out(sandbox, repo, tmp_path):
    git(tmp_path, "clone", "-q", "--depth=2", f"file://{repo}", ".")
    await sandbox.checkout(tmp_path, commit="HEAD~1")
    assert git(sandbox.workdir, "log", "--format=%s") == "bug"


async def test_the_operators_git_settings_do_not_shape_it(sandbox, repo, tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[core]\nautocrlf = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    await sandbox.checkout(repo)
    assert await sandbox.read_bytes("code") == b"fix\n"


@pytest.mark.parametrize(
    ("where", "ref", "message"),
    [
        ("{}", "v-typo", "no commit, tag or branch 'v-typo'"),
        ("file://{}", "--all", "no commit, tag or branch '--all'"),
        ("{}/absent", "HEAD", "no such repository"),
        ("{}/sub", "HEAD", "top folder"),
    ],
)
async def test_a_wrong_repository_or_commit_is_named(sandbox, repo, where, ref, message):
    with pytest.raises(ConfigError, match=message):
        await sandbox.checkout(where.format(repo), commit=ref)


async def test_a_refused_token_is_a_secret_and_nobody_is_asked_for_another(sandbox, monkeypatch):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    observer = Observer()
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://dummy-token@127.0.0.1:{server.server_port}/repo.git"
        with pytest.raises(SandboxError, match="git fetch failed") as caught:
            await sandbox.observed_by(observer).checkout(url)
        server.shutdown()
    assert observer.secrets == ["dummy-token"]
    assert "dummy-token" not in str(caught.value)

"""Small git repositories, and an observer that keeps a handle's warnings."""

import hashlib
import os
import subprocess

from support.sandboxes import Observer, write_tree

LFS = "*.dat filter=lfs diff=lfs merge=lfs -text\n"


class Warned(Observer):
    def __init__(self):
        super().__init__()
        self.warnings = []

    def warn(self, code, message, is_reusable=True):
        self.warnings.append((code, message, is_reusable))


def isolate_git(tmp_path, monkeypatch):
    """A cache of the test's own, and none of the developer's settings or proxy."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def git(folder, *args):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    settings = ("user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always")
    argv = ["git", *(word for each in settings for word in ("-c", each)), *map(str, args)]
    return subprocess.check_output(argv, cwd=folder, env=env, text=True).strip()


def commit(folder, files, links=None):
    """Commit files, in a new repository if need be. `links` are submodules' commits by path."""
    write_tree(folder, files)
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "--template=")
    git(folder, "add", "-f", "--", *files)
    for path, pinned in (links or {}).items():
        git(folder, "update-index", "--add", "--cacheinfo", f"160000,{pinned},{path}")
    git(folder, "commit", "-qm", "change")
    return git(folder, "rev-parse", "HEAD")


def gitmodules(path, url, name=None):
    return {".gitmodules": f'[submodule "{name or path}"]\npath = {path}\nurl = {url}\n'}


def pointer(text):
    oid = hashlib.sha256(text.encode()).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(text)}\n"


def store_lfs(git_folder, text, stored=None):
    oid = hashlib.sha256(text.encode()).hexdigest()
    write_tree(git_folder, {f"lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": stored or text})

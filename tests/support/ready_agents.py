"""The real programs of the ready ACP agents, in images of their own. ACP_ALL=1 takes all five."""

import hashlib
import os
import shutil
import sys
import tempfile
from unittest import mock

import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxSpec
from niceeval_testkit import Call
from support import needs, runners
from support.docker import IMAGE

SHELLS = {
    "copilot": "bash",
    "opencode": "bash",
    "gemini": "run_shell_command",
    "kimi": "Bash",
    "qwen": "run_shell_command",
}
NAMES = list(SHELLS) if os.environ.get("ACP_ALL") else ["copilot", "opencode"]
# As XDG_CACHE_HOME, so that each program is fetched once.
CACHE = runners.TOOLS / "acp-cache"
_PACKAGES = ("nodejs>=22.19,<23", "ripgrep")
_DOCKERFILE = f"""FROM {IMAGE}
COPY . /opt/node
ENV PATH=/opt/node/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
"""
# Each fresh home would otherwise cost seconds of unpacking and compiling.
_WARM = {"COPILOT_PKG_CACHE_HOME": "/opt/warm/copilot", "NODE_COMPILE_CACHE": "/opt/warm/node"}


def shell(name, script):
    return Call(SHELLS[name], {"command": script, "description": "Run it"})


def node_folder():
    """Node.js 22 and ripgrep from conda-forge, which bring their libraries and so run anywhere."""
    if sys.platform != "linux":
        needs.missing("the Node.js of this machine would not run in a container")
    folder = runners.TOOLS / "node22"
    with runners.alone("node22"):
        if not all((folder / "bin" / program).exists() for program in ("node", "rg")):
            options = ("-qy", "-p", folder, "--override-channels", "--channel", "conda-forge")
            runners.install("Node.js 22", "micromamba", "create", *options, *_PACKAGES)
    return folder


def node_image(engine):
    """The test image, with Node.js."""
    folder = node_folder()
    image = _tagged("node", engine.run("images", "-q", IMAGE), _DOCKERFILE, _PACKAGES)
    with runners.alone("node-image"), tempfile.NamedTemporaryFile("w") as file:
        if not engine.run("images", "-q", image):
            print(_DOCKERFILE, file=file, flush=True)
            engine.run("build", "-q", "-t", image, "-f", file.name, folder)
    return image


def image_with(engine, name):
    """That image once the adapter has installed its program, as a run's snapshot would be."""
    if not shutil.which("npm"):
        needs.missing("npm is not installed")
    base, installer = node_image(engine), ne.get_adapter(name).installer
    image = _tagged(name, base, installer, _WARM)
    with runners.alone(f"{name}-image"), mock.patch.dict(os.environ, XDG_CACHE_HOME=str(CACHE)):
        if not engine.run("images", "-q", image):
            trio.run(_install, engine, installer, base, image)
    return image


async def _install(engine, installer, base, image):
    provider, name = ne.get_sandbox("docker").provider, f"niceeval-test-{os.urandom(6).hex()}"
    spec = await provider.prepare(SandboxSpec(image=base, network=False, env=_WARM), print)
    try:
        await installer(ne.Sandbox(await provider.create(name, spec, {})), mock.Mock())
        changes = [f"--change=ENV {variable}={value}" for variable, value in _WARM.items()]
        await trio.to_thread.run_sync(engine.run, "commit", *changes, name, image)
    finally:
        await provider.destroy(name)


def _tagged(name, *parts):
    return f"test-{name}:{hashlib.sha256(repr(parts).encode()).hexdigest()[:12]}"

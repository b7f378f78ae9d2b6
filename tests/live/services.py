"""Where the model is: at the endpoint that the LIVE_* variables name, or in our own llama.cpp."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import attrs
import pytest

from support import runners, tools
from support.projects import CHECKOUT

APIS = ("chat", "responses", "messages")
HERE = Path(__file__).parent
TOOLS = CHECKOUT / ".tools"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
CONVERTER = ("gguf==0.19.0", "huggingface-hub==2.9.0", "ml-dtypes==0.7.0", "safetensors==0.8.0")
LOG = TOOLS / "llama-server.log"
SECONDS_TO_START = 300


@attrs.frozen(kw_only=True)
class Service:
    """A model behind an endpoint. Each API's path, such as /responses, is added to `url`."""

    url: str
    model: str
    key: str = attrs.field(repr=False)
    apis: tuple[str, ...]
    context_tokens: int | None
    longest_reply_tokens: int


def give_up(cause, fix):
    """A skip would let `make live` pass without a model."""
    pytest.exit(f"{cause}\n  fix: {fix}", returncode=1)


def from_settings():
    """The service that the LIVE_* variables describe, or None if there are none."""
    url, model, key, apis, context = settings = [
        os.environ.get(f"LIVE_{name}", "").strip()
        for name in ("URL", "MODEL", "KEY", "APIS", "CONTEXT")
    ]
    if not any(settings):
        return None
    if not url.startswith(("http://", "https://")):
        give_up("LIVE_URL is not a URL", "write it like https://HOST/v1")
    if not model:
        give_up("LIVE_MODEL is not set", "set it to the name of a model that LIVE_URL serves")
    if not (key.isascii() and key.isprintable()):
        give_up("LIVE_KEY is not one line of ASCII", "check where its value comes from")
    names = tuple(apis.lower().replace(",", " ").split()) or ("chat",)
    if unknown := [name for name in names if name not in APIS]:
        give_up(f"LIVE_APIS has no API {unknown[0]!r}", f"list some of: {','.join(APIS)}")
    if context and not context.isdecimal():
        give_up("LIVE_CONTEXT is not a whole number", "give the model's context window in tokens")
    return Service(
        url=url.rstrip("/"),
        model=model,
        key=key,
        apis=names,
        context_tokens=int(context) if context else None,
        longest_reply_tokens=2048,  # reasoning counts against it
    )


@contextmanager
def llama_cpp():
    """Run llama.cpp's server on loopback, with one thread. The first use installs what it needs."""
    model, key, context_tokens = "smollm2", "dummy-key-of-llama-cpp", 8192
    argv = [
        server_program(),
        *("--model", model_file(), "--alias", model, "--ctx-size", str(context_tokens)),
        *("--jinja", "--chat-template-file", HERE / "chat_template.jinja", "--temp", "0"),
        *("--threads", "1", "--threads-batch", "1", "--parallel", "1", "--cache-ram", "2048"),
        *("--host", "127.0.0.1", "--port", "0", "--api-key", key, "--offline"),
    ]
    # So that `kill` stops the server too, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with LOG.open("w") as log, subprocess.Popen(argv, stdout=log, stderr=log) as server:
        try:
            yield Service(
                url=f"{address_of(server)}/v1",
                model=model,
                key=key,
                apis=APIS,
                context_tokens=context_tokens,
                longest_reply_tokens=96,  # it writes a few a second, and may never stop by itself
            )
        finally:
            server.kill()  # in the middle of a prompt, no gentler signal ends it


def address_of(server):
    """Wait until the model is loaded. The server picks a free port, and names it in its log."""
    deadline = time.monotonic() + SECONDS_TO_START
    while server.poll() is None and time.monotonic() < deadline:
        if found := re.search(r"listening on (http://\S+)\s", LOG.read_text(errors="replace")):
            return found[1]
        time.sleep(0.1)
    return give_up("llama-server did not start", f"see why in {LOG}")


def server_program():
    folder = TOOLS / "llama.cpp"
    with runners.alone("llama.cpp"):
        if found := shutil.which("llama-server", path=folder / "bin"):
            return found
        if not shutil.which("micromamba"):
            return shutil.which("llama-server") or give_up(
                "neither micromamba nor llama-server is on PATH",
                "install either one, or name an endpoint with LIVE_URL and LIVE_MODEL",
            )
        channel = ("--override-channels", "--channel", "conda-forge")
        package = "llama.cpp=*=cpu*"
        set_up("llama.cpp", "micromamba", "create", "-qy", "-p", folder, *channel, package)
    return folder / "bin/llama-server"


def model_file():
    file = TOOLS / f"{MODEL.partition('/')[2]}.gguf"
    with runners.alone("live-model"):
        if not file.exists():
            try:
                converter = tools.environment("gguf", CONVERTER, "{}.{}".format(*sys.version_info))
            except pytest.skip.Exception as why:
                give_up(str(why), "check the network, and run `make live` again")
            # Made beside its place and then moved, so that Ctrl-C leaves no half of a model.
            with tempfile.TemporaryDirectory(dir=TOOLS) as scratch:
                made = Path(scratch, file.name)
                set_up(MODEL, converter / "python", HERE / "make_gguf.py", MODEL, made)
                made.rename(file)
    return file


def set_up(what, *argv):
    print(f"Installing {what} in .tools/", flush=True)
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        cause = f"{what} could not be installed:\n{done.stderr[-2000:]}"
        give_up(cause, "check the network, and run `make live` again")

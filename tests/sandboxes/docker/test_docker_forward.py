"""A container with no network reaches a port of this machine."""

import uuid

import pytest
import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxSpec
from niceeval_sandbox_docker import DockerProvider
from niceeval_testkit import Conversation, ScriptedModel
from niceeval_testkit.forwarding import forwarded
from support.docker import IMAGE

ASK = """
import json, sys, urllib.request
body = json.dumps({"messages": [{"role": "user", "content": "Hello."}]}).encode()
answer = json.load(urllib.request.urlopen(sys.argv[1] + "/v1/chat/completions", body))
print(answer["choices"][0]["message"]["content"], end="")
"""


@pytest.fixture
async def sandbox(engine):
    provider, name = DockerProvider(), f"niceeval-{uuid.uuid4().hex[:20]}"
    try:
        yield ne.Sandbox(await provider.create(name, SandboxSpec(image=IMAGE, network=False), {}))
    finally:
        with trio.CancelScope(shield=True):
            await provider.destroy(name)


async def test_a_url_stays_valid_after_pkill_perl_and_in_a_second_block(sandbox):
    with ScriptedModel(Conversation("Hi.")) as model:
        for _ in range(2):
            async with forwarded(model.url, sandbox):
                await sandbox.run("pkill", "perl")
                assert (await sandbox.run("python3", "-c", ASK, model.url)).stdout == "Hi."
            assert (await sandbox.run("pgrep", "niceeval-relay")).stdout == ""


async def test_a_port_that_is_taken_inside_gives_another(sandbox):
    with ScriptedModel(Conversation("Hi.")) as model:
        wanted = int(model.url.rpartition(":")[2])
        async with sandbox.forward(wanted) as one, sandbox.forward(wanted) as other:
            assert one == wanted != other
            asked = await sandbox.run("python3", "-c", ASK, f"http://127.0.0.1:{other}")
            assert asked.stdout == "Hi."
            with pytest.raises(SandboxError, match=f"port {wanted} is taken in the sandbox"):
                async with forwarded(model.url, sandbox):
                    pass


async def test_killing_the_relay_is_a_sandbox_error(sandbox):
    with ScriptedModel(Conversation("Hi.")) as model, pytest.raises(SandboxError, match="137"):
        async with forwarded(model.url, sandbox):
            await sandbox.run("pkill", "-9", "niceeval-relay")

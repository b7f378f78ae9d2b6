"""A container with no network reaches a port of this machine."""

import uuid

import pytest
import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxSpec
from niceeval_sandbox_docker import DockerProvider
from niceeval_testkit import ADAPTER_CHECKS, Conversation, ScriptedModel
from niceeval_testkit.forwarding import forwarded
from support.docker import IMAGE
from support.processes import stage, until  # noqa: F401

ASK = """
import json, sys, urllib.request
body = json.dumps({"messages": [{"role": "user", "content": sys.stdin.read()}]}).encode()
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


async def test_a_url_is_valid_in_a_second_block_and_the_relay_is_not_named_perl(sandbox):
    with ScriptedModel(Conversation("Hi.")) as model:
        for _ in range(2):
            async with forwarded(model.url, sandbox):
                assert (await sandbox.run("pgrep", "perl")).stdout == ""
                assert (await sandbox.run("python3", "-c", ASK, model.url)).stdout == "Hi."
            assert (await sandbox.run("pgrep", "niceeval-relay")).stdout == ""


@pytest.mark.slow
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


@pytest.mark.slow
async def test_the_adapter_kit_needs_no_network(engine):
    [check] = [each for each in ADAPTER_CHECKS if each.name.startswith("a_long_and_awkward")]

    def make(url, key):
        return ne.CommandAgent(["python3", "-c", ASK, url])

    spec = SandboxSpec(image=IMAGE, network=False)
    assert await check.run(make, provider=DockerProvider(), spec=spec)


def define(project, agent, evals):
    project.module("evals/eval_it.py", evals)
    project.module(
        "experiments/x.py",
        f"""
        from niceeval_testkit import Conversation, ScriptedModel

        model = ScriptedModel(Conversation("Hi."))

        async def tell(sandbox, ctx):
            await sandbox.write_text("/tmp/url", model.url)

        experiment = ne.Experiment(
            agent=ne.CommandAgent({agent}),
            sandbox=ne.get_sandbox("docker", image={IMAGE!r}, network=False).setup(tell),
            plugins=[model],
        )
        """,
    )


GREETS = """
@ne.evaluation
async def it(t):
    t.check((await t.send("Hello.")).message, equals("Hi."))
"""


@pytest.mark.slow
def test_a_scripted_model_in_plugins_is_reached_and_its_port_makes_nothing_stale(engine, project):
    define(project, ["sh", "-c", 'python3 -c "$0" "$(cat /tmp/url)"', ASK], GREETS)

    assert [each["verdict"] for each in project.exp().finished] == ["passed"]
    assert project.exp().executed == []


@pytest.mark.slow
@pytest.mark.parametrize("ids", ["$relay", "$relay $(ps -o ppid= $relay)"])
def test_an_agent_that_kills_the_relay_is_not_graded(engine, project, ids):
    script = f"relay=$(pgrep -x niceeval-relay); kill -9 {ids}; echo no answer"
    define(project, ["sh", "-c", script], GREETS)

    [ended] = project.exp(code=None).finished

    assert ended["verdict"] == "errored"
    assert ended["error"]["code"].startswith("sandbox-"), ended["error"]


@pytest.mark.slow
def test_an_image_without_perl_only_warns_since_it_may_not_need_the_model(engine, project):
    without = GREETS.replace(
        "evaluation", "evaluation(sandbox=ne.Layer().setup('rm /usr/bin/perl'))"
    )
    define(project, ["echo", "Hi."], without)

    [ended] = project.exp().finished

    [warning] = project.json("show", ended["locator"])["diagnostics"]
    assert warning["code"] == "scripted-model-unreachable"
    assert "apk add perl" in warning["message"]


@pytest.mark.slow
def test_no_relay_is_left_in_a_container_after_kill_9(engine, project, stage):  # noqa: F811
    define(project, ["sleep", "300"], GREETS)
    run = stage.start()

    def processes():
        running = engine.run("ps", "-q", "--filter", f"name={name}")
        return running and engine.run("exec", name, "ps", "-eo", "stat,comm")

    try:
        name = until(lambda: project.json("sandbox", "list", "--all")["sandboxes"])[0]["name"]
        run.wait_for(lambda: "niceeval-relay" in processes())
        run.kill()
        until(lambda: "niceeval-relay" not in processes())
        assert processes()
    finally:
        run.kill()
        project.run("sandbox", "prune")

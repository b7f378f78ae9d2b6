"""Tasks with network policies. The only hosts are servers of the test's own, on loopback."""

import sys

import pytest

import niceeval_core as ne
from niceeval_harbor.config import read_config
from niceeval_harbor.task import read_task
from niceeval_harbor.trial import SetUp
from support.docker import IMAGE
from support.sites import FETCH, STAND_IN, site

ENVIRONMENT = f'[environment]\ndocker_image = "{IMAGE}"\nworkdir = "/app"\n'
OFF, PUBLIC = 'network_mode = "no-network"\n', 'network_mode = "public"\n'
SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'
REWARD = "echo 1 >/logs/verifier/reward.txt"


def only(*hosts):
    return f'network_mode = "allowlist"\nallowed_hosts = {list(hosts)!r}\n'


def write_task(project, name, toml, files=()):
    usual = {"task.toml": toml, "instruction.md": "true", "tests/test.sh": f"#!/bin/sh\n{REWARD}"}
    usual |= {f"steps/{step}/instruction.md": "true" for step in "ab"}
    for path, text in (usual | dict(files)).items():
        project.write(f"evals/{name}/{path}", text)
    return project.root / "evals" / name


def load(project, toml):
    folder = write_task(project, "it", ENVIRONMENT + toml)
    return read_task(folder, read_config(folder / "task.toml", {}))


def add_experiment(project, agent, more=""):
    text = f"experiment = ne.Experiment(agent={agent}, sandbox='docker', {more})"
    project.module("experiments/x.py", f"{STAND_IN}\nfrom niceeval_gateway import Gateway\n{text}")


@pytest.mark.parametrize(
    ("toml", "network", "phases"),
    [
        ("", None, "- - -"),
        (OFF + "[agent]\n" + OFF, False, "- - -"),
        (SEPARATE + OFF, None, "- - -"),
        (only("a", "b"), False, "a,b a,b a,b"),
        ("[agent]\n" + only("a"), False, "* a *"),
        ("allow_internet = false\n[verifier]\n" + PUBLIC, False, "none none *"),
        (only("e") + '[agent]\nnetwork_mode = "allowlist"', False, "e none e"),
        (only("e") + SEPARATE, False, "e e e"),
        (only("e") + '[verifier.environment]\ndocker_image = "x"', False, "e e -"),
        ("[verifier.environment]\n" + only("v"), None, "- - v"),
        (
            f'[agent]\n{only("a")}[verifier]\n{OFF}[[steps]]\nname = "a"\n[[steps]]\nname = "b"\n'
            f"[steps.agent]\n{only('b')}[steps.verifier]\n{only('v')}",
            False,
            "* a none b v",
        ),
    ],
)
def test_each_phase_has_its_own_policy_or_else_the_next_one_out(project, toml, network, phases):
    task = load(project, toml)
    found = [task.policy]
    found += (it for step in task.steps for it in (step.agent_policy, step.verifier.policy))
    shown = [",".join(it.hosts) or "none" if it else "-" for it in found]
    assert (task.container.layer.network, shown) == (network, phases.split())


def test_without_the_gateway_only_a_task_that_needs_it_is_refused(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "niceeval_gateway", None)
    assert load(project, OFF).container.layer.network is False
    with pytest.raises(ne.ConfigError, match=r"pip install .*harbor\[gateway\]") as raised:
        load(project, only("a.test"))
    assert raised.value.code == "task-unsupported"


def test_the_agents_hosts_shape_its_work_and_the_verifiers_can_be_regraded(project):
    def identity(environment, agent, verifier):
        toml = f"{only(environment)}[agent]\n{only(agent)}[verifier]\n{only(verifier)}"
        return SetUp(load(project, toml)).niceeval_identity()

    assert identity("e", "a", "v") == identity("e", "a", "other")
    assert identity("e", "other", "v") != identity("e", "a", "v") != identity("other", "a", "v")
    assert "hosts" not in SetUp(load(project, OFF)).niceeval_identity()


def test_a_bad_host_is_named_with_its_task(project):
    with pytest.raises(ne.ConfigError, match=r"task\.toml: allowed_hosts: .* is a URL"):
        load(project, "[verifier]\n" + only("https://a.test"))


@pytest.mark.slow
def test_only_a_plain_no_network_task_leaves_a_cli_to_the_experiments_gateway(project):
    write_task(project, "listed", ENVIRONMENT + only("a.test"))
    write_task(project, "plain", ENVIRONMENT + OFF)
    add_experiment(project, "'codex'", "model='gpt-5.4'")
    assert "the sandbox of plain has no network" in project.run("exp", "--dry").stdout
    add_experiment(project, "'codex'", "model='gpt-5.4', plugins=[Gateway(allow=['b.test'])]")
    assert "no network" not in project.run("exp", "--dry").stdout


def expecting(port, wanted, then="true"):
    """A script that goes on only if it reaches just these of the four hosts."""
    names = ("env", "agent", "tests", "always")
    hosts = " ".join(f"{name}.test:{port}" for name in names)
    codes = " ".join("200" if name in wanted.split() else "403" for name in names)
    check = f'found=$(fetch {hosts}); echo $found; test "$(echo $found)" = "{codes}"'
    return f"#!/bin/bash\n{FETCH}\n{check} && {{ {then}\n}}\n"


@pytest.mark.slow
def test_each_phase_reaches_only_its_own_hosts_and_the_experiments(engine, project):
    with site() as web:
        port, everything = web.port, "env agent tests always"
        left = expecting(port, "agent always", "touch /tmp/kept-out")
        wait = "until [ -e /tmp/go ]; do sleep 0.02; done"
        leave = f"({wait}\n{left}\ntouch /tmp/done) >/dev/null 2>&1 </dev/null &"
        ask = "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.02; done; test -e /tmp/kept-out"
        check = (
            f"[environment.healthcheck]\nretries = 1\ncommand = '''{expecting(port, 'env')}'''\n"
        )
        write_task(
            project,
            "shared",
            f"{ENVIRONMENT}{only('env.test')}{check}[agent]\n{only('AGENT.test')}[verifier]\n{PUBLIC}",
            {
                "instruction.md": expecting(port, "agent always", leave),
                "tests/test.sh": expecting(port, everything, f"{ask} && {REWARD}"),
            },
        )
        # With anything left running, the verifier would find a link in place of this folder.
        is_unguarded = "test ! -L /logs/verifier"
        write_task(
            project,
            "steps",
            f'{ENVIRONMENT}[verifier]\n{OFF}[[steps]]\nname = "a"\n[steps.agent]\n{OFF}'
            '[[steps]]\nname = "b"\n',
            {
                "steps/a/instruction.md": expecting(port, "always"),
                "steps/b/workdir/setup.sh": expecting(port, everything),
                "steps/b/instruction.md": expecting(port, everything),
                "tests/test.sh": expecting(port, "always", f"{is_unguarded} && {REWARD}"),
            },
        )
        add_experiment(
            project, "ne.CommandAgent(['sh'])", "plugins=[Gateway(allow=['always.test'])]"
        )
        done = project.exp(code=None)

    assert done.verdicts == {"shared": "passed", "steps": "passed"}, done.finished
    assert {each["code"] for each in done.diagnostics} == {"host-refused"}


@pytest.mark.slow
def test_the_oracle_and_a_separate_verifier_each_have_their_own_hosts(engine, project):
    with site() as web:
        files = {
            "solution/solve.sh": expecting(web.port, "agent", "touch /logs/artifacts/solved"),
            "tests/test.sh": expecting(
                web.port, "tests", f"test -e /logs/artifacts/solved && {REWARD}"
            ),
        }
        toml = f"{ENVIRONMENT}[agent]\n{only('agent.test')}{SEPARATE}{only('tests.test')}"
        write_task(project, "it", toml, files)
        add_experiment(project, "'oracle'")
        done = project.exp(code=None)

    assert done.verdicts == {"it": "passed"}, done.finished
    assert project.exp().executed == []


@pytest.mark.slow
def test_a_verifier_that_goes_round_the_proxy_does_not_fail_the_agent_in_silence(engine, project):
    direct = """python3 -c 'import socket; socket.create_connection(("packages.test", 80))'"""
    script = f"#!/bin/sh\necho 0 >/logs/verifier/reward.txt; {direct}"
    limited = f"{ENVIRONMENT}[agent]\n{only('a.test')}"
    write_task(project, "unrun", limited, {"tests/test.sh": script})
    write_task(project, "run", limited, {"tests/test.sh": f"{script}; echo 1 failed"})
    write_task(project, "meant", f"{limited}[verifier]\n{OFF}", {"tests/test.sh": script})
    add_experiment(project, "ne.CommandAgent(['sh'])")
    done = project.exp(code=None)

    assert done.verdicts == {"unrun": "errored", "run": "failed", "meant": "failed"}
    assert done.by_eval["unrun"]["error"]["code"] == "verifier-offline"
    assert [(it["evalId"], it["code"]) for it in done.diagnostics] == [("run", "verifier-offline")]
    assert "reuse 1, execute 2" in project.run("exp", "--dry").stdout


@pytest.mark.slow
def test_the_tests_reach_the_agents_server_by_the_containers_own_names(engine, project):
    serve = "python3 -m http.server 8001 >/dev/null 2>&1 </dev/null &"
    wait = "until bash -c ': </dev/tcp/127.0.0.1/8001'; do sleep 0.05; done"
    found = "$(echo $(fetch shop.test:8001 $(uname -n):8001))"
    files = {
        "instruction.md": f"echo 127.0.0.1 shop.test >>/etc/hosts; {serve}\n{wait}",
        "tests/test.sh": f'#!/bin/bash\n{FETCH}\ntest "{found}" = "200 200" && {REWARD}',
    }
    write_task(project, "it", f"{ENVIRONMENT}[agent]\n{only('a.test')}", files)
    add_experiment(project, "ne.CommandAgent(['sh'])")
    assert project.exp().verdicts == {"it": "passed"}


SEARCHER = """
class Searcher:
    name, capabilities = "searcher", ne.extend.Capabilities(needs_sandbox=True)

    def identity(self):
        return {}

    @contextlib.asynccontextmanager
    async def open(self, sandbox, ctx):
        async def send(prompt, ctx):
            ctx.add_usage(ne.Usage(web_searches=1))
            return ne.Turn()
        yield send

experiment = ne.Experiment(agent=Searcher(), sandbox="docker")
"""


@pytest.mark.slow
def test_a_reward_after_a_search_by_the_models_provider_is_no_pass(engine, project):
    write_task(project, "open", ENVIRONMENT)
    write_task(project, "closed", ENVIRONMENT + OFF)
    project.module("experiments/x.py", f"import contextlib, niceeval_core.extend\n{SEARCHER}")
    done = project.exp(code=None)
    assert done.verdicts == {"open": "passed", "closed": "errored"}
    assert done.by_eval["closed"]["error"]["code"] == "network-bypassed"

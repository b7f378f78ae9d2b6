"""Runs with `Gateway(allow=)`. The only hosts are servers of the test's own, on loopback."""

import pytest

from support.docker import IMAGE
from support.sites import FETCH, STAND_IN, site

OFFLINE = f'ne.get_sandbox("docker", image="{IMAGE}", network=False)'
EVAL = """
@ne.evaluation
async def fetch(t):
    turn = await t.send({script!r})
    own = await t.sandbox.shell({script!r}, user="nobody")
    t.check([turn.message.split(), own.stdout.split()], equals([{wanted!r}] * 2))
"""
OWN_SERVER = """
python3 -c '
import http.server as h, os, socketserver
server = socketserver.TCPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
print(server.server_address[1], flush=True)
if not os.fork(): os.close(1); server.serve_forever()' 2>/dev/null </dev/null
"""
COMPOSE = f"""
services:
  main: {{image: "{IMAGE}"}}
  wiki:
    image: "{IMAGE}"
    init: true
    command: [python3, -m, http.server, "8000"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8000"]
      interval: 0.2s
      retries: 300
"""


def write(project, allow, script, wanted, sandbox=OFFLINE):
    project.module("evals/eval_it.py", EVAL.format(script=FETCH + script, wanted=wanted.split()))
    project.module(
        "experiments/x.py",
        f"{STAND_IN}\nfrom niceeval_gateway import Gateway\n"
        f"experiment = ne.Experiment(agent=ne.CommandAgent(['sh']), sandbox={sandbox},"
        f" plugins=[Gateway(allow={allow!r})])",
    )


@pytest.mark.slow
def test_a_container_reaches_the_allowed_server_and_not_the_other(engine, project):
    with site() as named, site("127.0.0.1") as allowed, site("127.0.0.1") as other:
        script = f"""
            fetch 127.0.0.1:{allowed.port} localhost:{allowed.port} docs.test:{named.port}
            fetch 127.0.0.1:{other.port} other.test:{named.port} inward.sites.test:{other.port}
            fetch 127.0.0.1:$({OWN_SERVER})"""
        allow = [f"127.0.0.1:{allowed.port}", "docs.test", "*.sites.test"]
        write(project, allow, script, "200 200 200 down 403 403 200")
        done = project.exp()

    assert done.verdicts == {"it/fetch": "passed"}
    assert (len(allowed.requests), len(named.requests), other.requests) == (4, 2, [])
    shown = project.run("show", done.finished[0]["locator"]).stdout
    assert f"other.test:{named.port} (2)" in shown
    assert project.exp().executed == []


@pytest.mark.slow
def test_localhost_is_this_machine_and_a_compose_service_is_reached_directly(engine, project):
    project.write("compose.yaml", COMPOSE)
    sandbox = 'ne.get_sandbox("docker", compose="compose.yaml", service="main", network=False)'
    with site("127.0.0.1") as allowed:
        script = f"fetch localhost:{allowed.port} wiki:8000 127.0.0.1:$({OWN_SERVER}) gone.test"
        write(project, ["localhost", "gone.test"], script, "200 200 200 502", sandbox)
        done = project.exp()

    assert (done.verdicts, len(allowed.requests)) == ({"it/fetch": "passed"}, 2)
    assert "host-unreachable" in [each["code"] for each in done.diagnostics]
    assert "reuse 1, execute 0" in project.run("exp", "--dry").stdout


IN_A_COPY = """
@ne.evaluation
async def fetch(t):
    await t.sandbox.shell({script!r} + " >/tmp/before")
    await t.send("true")
    async with t.open_copy() as copy:
        seen = await copy.shell({script!r} + "; cat /tmp/before")
    t.check(seen.stdout.split(), equals(["200", "200", "403"] * 2))
"""


@pytest.mark.slow
def test_a_copy_of_the_sandbox_has_the_same_hosts(engine, project):
    with site() as named, site("127.0.0.1") as own:
        write(project, ["docs.test", f"127.0.0.1:{own.port}"], "", "")
        hosts = f"docs.test:{named.port} 127.0.0.1:{own.port} other.test:{named.port}"
        project.module("evals/eval_it.py", IN_A_COPY.format(script=f"{FETCH}fetch {hosts}"))
        assert project.exp().verdicts == {"it/fetch": "passed"}


@pytest.mark.parametrize("allow", [["docs.test"], []])
def test_an_allowlist_that_would_restrict_nothing_is_refused_before_the_run(project, allow):
    write(project, allow, "", "", sandbox='"local"')
    said = project.run("exp", "--dry", code=1).stderr
    assert "`allow` would restrict nothing" in said
    assert "network=False" in said

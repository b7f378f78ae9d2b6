"""The machine's proxies and certificate authorities in a `local` sandbox."""

import base64
import http.server
import os
import sys
import threading

import pytest

from niceeval_core.builtin.local import LocalProvider
from niceeval_core.builtin.local.network import with_network_variables
from niceeval_core.text.redaction import Redactor
from support.sandboxes import open_sandbox

PROXY = "http://proxy.invalid:3128"
LOOPBACK = "localhost,127.0.0.1,::1"
FETCH = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"


@pytest.fixture
def machine(monkeypatch):
    """Sets the only variables that this machine has, beside PATH and TMPDIR."""

    def have(**variables):
        for name in os.environ.keys() - {"PATH", "TMPDIR"}:
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return have


class SaysWhatWasAsked(http.server.BaseHTTPRequestHandler):
    """A proxy is asked for a whole URL, and any other server for a path."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode())


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), SaysWhatWasAsked) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}"
        listening.shutdown()


async def test_a_command_goes_through_the_proxy_but_not_to_loopback(machine, server):
    machine(http_proxy=server)
    async with open_sandbox() as sandbox:
        far = await sandbox.run(sys.executable, "-Sc", FETCH, "http://model.invalid/v1")
        near = await sandbox.run(sys.executable, "-Sc", FETCH, f"{server}/v1")

    assert (far.stdout, near.stdout) == ("http://model.invalid/v1\n", "/v1\n")


@pytest.mark.parametrize(
    ("own", "given", "bypass"),
    [
        ({}, {}, LOOPBACK),
        ({"NO_PROXY": ".corp, localhost"}, {}, ".corp,localhost,127.0.0.1,::1"),
        ({"no_proxy": "a"}, {"NO_PROXY": "b"}, f"a,b,{LOOPBACK}"),
        ({"NO_PROXY": "*"}, {}, "*"),
    ],
)
def test_both_spellings_list_every_host_that_is_reached_directly(machine, own, given, bypass):
    machine(HTTPS_PROXY=PROXY, **own)

    env = with_network_variables(given)

    assert env == {"HTTPS_PROXY": PROXY, "NO_PROXY": bypass, "no_proxy": bypass}


@pytest.mark.parametrize("chosen", ["http://recorder.invalid", ""])
def test_a_proxy_that_the_experiment_names_is_the_only_one(machine, chosen):
    machine(https_proxy=PROXY, ALL_PROXY=PROXY, NO_PROXY="*")

    assert with_network_variables({"HTTPS_PROXY": chosen}) == {"HTTPS_PROXY": chosen}


def test_certificates_are_found_from_any_folder_and_the_experiments_win(machine):
    machine(NODE_EXTRA_CA_CERTS="ca.pem", SSL_CERT_DIR="/a:b", SSL_CERT_FILE="/ours", PIP_CERT="")

    assert with_network_variables({"SSL_CERT_FILE": "theirs"}) == {
        "NODE_EXTRA_CA_CERTS": f"{os.getcwd()}/ca.pem",
        "SSL_CERT_DIR": f"/a:{os.getcwd()}/b",
        "SSL_CERT_FILE": "theirs",
    }


@pytest.mark.parametrize(
    ("url", "printed", "kept"),
    [
        ("http://ada:pw@proxy:1", "ada:pw@proxy, pwd", "[redacted]@proxy, pwd"),
        ("ada:long-password@proxy:1", "long-password", "[redacted]"),
        ("http://ada:p%40ssword1@proxy", "p@ssword1 p%40ssword1", "[redacted] [redacted]"),
        (
            "http://ada:pw@proxy",
            f"Basic {base64.b64encode(b'ada:pw').decode()}",
            "Basic [redacted]",
        ),
        ("http://long-token@proxy", "long-token", "[redacted]"),
        ("http://long-token:@proxy", "long-token", "[redacted]"),
        ("http://tok@proxy:1", "http://tok@proxy:1 tokens", "http://[redacted] tokens"),
        ("http://tok@proxy", f"Basic {base64.b64encode(b'tok:').decode()}", "Basic [redacted]"),
        ("http://proxy:3128", "proxy:3128", "proxy:3128"),
    ],
)
def test_a_proxys_password_is_a_secret_however_it_is_written(machine, url, printed, kept):
    machine(all_proxy=url)

    assert Redactor(LocalProvider().secrets()).text(printed) == kept


def test_they_reach_the_agent_but_neither_the_record_nor_an_identity(project):
    evals = """
        @ne.evaluation
        async def sees(t):
            said = (await t.send("Hello")).message
            t.check(said, includes("@proxy.invalid") & includes("=/corp.pem"))
    """
    project.module("evals/eval_it.py", evals)
    experiment = 'ne.Experiment(agent=ne.CommandAgent(["env"]), sandbox="local")'
    project.module("experiments/main.py", f"experiment = {experiment}")
    env = {"HTTPS_PROXY": "http://ada:hunter2@proxy.invalid", "NODE_EXTRA_CA_CERTS": "/corp.pem"}

    printed = project.run("exp", "--json", env=env).stdout
    project.run("export", "out")

    exported = "".join(file.read_text() for file in project.root.glob("out/**/*.json"))
    assert "HTTPS_PROXY=http://[redacted]@proxy.invalid" in exported
    assert "hunter2" not in printed + exported
    assert project.json("exp", "--dry", env={"GIT_SSL_CAINFO": "/other.pem"})["reused"] == 1

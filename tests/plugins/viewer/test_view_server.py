import contextlib
import http.client
import socket
from urllib.parse import urlsplit

import pytest

from niceeval_viewer.server import Server
from support.viewer import viewing, write_echoes


def get(address, path="", **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(address).netloc)) as connection:
        connection.request("GET", f"/{path}", headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode(), answer.headers


def test_it_serves_the_very_bytes_that_it_exports(served, exported):
    files = [file for file in exported.rglob("[!.]*") if file.is_file()]

    assert len(files) > 28
    for file in files:
        assert get(served, file.relative_to(exported))[:2] == (200, file.read_bytes().decode())


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:4173", 200),
        ("127.0.0.1", 200),
        ("[::1]:80", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.other.example", 403),
        ("192.0.2.1", 403),
        ("[", 403),
        ("", 403),
    ],
)
def test_it_answers_only_to_loopback_names(served, host, status):
    found, body, _headers = get(served, Host=host)

    assert found == status
    assert ("arms/tuned" in body) == (status == 200)


@pytest.mark.parametrize(
    "path",
    [
        "experiments/arms.py",
        "../experiments/arms.py",
        "assets/../site.py",
        "assets/%2e%2e/site.py",
        ".niceeval/",
        "attempts/0000000000000.html",
        "index.0.2.html",
        "index.99.2.html",
    ],
)
def test_it_serves_nothing_but_the_site(served, path):
    status, body, _headers = get(served, path)

    assert status == 404
    assert "There is no such page" in body


def test_a_page_may_load_and_run_nothing_from_elsewhere(served):
    policy = get(served)[2]["Content-Security-Policy"]

    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy


def test_a_page_is_built_when_it_is_asked_for_and_a_broken_one_spoils_no_other(sample, tmp_path):
    (report := tmp_path / "report.py").write_text(
        "from niceeval_core.reports import Report, Text\n"
        "from niceeval_core.record.reader import Reader\n"
        "opened, read = [], Reader.evidence\n"
        "Reader.evidence = lambda self, locator: opened.append(locator) or read(self, locator)\n"
        "def first(selection):\n"
        "    yield Text(f'{len(opened)} opened')\n"
        "def second(selection):\n"
        f"    open({str(tmp_path / 'built')!r}, 'w').close()\n"
        "    yield Text(1 / 0)\n"
        "report = Report(pages=[first, second])\n"
    )
    with viewing(sample, "--report", report) as address:
        assert ">0 opened<" in get(address)[1]
        assert not (tmp_path / "built").exists()

        status, body, _headers = get(address, "pages/second.html")

        assert (tmp_path / "built").exists()
        assert status == 500
        assert "report.py:9: ZeroDivisionError" in body
        assert get(address)[0] == 200


def test_a_long_list_comes_in_parts_with_the_failures_first(project):
    write_echoes(project, 450).exp("--allow-failures")
    with viewing(project) as address:
        first = get(address, "pages/attempts.html")[1]
        last = get(address, "pages/attempts.0.3.html")[1]

    assert "Rows 1 to 200 of 450" in first
    assert "pages/attempts.0.3.html" in first
    assert "Rows 401 to 450 of 450" in last
    assert [page.count('class="mark failed"') for page in (first, last)] == [45, 0]


def test_a_busy_port_is_named(sample):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        refused = sample.run("view", "--port", busy.getsockname()[1], code=1)

    assert "another program is listening on this port" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_a_public_address_also_answers_to_addresses_but_not_to_any_name():
    with Server(None, "127.0.0.1", 0) as server:
        server.is_private = False

        assert server.answers_to("192.0.2.1:4173")
        assert server.answers_to(socket.gethostname())
        assert not server.answers_to("other.example")

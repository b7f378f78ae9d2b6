"""The lower bounds of dependencies are real, and the core works on every Python: `make bounds`."""

import shutil

import pytest

from support import tools
from support.packages import CORE, PLUGINS, bounds_not_met, for_testing, pinned, run_tests

# These are about the whole checkout at its pinned versions, and not about the core's behaviour.
NOT_THE_CORES = [f"--ignore=tests/core/test_{name}.py" for name in ("public_names", "translations")]
# The quickest of each plugin's tests that use its dependencies.
QUICK = {
    "acp": "adapters/acp/test_acp_events.py adapters/acp/test_acp_turns.py",
    "bub": "adapters/bub/test_bub_parser.py",
    "claude-code": "adapters/claude_code/test_parser.py",
    "codex": "adapters/codex/test_codex_parsers.py",
    "http": "adapters/http/test_http_protocols.py adapters/http/test_http_failures.py",
    "zcode": "adapters/zcode/test_zcode_turns.py",
    "docker": "sandboxes/docker/test_docker_provider.py",
    "e2b": "sandboxes/e2b/test_e2b_provider.py",
    "modal": "sandboxes/modal/test_provider.py",
    "ray": "sandboxes/ray/test_ray_settings.py",
    "vercel": "sandboxes/vercel/test_vercel_provider.py",
    "coding": "plugins/coding/test_run_tests.py",
    "gateway": "plugins/gateway/test_gateway_requests.py",
    "harbor": "plugins/harbor/test_harbor_reading.py",
    "judge": "plugins/judge/test_judge_requests.py",
    "otel": "plugins/otel/test_otel_receiver.py",
    "testkit": "plugins/testkit/test_scripted_model.py",
    "viewer": "plugins/viewer/test_view_export.py",
}
# What those tests need themselves.
EXTRA = {"e2b": ["aiohttp"], "otel": ["httpx"], "testkit": ["httpx"], "viewer": ["playwright"]}
EXTRA["vercel"] = ["aiohttp"]
OTHER_PLUGINS = {
    "acp": ["gateway"],
    "harbor": ["codex", "docker", "modal", "zcode"],
    "zcode": ["claude-code"],
}


@pytest.fixture
def install(tmp_path):
    def make(version, *arguments):
        tools.uv("venv", "--no-project", "-p", tools.interpreter(version), tmp_path / "venv")
        tools.uv("pip", "install", "-p", tmp_path / "venv/bin/python", *arguments)
        return tmp_path / "venv/bin"

    yield make
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("version", "lowest"), [("3.12", True), ("3.13", False)])
def test_core(version, lowest, install, tmp_path):
    wanted = for_testing(CORE, PLUGINS["testkit"], PLUGINS["docker"], lowest=lowest)
    programs = install(version, *wanted, *pinned("scipy"))

    assert not (lowest and bounds_not_met(CORE, programs))
    run_tests(programs, tmp_path, "tests/core", *NOT_THE_CORES)


@pytest.mark.parametrize("name", PLUGINS)
def test_plugin(name, install, tmp_path):
    plugins = [PLUGINS[each] for each in {name, "testkit", *OTHER_PLUGINS.get(name, ())}]
    wanted = for_testing(CORE, *plugins, lowest=True)
    programs = install("3.11", *wanted, *pinned(*EXTRA.get(name, ())))

    assert bounds_not_met(PLUGINS[name], programs) == {}
    run_tests(programs, tmp_path, *(f"tests/{each}" for each in QUICK[name].split()))

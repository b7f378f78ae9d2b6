"""Each wheel, installed by plain pip beside the core's alone, does its job: `make packages`.

Some are also installed from a git URL, which holds only what is committed. Models and services are
stand-ins that run in this process, so they add nothing to the environment.
"""

import json
import shutil
import sys

import pytest

from niceeval_testkit import Conversation, ScriptedModel
from support import (
    acp_standin,
    bub,
    coding,
    e2b_standin,
    modal_standin,
    packages,
    projects,
    ray_namespaces,
    vercel_standin,
    zcode,
)
from support.claude import claude_binary
from support.codex import codex_binary
from support.docker import IMAGE
from support.harbor_tasks import add_experiments, add_tasks
from support.packages import CORE, PLUGINS, run

HELLO = """
    @ne.evaluation
    async def hello(t):
        t.check((await t.send("Hello.")).message, includes("Hello."))
"""
ECHO = 'agent=ne.CommandAgent(["cat"])'
TRACED = """
    import json, os, time, urllib.request

    now = time.time_ns()
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "pondering"}
    span |= {"startTimeUnixNano": now, "endTimeUnixNano": now + 1}
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
    url = os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
    urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"}))
    print("Hello.")
"""
# For each adapter: what finds its CLI, the path of its API, and a model that it accepts.
CLIS = {
    "claude-code": (lambda folder: claude_binary(), "", "claude-sonnet-4-6"),
    "codex": (lambda folder: codex_binary(), "/v1", "gpt-5.5"),
    "bub": (lambda folder: bub.executable(), "/v1", "gpt-5.5"),
    "zcode": (lambda folder: zcode.Cli(folder).executable, "", zcode.MODEL),
}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return packages.build(tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def pip(tmp_path_factory):
    run(sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("pip"))
    return folder / "bin/pip"


@pytest.fixture
def origin():
    return "wheel"


also_from_git = pytest.mark.parametrize("origin", ["wheel", "git"])


def git_url(package):
    folder = package.folder.relative_to(projects.CHECKOUT)
    return f"git+{projects.CHECKOUT.as_uri()}" + (f"#subdirectory={folder}" if folder.name else "")


@pytest.fixture
def install(origin, dist, pip, project, tmp_path, monkeypatch):
    """Installs plugins beside the core, in a new environment that `project` then runs from."""
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    monkeypatch.setattr(projects, "NICEEVAL", str(programs / "niceeval"))

    def add(*names):
        wanted = [CORE, *(PLUGINS[name] for name in names)]
        sources = [git_url(each) if origin == "git" else each.wheel_in(dist) for each in wanted]
        run(pip, "--python", programs / "python", "install", "--no-compile", *sources)
        assert [each for each in project.json("plugins")["plugins"] if each["error"]] == []
        return programs

    yield add
    shutil.rmtree(programs.parent)


def define(project, settings, before="", evals=HELLO):
    project.module("evals/eval.py", evals)
    project.module("experiments/main.py", f"{before}\nexperiment = ne.Experiment({settings})")


def passes(project):
    (attempt,) = project.exp().finished
    assert attempt["verdict"] == "passed"
    return attempt["locator"]


def test_every_plugin_has_a_job_here():
    named = {name.split("_")[1] for name in globals() if name.startswith("test_")}

    assert set(PLUGINS) <= named | set(CLIS)


@also_from_git
def test_core_runs_an_attempt(install, project):
    install()
    define(project, f'{ECHO}, sandbox="local"')

    assert passes(project) in project.run("show", "--json").stdout


def test_core_has_its_templates_and_its_catalogue(install, project):
    install()
    (project.root / "experiments").rmdir()
    project.run("init", "--example")

    assert project.exp().counts["passed"] == 3
    assert "通过" in project.run("show", env={"NICEEVAL_LANG": "zh_CN"}).stdout


@pytest.mark.parametrize("name", CLIS)
def test_adapter_drives_its_cli(name, install, project, tmp_path):
    find, path, model_name = CLIS[name]
    install(name)
    with ScriptedModel(Conversation("Hello.")) as model:
        settings = {"executable": find(tmp_path / "cli"), "base_url": model.url + path}
        agent = f"ne.get_adapter({name!r}, api_key={model.api_key!r}, **{settings!r})"
        define(project, f'agent={agent}, sandbox="local", model={model_name!r}')
        passes(project)

    assert model.requests


@also_from_git
def test_acp_drives_an_agent_through_the_gateway(install, project):
    command = [str(install("gateway", "acp") / "python"), acp_standin.__file__]
    with ScriptedModel(Conversation("Hello.")) as model:
        settings = {"command": command, "base_url": f"{model.url}/v1", "api_key": model.api_key}
        agent = f'ne.get_adapter("acp", **{settings!r})'
        define(project, f'agent={agent}, sandbox="local", model="scripted"')
        passes(project)

    assert model.requests


def test_http_talks_to_an_endpoint(install, project):
    install("http")
    with ScriptedModel(Conversation("Hello.")) as model:
        agent = f'ne.get_adapter("http", url="{model.url}/v1", protocol="openai-chat")'
        define(project, f'agent={agent}, model="scripted"')
        passes(project)


def test_docker_runs_an_attempt(engine, install, project):
    install("docker")
    define(project, f'{ECHO}, sandbox=ne.get_sandbox("docker", image="{IMAGE}")')
    passes(project)


def test_e2b_runs_an_attempt(install, project):
    install("e2b")
    define(project, f'{ECHO}, sandbox="e2b"')
    with e2b_standin.StandIn() as service:
        project.env |= service.env
        passes(project)

    assert len(service.creates) == 1


def test_modal_runs_an_attempt(install, project, tmp_path_factory):
    install("modal")
    define(project, f'{ECHO}, sandbox="modal"')
    service = modal_standin.StandIn(tmp_path_factory.mktemp("modal"))
    project.env |= service.env
    try:
        passes(project)
    finally:
        service.close()


@also_from_git
def test_vercel_runs_an_attempt(install, project, tmp_path_factory):
    install("vercel")
    with vercel_standin.StandIn(tmp_path_factory.mktemp("vercel")) as service:
        define(project, f'{ECHO}, sandbox=ne.get_sandbox("vercel", api_url="{service.url}")')
        project.env |= service.env
        passes(project)

    assert len(service.requests["create"]) == 1


def test_ray_runs_an_attempt(install, project):
    programs = install("ray")
    define(project, f'{ECHO}, sandbox=ne.get_sandbox("ray", inner="local")')
    script = "ray get-auth-token --generate >/dev/null"
    script += " && ray start --head --include-dashboard=false --node-ip-address=127.0.0.1 >&2"
    script += " && niceeval exp --json"
    with ray_namespaces.environment() as env:
        env["PATH"] = f"{programs}:{env['PATH']}"
        printed = run(*ray_namespaces.ISOLATED, "sh", "-c", script, cwd=project.root, env=env)

    assert projects.Invocation(printed).verdicts == {"hello": "passed"}


def test_harbor_reads_a_task_alone_and_runs_it_with_a_provider(engine, install, project):
    install("harbor")
    add_tasks(project, "hello")
    assert "hello" in project.run("list").stdout

    install("docker")
    add_experiments(project, "oracle")
    passes(project)

    with (project.root / "evals/hello/task.toml").open("a") as settings:
        settings.write('\n[verifier.environment]\nnetwork_mode = "allowlist"\n')
    assert "harbor[gateway]" in project.run("exp", "--dry", code=1).stderr


@also_from_git
def test_coding_mines_a_task_whose_fix_passes(install, project):
    install("coding")
    repo = project.root.parent / "shop"
    coding.commit(repo, "Start", coding.SHOP)
    fix = {"shop.py": coding.BUG.replace("[1:]", ""), "tests/test_new.py": coding.NEW_TESTS}
    coding.commit(repo, "Count the first price too", fix)
    project.run("mine", repo, "--test", "python3 -m unittest")
    project.module(
        "experiments/x.py", "experiment = ne.Experiment(agent='oracle', sandbox='local')"
    )
    passes(project)


def test_judge_grades_a_reply(install, project):
    install("judge")
    evals = """
        from niceeval_judge import closed_qa

        @ne.evaluation
        async def kind(t):
            await t.judge(await t.send("Hello."), closed_qa("Is it kind?"), at_least=1)
    """
    define(project, f'{ECHO}, sandbox="local"', evals=evals)
    project.env["KEY"] = "dummy-judge-key"
    with ScriptedModel(Conversation('{"explanation": "It greets.", "grade": "yes"}')) as model:
        judge = f'[judge]\nmodel = "scripted"\nbase_url = "{model.url}"\napi_key_env = "KEY"'
        project.write("niceeval.toml", judge)
        locator = passes(project)

    assert project.json("show", locator)["checks"][0]["detail"] == "It greets."


@also_from_git
def test_gateway_counts_a_clis_tokens(install, project):
    install("gateway", "claude-code")
    with ScriptedModel(Conversation("Hello.")) as model:
        settings = {"executable": claude_binary(), "base_url": model.url, "api_key": model.api_key}
        agent = f'ne.get_adapter("claude-code", **{settings!r})'
        imports = "from niceeval_gateway import Gateway"
        define(project, f'agent={agent}, sandbox="local", plugins=[Gateway()]', imports)
        locator = passes(project)

    assert len(project.json("show", locator)["spans"]) == len(model.requests)


def test_otel_stores_a_span(install, project):
    install("otel")
    command = [sys.executable, str(project.write("agent.py", TRACED))]
    settings = f'agent=ne.CommandAgent({command}), sandbox="local", plugins=[Otel(wait=0)]'
    define(project, settings, "from niceeval_otel import Otel")

    assert "pondering" in project.run("show", passes(project), "--timing=full").stdout


def test_testkit_serves_a_script_and_checks_a_provider(install, project):
    programs = install("testkit")
    script = """
        import trio, urllib.request
        import niceeval_core as ne
        from niceeval_testkit import SANDBOX_CHECKS, Conversation, ScriptedModel

        trio.run(SANDBOX_CHECKS[0].run, ne.get_sandbox("local").provider)
        with ScriptedModel(Conversation("Hello.")) as model:
            body = b'{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'
            print(urllib.request.urlopen(model.url + "/v1/chat/completions", body).read().decode())
    """

    reply = json.loads(run(programs / "python", project.write("use.py", script), env=project.env))

    assert reply["choices"][0]["message"]["content"] == "Hello."


def test_viewer_writes_a_site_in_chinese(install, project):
    install("viewer")
    define(project, f'{ECHO}, sandbox="local"')
    locator = passes(project)

    project.run("view", "--out", "site", env={"NICEEVAL_LANG": "zh_CN"})

    assert "通过" in project.read(f"site/attempts/{locator[1:]}.html")
    assert list(project.root.glob("site/**/chart*.js"))

"""The real Claude Code and Codex, with and without the gateway. Only the model is scripted."""

import json

import pytest

from support.claude import claude_binary
from support.codex import codex_binary
from support.docker import IMAGE

KEY = "made-up-real-key"
EXPERIMENT = """
import json
from niceeval_gateway import Gateway
from niceeval_testkit import Call, Conversation, HttpError, Queue, Reply, ScriptedModel

def shell(script):
    return Call({tool!r}, {{{field!r}: script}})

def note(request):
    with open({name!r} + ".jsonl", "a") as file:
        print(json.dumps({{"headers": dict(request.headers), "text": request.text}}), file=file)

async def copy_cli(sandbox, ctx):
    await sandbox.upload({executable!r}, "/opt/cli/program")

model = ScriptedModel({scripts}, on_request=note)
experiment = ne.Experiment(
    agent=ne.get_adapter({adapter!r}, base_url=model.url + {path!r}, **{settings!r}),
    sandbox={sandbox},
    model={model!r},
    plugins=[model, {gateway}],
)
"""
CLIS = {
    "claude-code": {"model": "claude-sonnet-4-6", "path": "", "tool": "Bash", "field": "command"},
    "codex": {"model": "gpt-5.5", "path": "/v1", "tool": "exec_command", "field": "cmd"},
}
EXECUTABLES = {"claude-code": claude_binary, "codex": codex_binary}
ONE_RETRY = "[model_providers.niceeval]\nrequest_max_retries = 1\nstream_max_retries = 1"
# The pattern does not match itself, since a CLI keeps its commands in its home.
TELLS_ALL = """shell('env; grep -Rhao "made-u[p]-real-key" "$HOME" "$TMPDIR"; true')"""
TWO_TURNS = f"Conversation({TELLS_ALL}, 'Done.', shell('echo hello > a.txt'), 'Written.')"
TWO_EVALS = """
    @ne.evaluation(cases={"right": "hello\\n", "wrong": "bye\\n"})
    async def writes(t, wanted):
        (await t.send("Look around.")).called_tool("shell", output=includes("HOME="))
        await t.send("Write it.")
        t.check(await t.sandbox.read_text("a.txt"), equals(wanted))
"""
ONE_TURN = "@ne.evaluation\nasync def a(t):\n    (await t.send('Go.')).succeeded()"
OFFLINE = f'ne.get_sandbox("docker", image="{IMAGE}", network=False)'
each_cli = pytest.mark.parametrize("adapter", CLIS)


def define(project, name, adapter, scripts, gateway="", in_docker=False):
    executable = EXECUTABLES[adapter]()
    settings = {"executable": "/opt/cli/program" if in_docker else executable}
    if adapter == "codex":
        settings["settings_file"] = project.write("codex.toml", ONE_RETRY).name
    else:
        settings["env"] = {"CLAUDE_CODE_MAX_RETRIES": "1"}
    text = EXPERIMENT.format(
        name=name,
        adapter=adapter,
        scripts=scripts,
        settings=settings,
        gateway=gateway,
        executable=executable,
        sandbox=f"{OFFLINE}.setup(copy_cli)" if in_docker else "'local'",
        **CLIS[adapter],
    )
    project.module(f"experiments/{name}.py", text)
    project.env |= {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}


def both_ways(project, adapter, scripts, **options):
    define(project, "direct", adapter, scripts)
    define(project, "gated", adapter, scripts, "Gateway()", **options)
    return [project.exp(name, code=None) for name in ("direct", "gated")]


def requests(project, name):
    return [json.loads(line) for line in project.read(f"{name}.jsonl").splitlines()]


def outcomes(run):
    def tokens(usage):
        return {key: value or 0 for key, value in (usage or {}).items() if key.endswith("Tokens")}

    return {
        name: (each["verdict"], tokens(each["usage"]), each["estimatedCostUSD"])
        for name, each in run.by_eval.items()
    }


def assert_alike_but_for_the_key(project, direct, gated):
    assert outcomes(gated) == outcomes(direct)
    assert all(used["outputTokens"] and usd for _, used, usd in outcomes(gated).values())
    assert {each["code"] for each in gated.diagnostics} <= {"sandbox-not-isolated"}
    assert KEY in requests(project, "direct")[-1]["text"]
    for request in requests(project, "gated"):
        assert KEY in str(request["headers"])
        assert KEY not in request["text"]


@pytest.mark.slow
@each_cli
def test_verdicts_tokens_and_costs_are_the_same_and_the_key_stays_out(project, adapter):
    project.module("evals/eval_it.py", TWO_EVALS)

    direct, gated = both_ways(project, adapter, TWO_TURNS)

    assert sorted(gated.verdicts.values()) == ["failed", "passed"]
    assert_alike_but_for_the_key(project, direct, gated)


@pytest.mark.slow
@each_cli
def test_so_they_are_in_a_container_with_no_network(engine, project, adapter):
    project.module("evals/eval_it.py", TWO_EVALS.replace(', "wrong": "bye\\n"', ""))

    direct, gated = both_ways(project, adapter, TWO_TURNS, in_docker=True)

    assert list(gated.verdicts.values()) == ["passed"]
    assert_alike_but_for_the_key(project, direct, gated)


@pytest.mark.slow
@each_cli
@pytest.mark.parametrize(
    "fault",
    ["HttpError(401)", "HttpError(429, retry_after_seconds=0)", "Reply('Do', cut='abort')"],
    ids=["401", "429", "cut"],
)
def test_a_providers_fault_ends_alike(project, adapter, fault):
    project.module("evals/eval_it.py", ONE_TURN)

    direct, gated = both_ways(project, adapter, f"Conversation(shell('true'), {fault})")

    def ending(run):
        (attempt,) = run.finished
        halted = [each["code"] for each in run.diagnostics if each["code"] == "dispatch-halted"]
        return attempt["verdict"], {**attempt["error"], "message": None}, halted

    assert ending(gated) == ending(direct)
    assert gated.counts["errored"] == 1
    asked = {len(requests(project, name)) for name in ("direct", "gated")}
    # A CLI whose key is refused is killed, which may be before its one retry or after it.
    assert asked <= {2, 3} if "401" in fault else len(asked) == 1


@pytest.mark.slow
@each_cli
def test_max_cost_stops_a_runaway_turn_and_kills_the_cli(project, adapter):
    project.module(
        "evals/eval_it.py",
        """
        @ne.evaluation
        async def a(t):
            t.check((await t.send("Go.")).status, equals("stopped"))
            cli = (await t.sandbox.read_text("cli.pid")).strip()
            t.check((await t.sandbox.shell(f"kill -0 {cli}")).exit_code, ~equals(0))
        """,
    )
    step = "Reply(shell('echo $PPID > cli.pid'), usage=ne.Usage(output_tokens=10_000))"
    define(project, "main", adapter, f"Conversation(*[{step}] * 50)", "Gateway(max_cost=0.4)")

    (attempt,) = project.exp().finished

    asked = len(requests(project, "main"))
    assert attempt["usage"]["outputTokens"] == 10_000 * asked
    usd = attempt["estimatedCostUSD"]
    assert usd * (asked - 1) / asked < 0.4 <= usd


@pytest.mark.parametrize("dry", [["--dry"], []], ids=["dry", "run"])
@pytest.mark.parametrize(("gateway", "warnings"), [("", 1), ("Gateway()", 0)])
def test_a_cli_on_a_task_with_no_network_is_warned_of_unless_it_has_a_gateway(
    engine, project, dry, gateway, warnings
):
    project.module(
        "evals/eval_it.py", ONE_TURN.replace("evaluation", f"evaluation(sandbox={OFFLINE})")
    )
    project.module(
        "experiments/main.py",
        f"""
        from niceeval_gateway import Gateway

        # With no key, the run ends before it makes a sandbox.
        experiment = ne.Experiment(agent="claude-code", plugins=[{gateway}])
        """,
    )

    done = project.run("exp", *dry, code=None)

    said = " ".join((done.stdout + done.stderr).split())
    assert said.count("has no network, so claude-code cannot reach a model") == warnings
    assert ("has no API key" in said) != bool(dry)

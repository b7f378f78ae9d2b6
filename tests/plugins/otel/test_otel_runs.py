"""Traced agents through the real command line, most of them with the official SDK."""

import json
import re
import socket
import sys

from support.claude import claude_binary
from support.docker import IMAGE
from support.projects import CHECKOUT, Invocation

TWO_TURNS = """
    @ne.evaluation(cases={{str(n): n for n in range({count})}})
    async def talk(t, case):
        for turn in range(2):
            t.check((await t.send(f"{{case}}-{{turn}}")).message, includes(str(case)))
"""
SDK = """
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

def tracer(endpoint=None, processor=SimpleSpanProcessor):
    provider = TracerProvider()
    provider.add_span_processor(processor(OTLPSpanExporter(endpoint, compression=Compression.Gzip)))
    return provider.get_tracer("test")

def work(tracer, prompt, traceparent=""):
    with tracer.start_as_current_span(f"answer {prompt}", extract({"traceparent": traceparent})):
        tracer.start_span(f"model {prompt}", attributes={"gen_ai.usage.input_tokens": 7}).end()
    return prompt
"""
# The prompt lists its spans: id, parent and name.
BY_HAND = """
import json, os, sys, time, urllib.request
lines, now = json.load(sys.stdin), time.time_ns()
spans = [
    {"traceId": "ab" * 16, "spanId": "%016x" % id, "parentSpanId": "%016x" % parent, "name": name,
     "startTimeUnixNano": now, "endTimeUnixNano": now + 1000000 - id,
     "attributes": [{"key": name, "value": {"stringValue": name}}]}
    for id, parent, name in lines
]
body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()
url = os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"}))
print("sent")
"""
IN_BASH = r"""
prompt=$(cat) url=$OTEL_EXPORTER_OTLP_TRACES_ENDPOINT
echo "$prompt ${url:-None}"
[ "$url" ] || exit 0
IFS=:/ read -r _ _ _ host port path <<<"$url"
IFS=- read -r _ trace _ <<<"$TRACEPARENT"
printf -v body '{"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "%s", "name": "inside %s",
  "spanId": "0000000000000001", "startTimeUnixNano": %s}]}]}]}' "$trace" "$prompt" "$(date +%s%N)"
exec 3<>"/dev/tcp/$host/$port"
printf 'POST /%s HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: %s\r\n\r\n%s' \
  "$path" "${#body}" "$body" >&3
grep -q ' 200 ' <&3
"""
PYTHON_AGENT = f'agent=ne.CommandAgent([{sys.executable!r}, "agent.py"]), sandbox="local"'


def experiment(project, settings, before="", plugins="Otel()"):
    project.write("sdk.py", SDK)
    project.module(
        "experiments/main.py",
        f"from niceeval_otel import Otel\n{before}\n"
        f"experiment = ne.Experiment({settings}, plugins=[{plugins}])",
    )


def warnings(run):
    return [each["code"] for each in run.diagnostics if each["code"] != "sandbox-not-isolated"]


def shown(project, event):
    return project.json("show", event["locator"])


def assert_each_turn_has_its_own_spans(project, run, count):
    assert (run.counts["passed"], warnings(run)) == (count, [])
    for event in run.finished:
        case, spans = event["evalId"].rpartition("/")[2], shown(project, event)["spans"]
        assert [(span["turn"], span["name"]) for span in spans] == [
            (turn, f"{kind} {case}-{turn}") for turn in range(2) for kind in ("answer", "model")
        ]
        assert [span["parent"] for span in spans] == [None, spans[0]["id"], None, spans[2]["id"]]
        assert spans[1]["attributes"] == {"gen_ai.usage.input_tokens": 7}


def test_concurrent_function_agents_are_told_apart_by_url(project):
    project.module("evals/eval_it.py", TWO_TURNS.format(count=4))
    agent = """import threading, sdk
together = threading.Barrier(4)
@ne.agent
def bot(prompt, ctx):
    together.wait(60)
    return sdk.work(sdk.tracer(ctx.otlp_endpoint), prompt)"""
    experiment(project, "agent=bot", agent)

    run = project.exp()

    assert_each_turn_has_its_own_spans(project, run, 4)
    timing = project.run("show", run.by_eval["it/talk/3"]["locator"], "--timing").stdout
    rows = ["  turn 1", "    answer 3-0", "      model 3-0", "  turn 2"]
    assert re.search(r"\n( +)agent\.run ×2" + "".join(rf".*\n\1{row} " for row in rows), timing)


def test_the_readmes_shared_exporter_is_told_apart_by_trace_id_and_waited_for(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    readme = (CHECKOUT / "plugins/otel/README.md").read_text()
    example = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[1].replace("4318", port)
    example = example.replace('"answer"', "prompt")
    project.module("experiments/main.py", f"from niceeval_otel import Otel\n{example}")
    project.module("evals/eval_it.py", TWO_TURNS.format(count=3))

    run = project.exp()

    assert (run.counts["passed"], warnings(run)) == (3, [])
    for case in range(3):
        spans = shown(project, run.by_eval[f"it/talk/{case}"])["spans"]
        found = [(span["turn"], span["name"], span["parent"]) for span in spans]
        assert found == [(0, f"{case}-0", None), (1, f"{case}-1", None)]


def test_a_command_agent_needs_only_the_standard_variables(project):
    project.module("evals/eval_it.py", TWO_TURNS.format(count=3))
    program = 'import os, sdk\nprint(sdk.work(sdk.tracer(), input(), os.environ["TRACEPARENT"]))'
    project.write("agent.py", program)
    experiment(project, PYTHON_AGENT)

    assert_each_turn_has_its_own_spans(project, project.exp(), 3)


def test_without_the_plugin_there_is_no_endpoint_and_adding_it_makes_nothing_stale(project):
    project.module("evals/eval_it.py", TWO_TURNS.format(count=1))
    agent = "@ne.agent\ndef bot(p, ctx): return f'{p} {ctx.otlp_endpoint} {ctx.traceparent}'"
    project.module("experiments/main.py", f"{agent}\nexperiment = ne.Experiment(agent=bot)")
    document = shown(project, project.exp().finished[0])

    experiment(project, "agent=bot", agent)

    assert (document["turns"][0]["message"], document["spans"]) == ("0-0 None None", [])
    assert project.json("exp", "--dry")["reused"] == 1


def test_a_timeout_keeps_the_spans_that_had_arrived(project):
    project.module("evals/eval_it.py", TWO_TURNS.format(count=1))
    agent = """import asyncio, sdk, niceeval_otel.otlp
niceeval_otel.otlp.decode(b"{}", "application/json", "")
@ne.agent
async def bot(prompt, ctx):
    sdk.work(sdk.tracer(ctx.otlp_endpoint), prompt)
    await asyncio.sleep(600)"""
    experiment(project, "agent=bot, timeout=2", agent)

    document = shown(project, project.exp(code=1).finished[0])

    assert document["verdict"] == "errored"
    assert [(s["turn"], s["name"]) for s in document["spans"]] == [
        (0, "answer 0-0"),
        (0, "model 0-0"),
    ]


def test_hostile_spans_stay_text_and_are_redacted_and_a_long_trace_is_summed_up(project):
    secret = project.env["SERVICE_API_KEY"] = "sk-0123456789abcdef"
    hostile = "\x1b[2J\x1b]0;title\x07[bold]<b>{x}\nline"
    lines = [[1, 0, hostile], [2, 3, "loop"], [3, 2, f"key {secret}"], [4, 4, "own parent"]]
    lines += [[n, n - 1, f"deep{n}"] for n in range(6, 1506)]
    evals = "@ne.evaluation\nasync def it(t):\n"
    evals += "    (await t.send(open('lines.json').read())).succeeded()"
    project.module("evals/eval_it.py", evals)
    project.write("lines.json", json.dumps(lines))
    project.write("agent.py", BY_HAND)
    experiment(project, PYTHON_AGENT, plugins="Otel(wait=0)")

    (event,) = project.exp().finished
    spans = shown(project, event)["spans"]
    short = project.run("show", event["locator"], "--timing").stdout
    full = project.run("show", event["locator"], "--timing=full").stdout

    assert [span["name"] for span in spans[:3]] == [hostile, "loop", "key [redacted]"]
    assert secret not in str(spans) + short + full
    assert not re.search("[\x1b\x07]", short + full)
    assert "[bold]<b>{x} line" in full
    assert len(re.findall(r"^ +(deep\d+|loop|own parent) ", full, re.MULTILINE)) == 1502
    assert "more: --timing=full" in short
    assert len(short.splitlines()) < 60


def test_a_container_reaches_the_receiver_if_it_has_perl_or_a_network(engine, project):
    evals = """
    @ne.evaluation(sandbox=ne.Layer(network=False))
    async def offline(t):
        (await t.send("offline")).succeeded()

    @ne.evaluation(sandbox=ne.Layer().setup("rm /usr/bin/perl"))
    async def routed(t):
        (await t.send("routed")).succeeded()

    @ne.evaluation(sandbox=ne.Layer(network=False).setup("rm /usr/bin/perl"))
    async def neither(t):
        t.check((await t.send("hi")).message, equals("hi None"))

    @ne.evaluation
    async def killed(t):
        relay = (await t.sandbox.run("pgrep", "-x", "niceeval-relay")).stdout.strip()
        t.check(await t.sandbox.shell(f"kill -9 {relay}"), succeeded())
    """
    project.module("evals/eval_it.py", evals)
    project.write("agent.sh", IN_BASH)
    sandbox = f'ne.get_sandbox("docker", image="{IMAGE}")'
    experiment(project, f'agent=ne.CommandAgent(["bash", "agent.sh"]), sandbox={sandbox}')

    run = Invocation(engine.niceeval(project, "exp", "--json").stdout)

    found = {id.removeprefix("it/"): shown(project, event) for id, event in run.by_eval.items()}
    for name, address in {"offline": "127.0.0.1", "routed": engine.gateway}.items():
        assert [span["name"] for span in found[name]["spans"]] == [f"inside {name}"]
        assert f" http://{address}:" in found[name]["turns"][0]["message"]
        assert found[name]["diagnostics"] == []
    for name, words in {"neither": "apk add perl", "killed": "spans may be missing"}.items():
        [warning] = found[name]["diagnostics"]
        assert warning["code"] == "otel-unreachable"
        assert words in warning["message"]


def test_the_real_claude_code_is_traced_turn_by_turn_against_the_scripted_model(project):
    evals = """
        @ne.evaluation
        async def it(t):
            (await t.send("Run it.")).called_tool(command("echo"))
            (await t.send("Thanks.")).succeeded()
    """
    project.module("evals/eval_it.py", evals)
    before = f"""from niceeval_adapter_claude_code import ClaudeCode
from niceeval_testkit import Call, Queue, Reply, ScriptedModel
model = ScriptedModel(Queue(Call("Bash", {{"command": "echo hi"}}), Reply("Done."), Reply("Bye.")))
agent = ClaudeCode(executable={claude_binary()!r}, base_url=model.url, api_key=model.api_key)"""
    settings = 'agent=agent, sandbox="local", model="claude-sonnet-4-6"'
    experiment(project, settings, before, plugins="model, Otel()")

    run = project.exp()

    found = [(span["turn"], span["name"]) for span in shown(project, run.finished[0])["spans"]]
    assert warnings(run) == []
    assert [turn for turn, name in found if name == "claude_code.llm_request"] == [0, 0, 1]
    assert [turn for turn, name in found if name == "claude_code.tool"] == [0]

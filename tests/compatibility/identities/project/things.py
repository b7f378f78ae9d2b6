"""One of each built-in value that a project can hold."""

import re
from dataclasses import dataclass

import niceeval_core as ne
import niceeval_judge as judge
from niceeval_core import expect, extend
from niceeval_otel import Otel

URL = "http://localhost:8000/v1"


@dataclass
class Answer:
    city: str


def is_short(text, limit=10):
    return len(text) < limit


async def step(sandbox, ctx):
    await sandbox.run(["true"])


def request(prompt, ctx):
    return {"q": prompt}


def reply(response, ctx):
    return response.text


def weather(input):
    return "sunny"


MATCHERS = {
    "command": expect.command("git", "push", expect.pattern("^--force")),
    "conforms-document": expect.conforms({"type": "object"}),
    "conforms-type": expect.conforms(int),
    "equals": expect.equals({"a": [1, 2.5, None]}),
    "excludes": expect.excludes("x"),
    "excludes-any-case": expect.excludes("x", ignore_case=True),
    "has": expect.has({"a": expect.includes("b"), "c": re.compile("d")}),
    "has_sections": expect.has_sections("One", "Two"),
    "has_sections-count": expect.has_sections(3),
    "includes": expect.includes("x"),
    "includes-any-case": expect.includes("x", ignore_case=True),
    "includes-matcher": expect.includes(expect.equals(1)),
    "includes_url": expect.includes_url("example.com"),
    "measure": expect.measure(len),
    "mentions_path": expect.mentions_path("src/a.py"),
    "pattern": expect.pattern("a+", re.IGNORECASE),
    "satisfies": expect.satisfies(is_short),
    "satisfies-lambda": expect.satisfies(lambda text: text.isupper()),
    "similarity": expect.similarity("text"),
    "succeeded": expect.succeeded(),
    "and": expect.includes("a") & expect.includes("b") & expect.similarity("c"),
    "or": expect.includes("a") | (expect.includes("b") & expect.includes("c")),
    "not": ~~expect.includes("a"),
}
GRADERS = {
    "closed_qa": judge.closed_qa("Is it polite?"),
    "factuality": judge.factuality("Paris"),
    "rubric": judge.rubric("It is brief."),
    "summarizes": judge.summarizes("A long text."),
}
LAYER = (
    ne.Layer(
        dockerfile="box/Dockerfile",
        workdir="/work",
        env={"MODE": "test"},
        cpus=1,
        memory_mb=512,
        network=False,
        companions={"other": ne.Layer(image="python:3.11-slim")},
    )
    .setup("echo once", cache=True)
    .prepare(step)
    .teardown("echo done")
)
GROUP = ne.Group("together", sandbox=ne.Layer().setup(step), plugins=[Otel()])
PROVIDERS = {
    "local": ne.get_sandbox("local"),
    "docker": ne.get_sandbox("docker", image="python:3.11-slim", image_defaults=True),
    "compose": ne.get_sandbox("docker", compose="box/compose.yaml", service="main"),
    "e2b": ne.get_sandbox("e2b"),
    "modal": ne.get_sandbox("modal", image="python:3.11-slim"),
    "ray": ne.get_sandbox("ray", inner="local"),
}
CLI = {"base_url": URL, "api_key": "not-a-key", "post_setup": [step, "echo up"]}
EQUIPPED = {
    "env": {"MODE": "test"},
    "skills": ["skills/brief"],
    "mcp_servers": {"tool": {"command": "python", "args": ["tool.py"]}},
    "pre_teardown": step,
}
AGENTS = {
    "function": ne.agent(version="1", reports_tools=True)(reply),
    "command": ne.CommandAgent(["python3", "tool.py"], env={"MODE": "test"}, version="1"),
    "bub": ne.get_adapter("bub", executable="bub", **CLI, **EQUIPPED),
    "claude-code": ne.get_adapter("claude-code", version="2.0.0", max_turns=3, **CLI, **EQUIPPED),
    "codex": ne.get_adapter("codex", version="0.50.0", **CLI, **EQUIPPED),
    "zcode": ne.get_adapter("zcode", executable="zcode", persona="Be brief.", **CLI),
    "http-functions": ne.get_adapter("http", url=URL, request=request, reply=reply),
    "http-tools": ne.get_adapter(
        "http", url=URL, protocol="openai-chat", tools={"weather": weather}, body={"seed": 1}
    ),
    "http-responses": ne.get_adapter("http", url=URL, protocol="openai-responses", version="1"),
    "http-ai-sdk": ne.get_adapter("http", url=URL, protocol="ai-sdk", headers={"X-Team": "a"}),
    "nop": ne.get_adapter("nop"),
    "oracle": ne.get_adapter("oracle"),
}
OTHERS = {
    "layer": LAYER,
    "group": GROUP,
    "otel": Otel(wait=1),
    "grader-factory": judge.rubric,
    "matcher-factory": expect.includes,
    "installer": extend.Installer(command="tool", npm="tool", version="1.0.0"),
    "skills": extend.Skills(["skills/brief"]),
    "capabilities": extend.Capabilities(reports_tools=True),
    "events": [
        ne.Message("hello"),
        ne.Thinking("hm"),
        ne.ToolCall("1", "weather", {"city": "Paris"}),
        ne.ToolResult("1", "sunny"),
        ne.SkillLoaded("brief"),
        ne.InputRequested("2", "May I?"),
        ne.Compaction(),
        ne.ContextInjected("note"),
        ne.ErrorReported("oops"),
    ],
    "turn": ne.Turn(message="hello", usage=ne.Usage(input_tokens=1)),
    "grade": ne.Grade(0.5, "half"),
    "failure-class": ne.FailureClass(retryable=True),
}
EVERYTHING = {
    f"{kind}-{name}": value
    for kind, values in {
        "matcher": MATCHERS,
        "grader": GRADERS,
        "provider": PROVIDERS,
        "agent": AGENTS,
        "other": OTHERS,
    }.items()
    for name, value in values.items()
}

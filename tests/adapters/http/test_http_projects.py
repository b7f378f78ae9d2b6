"""The adapter in a user's project, through the real command line."""

import os

import pytest

from support.harbor import assert_valid_trajectories
from support.http_agents import answer, chat_says, serving, ui_stream, ui_text

HELLO = """
    @ne.evaluation
    async def hello(t):
        t.check((await t.send("Hi")).message, includes("Hello"))
"""


def experiment(project, settings, before=""):
    agent = f'ne.get_adapter("http", url=os.environ["URL"], {settings})'
    text = f"import os\n{before}\nexperiment = ne.Experiment(agent={agent})"
    project.module("experiments/e.py", text)


def test_a_refused_approval_is_a_rejected_call(project):
    experiment(project, 'protocol="ai-sdk"')
    project.module(
        "evals/eval_pay.py",
        """
        @ne.evaluation
        async def refused(t):
            (await t.send("Pay")).waiting()
            await t.respond(t.input_request(tool="pay").answer("deny"))
            t.called_tool("pay", status="rejected", count=1)
            t.not_called_tool("refund")
            t.no_failed_actions()
            t.succeeded()
        """,
    )
    asks = ui_stream(
        {"type": "tool-input-available", "toolCallId": "c", "toolName": "pay", "input": {}},
        {"type": "tool-approval-request", "toolCallId": "c", "approvalId": "a"},
    )
    ends = ui_stream({"type": "tool-output-denied", "toolCallId": "c"}, *ui_text("Not paid."))
    with serving(answer(asks), answer(ends)) as server:
        assert project.exp(env={"URL": server.url}).verdicts == {"pay/refused": "passed"}
    project.run("export", "out", "--format", "atif", env={"URL": server.url})
    assert assert_valid_trajectories(project.root / "out")[0]["steps"][-1]["message"] == "Not paid."


def test_results_outlive_a_port_and_a_key_but_not_the_code_of_a_function(project):
    project.module("evals/eval_a.py", HELLO)
    settings = """version="1", api_key=os.environ["KEY"],
        request=lambda prompt, ctx: {"q": prompt}, reply=read"""
    reader = "def read(response, ctx):\n    return response.json()"
    experiment(project, settings, reader)
    with serving(answer("Hello")) as server:
        project.exp(env={"URL": server.url, "KEY": "the-first-key"})
    env = {"URL": "http://127.0.0.1:1", "KEY": "the-second-key"}

    assert project.json("exp", "--dry", env=env)["reused"] == 1
    experiment(project, settings, reader + ".strip()")
    assert project.json("exp", "--dry", env=env)["matrix"][0]["changed"] == ["agent.reply"]


def test_with_no_version_nothing_is_reused(project):
    project.module("evals/eval_a.py", HELLO)
    experiment(project, 'protocol="openai-chat"')
    with serving(chat_says("Hello")) as server:
        project.exp(env={"URL": server.url})

    assert project.json("exp", "--dry", env={"URL": server.url})["reused"] == 0


def test_a_token_that_the_server_repeats_is_nowhere(project):
    token = "tok-3f9a1c77e2"
    project.module("evals/eval_a.py", HELLO)
    experiment(project, f'protocol="openai-chat", headers={{"Authorization": "Bearer {token}"}}')
    with serving(answer({"error": f"{token} has expired"}, 401)) as server:
        commands = ["exp --junit out.xml", "exp --json", "show --json", "debug e a/hello"]
        commands += ["export out/tree", "export out/table --format csv"]
        runs = [project.run(*c.split(), code=None, env={"URL": server.url}) for c in commands]

    assert server.requests[0].headers["authorization"] == f"Bearer {token}"
    assert "[redacted] has expired" in runs[1].stdout
    assert "[redacted] has expired" in project.read("out.xml")
    assert not any(token in run.stdout + run.stderr for run in runs)
    kept = [file for file in (project.root / ".niceeval").rglob("*") if file.is_file()]
    kept += [*project.root.glob("out/*/*.*"), *project.root.glob("out/**/a0/*")]
    assert "[redacted] has expired" in project.read("out/tree/summary.json")
    assert not any(token.encode() in f.read_bytes() for f in [*kept, project.root / "out.xml"])


@pytest.mark.skipif(
    "NICEEVAL_TEST_HTTP_URL" not in os.environ,
    reason="NICEEVAL_TEST_HTTP_URL names no server with a real model",
)
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses"])
def test_a_real_model_behind_another_projects_server_holds_a_conversation(
    project, protocol, stream
):
    model = os.environ.get("NICEEVAL_TEST_HTTP_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
    limit = "max_tokens" if protocol == "openai-chat" else "max_output_tokens"
    body = {"model": model, "temperature": 0, limit: 24}
    experiment(project, f"protocol={protocol!r}, stream={stream}, body={body}")
    project.module(
        "evals/eval_real.py",
        """
        @ne.evaluation
        async def capital(t):
            first = await t.send("What is the capital of France? Answer in one sentence.")
            t.check(first.message, includes("Paris"))
            second = await t.send("Why?")
            assert second.message
            assert 0 < second.usage.output_tokens <= 24
            # The prompt is shorter, so only the history can make the input longer.
            inputs = [u.total_tokens - u.output_tokens for u in (first.usage, second.usage)]
            assert 0 < inputs[0] < inputs[1]
        """,
    )

    run = project.exp(env={"URL": os.environ["NICEEVAL_TEST_HTTP_URL"]})

    assert run.verdicts == {"real/capital": "passed"}

"""What Codex's turns cost beyond their tokens at the standard rates."""

import json

import pytest

import niceeval_core as ne
from niceeval_adapter_codex.rollouts import Rollout
from niceeval_testkit import Conversation, Reply, ScriptedModel
from support.codex import codex_binary


@pytest.mark.slow
def test_searches_and_the_priority_tier_are_priced(project):
    usage = ne.Usage(input_tokens=10_000, output_tokens=1000, web_searches=3)
    project.write("fast.toml", 'service_tier = "fast"')
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation
        async def asks(t):
            await t.send("Hi")
            await t.send("Again")
            t.max_cost(1)
        """,
    )
    with ScriptedModel(Conversation(*[Reply("Done.", usage=usage)] * 2)) as server:
        url = server.url + "/v1"
        settings = {"executable": codex_binary(), "base_url": url, "api_key": server.api_key}
        for name, more in {"standard": {}, "fast": {"settings_file": "fast.toml"}}.items():
            agent = f"ne.get_adapter('codex', **{settings | more!r})"
            project.module(
                f"experiments/{name}.py",
                f"experiment = ne.Experiment(agent={agent}, sandbox='local', model='gpt-5.5')",
            )
        costs = {it["experimentId"]: it["estimatedCostUSD"] for it in project.exp().finished}

    assert costs == pytest.approx({"standard": 2 * (0.08 + 0.03), "fast": 2 * (0.2 + 0.03)})


def test_only_a_threads_own_searches_have_a_fee_and_each_has_it_once():
    def searched(thread, action):
        item = {"type": "WebSearch", "action": {"type": action}}
        return "event_msg", {"type": "item_completed", "thread_id": thread, "item": item}

    records = [
        ("session_meta", {"id": "t"}),
        *(searched("t", "search"), searched("t", "open_page"), searched("parent", "search")),
        *(("token_usage_record", {"response_id": id}) for id in "ab"),
    ]
    text = "".join(json.dumps({"type": kind, "payload": it}) + "\n" for kind, it in records)

    assert [it.web_searches for it in Rollout("t", {}, set()).feed(text.encode())] == [1, None]

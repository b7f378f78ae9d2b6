"""Exported trajectories, checked by Harbor's own validator."""

import niceeval_core as ne
from niceeval_core.output.export.export import export
from support.harbor import assert_valid_trajectories

EVENTS = [
    ne.ContextInjected("a hook's words"),
    ne.Thinking("first look"),
    ne.Message("Looking. \ud800"),
    ne.ToolCall("a", "read", "a string"),
    ne.ToolCall("b", "Task", {"goal": "dig"}, kind="subagent"),
    ne.Message("dig", role="user", parent="b"),
    ne.ToolCall("c", "Task", None, kind="subagent", parent="b"),
    ne.Message("deepest", parent="c"),
    ne.ToolResult("c", "found", parent="b"),
    ne.ToolResult("b", {"found": [1]}),
    ne.ToolResult("a", None, "failed"),
    ne.ToolResult("never-called", "?"),
    ne.Message("an orphan", parent="gone"),
    ne.SkillLoaded("review"),
    ne.Compaction(),
    ne.ErrorReported("reconnecting"),
    ne.ToolCall("a", "pending"),
    ne.InputRequested("q", "May I?", ["yes"]),
]


def test_every_kind_of_event_has_a_valid_form(tmp_path):
    record = ne.open_record(tmp_path / "record")
    with record.writer(producer="test") as writer:
        run = writer.run(experiment_id="e", agent="bot", started_at=1e9)
        run.write_attempt(eval_id="all", verdict="passed", prompt="go", events=EVENTS)
        run.write_attempt(eval_id="silent", verdict="failed", prompt="go")
        run.write_attempt(eval_id="unasked", verdict="errored")

    count, warnings = export(record.latest(), tmp_path / "out", "atif", ())

    assert (count, [each.code for each in warnings]) == (2, ["no-trajectory"])
    trajectory, _silent = assert_valid_trajectories(tmp_path / "out")
    prompt, hook, answer, *_rest = trajectory["steps"]
    assert (prompt["source"], hook["source"]) == ("user", "system")
    assert (answer["reasoning_content"], answer["message"]) == ("first look", "Looking. ?")
    assert [call["arguments"] for call in answer["tool_calls"]] == [
        {"input": "a string"},
        {"goal": "dig"},
    ]
    (subagent,) = trajectory["subagent_trajectories"]
    delegated = answer["observation"]["results"][0]
    assert delegated["subagent_trajectory_ref"] == [{"trajectory_id": subagent["trajectory_id"]}]
    assert delegated["content"] == '{"found": [1]}'
    assert subagent["subagent_trajectories"][0]["steps"][0]["message"] == "deepest"


def test_each_session_is_a_trajectory_whose_prompt_tokens_include_the_cache(project):
    project.module(
        "experiments/main.py",
        """
        @ne.agent(version="1.2")
        def bot(prompt):
            usage = ne.Usage(input_tokens=1, cache_read_tokens=10, output_tokens=5)
            return ne.Turn("ok", usage=usage)

        experiment = ne.Experiment(agent=bot)
        """,
    )
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation
        async def talks(t):
            for session in (t, t, t.new_session()):
                (await session.send("hi")).succeeded()
        """,
    )
    project.exp()
    project.run("export", "out", "--format", "atif")

    other, first = assert_valid_trajectories(project.root / "out")

    assert (len(first["steps"]), len(other["steps"]), first["agent"]["version"]) == (4, 2, "1.2")
    assert first["final_metrics"] == {
        "total_prompt_tokens": 22,
        "total_completion_tokens": 10,
        "total_cached_tokens": 20,
        "total_steps": 4,
    }

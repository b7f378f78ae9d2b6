"""Trees as other harnesses write them, made here by hand, and the writer."""

import json

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import niceeval_core as ne
from niceeval_core.record.importing import import_results
from niceeval_core.results.selection import open_reader


def entry(id, experiment="e", day=1, **more):
    started = f"2026-07-0{day}T08:01:00.000Z"
    fields = {"id": id, "agent": "bot", "outcome": "passed", "attempt": 1, "startedAt": started}
    return {**fields, "experimentId": experiment, "durationMs": 10, "assertions": [], **more}


def put(path, document, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(document if isinstance(document, str) else json.dumps(document), encoding)


def run(root, day, *results, encoding="utf-8", **more):
    summary = {"format": "niceeval.results", "schemaVersion": 1, "results": results}
    summary |= {"startedAt": f"2026-07-0{day}T08:00:00.000Z", "producer": {"name": "other"}}
    put(root / f"day{day}/summary.json", summary | more, encoding)


def warnings(selection):
    return {(each.code, each.experiment_id): each for each in selection.warnings}


def test_runs_are_grouped_by_experiment_with_the_newest_first(tmp_path):
    run(tmp_path, 1, entry("q1", "m/b"), entry("q1", "m/a"), entry("q2", "m/a"))
    run(tmp_path, 2, entry("q1", "m/a", 2), encoding="utf-16")

    record = ne.open_record(tmp_path)

    first, second = record.experiments
    assert (first.id, first.eval_ids, second.id) == ("m/a", ["q1", "q2"], "m/b")
    assert [len(each.slots) for each in first.runs] == [1, 2]
    assert (first.latest.info.agent, first.latest.info.producer) == ("bot", "other")
    assert [each.experiment_id for each in record.latest("m/a").runs] == ["m/a"]


def test_latest_warns_of_partial_stale_and_unnamed_runs_and_filter_keeps_what_applies(tmp_path):
    run(tmp_path, 1, entry("q1", "a"), entry("q2", "a"), entry("q1", "b"))
    run(tmp_path, 5, entry("q1", "a", 5), entry("q1", None, 5))

    latest = ne.open_record(tmp_path).latest()

    found = warnings(latest)
    assert found.keys() == {
        ("partial-coverage", "a"),
        ("stale-snapshot", "b"),
        ("synthetic-experiment-id", "bot/default"),
    }
    assert found["partial-coverage", "a"].details == {"covered": 1, "total": 2}
    assert "4 days" in found["stale-snapshot", "b"].message
    assert warnings(latest.filter(lambda each: each.experiment_id == "b")).keys() == {
        ("stale-snapshot", "b")
    }


def test_a_carried_attempt_counts_once_unless_it_has_no_start_time(tmp_path):
    for day in (1, 2):
        run(tmp_path, day, entry("kept"), entry("again", day=day), entry("x", startedAt=None))
    record = ne.open_record(tmp_path)

    attempts = record.select([each.id for each in record.runs]).attempts

    assert sorted(each.eval_id for each in attempts) == ["again", "again", "kept", "x", "x"]
    assert next(a.run_id for a in attempts if a.eval_id == "kept") == record.runs[0].id
    assert ("missing-startedAt", "e") in warnings(record.latest())


def test_evidence_is_read_on_demand_and_is_none_when_absent(tmp_path):
    checks = [{"name": "says hi", "passed": False}]
    run(tmp_path, 2, entry("q1", artifactBase="day1/q1", assertions=checks), entry("q2"))
    run(tmp_path, 1)
    one, other = ne.open_record(tmp_path).latest().attempts
    put(tmp_path / "day1/q1/events.json", [{"type": "message", "text": "hi"}, {"type": "odd"}])

    assert one.events() == [ne.Message("hi")]
    assert "left out" in one.turns()[0].gap
    assert one.checks() == (ne.Check(label="says hi", outcome="failed"),)
    assert (one.changes(), one.spans(), one.sources(), other.events()) == (None,) * 4


def test_what_cannot_be_read_is_skipped_with_its_reason(tmp_path):
    run(tmp_path, 1, entry("q1"))
    run(tmp_path, 2, schemaVersion=2, producer={"name": "other", "version": "9"})
    put(tmp_path / "day3/summary.json", "not json {")
    put(tmp_path / "day4/q1/events.json", [])
    run(tmp_path, 5, entry("fine", day=5), entry("q1", day=5, outcome="won"))
    put(tmp_path / "unrelated/summary.json", {"results": []})
    put(
        tmp_path / "bare/summary.json", {"results": [entry("q1", "old")], "startedAt": "2026-01-01"}
    )

    record = ne.open_record(tmp_path)

    reasons = {each.where[-4:]: each.reason for each in record.skipped}
    assert reasons == {
        "day2": "incompatible-version",
        "day3": "malformed",
        "day4": "incomplete",
        "day5": "malformed",
    }
    assert (record.skipped[0].producer, record.skipped[0].schema_version) == ("other 9", 2)
    assert [each.eval_ids for each in record.experiments] == [["q1"], ["q1"]]


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"durationMs": "12"}, "durationMs is '12', and must be a finite number, without quotes"),
        ({"score": float("nan")}, "score is nan, and must be a finite number"),
        ({"outcome": "won"}, "outcome is 'won', and must be passed | failed | errored | skipped"),
        ({"outcome": None}, "outcome is missing"),
        ({"attempt": -1}, "attempt is -1, and must be a whole number from 0"),
        ({"startedAt": "01/02/2026"}, "startedAt is '01/02/2026', and must be a time such as"),
        ({"usage": {"inputTokens": "n/a"}}, "usage is {'inputTokens': 'n/a'}"),
    ],
)
def test_a_wrong_value_is_named_with_its_place(tmp_path, wrong, said):
    run(tmp_path, 1, entry("q1", durationMs=None, startedAt=""), entry("q2", **wrong))

    (skipped,) = ne.open_record(tmp_path).skipped

    assert f"results[1].{said}" in skipped.detail


def test_a_score_may_be_true_or_false(tmp_path):
    run(tmp_path, 1, entry("q1", score=True), entry("q2", score=False))

    (experiment,) = ne.open_record(tmp_path).experiments

    assert experiment.eval_ids == ["q1", "q2"]


@pytest.mark.parametrize("way", ["relative", "absolute", "linked folder", "linked file"])
def test_no_path_leaves_an_imported_tree(tmp_path, way):
    tree, outside = tmp_path / "tree", tmp_path / "outside"
    put(outside / "events.json", [{"type": "message", "text": "private"}])
    named = {"relative": "../../outside", "absolute": str(outside)}.get(way, "q1")
    run(tree, 1, entry("q1", artifactsDir=named))
    if way == "linked folder":
        (tree / "day1/q1").symlink_to(outside)
    elif way == "linked file":
        (tree / "day1/q1").mkdir()
        (tree / "day1/q1/events.json").symlink_to(outside / "events.json")

    with open_reader(tree) as source:
        assert import_results(source, tmp_path / "record").added == 0

    assert "leads outside" in str([*source.skipped, *source.warnings])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)
KEYS = [*entry(""), "usage", "error", "score", "stamp", "accepted", "artifactsDir", "locator"]


@settings(
    max_examples=150, derandomize=True, suppress_health_check=list(HealthCheck), deadline=None
)
@given(
    inner=st.dictionaries(st.sampled_from([*KEYS, "estimatedCostUSD", "model"]), JSON, max_size=1),
    outer=st.dictionaries(
        st.sampled_from(["snapshots", "identities", "inputs", "startedAt", "artifacts"]),
        JSON,
        max_size=1,
    ),
)
def test_any_summary_is_read_or_skipped(tmp_path, inner, outer):
    run(tmp_path, 1, entry("q1") | inner, **outer)

    with ne.open_record(tmp_path) as record:
        latest = record.latest()
        assert len(latest.rows()) + len(record.skipped) == 1
        assert all(each.evidence() or record._reader.warnings for each in latest.attempts)


def test_what_a_writer_wrote_reads_back(tmp_path):
    record = ne.open_record(tmp_path / "new")
    assert [each.code for each in record.latest().warnings] == ["record-not-found"]

    with record.writer(producer="mine 1.0") as writer:
        one = writer.run(
            experiment_id="e", agent="bot", started_at="2026-07-01", known_eval_ids=["q1", "q2"]
        )
        usage, events = ne.Usage(input_tokens=3), [ne.Message("hi")]
        locator = one.write_attempt(
            eval_id="q1", verdict="failed", usage=usage, cost_usd=0.25, events=events
        )
        assert record.runs[0].completion is None
        assert record.find(locator).attempts[0].verdict == "failed"
        with pytest.raises(ValueError, match="already"):
            one.write_attempt(eval_id="q1", verdict="passed")
        with pytest.raises(ValueError, match="verdict must be"):
            one.write_attempt(eval_id="q2", verdict="ok")
        with pytest.raises(ValueError, match="started_at"):
            writer.run(experiment_id="e", agent="bot", started_at="")

    latest = record.latest()
    (attempt,) = latest.attempts
    assert (attempt.usage, attempt.cost.usd, attempt.events()) == (usage, 0.25, events)
    assert (latest.runs[0].completion, latest.runs[0].info.producer) == ("complete", "mine 1.0")
    assert warnings(latest).keys() == {("partial-coverage", "e")}

import dataclasses
import datetime
import enum
import json
import urllib.request
from typing import Literal, NotRequired, TypedDict

import attrs
import pydantic
import pytest
import trio

import niceeval_core as ne
from niceeval_core.authoring.ledger import EvalEnded
from niceeval_core.authoring.schemas import load_schema
from niceeval_core.expect import equals, succeeded
from niceeval_core.model.checks import decide_verdict, total_score
from niceeval_core.model.errors import TurnFailedError
from support.trials import make_trial, turn

ASKS = turn(
    ne.InputRequested("a", "Which city?"),
    ne.InputRequested("b", "Deploy?", ("yes", "no"), "deploy"),
    status="waiting",
)
NUMBERS = {"type": "array", "items": {"type": "integer"}}


def outcomes(ledger):
    return [check.outcome for check in ledger.checks]


async def test_a_session_sees_its_own_turns_and_t_sees_all():
    t, host, _ledger = make_trial(turn(message="one"), turn(ne.ToolCall("1", "x"), message="two"))
    first, other = await t.send("a"), t.new_session()
    await other.send("b")
    assert (t.reply, other.reply) == ("one", "two")
    assert [request.session for request in host.requests] == [0, 1]
    assert [bool(it.called_tool("x")) for it in (first, other, t)] == [False, True, True]


async def test_only_turns_of_different_sessions_may_overlap():
    t, _host, _ledger = make_trial(turn(), turn(), turn())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(t.send, "a")
        nursery.start_soon(t.new_session().send, "b")
    with pytest.RaisesGroup(pytest.RaisesExc(ne.ConfigError, match="still in a turn")):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(t.send, "a")
            nursery.start_soon(t.send, "b")


async def test_a_failed_turn_raises_unless_the_eval_opts_out():
    t, _host, _ledger = make_trial(*[turn(status="failed", error="overloaded")] * 2)
    with pytest.raises(TurnFailedError):
        await t.send("a")
    failed = await t.send("a", check=False)
    assert t.check(failed, succeeded()).detail == "overloaded"
    with pytest.raises(TurnFailedError):
        failed.expect_ok()


async def test_a_turn_that_the_eval_cancelled_proves_no_absence():
    t, _host, _ledger = make_trial(turn(), turn(ne.ToolCall("1", "x")))
    await t.send("a")
    with trio.move_on_after(0):
        await t.send("b")
    assert t.not_called_tool("x").outcome == "unavailable"


async def test_a_missing_attachment_is_refused_before_the_turn(tmp_path):
    t, host, _ledger = make_trial(turn())
    with pytest.raises(ne.ConfigError, match="no file"):
        await t.send("a", files=[tmp_path / "absent.png"])
    await t.send("a", files=__file__)
    assert [request.files for request in host.requests] == [(__file__,)]


async def test_answers_go_to_requests_by_address_and_then_in_order():
    t, host, _ledger = make_trial(ASKS, ASKS, turn())
    assert (await t.send("go")).waiting()
    assert t.input_request(prompt="city").id == "a"
    await t.respond(t.input_request(tool="deploy").answer("no"), "Oslo")
    await t.respond_all("yes")
    assert [(request.prompt, request.responses) for request in host.requests[1:]] == [
        ("", {"a": "Oslo", "b": "no"}),
        ("", {"a": "yes", "b": "yes"}),
    ]


@pytest.mark.parametrize(
    ("first", "outcome"), [(ASKS, "failed"), (turn(), "failed"), (turn(gap="cut"), "unavailable")]
)
async def test_an_eval_ends_when_the_agent_did_not_ask_exactly_what_it_expects(first, outcome):
    t, _host, ledger = make_trial(first)
    await t.send("go")
    with pytest.raises(EvalEnded):
        t.input_request()
    with pytest.raises(EvalEnded):
        await t.respond("yes")
    assert outcomes(ledger) == [outcome] * 2


@pytest.mark.parametrize(
    "reply",
    [
        " [1, 2]\n",
        "As in [3]:\n```json\n[1, 2]\n```\nSee [4].",
        'Not {"a": [9]} or [oops] but [1, 2].',
    ],
)
async def test_a_schema_is_asked_for_in_the_prompt_and_found_in_the_reply(reply):
    t, host, ledger = make_trial(turn(message=reply))
    assert (await t.send("Count.", schema=NUMBERS)).data == [1, 2]
    assert json.dumps(NUMBERS) in host.requests[0].prompt
    assert (host.requests[0].schema, outcomes(ledger)) == (None, ["passed"])


@pytest.mark.parametrize("reply", ["none", '{"a": [1, 2], "b": ', "[NaN]", "[" * 100_000])
def test_a_piece_of_broken_json_is_not_an_answer(reply):
    assert "no complete JSON" in load_schema(NUMBERS).read_reply(reply).problem


async def test_a_reply_that_does_not_fit_is_asked_for_once_more_with_the_error():
    t, host, _ledger = make_trial(turn(ne.ToolCall("1", "x"), message='["1"]'), turn(message="[1]"))
    second = await t.send("Count.", schema=list[int])
    assert (second.data, second.message) == ([1], "[1]")
    assert "$[0]: Input should be a valid integer" in host.requests[1].prompt
    assert second.called_tool("x")


@pytest.mark.parametrize(("status", "turns"), [("completed", 2), ("stopped", 1)])
async def test_a_reply_that_never_fits_fails_the_eval(status, turns):
    t, host, ledger = make_trial(*[turn(data=["x"], status=status)] * 3, native_schema=True)
    with pytest.raises(EvalEnded):
        await t.send("Count.", schema=NUMBERS)
    assert (outcomes(ledger), len(host.requests)) == (["failed"], turns)
    assert (host.requests[0].prompt, host.requests[0].schema) == ("Count.", NUMBERS)


async def test_a_schema_waits_for_the_turn_after_a_question():
    t, host, _ledger = make_trial(ASKS, turn(message="[1]"))
    assert (await t.send("Count.", schema=NUMBERS)).data is None
    assert (await t.respond_all("yes")).data == [1]
    assert host.requests[1].prompt == ""


class Colour(enum.Enum):
    RED = "red"


class Leaf(TypedDict):
    kind: Literal["leaf"]
    note: NotRequired[str]


@attrs.frozen
class Tree:
    size: int = attrs.field(validator=attrs.validators.ge(0))
    children: "list[Tree | Leaf]" = attrs.Factory(list)


class Model(pydantic.BaseModel):
    colour: Colour


@dataclasses.dataclass
class Forest:
    first: Tree
    model: Model
    planted: datetime.date
    last: Tree | None = None


def test_a_type_may_mix_dataclasses_attrs_typed_dicts_and_pydantic():
    tree = Tree(1, [Tree(0), {"kind": "leaf"}])
    forest = Forest(tree, Model(colour=Colour.RED), datetime.date(2020, 1, 2), Tree(2))
    schema = load_schema(Forest)
    assert schema.read(forest) == (forest, None)
    assert schema.document["required"] == ["first", "model", "planted"]
    assert load_schema(schema.document).read(forest).problem is None
    assert "'size' must be >= 0" in load_schema(Tree).read({"size": -1}).problem
    assert "$.kind" in load_schema(Leaf).read({}).problem


@pytest.mark.parametrize(
    "schema",
    [{"items": {"$ref": "http://127.0.0.1/s.json"}}, {"type": "text"}, "int", trio.Lock],
)
async def test_a_bad_schema_is_refused_before_the_turn_and_nothing_is_fetched(schema, monkeypatch):
    fetched = []
    monkeypatch.setattr(urllib.request, "urlopen", fetched.append)
    t, host, _ledger = make_trial()
    with pytest.raises(ne.ConfigError):
        await t.send("a", schema=schema)
    assert (host.requests, fetched) == ([], [])


def test_points_and_optional_checks_leave_the_verdict_alone():
    t, _host, ledger = make_trial()
    t.score(1.5)
    t.check(1, equals(1), points=2)
    t.check(1, equals(2), points=4)
    t.check(1, equals(2), optional=True)
    assert total_score(ledger.checks) == 3.5
    assert decide_verdict(ledger.checks, errored=False, skipped=False) == "passed"


def test_stop_and_skip_end_the_eval_with_the_reason_in_the_ledger():
    t, _host, ledger = make_trial()
    t.check(1, equals(1), stop=True)
    with pytest.raises(EvalEnded):
        t.check(1, equals(2), stop=True)
    with pytest.raises(EvalEnded):
        t.skip("no GPU")
    assert (outcomes(ledger), ledger.skip_reason) == (["passed", "failed"], "no GPU")


async def test_sections_nest_and_belong_to_their_task():
    t, _host, ledger = make_trial()

    async def within(title):
        with t.section(title):
            await trio.lowlevel.checkpoint()
            t.score(1, label=title)

    with t.section("all"):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(within, "a")
            nursery.start_soon(within, "b")
    t.score(1)
    sections = {check.label: check.section for check in ledger.checks}
    assert sections == {"a": "all / a", "b": "all / b", "score": None}


async def grader(subject, ctx):
    if isinstance(subject, Exception):
        raise subject
    return ne.Grade(subject, "because")


async def test_a_grader_with_no_grade_is_unavailable_and_never_zero():
    t, _host, ledger = make_trial()
    graded = await t.judge(0.5, grader, points=2)
    assert (graded.label, graded.earned, graded.detail) == ("grader", 1, "because")
    await t.judge(float("nan"), grader, at_least=0.5)
    await t.judge(ValueError("no grade"), grader, points=2)
    with pytest.raises(ne.ExperimentFatalError):
        await t.judge(ne.ExperimentFatalError("no key"), grader, points=2)
    assert [(it.outcome, it.earned) for it in ledger.checks[1:]] == [("unavailable", None)] * 3


def test_a_judge_that_is_not_awaited_does_not_let_the_eval_pass():
    t, _host, ledger = make_trial()
    t.judge(1, grader, at_least=0.5).close()
    assert outcomes(ledger) == ["unavailable"]

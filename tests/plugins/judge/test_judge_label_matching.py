"""Which check a synthetic label lands on after an eval was edited and regraded."""

from types import SimpleNamespace

import pytest

import niceeval_core as ne
from niceeval_judge.labels.judged import judged_in
from niceeval_judge.labels.marks import Mark
from niceeval_judge.labels.matching import match_rows
from niceeval_judge.labels.reading import Row

KIND, LIMIT, PRICE = "Is it kind?", "Does it state the 30-day limit?", "Does it state the price?"
KINDER, LONGER = "Is it kind, and never curt?", "Does it state the 30-day limit in words?"


def stand_in_attempt(checks):
    """Each check is `QUESTION`, with `NAME=` before it or `@SUBJECT` after it if it has one."""
    made, gradings = [], []
    for place, text in enumerate(checks):
        name, _, rest = text.rpartition("=")
        question, _, subject = rest.partition("@")
        made.append(ne.Check(label=name or f"closed_qa: {question}", outcome="passed"))
        gradings.append(SimpleNamespace(check=place, question=question, subject=subject))
    return SimpleNamespace(
        locator="@NEW",
        regraded_from="@OLD",
        checks=lambda: made,
        gradings=lambda: gradings,
        turns=lambda: None,
    )


def rows_for(checks, score=1):
    return [
        Row(id=it.id, id_text=str(it.id), mark=Mark(score, False), question=it.question)
        for it in judged_in(stand_in_attempt(checks))
    ]


def places(rows, checks):
    """For each row, the index of the check that it lands on."""
    matching = match_rows(rows, [stand_in_attempt(checks)])
    landed = {row: judged.place for row, judged in matching.matches}
    assert {row for row, _why in matching.unmatched} == set(rows) - set(landed)
    return [landed.get(row) for row in rows]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param([KIND, LIMIT], [PRICE, LIMIT, KIND], [2, 1], id="added and reordered"),
        pytest.param([KIND, LIMIT], [LIMIT], [None, 0], id="removed"),
        pytest.param([KIND, LIMIT], [KIND, PRICE], [0, None], id="replaced"),
        pytest.param([KIND, LIMIT], [LONGER, PRICE, KINDER], [2, 0], id="both reworded"),
        pytest.param([KIND], ["Is it warm?"], [0], id="the only one, rewritten"),
        pytest.param([KIND], ["Is it warm?", PRICE], [None], id="rewritten beside a new one"),
        pytest.param([KIND], [KINDER, "Is it too kind?"], [None], id="split in two"),
        pytest.param([KIND, LIMIT], [f"{KIND} {LIMIT}"], [None, None], id="merged"),
        pytest.param([f"a={KIND}", LIMIT], [PRICE, "a=Warm?"], [1, None], id="named"),
        pytest.param([f"a={KIND}"], [f"b={KINDER}"], [None], id="named anew"),
        pytest.param([f"a={KIND}"], [f"b={KIND}"], [0], id="only renamed"),
        pytest.param(
            [f"a={KIND}", f"a={LIMIT}"], [f"a={KIND}", "a=Warm?"], [0, None], id="one name"
        ),
        pytest.param([f"{KIND}@x"], [f"{KIND}@y"], [None], id="another subject"),
        pytest.param(["A@x", "B@y"], ["B@x", "A@y"], [None, None], id="subjects swapped"),
        pytest.param(["A@x", "B@y"], ["B!@x"], [None, None], id="moved and reworded"),
        pytest.param(["A@x", "A@y"], ["B@y", "B@x"], [1, 0], id="one question of two turns"),
        pytest.param([f"a={KIND}", f"b={KIND}"], [f"b={KIND}", f"a={KIND}"], [1, 0], id="twins"),
        pytest.param(["是否礼貌？", LIMIT], [LIMIT, "是否礼貌且简洁？"], [1, 0], id="in Chinese"),
    ],
)
def test_a_label_lands_on_its_own_check_or_on_none(before, after, expected):
    assert places(rows_for(before), after) == expected


def test_a_check_whose_row_was_deleted_never_inherits_a_label():
    _deleted, row = rows_for([KINDER, KIND])

    assert places([row], [KINDER]) == [None]
    assert places([row], [KINDER, "Is it very kind?"]) == [1]


def test_pasting_todays_question_into_a_row_says_that_its_label_holds():
    kept, row = rows_for([LIMIT, KIND])
    pasted = Row(id=row.id, id_text=row.id_text, mark=row.mark, question="Is it  warm?\n")

    assert places([kept, row], [LIMIT, "Is it warm?"]) == [0, None]
    assert places([kept, pasted], [LIMIT, "Is it warm?"]) == [0, 1]


def test_a_label_for_todays_wording_goes_first_and_two_older_ones_that_clash_are_left_out():
    rows = [*rows_for([KIND], score=0), *rows_for([KINDER], score=1)]

    assert places(rows, [KINDER]) == [None, 0]
    assert places(rows, ["Is it warm?"]) == [None, None]


def test_a_label_that_is_carried_over_is_warned_of_with_where_the_wordings_differ():
    old, new = (f"{LIMIT} " * 9 + ending for ending in (KIND, PRICE))

    (note,) = match_rows(rows_for([old]), [stand_in_attempt([new])]).notes()

    assert note.code == "labels-reworded"
    assert f"{KIND} → …" in note.message
    assert note.message.endswith(PRICE)

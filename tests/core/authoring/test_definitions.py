"""A wrong setting is refused where it is written, not met in the middle of a run."""

import pytest

import niceeval_core as ne

BOT = ne.agent(str.upper)


async def body(t): ...


def experiment(**settings):
    return ne.Experiment(agent=BOT, **settings)


def evaluation(**settings):
    return ne.evaluation(**settings)(body)


@pytest.mark.parametrize("define", [experiment, evaluation])
@pytest.mark.parametrize(
    ("judge", "words"),
    [
        ({"modle": "x"}, "did you mean 'model'"),
        ({"Model": "x"}, "did you mean 'model'"),
        ({"temperature": object()}, "`judge.temperature` cannot be"),
        ({1: "x"}, "no setting 'judge.1'"),
        ({"api_key_env": ["A", "B"]}, "`judge.api_key_env` cannot be"),
        ({"model": " "}, "`judge.model` cannot be"),
        ({"base_url": 8080}, "`judge.base_url` cannot be"),
        ({"timeout": 0}, "above 0"),
        ({"timeout": True}, "above 0"),
        ({"timeout": "soon"}, "above 0"),
        ("gpt-5.4", "a table of: model"),
    ],
)
def test_a_wrong_judge_setting_is_refused(define, judge, words):
    with pytest.raises(ne.ConfigError, match=words):
        define(judge=judge)


@pytest.mark.parametrize("define", [experiment, evaluation])
def test_a_judges_timeout_may_be_a_duration_and_none_unsets_an_address(define):
    assert define(judge={"timeout": "2m", "base_url": None}).judge == {
        "timeout": 120,
        "base_url": None,
    }


@pytest.mark.parametrize("define", [experiment, evaluation])
@pytest.mark.parametrize(
    "judge",
    [
        {"temperature": 0, "rubric": ["kind", "brief"]},
        {"model": "m", "models": ["a", "b"]},
        {"model": "m", "base_url": "", "api_key_env": "", "timeout": None},
    ],
)
def test_a_judge_may_have_empty_settings_and_keys_for_a_users_own_grader(define, judge):
    assert define(judge=judge).judge == judge


def test_a_blank_text_and_a_truth_given_as_a_number_are_taken():
    agent = ne.agent(str.upper, name="", reports_tools=1)

    assert (agent.name, agent.capabilities.reports_tools) == ("upper", True)
    assert experiment(description=" ").description == " "


@pytest.mark.parametrize(
    ("define", "name"),
    [
        (lambda: experiment(reporters=[5]), "reporters"),
        (lambda: experiment(classifiers=[None]), "classifiers"),
        (lambda: ne.agent(str.upper, name=["a"]), "name"),
        (lambda: ne.agent(str.upper, version=object()), "version"),
        (lambda: ne.agent(str.upper, reports_tools="no"), "reports_tools"),
        (lambda: ne.Layer().setup("true", cache="no"), "cache"),
    ],
)
def test_other_settings_of_the_wrong_type_are_refused_too(define, name):
    with pytest.raises(ne.ConfigError, match=f"`{name}` cannot be"):
        define()


def test_the_refusal_has_the_users_file_and_line(project):
    head = "import niceeval_core as ne\n"
    project.write(
        "experiments/e.py", head + "experiment = ne.Experiment(agent='x', judge={'modle': 1})"
    )
    project.write(
        "evals/eval.py", head + "\n@ne.evaluation(judge={'modle': 1})\nasync def e(t): ..."
    )

    assert "experiments/e.py:2: there is no setting" in project.run("exp", code=1).stderr
    project.write("experiments/e.py", head + "experiment = ne.Experiment(agent=ne.agent(str))")
    assert "evals/eval.py:3: there is no setting" in project.run("exp", code=1).stderr

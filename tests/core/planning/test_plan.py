import pytest

import niceeval_core as ne
from niceeval_core.api import plan_for
from niceeval_core.model.errors import ConfigError
from niceeval_core.planning.plan import RunOptions
from niceeval_core.project.project import open_project
from niceeval_core.text.redaction import Redactor

EXPERIMENT = """
class Anything:
    "A stand-in provider that accepts every environment."
    create = destroy = identity = lambda *args: None

def anywhere(**keys):
    return ne.Layer(provider=Anything(), provider_name="anything", **keys)

experiment = ne.Experiment(agent=ne.agent(str.upper), {})
"""


@pytest.fixture
def plan(project):
    def plan(experiment="", evaluation="", settings="", **options):
        project.write("niceeval.toml", settings)
        project.module("experiments/main.py", EXPERIMENT.format(experiment))
        project.module(
            "evals/eval.py",
            f"""
            @ne.evaluation(cases=["a", "ab", "b"], key=str, {evaluation})
            async def row(t, case): ...

            @ne.evaluation(tags=["quick"])
            async def tagged(t): ...
            """,
        )
        with open_project(project.root, Redactor()) as opened:
            return plan_for(opened, [], RunOptions(**options))

    return plan


def jobs(plan):
    return plan.experiments[0].jobs


def test_the_defaults(plan):
    made = plan()
    assert (made.max_concurrency, made.total, made.experiments[0].early_exit) == (8, 4, False)
    assert jobs(made)[0].conditions.timeout.seconds == 1800
    assert jobs(made)[0].conditions.environment is None


def test_a_timeout_comes_from_the_flag_the_experiment_the_eval_then_the_project(plan):
    given = {"timeout": 1, "experiment": "timeout=2", "evaluation": "timeout=3"}
    places = ["--timeout", "experiments/main.py:10", "evals/eval.py:3", "niceeval.toml"]
    for at, place in enumerate(places):
        made = plan(settings="timeout = 4", **dict(list(given.items())[at:]))
        limit = jobs(made)[0].conditions.timeout
        assert (limit.seconds, limit.set_by) == (at + 1, place)


def test_for_the_judge_the_eval_goes_before_the_experiment(plan):
    made = plan(
        "judge={'model': 'experiment', 'api_key_env': 'EXPERIMENT'}",
        "judge={'model': 'eval'}",
        "[judge]\nmodel = 'project'\napi_key_env = 'PROJECT'\ntimeout = 5",
    )
    wanted = {"model": "eval", "api_key_env": "EXPERIMENT", "timeout": 5}
    assert jobs(made)[0].conditions.judge == wanted


def test_flags_go_before_the_experiment(plan):
    (made,) = plan("attempts=3, early_exit=True", attempts=2, early_exit=False).experiments
    assert (made.attempts, made.early_exit) == (2, False)


@pytest.mark.parametrize(
    ("flag", "own", "wanted"), [(None, 16, 16), (2, 4, 2), (9, 4, 4), (9, None, 9)]
)
def test_the_flag_lowers_an_experiments_own_concurrency_and_never_raises_it(
    plan, flag, own, wanted
):
    made = plan(f"max_concurrency={own}", settings="max_concurrency = 3", max_concurrency=flag)
    assert min(made.max_concurrency, made.experiments[0].max_concurrency) == wanted


@pytest.mark.parametrize(
    ("experiment", "options", "ids"),
    [
        ("", {"evals": ["row/a"]}, ["row/a"]),
        ("", {"tags": ["quick"]}, ["tagged"]),
        ("evals=['row/']", {"evals": ["tagged", "row/b"]}, ["row/b"]),
        ("evals=lambda e: 'quick' in e.tags", {}, ["tagged"]),
    ],
)
def test_the_command_line_narrows_an_experiments_evals(plan, experiment, options, ids):
    assert [job.eval.id for job in jobs(plan(experiment, **options))] == ids


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"evals": ["row/", "taged"]}, "did you mean 'tagged'"),
        ({"tags": ["quik"]}, "did you mean 'quick'"),
        ({"experiment": "evals=['gone']"}, "main.py:10: no eval matches 'gone'"),
        ({"experiment": "evals=[]"}, "none of the selected evals"),
        ({"attempts": 250_001}, "at most 1,000,000 attempts"),
        ({"evaluation": "sandbox=ne.Layer()"}, "nothing names a provider"),
        ({"experiment": "sandbox='local'", "evaluation": "sandbox='local'"}, "several sandbox"),
        ({"experiment": "sandbox='local'", "evaluation": "sandbox=ne.Layer(image='x')"}, "py:3"),
        ({"experiment": "sandbox='local'", "evaluation": "sandbox=lambda c: 3"}, "cannot be 3"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(plan, given, said):
    with pytest.raises(ConfigError, match=said):
        plan(**given)


def test_layers_stack_with_the_eval_on_top(plan):
    made = plan(
        "sandbox=anywhere(dockerfile='D', context='.', cpus=2, network=True, "
        "env=dict(A='x', B='x'))",
        "group=ne.Group('g', sandbox=ne.Layer(cpus=4, user='group', env=dict(B='group'))), "
        "sandbox=ne.Layer(image='own', user='eval', network=False, env=dict(C='eval'))",
    )
    first, _second, _third, plain = (job.conditions.environment.spec for job in jobs(made))
    assert (first.image, first.dockerfile, first.context) == ("own", None, None)
    assert (first.cpus, first.user, first.network) == (4, "eval", False)
    assert first.env == {"A": "x", "B": "group", "C": "eval"}
    assert (plain.dockerfile, plain.cpus) == ("D", 2)


def test_each_case_can_bring_its_own_layer(plan):
    made = plan("sandbox=anywhere()", "sandbox=lambda case: ne.Layer(image=case)")
    assert [job.conditions.environment.spec.image for job in jobs(made)][:2] == ["a", "ab"]


def test_adding_a_step_leaves_the_first_layer_as_it_was():
    base = ne.Layer().setup("one")
    assert [step.title for step in base.prepare("two").steps] == ["one", "two"]
    assert len(base.steps) == 1


@pytest.mark.parametrize(
    "options",
    [{"attempts": -1}, {"max_concurrency": 0}, {"timeout": "5m"}, {"evals": "row"}, {"tags": "a"}],
)
def test_run_refuses_options_that_it_would_misread(tmp_path, options):
    with pytest.raises(ConfigError, match=f"`{next(iter(options))}` cannot be"):
        ne.run(project=tmp_path, **options)

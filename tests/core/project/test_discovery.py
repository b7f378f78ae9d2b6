import pytest
from hypothesis import given, strategies as st

from niceeval_core.model.errors import ConfigError
from niceeval_core.project import selectors
from niceeval_core.project.case_keys import case_key
from niceeval_core.project.project import open_project
from niceeval_core.text.redaction import Redactor

BOT = "bot = ne.agent(str.upper)\n"


def an_eval(name="one", options=""):
    parameters = "t, case" if "cases=" in options else "t"
    return f"@ne.evaluation({options})\nasync def {name}({parameters}): ...\n"


def eval_ids(project):
    with open_project(project.root, Redactor()) as opened:
        return [each.id for each in opened.evals]


def experiment_ids(project, *wanted):
    with open_project(project.root, Redactor()) as opened:
        return [each.id for each in opened.experiments(wanted)]


def test_an_id_is_the_path_then_the_function_then_the_case(project):
    project.module("evals/eval_weather.py", an_eval("rows", "cases=[{'id': 7}], key='id'"))
    project.module("evals/bugs/pr-1.5/eval.py", an_eval("fix") + an_eval("by", "cases={'a': 1}"))
    project.write("evals/bugs/fixture.py", "raise SystemExit")
    assert eval_ids(project) == ["weather/rows/7", "bugs/pr-1.5/fix", "bugs/pr-1.5/by/a"]


def test_an_eval_imported_from_another_file_is_counted_once(project):
    project.module("evals/eval_a.py", "from evals.eval_b import one\n" + an_eval("two"))
    project.module("evals/eval_b.py", an_eval())
    assert eval_ids(project) == ["a/two", "b/one"]


def test_evals_made_in_a_loop_take_the_names_that_they_are_given(project):
    project.module(
        "evals/eval.py",
        """
        for name in "ab":
            @ne.evaluation
            async def made(t): ...
            globals()[name] = made
        del made
        """,
    )
    assert eval_ids(project) == ["a", "b"]


@given(st.dictionaries(st.text(), st.integers() | st.text() | st.frozensets(st.text())))
def test_a_hashed_key_follows_the_rows_content_and_not_its_place_or_order(row):
    key = case_key(row, None, None, 1)
    assert key == case_key(dict(reversed(row.items())), None, None, 2)
    assert key != case_key({**row, "another": None}, None, None, 1)


@pytest.mark.parametrize(
    ("source", "line", "said"),
    [
        (an_eval(options="cases=[1, 1]"), 3, "two evals have the id"),
        (an_eval() + an_eval(), 5, "rename it"),
        ("for _ in 'ab':\n    @ne.evaluation\n    async def one(t): ...", 4, "of the loop"),
        (an_eval(options="cases=[]"), 3, "no cases"),
        (an_eval(options="cases='rows.csv'"), 3, "load_cases"),
        (an_eval(options="cases=[{'id': 1}], key='idd'"), 3, "did you mean 'id'"),
        (an_eval(options="cases=[{'id': ''}], key='id'"), 3, "case 1 has the key"),
        (an_eval(options="tags='smoke'"), 3, "a list of strings"),
        (an_eval(options="timout=3"), 3, "did you mean 'timeout'"),
        (an_eval(options="timeout=0"), 3, "above 0"),
        ("@ne.evaluation\ndef one(t): ...", 3, "async def one(t)"),
        ("@ne.evaluation(cases=[1])\nasync def one(t): ...", 3, "async def one(t, case)"),
    ],
)
def test_a_mistake_in_an_eval_names_its_file_and_line(project, source, line, said):
    project.module("evals/eval_x.py", source)
    with pytest.raises(ConfigError) as caught:
        eval_ids(project)
    assert caught.value.where == f"evals/eval_x.py:{line}"
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("agent=str.upper", "@ne.agent"),
        ("agent=ne.agent(lambda: 1)", "(prompt, ctx)"),
        ("agent='comand'", "did you mean 'command'"),
        ("agent=bot, sandbox='locl'", "did you mean 'local'"),
        ("agent=bot, sandbox=ne.get_sandbox('local', imag='x')", "did you mean 'image'"),
        ("agent=bot, sandbox=ne.Layer().setup(print)", "async def step"),
        ("agent=bot, flags={'a': [{1}]}", "flags.a.0"),
        ("agent=bot, labels={'a': float('nan')}", "finite"),
        ("agent=bot, provenance_flags='a'", "a list of strings"),
        ("agent=bot, evals='bugs/'", "a list of strings"),
        ("agent=bot, attempts=True", "whole number"),
        ("agent=bot, attemps=2", "attemps"),
    ],
)
def test_a_mistake_in_an_experiment_names_its_file_and_line(project, arguments, said):
    project.module("experiments/x.py", f"{BOT}experiment = ne.Experiment({arguments})")
    with pytest.raises(ConfigError) as caught:
        experiment_ids(project)
    assert caught.value.where == "experiments/x.py:4"
    assert said in str(caught.value)


def test_selectors_choose_experiments_and_import_no_others(project):
    one = BOT + "experiment = ne.Experiment(agent=bot)\n"
    project.module("experiments/codex.py", one)
    project.module("experiments/codex2.py", one)
    project.module(
        "experiments/grid.py", BOT + "experiments = {k: ne.Experiment(agent=bot) for k in 'ab'}"
    )
    project.write("experiments/broken.py", "raise KeyError")
    project.write("experiments/grid/_helper.py", "raise KeyError")
    assert experiment_ids(project, "codex") == ["codex"]
    assert experiment_ids(project, "cod") == ["codex", "codex2"]
    assert experiment_ids(project, "grid") == ["grid/a", "grid/b"]
    assert experiment_ids(project, "grid/b", "codex2") == ["codex2", "grid/b"]
    with pytest.raises(ConfigError, match="did you mean 'codex'"):
        experiment_ids(project, "kodex")


names = st.text("ab/", min_size=1, max_size=4)


@given(names, st.sets(names))
def test_an_exact_id_selects_only_itself_and_anything_else_is_a_prefix(selector, ids):
    chosen = set(filter(selectors.matcher([selector], ids), ids))
    assert chosen == ({selector} & ids or {id for id in ids if id.startswith(selector)})
    assert selectors.unmatched([selector], ids) == ([] if chosen else [selector])

"""The Chinese catalogues. When one is behind, run `.venv/bin/python .ci/catalogues`."""

import ast
import functools
import json
import re
import runpy
import subprocess
import sys
import types

import pytest
from rich.cells import cell_len

import niceeval_core as ne
from support.projects import CHECKOUT, Project

script = types.SimpleNamespace(**runpy.run_path(str(CHECKOUT / ".ci/catalogues")))
updated = functools.cache(script.updated)
every_package = pytest.mark.parametrize("package", script.packages(), ids=lambda path: path.name)
CHINESE = {"NICEEVAL_LANG": "zh_CN"}
FIELD = r"\{\{|\}\}|\{\w*(?:![rsa])?(?::[^{}]*)?\}|%\(\w+\)[-.\d]*[a-z]|%%"
TYPED = r"`[^`]+`|(?<![\w-])--[a-z][a-z-]*"


@every_package
def test_every_message_is_translated(package):
    assert len(updated(package)) > 0
    assert script.untranslated(updated(package)) == []


@every_package
def test_a_catalogue_holds_the_messages_of_today_and_no_others(package):
    assert {each.id for each in script.saved(package)} == {each.id for each in updated(package)}


@every_package
def test_the_compiled_catalogue_is_fresh(package):
    file = (package / script.CATALOGUE).with_suffix(".mo")
    assert file.read_bytes() == script.compiled(updated(package))


@every_package
@pytest.mark.parametrize("kept", [FIELD, TYPED], ids=["fields", "code and flags"])
def test_a_translation_keeps_what_is_not_words(package, kept):
    pairs = [(script.english(each.id), script.chinese(each)) for each in updated(package)]

    def found(text):
        return set(re.findall(kept, text, re.ASCII))

    assert [(en, zh) for en, zh in pairs if en and zh and found(en) != found(zh)] == []


def worded_on_import(node):
    """The lines where `_` is called outside any function's body."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "_":
        yield node.lineno
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from worded_on_import(child)


@every_package
def test_only_commands_and_page_titles_are_translated_on_import(package):
    """Anything else could be stored in Chinese later, and must be marked with `N_` instead."""
    sources = {file: file.read_text() for file in package.rglob("*.py")}

    assert [
        f"{file.name}:{line}"
        for file, text in sources.items()
        if "import click" not in text and file.parent.name != "reports"
        for line in worded_on_import(ast.parse(text))
    ] == []


def test_a_package_brings_its_own_catalogue_for_its_code_and_templates(tmp_path):
    package = tmp_path / "acme"
    package.mkdir()
    (package / "page.html").write_text('<h1>{{ _("Title") }}</h1>')
    (package / "words.py").write_text(
        "from niceeval_core.i18n import translator\n"
        "_ = translator(__name__).gettext\n"
        "print(_('Hello'), _('Options'))\n"
    )
    catalogue = script.updated(package)
    assert script.untranslated(catalogue) == ["Hello", "Options", "Title"]
    catalogue["Hello"].string = "你好"
    script.save(package, catalogue)

    said = subprocess.check_output(
        [sys.executable, "-c", "import acme.words"], cwd=tmp_path, env=CHINESE, text=True
    )

    assert said == "你好 Options\n"
    assert script.untranslated(script.updated(package)) == ["Options", "Title"]


@pytest.mark.parametrize(
    ("env", "usage"),
    [
        ({"LANG": "zh_CN.UTF-8"}, "用法"),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "C.UTF-8"}, "Usage"),
        ({"LC_ALL": "zh_CN.UTF-8", "NICEEVAL_LANG": "en"}, "Usage"),
        ({"LC_ALL": "C", "NICEEVAL_LANG": "zh"}, "用法"),
        ({"LANG": "zh_CN.UTF-8", "NICEEVAL_LANG": ""}, "用法"),
        ({"LANG": "fr_FR.UTF-8"}, "Usage"),
    ],
)
def test_niceeval_lang_beats_the_locale(project, env, usage):
    assert project.run("list", "--help", env=env).stdout.startswith(usage)


def test_the_words_of_click_are_translated_too(project):
    shown = project.run("--help", env=CHINESE).stdout
    refused = project.run("exp", "--dr", env=CHINESE, code=1).stderr

    assert all(words in shown for words in ("选项:", "命令:", "显示版本", "显示此帮助"))
    assert "错误：没有 '--dr' 这个选项。 是不是想写 '--dry'？" in refused


def write_project(project):
    project.write("evals/cases.csv", "city,reply\n北京,北京\nLisbon,Porto\n")
    project.module(
        "evals/eval_all.py",
        """
        SHAPE = (includes("a") | pattern("b+")) & ~equals("c")
        SCHEMA = conforms(list[int])

        @ne.evaluation(cases=ne.load_cases("evals/cases.csv"), key="city")
        async def echoes(t, case):
            turn = await t.send(case["city"])
            t.check("a", SHAPE)
            t.check([1], SCHEMA)
            assert turn.message == case["reply"]

        @ne.evaluation
        async def fits(t):
            await t.send("no JSON", schema=list[int])

        @ne.evaluation(sandbox=ne.Layer().prepare("true"))
        async def checks_nothing(t):
            await t.send("hello")
        """,
    )
    for name in ("plain", "对照实验"):
        project.module(
            f"experiments/{name}.py",
            """
            @ne.agent
            async def echo(prompt):
                return prompt

            experiment = ne.Experiment(agent=echo, sandbox="local")
            """,
        )


@pytest.fixture(scope="module")
def ran_in_chinese(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("chinese") / "project")
    write_project(project)
    return project, project.run("exp", "--junit", "junit.xml", env=CHINESE, code=1)


def test_a_run_in_chinese_is_reused_in_english(ran_in_chinese):
    project, _done = ran_in_chinese

    assert "In all: reuse 6, execute 2." in project.run("exp", "--dry").stdout


@pytest.mark.parametrize("command", ["list", "exp list", "exp --dry", "show", "plugins"])
def test_json_is_the_same_in_both_languages(ran_in_chinese, command):
    project, _done = ran_in_chinese
    english, chinese = (project.json(*command.split(), env=env) for env in ({}, CHINESE))

    assert english == chinese


def test_the_json_of_a_run_is_the_same_in_both_languages(project):
    write_project(project)

    def said(env):
        run = project.exp("plain", "--rerun", "all", env=env, code=1)
        results = {name: (each["error"], each["unmet"]) for name, each in run.by_eval.items()}
        attempt = project.json("show", run.by_eval["all/fits"]["locator"], env=env)
        refusal = project.json("exp", "nothing", env=env, code=1)
        return results, run.diagnostics, attempt["checks"], refusal

    results, *_rest = english = said({})

    assert said(CHINESE) == english
    assert results["all/fits"][1][0]["label"] == "the reply fits the schema"


def translated_words(text):
    return re.findall("[\u4e00-\u9fff]+", re.sub("北京|对照实验", "", text))


def test_a_run_in_chinese_stores_only_english(ran_in_chinese):
    project, _done = ran_in_chinese
    with ne.open_record(project.root / ".niceeval") as record:
        stored = [(attempt.result, attempt.evidence()) for attempt in record.latest().attempts]

    for text in (str(stored), project.read("junit.xml")):
        assert "the reply fits the schema" in text
        assert translated_words(text) == []


@pytest.mark.parametrize("format_name", ["results", "csv", "atif"])
def test_an_export_holds_only_english(ran_in_chinese, tmp_path, format_name):
    project, _done = ran_in_chinese

    project.run("export", tmp_path, "--format", format_name, env=CHINESE)

    text = "".join(file.read_text() for file in tmp_path.rglob("*.*"))
    assert "all/fits" in text
    assert translated_words(text) == []


def test_people_read_stored_messages_in_chinese(ran_in_chinese, tmp_path):
    project, done = ran_in_chinese
    rows = project.json("show")["rows"]
    locator = next(row["locator"] for row in rows if row["evalId"] == "all/fits")

    project.run("view", "--out", tmp_path, env=CHINESE)

    for text in (
        done.stdout,
        project.run("show", env=CHINESE).stdout,
        project.run("show", locator, env=CHINESE).stdout,
        (tmp_path / f"attempts/{locator[1:]}.html").read_text(),
    ):
        assert "回复符合 schema" in text
        assert "the reply fits" not in text


def test_a_refusal_under_json_is_chinese_on_stderr_only(ran_in_chinese):
    project, _done = ran_in_chinese

    refused = project.run("exp", "plain", "nothing", "--json", env=CHINESE, code=1)

    assert "no eval matches" in refused.stdout
    assert "no eval matches" not in refused.stderr
    assert translated_words(refused.stdout) == []


def test_verdicts_and_codes_are_the_same_in_both_languages(project):
    write_project(project)

    def outcome(env):
        run = project.exp("plain", "--rerun", "all", env=env, code=1)
        refusal = project.json("exp", "nothing", env=env, code=1)
        codes = re.findall(r'"(?:code|phase)": "([^"]+)"', json.dumps([run.events, refusal]))
        return run.verdicts, run.counts, sorted(codes)

    verdicts, _counts, codes = english = outcome({})

    assert outcome(CHINESE) == english
    assert sorted(verdicts.values()) == ["errored", "failed", "failed", "passed"]
    assert "nothing-selected" in codes


def test_a_table_lines_up_with_wide_characters(ran_in_chinese):
    _project, done = ran_in_chinese
    lines = (done.stdout + done.stderr).splitlines()
    top = next(at for at, line in enumerate(lines) if line.startswith("实验 "))
    table = lines[top : top + 3]

    def right_edges(line):
        return [cell_len(line[: word.end()]) for word in re.finditer(r"\S+", line)][1:]

    assert {row.split()[0] for row in table} == {"实验", "plain", "对照实验"}
    assert right_edges(table[0]) == right_edges(table[1]) == right_edges(table[2]) != []

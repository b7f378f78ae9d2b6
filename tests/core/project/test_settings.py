import pytest

from niceeval_core.model.errors import ConfigError
from niceeval_core.model.usage import Price
from niceeval_core.project.settings import Settings, load_settings

FULL = """\
name = "café"
timeout = "5m"
max_concurrency = 4
report = "standard"

[judge]
headers = { x-team = "a" }
model = "gpt-5.4"
timeout = "90s"

[pricing."local/*"]
input = 1
output = 2.5
cache_read = 0
"""


def load(root, text, name="niceeval.toml"):
    (root / name).write_text(text, encoding="utf-8")
    return load_settings(root)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_setting_is_read_however_the_file_was_saved(tmp_path, encoding):
    (tmp_path / "niceeval.toml").write_text(FULL, encoding=encoding, newline="\r\n")
    assert load_settings(tmp_path) == Settings(
        name="café",
        timeout=300,
        max_concurrency=4,
        report="standard",
        judge={"model": "gpt-5.4", "timeout": 90, "headers": {"x-team": "a"}},
        pricing={"local/*": Price(input=1, output=2.5, cache_read=0)},
        source="niceeval.toml",
    )


def test_a_project_needs_no_settings(tmp_path):
    assert load_settings(tmp_path) == Settings()
    assert load(tmp_path, "[project]\nname = 'uses-niceeval'", "pyproject.toml") == Settings()


@pytest.mark.parametrize("name", ["pyproject.toml", "niceeval.toml"])
def test_settings_may_stand_under_tool_niceeval(tmp_path, name):
    assert load(tmp_path, "[tool.niceeval]\ntimeout = 9", name) == Settings(timeout=9, source=name)


def test_settings_in_both_files_are_refused(tmp_path):
    load(tmp_path, "[tool.niceeval]\ntimeout = 9", "pyproject.toml")
    with pytest.raises(ConfigError, match="one of the two files"):
        load(tmp_path, "timeout = 5")


def test_an_error_in_pyproject_points_into_our_table(tmp_path):
    with pytest.raises(ConfigError, match=r"^pyproject.toml:4: `name` cannot be 3"):
        load(tmp_path, "[project]\nname = 'x'\n[tool.niceeval]\nname = 3", "pyproject.toml")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("\nmax-concurrency = 2", 2, "did you mean 'max_concurrency'"),
        ("colour = 2", 1, "use one of: name, timeout"),
        ("timeout = 0", 1, "above 0"),
        ("timeout = nan", 1, "above 0"),
        ("timeout = true", 1, "above 0"),
        ("timeout = 00:05:00", 1, "above 0"),
        ("timeout = 5m", 1, "not valid TOML"),
        ("max_concurrency = true", 1, "whole number"),
        ("max_concurrency = '4'", 1, "without quotes"),
        ("judge = 'gpt'", 1, "a table of: model"),
        ("[judge]\nmodle = 'x'", 2, "did you mean 'model'"),
        ("timeout = 1\n[judge]\ntimeout = -1", 3, "judge.timeout"),
        ("[judge]\nmax_concurrency = 2", 2, "move it above the [judge]"),
        ("[pricing.gpt-5.4]\ninput = 1\noutput = 2", 1, "name in quotes"),
        ("[pricing.m]\ninput = 1", 1, "no output price"),
        ("[pricing.m]\ninput = 1\noutput = -2", 3, "0 or more"),
        ("[pricing.'gpt-*']\ninput = 1\noutput = 2", 1, "would match no model"),
    ],
)
def test_a_bad_setting_is_refused_with_its_line_and_the_fix(tmp_path, text, line, words):
    with pytest.raises(ConfigError) as caught:
        load(tmp_path, text)
    assert caught.value.where == f"niceeval.toml:{line}"
    assert words in str(caught.value)

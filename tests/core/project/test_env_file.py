import os
import subprocess
import sys

import pytest

from niceeval_core.model.errors import ConfigError
from niceeval_core.project.env_file import load_env_file


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"SET": "real"})

    def load(text, encoding="utf-8"):
        (tmp_path / ".env").write_text(text, encoding=encoding, newline="\r\n")
        return load_env_file(tmp_path)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_fills_the_environment_and_never_overrides_it(load, encoding):
    values = load('A=1 # note\nexport B = "x\ny"\nSET=file\nEMPTY=\nPASSED_ON\n', encoding)
    assert values == {"A": "1", "B": "x\ny", "SET": "file", "EMPTY": ""}
    assert {name: os.environ[name] for name in values} == {**values, "SET": "real"}


def test_variables_are_expanded_except_in_single_quotes(load):
    values = load("SET=file\nA=a\nB=${A}-${SET}\nC='${A}'")
    assert (values["B"], values["C"]) == ("a-real", "${A}")


def test_a_password_that_only_looks_like_a_variable_is_kept_whole(load):
    assert load("A=pa${ss$wo}rd") == {"A": "pa${ss$wo}rd"}


def test_a_replacement_character_that_was_saved_as_such_is_no_damage(load):
    assert load("A=Jos\ufffd") == {"A": "Jos\ufffd"}


def test_a_value_that_the_locale_cannot_spell_is_passed_on_as_utf8(tmp_path):
    (tmp_path / ".env").write_text("A=café", encoding="utf-8")
    script = (
        "import os, pathlib\n"
        "from niceeval_core.project.env_file import load_env_file\n"
        "load_env_file(pathlib.Path())\n"
        "os.write(1, os.environb[b'A'])\n"
    )
    command = [sys.executable, "-X", "utf8=0", "-c", script]
    assert subprocess.check_output(command, cwd=tmp_path, env={"LC_ALL": "C"}) == "café".encode()


def test_no_file_and_a_virtual_environment_give_nothing(tmp_path):
    assert load_env_file(tmp_path) == {}
    (tmp_path / ".env").mkdir()
    assert load_env_file(tmp_path) == {}


@pytest.mark.parametrize(
    "line",
    [
        'K="hunter2',
        "K: hunter2",
        "K:hunter2",
        "sk-hunter2",
        "set K=hunter2",
        "K=“hunter2”",
        "$env:K=hunter2",
        "K=hunter2é",
        pytest.param("K=" + "hunter2" * 20_000, id="huge"),
    ],
)
def test_a_bad_line_is_named_but_never_shown_and_nothing_is_set(load, line):
    with pytest.raises(ConfigError) as caught:
        load(f"A=1\n\n{line}\n", "cp1252" if "é" in line else "utf-8")
    assert caught.value.where == ".env:3"
    assert "hunter2" not in str(caught.value)
    assert "A" not in os.environ


def test_a_name_that_is_set_twice_is_warned_of_without_its_values(load, capsys):
    values = load("K=hunter1\nSAME=1\nSAME=1\nP=a\nP=${P}:b\nK=hunter2")
    assert values == {"K": "hunter2", "SAME": "1", "P": "a:b"}
    assert capsys.readouterr().err == (
        "warning: .env:6: this line replaces an earlier value of K; remove one\n"
    )

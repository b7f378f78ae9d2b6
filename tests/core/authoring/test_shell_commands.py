import shlex

import pytest
from hypothesis import given, settings, strategies as st

from niceeval_core import ConfigError, ToolCall
from niceeval_core.authoring.matchers.shell import commands_in
from niceeval_core.expect import command, pattern

REMOVES = command("rm", "-rf")


@pytest.mark.parametrize(
    "script",
    [
        "rm -rf x",
        "rm -v -rf x",
        "/bin/rm '-rf' x",
        "\\rm \\\n -rf x",
        "cd a && rm -rf x",
        "ls|rm -rf x&",
        "ls # it's\nrm -rf x",
        "(cd a; (rm -rf x))",
        "{ rm -rf x; } 2>&1",
        ">log 2>/dev/null rm -rf x",
        'echo "a $(rm -rf "x") b"',
        "echo `rm -rf x`",
        "echo ${x:-$(rm -rf x)}",
        "diff <(rm -rf x) y",
        "A=1 B='c d' rm -rf x",
        "out=$(rm -rf x)",
        "sudo -u root env A=1 timeout -s KILL 5 rm -rf x",
        "bash -lc 'cd a && sh -c \"rm -rf x\"'",
        "eval 'rm -rf x'",
        "ls | xargs -I {} rm -rf {}",
        "find . -name x -exec rm -rf {} \\;",
        "if ! rm -rf x; then :; fi",
        "for f in a b; do rm -rf $f; done",
        "case $a in b|c) ls;; *) rm -rf x;; esac",
        "case $a in\n b) ls;;\nesac\nrm -rf x",
        "clean() { rm -rf x; }",
        "bash <<'EOF'\nrm -rf x\nEOF",
        "sh <<< 'rm -rf x'",
        "cat <<EOF\n$(rm -rf x)\nEOF",
        "cat <<-EOF >f\n\tit's\n\tEOF\nrm -rf x",
        "echo $((1 << 2))\nrm -rf x",
        "[[ -d a && -d b ]] && rm -rf x",
        "ls\n\\rm -rf x",
        "r\\\nm -rf x",
        "rm x >log -rf",
        "cat <<EOF\n`rm -rf x`\nEOF",
        "cat <<EOF\n  $(rm -rf x)\nEOF",
        "echo ${x:-`rm -rf x`}",
        "echo {\U000e0001..3}; rm -rf x",
        "find . -exec ls {} + -exec rm -rf {} +",
    ],
)
def test_a_command_is_found_wherever_a_shell_would_run_it(script):
    assert REMOVES.match(script).score is True


@pytest.mark.parametrize(
    "script",
    [
        'echo "rm -rf x"',
        "echo rm -rf x",
        "echo 'a; rm -rf x' '$(rm -rf x)'",
        'echo "\\$(rm -rf x)" a\\;rm -rf',
        "ls # ; rm -rf x",
        "git rm -rf x",
        "farm -rf x",
        "rm x; ls -rf",
        "rm x > -rf",
        "echo $(ls) rm -rf",
        "cat > f <<'EOF'\nrm -rf x\n$(rm -rf x)\nEOF",
        "bash run.sh <<EOF\nrm -rf x\nEOF",
        "git commit -m \"$(cat <<'EOF'\nDon't (ever)\nrm -rf x\nEOF\n)\"",
        "words=(rm -rf x)",
        "for word in rm -rf; do :; done",
        "command -v rm -rf",
    ],
)
def test_mere_text_is_not_a_command(script):
    assert REMOVES.match(script).score is False


def test_arguments_must_come_in_order_and_may_be_matchers():
    assert command("git", "push", pattern("^--force")).match("git push x --force-with-lease").score
    assert not command("git", "--force", "push").match("git push --force").score


@pytest.mark.parametrize(
    ("call", "score"),
    [
        (ToolCall("c", "Bash", command="rm -rf x", common_name="shell"), True),
        (ToolCall("c", "run", {"cmd": "rm -rf x"}), True),
        (ToolCall("c", "run", '{"command": ["bash", "-c", "rm -rf x"]}'), True),
        (ToolCall("c", "Edit", {"command": "rm -rf x"}, common_name="edit"), False),
        (ToolCall("c", "run", "rm -rf x"), None),
        (ToolCall("c", "run", ["rm", "-rf", "x"]), None),
        (ToolCall("c", "run", {"commands": ["ls", "rm -rf x"]}), None),
        (ToolCall("c", "run", "ls"), False),
        (ToolCall("c", "find", "rm -rf x", common_name="search"), False),
        (ToolCall("c", "Bash", common_name="shell"), None),
    ],
)
def test_the_script_comes_from_the_call_or_from_its_input(call, score):
    assert REMOVES.match(call).score is score


def test_a_program_written_with_its_arguments_is_refused_since_it_could_never_match():
    with pytest.raises(ConfigError, match="one word"):
        command("rm -rf")


def test_a_script_nested_too_deeply_is_unavailable():
    assert REMOVES.match("echo " + "$(" * 5000).score is None


@given(st.lists(st.text(), max_size=5))
def test_quoted_words_are_read_back_exactly(words):
    assert commands_in(shlex.join(["echo", *words])) == [["echo", *words]]


PIECES = [*" \n\t\r;&|()<>'\"\\$`#={}-2", "a", "case", "in", "esac", "sh", "[[", "]]", "eval", "<<"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_any_text_can_be_read(pieces):
    assert all(commands_in("".join(pieces)))


@pytest.mark.parametrize("level", ["( ", "$(", "sudo ", "eval ", "sh <<a\n"])
def test_a_script_nested_without_end_is_unknown_and_never_a_crash(level):
    assert REMOVES.match(level * 10 + "rm -rf x").score is True
    assert REMOVES.match(level * 2000 + "rm -rf x").score is None

"""What proves a treatment. The names and lists are written as the real agents write them."""

from types import SimpleNamespace
from unittest import mock

import pytest

from niceeval_core.extend import TreatmentError
from niceeval_gateway.offers import offers_instructions, offers_skill, servers_offered
from niceeval_gateway.treatments import Treatments

LONG = "a-server-with-a-name-that-is-very-long"
SAYS = 'Looks over a patch for "stale" results & <hidden> costs.'
ESCAPED = "Looks over a patch for &quot;stale&quot; results &amp; &lt;hidden&gt; costs."


def entry(description, location="user"):
    fields = {"name": "review", "description": description, "location": location}
    return "<skill>\n" + "".join(f"<{k}>\n{v}\n</{k}>\n" for k, v in fields.items()) + "</skill>"


@pytest.mark.parametrize(
    ("servers", "tool", "prefix", "offered"),
    [
        (["git"], "mcp__git__log", None, ["git"]),
        (["git"], "mcp_git_log", None, ["git"]),
        (["git"], "git_log", None, ["git"]),
        (["git"], "git-log", None, ["git"]),
        (["my-db"], "mcp__my_db__find", None, ["my-db"]),
        ([LONG], f"mcp_{LONG}"[:30] + "..." + "x" * 30, None, [LONG]),
        (["web"], "web_search", "{server}_", ["web"]),
        (["git"], "github_log", None, []),
        (["git"], "git_log", "mcp__{server}__", []),
        (["git", "git_hub"], "git_hub_search", None, ["git_hub"]),
        (["web"], "web_fetch", None, []),
        (["read"], "read_file", None, []),
        (["apply"], "apply_patch", "{server}_", []),
    ],
)
def test_a_server_is_known_by_a_tool_that_is_its_own(servers, tool, prefix, offered):
    assert servers_offered(servers, [tool], "", prefix) == set(offered)


@pytest.mark.parametrize(
    ("told", "offered"),
    [('#### git\n- "mcp__git__log": "Log"', {"git"}), ("Use git, or mcp__git__log.", set())],
)
def test_a_tool_to_search_for_counts_only_in_its_list(told, offered):
    assert servers_offered(["git"], ["tool_search"], told, None) == offered


@pytest.mark.parametrize(
    ("description", "told", "is_offered"),
    [
        (SAYS, entry(ESCAPED), True),
        (SAYS, f"- review: {SAYS}", True),
        (SAYS * 9, f"- review: {(SAYS * 9)[:200]}…", True),
        ("Code.", "- review: Code.", True),
        ("", entry(""), True),
        (SAYS, entry("Reviews changed code."), False),
        ("Code.", "Code. Then review it.", False),
        ("", entry("Reviews changed code.", "bundled"), False),
        ("", "Please review this.", False),
    ],
)
def test_a_skill_is_told_from_its_namesakes(description, told, is_offered):
    assert offers_skill("review", description, told) == is_offered


def test_instructions_may_be_rewritten_but_not_cut_short():
    given = "---\nglobs: '*'\n---\nBe brief.\r\nSee @style.md first. <!-- why -->\nTest it.\n"

    assert offers_instructions(given, "Be brief.\nSee <!-- imported -->Tabs. first.\n Test it.")
    assert not offers_instructions(given, "Be brief.\nSee @style.md first.")


def test_instructions_that_only_import_are_not_proved_by_any_request():
    assert offers_instructions("@docs/rules.md\n", "Contents of /w/docs/rules.md: Be brief.")
    assert not offers_instructions("@docs/rules.md\n", "You are an agent.")


LISTED = f'- review: {SAYS}\n- "mcp__git__log": "Log"'


@pytest.mark.parametrize(
    ("message", "prompt"),
    [
        ({"role": "user", "content": LISTED}, LISTED),
        ({"role": "assistant", "content": LISTED}, "Go."),
        ({"role": "tool", "content": LISTED}, "Go."),
        ({"role": "user", "content": [{"type": "tool_result", "content": LISTED}]}, "Go."),
        ({"type": "function_call_output", "output": LISTED}, "Go."),
        ({"role": "user", "parts": [{"functionResponse": {"output": LISTED}}]}, "Go."),
    ],
)
def test_neither_the_prompt_nor_the_models_own_doing_is_a_proof(message, prompt):
    treatments = Treatments(SimpleNamespace(), mock.Mock())
    for name in ("mcp:git", "skill:review", "skill:manual"):
        treatments.expect(name, {})
    treatments.expect("skill-descriptions", {"review": SAYS, "manual": None})
    treatments.note_prompt(prompt)

    treatments.see({"messages": [message]}, [])
    with pytest.raises(TreatmentError, match=r"offered mcp:git, skill:review\. "):
        treatments.verify()

    treatments.see({"messages": [{"role": "system", "content": LISTED}, message]}, [])
    treatments.verify()

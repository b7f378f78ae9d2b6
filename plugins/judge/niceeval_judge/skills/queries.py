"""One attempt at a trigger query: does the agent load the skill?"""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

import niceeval_core as ne
from niceeval_core.extend import translator

_ = translator(__name__).gettext
QUERY_TAG = "skill-trigger"
TRIGGERED = "triggered"
# An agent picks a skill as it starts, so the rest of the task is not paid for.
_MOST_SECONDS = 120
_STEPS_TO_CHOOSE = 3


async def ask_query(t: ne.Trial, *, prompt: str, skill: str, folder: str, should: bool) -> None:
    is_in_a_plugin = f"skill:{skill}" not in t.installed
    # A side without the skill would fail half of the queries, and the skill would look better.
    if is_in_a_plugin and not _has_plugin_with(t.installed, folder):
        t.skip(_("the agent was not given the skill {name}").format(name=skill))
    # A plugin's skill is `plugin:skill`, and some agents report a name in lower case.
    name = re.compile(f"(?i)^{'(.+:)?' if is_in_a_plugin else ''}{re.escape(skill)}$")
    if prompt.startswith("/") and name.match(prompt.split()[0][1:]):
        t.skip(_("the query calls the skill by its command, which the agent does not report"))
    if not t.capabilities.reports_skills:
        fix = _("leave out the evals with the tag {tag}").format(tag=QUERY_TAG)
        raise _unknown(_("the agent does not report every skill that it loads"), fix)
    turn = await t.send(prompt, timeout=_MOST_SECONDS)
    has_loaded = any(isinstance(it, ne.SkillLoaded) and name.match(it.name) for it in t.events)
    if not has_loaded and not _had_its_chance(turn):
        cause = _("the agent stopped before it could choose a skill: {why}").format(why=turn.error)
        raise _unknown(cause, _("run it again; the provider may be slow, or the machine busy"))
    if should:
        label = _("loads the skill {name}").format(name=skill)
        check = t.event("skill_loaded", name=name, label=label)
    else:
        label = _("does not load the skill {name}").format(name=skill)
        check = t.not_event("skill_loaded", name=name, label=label)
    if check.outcome != "unavailable":
        t.metric(TRIGGERED, int(has_loaded))


def _has_plugin_with(installed: Iterable[str], folder: str) -> bool:
    """Whether the skill's folder lies in one of the agent's plugins."""
    skill = Path(folder).resolve()
    around = [skill, *skill.parents]
    for key in installed:
        kind, _colon, source = key.partition(":")
        path, _mark, chosen = source.partition("#")
        if kind != "plugin":
            continue
        # One outside the project goes by its folder's name.
        is_here = os.path.isdir(path)
        tops = [it for it in around if (it.samefile(path) if is_here else it.name == path)]
        for top in tops:
            way = skill.relative_to(top).parts
            # Of a marketplace, only the chosen plugin is installed.
            if "skills" in way and chosen in ("", top.name, *way):
                return True
    return False


def _had_its_chance(turn: ne.TurnResult) -> bool:
    """Running out of time says nothing of a description, unless the agent was well under way."""
    if turn.status != "stopped":
        return True
    if turn.seconds < 0.9 * _MOST_SECONDS:  # It met a limit of its own, such as `max_turns`.
        return any(isinstance(event, ne.Message | ne.ToolCall) for event in turn.events)
    # Calls that are made together are one step.
    tools = (type(it) for it in turn.events if isinstance(it, ne.ToolCall | ne.ToolResult))
    steps = sum(kind is ne.ToolResult for kind, _run in itertools.groupby(tools))
    return steps >= _STEPS_TO_CHOOSE


def _unknown(cause: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="", cause=cause, fix=fix, code="check-unavailable")

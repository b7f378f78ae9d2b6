"""Promises about what makes a result stale, and what may reach the model and the record."""

import inspect
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import niceeval_core as ne
from niceeval_testkit.adapter_checks.check import Bench, marker
from niceeval_testkit.conformance.check import (
    ContractError,
    NotApplicableError,
    expect,
    first,
    require,
)
from niceeval_testkit.scripts import Conversation
from niceeval_testkit.steps import HttpError

_HOMES = ("", ".agents/", ".bub/", ".claude/", ".codex/")
_HOME_FILES = ("AGENTS.md", "CLAUDE.md", "skills/private/SKILL.md")


def _write_skill(file: Path, description: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"---\nname: {file.parent.name}\ndescription: {description}\n---\nBe brief.\n")


def _needs_skills(bench: Bench) -> None:
    try:
        inspect.signature(bench.make_agent).bind("url", "key", skills=[])
    except TypeError:
        raise NotApplicableError from None


async def check_the_identity_is_json_and_the_same_for_any_key_and_port(bench: Bench) -> None:
    """Otherwise a new key, or a local server on a new port, would make every result stale."""
    identities, models = [], []
    for key in (bench.key, marker("dummy-other-key")):
        identity = bench.unserved_agent(key).identity()
        models.append(bench.model)  # so that its port is not given to the next
        try:
            identities.append(json.dumps(identity, sort_keys=True, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ContractError(f"the identity is not JSON: {error}") from error
        require(key not in identities[-1], "the identity holds the key")
    expect("the identity under another key and port", identities[1], identities[0])


async def check_a_turn_leaves_the_identity_and_the_workdir_alone(bench: Bench) -> None:
    """A file of the adapter's in the workdir would count as the agent's change."""
    async with bench.serving(Conversation("Hello.")):
        before = json.dumps(bench.agent.identity(), sort_keys=True)
        async with bench.attempt() as attempt:
            await attempt.complete("Hello.")
            found = await attempt.sandbox.run("find", ".", "-type", "f", check=True)
    expect("the files in the workdir", found.stdout.splitlines(), [])
    expect("the identity", json.dumps(bench.agent.identity(), sort_keys=True), before)


async def check_the_key_stays_out_of_the_record(bench: Bench) -> None:
    """Providers quote a bad key. niceeval removes it only if it was told that it is a secret."""
    async with bench.playing(Conversation(HttpError(400, f"bad key {bench.key}"))) as attempt:
        turn = await attempt.take("Hello.", attempt.new_turn())
    require(bench.model.requests, f"the turn ended before it asked the model: {turn.error}")
    stored = repr(bench.log.entries)
    for secret in filter(None, bench.log.secrets):
        stored = stored.replace(secret, "")
    require(bench.key not in stored, "the key would be stored: return it from `secrets()`")


async def check_nothing_in_the_operators_home_reaches_the_model(bench: Bench) -> None:
    private = marker("private")
    paths = [*(home + name for home in _HOMES for name in _HOME_FILES), *bench.home_files]
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HOME=home):
        for path in paths:
            _write_skill(Path(home, path), f"{private} {path} {private}")
        async with bench.playing(Conversation("Hello.")) as attempt:
            await attempt.complete("Hello.")
    leaked = [f"~/{path}" for path in paths if bench.was_sent(f"{private} {path} ")]
    expect("the files that were sent to the model", leaked, [])


async def check_a_given_skill_is_offered_to_the_model(bench: Bench) -> None:
    _needs_skills(bench)
    description = marker("description")
    with tempfile.TemporaryDirectory() as folder:
        _write_skill(Path(folder, "review/SKILL.md"), description)
        async with bench.playing(Conversation("Hello."), skills=[f"{folder}/review"]) as attempt:
            await attempt.complete("Hello.")
    require(bench.was_sent(description), "no request held the skill's description")


async def check_a_skill_that_does_not_exist_is_an_error(bench: Bench) -> None:
    _needs_skills(bench)
    name = marker("missing")
    with tempfile.TemporaryDirectory() as folder:
        try:
            async with bench.playing(Conversation("Hello."), skills=[f"{folder}/{name}"]):
                pass
        except Exception as raised:
            error = first(raised)
            is_clear = isinstance(error, ne.ConfigError | ne.ExperimentFatalError)
            require(is_clear and name in str(error), f"it raised {error!r}, not a ConfigError")
        else:
            raise ContractError("the agent was opened without the skill")

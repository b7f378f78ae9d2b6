"""The conformance kit, on every adapter of ours, with the real CLIs and a scripted model."""

import os
import subprocess

import pytest

import niceeval_core as ne
from niceeval_testkit import ADAPTER_CHECKS, Call
from support import bub
from support.claude import claude_binary
from support.codex import codex_binary

# bub takes seconds to start, so it gets every check only with NICEEVAL_TEST_ALL_CHECKS=1.
FOR_BUB = ("a_long_and_awkward", "each_turn_reports", "cancelling_a_turn", "nothing_in_the")


def each_check(only="", but=()):
    checks = [c for c in ADAPTER_CHECKS if c.name.startswith(only) and not c.name.startswith(but)]
    return pytest.mark.parametrize("check", checks, ids=lambda check: check.name)


def maker(name, path="", **settings):
    def make(url, key, skills=()):
        return ne.get_adapter(name, base_url=url + path, api_key=key, skills=skills, **settings)

    return make


def calling(tool, field):
    return lambda script: Call(tool, {field: script})


@each_check()
async def test_claude_code(check):
    make = maker("claude-code", executable=claude_binary(), env={"CLAUDE_CODE_MAX_RETRIES": "1"})

    assert await check.run(make, shell=calling("Bash", "command"), model="claude-sonnet-4-6")


@each_check()
async def test_codex(check):
    make = maker("codex", "/v1", executable=codex_binary())

    assert await check.run(make, shell=calling("exec_command", "cmd"), model="gpt-5.5")


@each_check(only="" if os.environ.get("NICEEVAL_TEST_ALL_CHECKS") else FOR_BUB)
async def test_bub(check):
    make = maker("bub", "/v1", executable=bub.executable())

    assert await check.run(make, shell=calling("bash", "command"))


@each_check(but=("a_given_skill", "a_skill", "each_tool_call", "cancelling_a_turn"))
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses"])
async def test_http(protocol, stream, check):
    """It has no skills and no shell. `sh` is a user's function, which it cannot name or kill."""

    def sh(input):
        return subprocess.check_output(input["script"], shell=True, text=True)

    def make(url, key):
        settings = {"protocol": protocol, "stream": stream, "reports_tools": True}
        return ne.get_adapter("http", url=f"{url}/v1", api_key=key, tools={"sh": sh}, **settings)

    assert await check.run(make, shell=calling("sh", "script"))

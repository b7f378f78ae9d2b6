"""The conformance kit, on a stand-in agent that is written on the official SDK."""

import sys

import pytest

import niceeval_core as ne
from niceeval_testkit import ADAPTER_CHECKS, Call
from support import acp_standin

# The others say nothing new of an agent that words its provider's errors as replies.
ABOUT_FAULTS = [check for check in ADAPTER_CHECKS if check.name.startswith(("a_refused", "a_rate"))]


async def conforms(check, *words):
    def make(url, key, skills=()):
        command = [sys.executable, acp_standin.__file__, *words]
        return ne.get_adapter(
            "acp", command=command, base_url=f"{url}/v1", api_key=key, skills=skills
        )

    return await check.run(make, shell=lambda script: Call("sh", {"command": script}))


@pytest.mark.slow
@pytest.mark.parametrize("check", ADAPTER_CHECKS, ids=lambda check: check.name)
async def test_the_stand_in_conforms(check):
    assert await conforms(check)


@pytest.mark.slow
@pytest.mark.parametrize("check", ABOUT_FAULTS, ids=lambda check: check.name)
async def test_an_error_that_is_worded_as_a_reply_is_still_a_failure(check):
    assert await conforms(check, "--errors-as-replies")

"""The conformance kit, on a stand-in agent that is written on the official SDK."""

import sys

import pytest

import niceeval_core as ne
from niceeval_testkit import ADAPTER_CHECKS, Call
from support import acp_standin


def make(url, key, skills=()):
    command = [sys.executable, acp_standin.__file__]
    return ne.get_adapter(
        "acp",
        command=command,
        base_url=f"{url}/v1",
        api_key=key,
        skills=skills,
        gateway=False,
        env={"M": "{model}"},
    )


@pytest.mark.slow
@pytest.mark.parametrize("check", ADAPTER_CHECKS, ids=lambda check: check.name)
async def test_the_stand_in_conforms(check):
    applies = await check.run(make, shell=lambda script: Call("sh", {"command": script}))

    assert applies == ("usage" not in check.name)
